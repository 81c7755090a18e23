"""A host's etcd programs: staging new ones while all members still run, installing them, and going back.

They are installed by rename or by the user's command. With an image, the edit of the config does that.
"""

import posixpath
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from shlex import quote

from pydantic import Field

from etcdlift.base import Refused, Release, each
from etcdlift.cluster import Member
from etcdlift.hosts import files
from etcdlift.operations.versions import images, sources
from etcdlift.operations.versions.planner import Hop
from etcdlift.run.disk_room import require_room
from etcdlift.run.etcdutl import NEEDED_SINCE, require_etcdutl
from etcdlift.run.run import Change, Run
from etcdlift.spec.binaries import BinarySource

_SPARE_BYTES = 128 << 20  # etcd may share the file system, and takes 64 MB for each new log file


def _staged_folder(member: Member, release: Release) -> str:
    return f"{member.spec.state_dir}/binaries/{release}"


def _command_for(template: str, release: Release) -> str:
    return template.replace("{version}", str(release))


def stage(run: Run, hops: Sequence[Hop]) -> None:
    """Puts each hop's release on its hosts, and runs it there once, before any member stops."""
    source = run.spec.binaries
    for hop in hops:
        run.checkpoint()
        members = [run.member(name) for name in hop.hosts]
        if source.install:
            each(partial(_stage_by_command, source, hop), members)
        elif members:
            stage_release(source, hop.release, members)


def stage_release(source: BinarySource, release: Release, members: Sequence[Member]) -> None:
    """Does so from an image, a folder or a URL. Raises Refused if a host could then take no backup of it."""
    if source.image:
        each(partial(images.get_image, source, release), members)
    else:
        with tempfile.TemporaryDirectory(prefix="etcdlift-") as scratch:
            programs = sources.programs(source, release, Path(scratch))
            each(partial(_upload, programs, release), members)
    if release >= NEEDED_SINCE:
        each(partial(require_etcdutl, series=release.series), members)


def _stage_by_command(source: BinarySource, hop: Hop, member: Member) -> None:
    wanted = {hop.release: "mend `binaries.stage` or `binaries.releases`"}
    if not source.revert:
        advice = "it runs now and is the way back; if it cannot be had, give a `binaries.revert` command"
        wanted[member.api.v3.status().release] = advice
    for release, advice in wanted.items():
        command = _command_for(source.stage or "", release)
        result = member.host.change(command, f"stage {release}", check=False)
        if not result.ok:
            said = (result.stderr or result.text)[-2000:] or f"exit status {result.status}"
            raise Refused(f"`binaries.stage` failed for {release}: {said}", host=member.name, advice=advice)


def _upload(programs: Mapping[str, Path], release: Release, member: Member) -> None:
    host = member.host
    folder = _staged_folder(member, release)
    listing = host.run(f"cd {quote(folder)} && sha256sum -- *", "look at staged programs", check=False).text
    missing = {
        name: path
        for name, path in programs.items()
        if f"{sources.sha256_of(path)}  {name}" not in listing.splitlines()
    }
    size = sum(path.stat().st_size for path in programs.values())
    _require_room(member, folder, size * (2 if missing else 1))  # the old programs are kept there too
    _require_room(member, posixpath.dirname(member.launch.binary), size)
    for name, path in missing.items():
        files.write(host, f"{folder}/{name}", path, mode=0o755)
    _require_release(member, f"{folder}/etcd", release)


def _require_room(member: Member, folder: str, size: int) -> None:
    needed = size + _SPARE_BYTES
    what = f"the programs need {needed >> 20} MiB free at {folder}, and it has"
    require_room(
        member.host, folder, needed, lambda free: f"{what} {free >> 20} MiB", "free some space there"
    )


def _require_release(member: Member, program: str, release: Release) -> None:
    result = member.host.run(f"{quote(program)} --version", f"run {program}", check=False, timeout=60)
    found = sources.reported_release(result.text)
    if found is None:
        said = (result.stderr or result.text)[-500:] or f"exit status {result.status}"
        raise Refused(
            f"etcd {release} does not run here: {said}",
            host=member.name,
            advice="use a build for this host's processor, and a `state_dir` that is not mounted noexec",
        )
    if found != release:
        advice = "give the file or folder its true version as its name"
        raise Refused(f"{program} is etcd {found}, not {release}", host=member.name, advice=advice)


