"""Replaces a stopped member's v3 database file, and keeps the old one until the new one is proved."""

from shlex import quote

from etcdlift.cluster import Member

LONGEST = 3600  # seconds


def in_snap_dir(member: Member, script: str, what: str) -> str:
    """Runs a script in the database's folder, where links and renames work whatever is mounted where."""
    return member.host.change(f"set -e; cd {quote(member.snap_dir)}\n{script}", what, timeout=LONGEST).text


def put_back(member: Member, old: str) -> None:
    """Makes `old` the database again, unless etcd has taken a snapshot since: then its log would not fit."""
    script = f"""test -e {old} && test -z "$(find . -name '*.snap' -newer {old})" || exit 0
test {old} -ef db || mv -f {old} db; rm -f {old}; sync ."""
    in_snap_dir(member, script, "put the old database back")
