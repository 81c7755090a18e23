"""Data swaps that an earlier release of etcdlift began. Their journal entries name no folders.

That release renamed `member` and the WAL directory as they were spelled, without following links.
"""

from shlex import join, quote

from etcdlift.cluster import Member
from etcdlift.etcd.launch.data_layout import Folder
from etcdlift.run import data_moves

_STAGING = "etcdlift-new"  # within the data directory


def folders(member: Member) -> tuple[Folder, ...]:
    """Returns the folders that such a swap renamed."""
    own = Folder("member", f"{member.launch.data_dir}/member")
    wal = Folder("wal", member.launch.wal_dir)
    return (own,) if wal.path == f"{own.path}/wal" else (own, wal)


def discard_staged(member: Member) -> str:
    """Returns a script that deletes what that release staged."""
    paths = [f"{member.launch.data_dir}/{_STAGING}", *(wal.staged for wal in folders(member)[1:])]
    return f"rm -rf -- {join(paths)}\n"


def misplaced_wal(member: Member, suffix: str) -> str:
    """Returns a shell pattern for the new WAL, where it was set aside within the old `member`."""
    return f"{quote(folders(member)[0].spare(suffix))}/*.etcdlift-new"


def stage_again(member: Member, suffix: str) -> bool:
    """Takes a stopped member's half-done swap back to its start, and stages its new data in today's way.

    Returns False, and leaves the member alone, if its swap is complete.
    """
    own, *apart = folders(member)
    staged = f"{member.launch.data_dir}/{_STAGING}/data/member"
    new = quote(staged)
    path = quote(own.path)
    aside = quote(own.spare(suffix))
    pending = [new, *(f"{quote(wal.staged)} {misplaced_wal(member, suffix)}" for wal in apart)]
    script = f"""{data_moves.TOOLS}pending=
for d in {" ".join(pending)}; do ! test -d "$d" || pending=yes; done
test -n "$pending" || exit 0
if ! test -d {new}; then
  ! there {path}/wal || move {path}/wal {aside}.stray
  mkdir -p -m 700 -- "$(dirname -- {new})"; move {path} {new}
fi
! there {aside} || move {aside} {path}
"""
    for wal in apart:
        copy = quote(wal.staged)
        old = quote(wal.spare(suffix))
        script += f"""! there {old} || move {old} {quote(wal.path)}
if test -z "$(ls -A {new}/wal)"; then
  rm -rf -- {new}/wal {new}.wal; cp -a -- {copy} {new}.wal; sync; move {new}.wal {new}/wal
fi
rm -rf -- {copy}
"""
    owner = member.host.change(f"{script}stat -c %u:%g -- {new}", "take a half-done swap back").text
    if owner:
        member.forget_layout()
        member.host.change(data_moves.spread(member.layout, staged, owner, keep=True), "stage the new data")
    return bool(owner)
