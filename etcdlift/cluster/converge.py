"""The edits that make one member's config right for a release."""

import posixpath
from collections.abc import Mapping

from etcdlift.base import LiftError, Refused, Release
from etcdlift.cluster.member import Member
from etcdlift.etcd.config.convert import convert_yaml, tidying_notes
from etcdlift.etcd.config.rules import BadSetting, Converged, Target, converge
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.launch.rewrite import rewrite, with_image
from etcdlift.hosts import files
from etcdlift.hosts.files import FileEdit
from etcdlift.spec.formats.spelling import flag_name

_IDENTITY = ("name", "data-dir", "wal-dir")


def etcd_edits(
    member: Member,
    release: Release,
    keep_v2: bool,
    changes: Mapping[str, str | None] | None = None,
    image: str | None = None,
) -> list[FileEdit]:
    """Returns the edits, if any. `changes` sets further settings by flag name, or with None removes them."""
    launch = member.launch
    target = Target(release, member.profile.etcd_defaults, keep_v2, changes or {}, running_release(member))
    try:
        if launch.config and launch.config_format == "yaml":
            old = {launch.config: files.read_text(member.host, launch.config)}
            text, result = convert_yaml(old[launch.config], f"{member.name}:{launch.config}", target)
            new = {launch.config: text}
        else:
            result = converge(launch.configured, target)
            _require_safe_restart(launch, result, release)
            old = {file.path: file.text for file in launch.startup.env_files}
            new = rewrite(launch.startup, result, release)
            if main := launch.startup.main_file:
                result.notes += tidying_notes(main.content, main.reader)
        if image and launch.image:
            new = with_image(launch.startup, new, image)
            if image != launch.image:
                result.notes.append(f"the image becomes {image}")
        old = {**launch.startup.texts, **old}
    except BadSetting as error:
        where = launch.sources.get(error.flag) or launch.config
        raise Refused(f"{where}: {error.what}", host=member.name, advice="correct it there") from None
    except Refused as error:
        error.host = error.host or member.name
        raise
    edits = _bundles(member, result)
    for path, text in new.items():
        if text != old.get(path):
            notes = () if any(edit.notes for edit in edits) else tuple(result.notes)
            edits.append(FileEdit(member.host, path, old.get(path), text, notes))
    return edits


def changes_only_layout(member: Member, edits: list[FileEdit]) -> bool:
    """Returns whether the edits change no setting. They then need no restart, which would renew leases."""
    launch = member.launch
    release = running_release(member)
    if launch.config_format == "yaml" or [edit.path for edit in edits] != [launch.config]:
        return False
    target = Target(release, member.profile.etcd_defaults, False, {}, release)
    return dict(converge(launch.configured, target).settings) == dict(launch.configured)


def running_release(member: Member) -> Release:
    """Returns the release that the member runs or, if it does not answer, would start with."""
    try:
        return member.api.v3.status().release
    except LiftError:
        return member.launch.installed


def awaiting_restart(launch: Launch) -> list[str]:
    """Returns the settings on which the files and the running process differ."""
    assignments = [assignment for file in launch.startup.env_files for assignment in file.content.assignments]
    computed = {flag_name(assignment.name) for assignment in assignments if assignment.computed}
    # Without a unit, the process may have further settings from its manager.
    flags = launch.configured.keys() | (launch.settings.keys() if _is_all_known(launch) else set())
    return sorted(f for f in flags - computed if launch.settings.get(f) != launch.configured.get(f))


def _is_all_known(launch: Launch) -> bool:
    return bool(launch.startup.command and launch.startup.command.is_complete)


def require_same_identity(launch: Launch) -> None:
    """Raises Refused if the next start would have another name or other data than the running process."""
    for flag in awaiting_restart(launch):
        now, then = (posixpath.normpath(s.get(flag, "unset")) for s in (launch.settings, launch.configured))
        if flag in _IDENTITY and now != then:
            raise Refused(
                f"etcd runs with {flag} {now}, but its files say {then}, so a restart could lose the member",
                host=launch.host_name,
                advice=f"make {launch.config or 'its unit'} agree with the running process",
            )


def _require_safe_restart(launch: Launch, result: Converged, release: Release) -> None:
    require_same_identity(launch)
    if _is_all_known(launch):
        return
    for flag in launch.settings.keys() - launch.configured.keys():
        setting = SETTINGS.get(flag)
        successor = setting.successor.split(":")[0] if setting and setting.is_gone_on(release) else ""
        if successor and successor not in result.settings:
            raise Refused(
                f"etcd runs with {flag}, which {release} would ignore, and no known file sets it",
                advice=f"move it into {launch.config or 'a file named as `config`'}",
            )


def _bundles(member: Member, result: Converged) -> list[FileEdit]:
    edits = []
    for bundle, parts in result.bundles.items():
        path, *sources = map(member.launch.startup.on_host, (bundle, *parts))
        text = "".join(files.read_text(member.host, source).rstrip() + "\n" for source in sources)
        if "PRIVATE KEY" in text:
            raise Refused(
                f"{' and '.join(sources)} must be joined, but one holds a private key",
                host=member.name,
                advice="keep only certificates in CA files",
            )
        if (old := files.read_files(member.host, [path]).get(path)) != text:
            edits.append(FileEdit(member.host, path, old, text))
    return edits
