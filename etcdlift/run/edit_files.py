"""Edits files on hosts, and undoes those edits.

An undo keeps a later edit by someone else if it can be merged, and is refused if not.
"""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from shlex import quote

from pydantic import Field

from etcdlift.base import AtRisk, require_proof
from etcdlift.cluster import FileEdit
from etcdlift.etcd.config.diff import config_diff
from etcdlift.hosts import Host, files
from etcdlift.hosts.runtime.kubelet import next_version, open_for_edit, place_for_copies
from etcdlift.run.revert import merge
from etcdlift.run.run import Change, Run


class EditsFiles(Change):
    """A change that edits files, each with `apply_edit`."""

    files: dict[str, dict[str, bool]] = Field(default_factory=dict)  # by host and path: whether it existed
    edited: list[str] = Field(default_factory=list)  # as "host:path", those that have been written

    def stays(self, run: Run) -> bool:
        """Returns whether a rollback leaves these files as they are."""
        return False


def describe(edits: Sequence[FileEdit]) -> dict[str, dict[str, bool]]:
    """Returns the value for a change's `files`: by host and path, whether the file existed."""
    described: dict[str, dict[str, bool]] = {}
    for edit in edits:
        described.setdefault(edit.host.name, {})[edit.path] = edit.old is not None
    return described


def aside_path(path: str, change: Change) -> str:
    """Returns where a change keeps the old file. It is hidden, since some programs read all others there."""
    folder, name = posixpath.split(path)
    return f"{folder}/.{name}.etcdlift-{int(change.started)}-{change.number}"


def _copies(host: Host, path: str, change: Change) -> tuple[str, str]:
    """Returns where the old file is kept, and a copy of the new, which shows up a later edit by hand."""
    aside = aside_path(place_for_copies(host, path), change)
    if place_for_copies(host, path) != path and files.exists(host, aside_path(path, change)):
        aside = aside_path(path, change)  # an earlier etcdlift kept it beside the manifest
    return aside, f"{aside}.written"


def _present(host: Host, path: str) -> "FileVersion":
    source = next_version(host, path)
    return FileVersion(files.read_if_present(host, source), source)


def apply_edit(edit: FileEdit, change: EditsFiles) -> None:
    """Writes the file, and keeps the old one beside it."""
    present = _present(edit.host, edit.path).content
    new = edit.new.encode()
    if present == new:
        return
    expected = None if edit.old is None else edit.old.encode()
    risk = AtRisk("it was changed by someone else during this run", "run this again", edit.host.name)
    require_proof(f"write {edit.path}", lambda: [] if present == expected else [risk])
    target = open_for_edit(edit.host, edit.path)
    aside, written = _copies(edit.host, edit.path, change)
    files.write(edit.host, written, new)
    files.copy(edit.host, written, target, mode=0o644, aside=aside)
    change.edited.append(f"{edit.host.name}:{edit.path}")


def follow_up(host: Host, path: str, change: EditsFiles, edit: Callable[[str], str]) -> None:
    """Notes that `edit` is about to be made to a file that `change` wrote. Its undo then takes both back."""
    copy = _copies(host, path, change)[1]
    if path in _paths(host, change) and (written := files.read_if_present(host, copy)) is not None:
        files.write(host, f"{copy}.later", edit(_text(written)).encode())


@dataclass(frozen=True)
class FileVersion:
    content: bytes | None  # None if there is no file
    source: str  # the file on the host whose modification time is this content's
    has_later_edit: bool = False


def revert_edits(host: Host, change: EditsFiles) -> None:
    """Puts back the files that a change edited on this host. Their present content is set aside."""
    for path in _paths(host, change):
        _revert(host, path, change)


def preview_reverts(host: Host, changes: Sequence[EditsFiles]) -> tuple[list[AtRisk], list[str]]:
    """Returns what stands in the way of undoing these changes in turn, and the files with edits to keep."""
    risks = []
    merged = []
    for path in dict.fromkeys(path for change in changes for path in _paths(host, change)):
        found: FileVersion | AtRisk = _present(host, path)
        for change in changes:
            if isinstance(found, FileVersion) and path in _paths(host, change):
                found = _before(host, path, change, found)
        if isinstance(found, AtRisk):
            risks.append(found)
        elif found.has_later_edit:
            merged.append(path)
    return risks, merged


def _paths(host: Host, change: EditsFiles) -> dict[str, bool]:
    return change.files.get(host.name, {})


def _revert(host: Host, path: str, change: EditsFiles) -> None:
    aside, _ = _copies(host, path, change)
    present = _present(host, path)
    wanted = _before(host, path, change, present)
    require_proof(f"put back {path}", lambda: [wanted] if isinstance(wanted, AtRisk) else [])
    if not isinstance(wanted, FileVersion) or wanted.content == present.content:
        return
    if wanted.content is None:
        host.change(f"mv -- {quote(present.source)} {quote(aside)}.undone", f"set {path} aside")
        return
    target = open_for_edit(host, path)
    files.write(host, target, wanted.content, like=aside, aside=f"{aside}.undone")
    if not wanted.has_later_edit:
        host.change(f"touch -r {quote(aside)} -- {quote(target)}", f"give {path} its old time")


def _before(host: Host, path: str, change: EditsFiles, present: FileVersion) -> FileVersion | AtRisk:
    """Returns the file as it would be without this change."""
    aside, copy = _copies(host, path, change)
    existed = change.files[host.name][path]
    old = files.read_if_present(host, aside) if existed else None
    if existed and old is None:
        if f"{host.name}:{path}" not in change.edited:
            return present  # the change never got to this file
        advice = f"copy the old file from the run's backup (configs/{host.name}{path}) to {aside}"
        return AtRisk(f"the old {path} is gone from {aside}", advice, host.name)
    written = files.read_if_present(host, copy)
    if written is None and not (existed and _modified_after(host, present.source, aside)):
        written = present.content  # an earlier etcdlift kept no copy of what it wrote
    later = files.read_if_present(host, f"{copy}.later") if written != present.content else None
    if present.content in (written, later, old, None):
        return FileVersion(old, aside, present.has_later_edit)
    what = f"{path} was edited after etcdlift changed it"
    if written is None:
        return AtRisk(what, f"save your edit, copy {aside} over {path}, and run this again", host.name)
    as_written = _text(written)
    as_found = _text(present.content)
    original = _text(old)
    for base in [as_written] if later is None else [_text(later), as_written]:
        if existed and (both := merge(base, as_found, original)) is not None:
            return FileVersion(both.encode(errors="surrogateescape"), aside, has_later_edit=True)
    replaced = files.read_if_present(host, f"{aside}.undone")
    if existed and replaced is not None and merge(as_written, _text(replaced), original) == as_found:
        return FileVersion(present.content, aside, has_later_edit=True)  # an earlier attempt has merged it
    advice = f"save your edit, copy {copy} over {path}, and run this again"
    return AtRisk(f"{what}, in the same place:\n{config_diff(path, as_written, as_found)}", advice, host.name)


def _modified_after(host: Host, path: str, aside: str) -> bool:
    """Returns whether the file was written after `aside` was set aside, by the host's own clock."""
    script = f'test "$(stat -Lc %Y -- {quote(path)})" -gt "$(($(stat -c %Z -- {quote(aside)}) + 1))"'
    return host.run(script, f"look at {path}", check=False).ok


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="surrogateescape")