class ReplacesPrograms(Change):
    """A change that replaces etcd's programs on a host, and can put the old ones back."""

    old_release: str
    kept: str | None = None  # the folder with the old programs, unless the user's command puts them back
    programs: dict[str, str] = Field(default_factory=dict)  # by name, where each is installed
    old_image: str | None = None  # with `binaries.image`

    @property
    def old(self) -> Release:
        return Release.parse(self.old_release)

    def keep_programs(self, source: BinarySource, member: Member) -> None:
        """Copies the programs in use aside. Call it before the change is journalled."""
        if source.install or source.image:  # the copies then only let a rollback stage ahead
            self.old_image = member.launch.image if source.image else None
            with suppress(Refused):
                _copy_aside(member, self.old)
        else:
            _copy_aside(member, self.old)
            self.kept = _aside(member, self.old)
            self.programs = program_paths(member)

    def kept_folder(self, member: Member) -> str | None:
        """Returns the folder with the old programs, if they are there and run."""
        folder = self.kept or _aside(member, self.old)
        try:
            _require_release(member, f"{folder}/etcd", self.old)
        except Refused:
            return None
        return folder

    def require_kept(self, member: Member) -> None:
        """Raises Refused if the old image or the old programs are gone."""
        if self.old_image and member.host.guard:
            advice = f"load the image of etcd {self.old} there under that name"
            images.unpack(member, images.engine_of(member), self.old_image, self.old, advice)
        if self.kept and not files.exists(member.host, f"{self.kept}/etcd"):
            what = f"the old etcd is gone from {self.kept}"
            raise Refused(what, host=member.name, advice=f"put etcd and etcdctl {self.old} there again")

    def install(self, source: BinarySource, member: Member, release: Release) -> None:
        if source.install:
            _install_by_command(member, source.install, release)
        elif not source.image:
            self._copy_from(_staged_folder(member, release), member)

    def put_back(self, source: BinarySource, member: Member) -> None:
        if self.old_image:  # the old config names it
            return
        self.require_kept(member)
        if self.kept:
            self._copy_from(self.kept, member)
        elif command := source.revert or source.install:
            _install_by_command(member, command, self.old)
        else:
            what = "etcd was installed by `binaries.install`, which the cluster file no longer has"
            raise Refused(what, host=member.name, advice="put that setting back")

    def _copy_from(self, folder: str, member: Member) -> None:
        for name in sorted(self.programs, reverse=True):  # etcd last: once it is in place, so are its tools
            if files.exists(member.host, f"{folder}/{name}"):
                files.copy(member.host, f"{folder}/{name}", self.programs[name], like=self.programs["etcd"])
            elif name == "etcdutl":  # another release's would write data that this one cannot read
                path = quote(self.programs[name])
                aside = quote(f"{folder}/unused-{name}")
                member.host.change(f"test ! -e {path} || mv -f -- {path} {aside}", f"set {name} aside")


def program_paths(member: Member) -> dict[str, str]:
    """Returns where each program is installed, by name. Older releases have no etcdutl."""
    etcdutl = posixpath.join(posixpath.dirname(member.launch.etcdctl), "etcdutl")
    return {"etcdutl": etcdutl, "etcdctl": member.launch.etcdctl, "etcd": member.launch.binary}


def _aside(member: Member, release: Release) -> str:
    return f"{member.spec.state_dir}/binaries/replaced-{release}"


def _copy_aside(member: Member, running: Release) -> None:
    in_use = program_paths(member)
    kept = _aside(member, running)
    if member.launch.installed != running:  # the file has been replaced, and only the process has the old one
        in_use["etcd"] = f"/proc/{member.launch.pid}/exe"
    for name, path in in_use.items():
        if files.exists(member.host, path):
            files.copy(member.host, path, f"{kept}/{name}", mode=0o755)
    _require_release(member, f"{kept}/etcd", running)


def _install_by_command(member: Member, template: str, release: Release) -> None:
    member.host.change(_command_for(template, release), f"install etcd {release}")
    member.service.stop()  # a package's own scripts may have started it
