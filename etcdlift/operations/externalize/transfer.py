"""Copies a stopped etcd's data directory from one host to another."""

from shlex import join, quote

from etcdlift.base import LiftError, Refused
from etcdlift.etcd.launch.data_layout import is_mount_point
from etcdlift.hosts import Host
from etcdlift.run import disk_room

# etcd's .tmp files are empty space that it has reserved.
_FILES = "find -L . -maxdepth 1 -type f ! -name '*.tmp' -print0 | sort -z"
_DIGEST = f"{_FILES} | xargs -0r sha256sum | sha256sum"


def require_renamable(host: Host, data_dir: str) -> None:
    """Raises Refused if the `member` folder cannot be set aside once it has been copied."""
    if is_mount_point(host, member := f"{data_dir}/member"):
        raise Refused(
            f"{member} is a mount point, so it cannot be set aside",
            host=host.name,
            advice=f"mount that disk at {data_dir} instead, with the data in a folder `member` on it",
        )


def require_room(source: Host, data_dir: str, target: Host, new_dir: str, wal_dir: str = "") -> None:
    """Raises Refused unless the target has room for twice the source's data."""
    folders = join(f"{folder}/" for folder in _parts(data_dir, wal_dir).values())
    script = f"find -L {folders} -maxdepth 1 -type f -printf '%s\\n'"
    size = sum(map(int, source.run(script, "measure etcd's data").text.split()))

    def describe(free: int) -> str:
        return f"{new_dir} has {free >> 20} MiB free, and needs {2 * size >> 20} MiB: twice etcd's data"

    disk_room.require_room(target, new_dir, 2 * size, describe, "free some space")


def copy_data(source: Host, data_dir: str, target: Host, new_dir: str, wal_dir: str = "") -> None:
    """Copies the snapshots and the WAL, wherever they lie, into the folder `member` in `new_dir`.

    The copy takes its place only once it is whole. What was there is set aside.
    """
    there = f"set -e; cd -- {quote(new_dir)}"
    target.change(f"{there}; rm -rf member.incoming; mkdir -m 700 member.incoming", "make room for the data")
    for part, folder in _parts(data_dir, wal_dir).items():
        inside = f"cd -- {quote(folder)} &&"
        pieces = source.stream(f"{inside} {_FILES} | tar -ch --null -T -", "read etcd's data")
        unpack = f"cd member.incoming; mkdir -m 700 {part}; cd {part}; tar -x --no-same-owner"
        arrived = target.change(f"{there}; {unpack}; {_DIGEST}", "receive etcd's data", stdin=pieces).text
        if arrived != source.run(f"{inside} {_DIGEST}", "read etcd's data").text:
            raise LiftError("etcd's data changed while it was copied: is it still running?", host=source.name)
    script = f"""{there}; chown -R --reference=. member.incoming; find member.incoming -exec sync -- {{}} +
mv -T --backup=numbered member.incoming member; sync ."""
    target.change(script, "put etcd's data in place")


def _parts(data_dir: str, wal_dir: str) -> dict[str, str]:
    return {"snap": f"{data_dir}/member/snap", "wal": wal_dir or f"{data_dir}/member/wal"}
