"""Copying a stopped etcd's data directory from one host to another."""

from shlex import quote

from etcdlift.errors import LiftError, Refused
from etcdlift.remote import files
from etcdlift.remote.host import Host

# etcd's .tmp files are empty space that it has reserved.
_DIGEST = "find . -type f ! -name '*.tmp' -print0 | sort -z | xargs -0 sha256sum | sha256sum"


def require_room(source: Host, data_dir: str, target: Host, new_dir: str) -> None:
    size = int(source.run(f"du -sb -- {quote(data_dir + '/member/')}", "measure etcd's data").text.split()[0])
    if (free := files.free_bytes(target, new_dir)) < 2 * size:
        raise Refused(
            f"{new_dir} has {free >> 20} MiB free, and needs {2 * size >> 20} MiB: twice etcd's data",
            host=target.name,
            advice="free some space",
        )


def copy_data(source: Host, data_dir: str, target: Host, new_dir: str) -> None:
    """The copy takes its place only once it is whole. What was there is set aside."""
    inside, there = f"cd -- {quote(data_dir + '/member')} &&", f"set -e; cd -- {quote(new_dir)}"
    pieces = source.stream(f"{inside} tar -c --exclude='*.tmp' .", "read etcd's data")
    unpack = (
        "rm -rf member.incoming; mkdir -m 700 member.incoming; cd member.incoming; tar -x --no-same-owner"
    )
    arrived = target.change(f"{there}; {unpack}; {_DIGEST}", "receive etcd's data", stdin=pieces).text
    if arrived != source.run(f"{inside} {_DIGEST}", "read etcd's data").text:
        raise LiftError("etcd's data changed while it was copied: is it still running?", host=source.name)
    script = f"""{there}; chown -R --reference=. member.incoming; find member.incoming -exec sync -- {{}} +
mv -T --backup=numbered member.incoming member; sync ."""
    target.change(script, "put etcd's data in place")
