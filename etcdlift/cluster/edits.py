"""Changing files on hosts so that the change can be undone."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Any

from etcdlift.errors import Refused
from etcdlift.remote import files
from etcdlift.remote.host import Host
from etcdlift.report.outcome import Diff, config_diff
from etcdlift.state.journal import Change


@dataclass(frozen=True)
class FileEdit:
    host: Host
    path: str
    old: str | None = field(repr=False)  # None for a file to create
    new: str = field(repr=False)
    notes: tuple[str, ...] = ()

    def diff(self) -> Diff:
        lines = [config_diff(self.path, self.old or "", self.new), *(f"# {note}" for note in self.notes)]
        return Diff(f"{self.host.name}: {self.path}", "\n".join(lines))

    def to_json(self) -> dict[str, Any]:
        text = config_diff(self.path, self.old or "", self.new)
        return {"host": self.host.name, "path": self.path, "diff": text, "notes": list(self.notes)}


def describe(edits: Sequence[FileEdit]) -> dict[str, dict[str, bool]]:
    """For a change's `files`: by host and path, whether the file existed."""
    described: dict[str, dict[str, bool]] = {}
    for edit in edits:
        described.setdefault(edit.host.name, {})[edit.path] = edit.old is not None
    return described


def aside_path(path: str, change: Change) -> str:
    # Hidden, since some programs read every other file in their config folder.
    folder, name = posixpath.split(path)
    return f"{folder}/.{name}.etcdlift-{int(change.started)}-{change.number}"


def apply_edit(edit: FileEdit, change: Change) -> None:
    """The old file stays beside the new one. `change` must have been given `files=describe(edits)`."""
    present = files.read_if_present(edit.host, edit.path)
    if present == edit.new.encode():
        return
    if present != (None if edit.old is None else edit.old.encode()):
        raise Refused(f"{edit.path} was changed by someone else during this run", host=edit.host.name)
    files.write(edit.host, edit.path, edit.new.encode(), mode=0o644, aside=aside_path(edit.path, change))


def revert_edits(host: Host, change: Change) -> None:
    """Puts back this host's files of a change. What they held meanwhile is set aside in turn."""
    for path, existed in change.data.get("files", {}).get(host.name, {}).items():
        aside = aside_path(path, change)
        if not existed:
            script = f"test ! -e {quote(path)} || mv -- {quote(path)} {quote(aside)}.undone"
            host.change(script, f"set {path} aside")
        elif (old := files.read_if_present(host, aside)) is not None:
            files.write(host, path, old, like=aside, aside=f"{aside}.undone")
