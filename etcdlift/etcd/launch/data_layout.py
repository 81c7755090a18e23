"""Finds where a member's data really is, behind symbolic links and mount points."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from shlex import join, quote
from typing import Literal

from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer

Part = Literal["member", "snap", "wal"]

_LOOK = """for name in data member snap wal; do real=$(readlink -m -- "$1"); say $name "$real"
  test ! -L "$1" || say $name-link yes
  for entry in "$1"/*; do test ! -d "$entry" && test ! -L "$entry" || printf '%s\\0' "${entry##*/}"; done |
    emit $name-holds
  shift
done
owner=$(stat -Lc %u -- "$real" 2>/dev/null) && test "$owner" != 0 &&
  find "${real%/*}/" -maxdepth 0 ! -uid "$owner" ! -perm /022 | emit wal-parent-closed
"""
_MOUNTS = "cut -d' ' -f5 /proc/self/mountinfo | emit mounts"


@dataclass(frozen=True)
class Folder:
    """A folder that is replaced as a whole. Its old and new content stay on its file system."""

    part: Part
    path: str  # with no symbolic link in it
    in_place: bool = False  # it cannot be renamed, so etcd's files are moved in and out of it

    def spare(self, suffix: str) -> str:
        """Returns a path from which, and to which, its content can be renamed."""
        stem = posixpath.join(self.path, self.part) if self.in_place else self.path
        return f"{stem}.etcdlift-{suffix}"

    @property
    def staged(self) -> str:
        return self.spare("new")

    @property
    def home(self) -> str:
        """The directory in which it is replaced."""
        return self.path if self.in_place else posixpath.dirname(self.path)


@dataclass(frozen=True)
class DataLayout:
    """Where a member's snapshots and WAL are, and which folders must be swapped to replace them."""

    folders: tuple[Folder, ...]  # the first has the snapshots and the last the WAL; usually they are one
    data: str
    wal: str
    member_is_link: bool
    wal_is_link: bool
    wal_parent_is_writable: bool  # by the WAL's owner

    @property
    def staged_snap(self) -> str:
        first = self.folders[0]
        return f"{first.staged}/snap" if first.part == "member" else first.staged

    @property
    def staged_wal(self) -> str:
        last = self.folders[-1]
        return f"{last.staged}/wal" if last.part == "member" else last.staged


def read_layout(host: Host, data_dir: str, wal_dir: str) -> DataLayout:
    """Returns the folders to replace. It also works where they are missing, or half replaced."""
    paths = (data_dir, f"{data_dir}/member", f"{data_dir}/member/snap", wal_dir)
    answer = Answer(host, f"set -- {join(paths)}\n{_LOOK}{_MOUNTS}", "find where etcd's data lies")
    mounts = _mounts(answer)
    member = answer["member"]
    snap = answer["snap"]
    wal = answer["wal"]

    def holds(name: str) -> list[str]:
        return [entry for entry in answer[f"{name}-holds"].split("\0") if entry]

    def folder(part: Part, path: str, other: str) -> Folder:
        # Whatever else is in it, such as another disk or the rest of etcd's data, must stay.
        shared = bool(holds(part)) or within(other, path) or within(answer["data"], path)
        return Folder(part, path, shared or _has_mount(path, mounts))

    wal_inside = wal == posixpath.join(member, "wal")
    own = {"snap", "wal"} if wal_inside else {"snap"}
    whole = (
        snap == posixpath.join(member, "snap")
        and (wal_inside or not (within(wal, member) or within(member, wal)))
        and not within(answer["data"], member)
        and not _has_mount(member, mounts)
        and all(name in own or ".etcdlift-" in name for name in holds("member"))
    )
    folders = [Folder("member", member) if whole else folder("snap", snap, wal)]
    if not (whole and wal_inside):
        folders.append(folder("wal", wal, snap))
    return DataLayout(
        folders=tuple(folders),
        data=answer["data"],
        wal=wal,
        member_is_link=bool(answer["member-link"]),
        wal_is_link=bool(answer["wal-link"]),
        wal_parent_is_writable=not answer["wal-parent-closed"],
    )


def is_mount_point(host: Host, path: str) -> bool:
    """Returns whether `path` itself is a mount point, and not merely a link to one."""
    script = f"test -L {quote(path)} || readlink -m -- {quote(path)} | emit real\n{_MOUNTS}"
    answer = Answer(host, script, f"look at {path}")
    return answer["real"] in _mounts(answer)


def _mounts(answer: Answer) -> set[str]:
    listed = answer["mounts"].split("\n")
    return {re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), at) for at in listed if at.startswith("/")}


def within(path: str, folder: str) -> bool:
    """Returns whether `path` is `folder` or is inside it."""
    return posixpath.commonpath([path, folder]) == folder


def _has_mount(folder: str, mounts: Collection[str]) -> bool:
    return any(within(mount, folder) for mount in mounts)
