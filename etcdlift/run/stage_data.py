"""Builds each member's new data directory beside its old one, for a rebuild or a restore.

Each part is staged on the disk where the old part lies, so that the swap only renames.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from shlex import join, quote

from pydantic import BaseModel

from etcdlift.base import LiftError, Refused, attempt_each, each
from etcdlift.cluster import Member
from etcdlift.cluster.state.journal import new_id
from etcdlift.etcd import snap, v2_store
from etcdlift.etcd.launch.data_layout import Folder, within
from etcdlift.etcd.launch.discovery import require_in_use
from etcdlift.etcd.wal import WalReader
from etcdlift.hosts import files
from etcdlift.hosts.patch import Patch
from etcdlift.run import data_moves, earlier_swaps
from etcdlift.run.disk_room import require_room
from etcdlift.run.etcdutl import restore_tool
from etcdlift.run.members import require_no_new_cluster
from etcdlift.run.run import Change, Run

_NEW_WAL = 2 * 64_000_000  # etcd reserves its first segment and the next


def require_fit(member: Member, *, staged: bool = False) -> None:
    """Raises unless this member can take new data and start on it. Data already `staged` needs no room."""
    require_no_new_cluster(member)
    if member.launch.binary.startswith("/proc/") and member.host.guard:  # a plan makes no copy of them
        raise Refused(
            "etcd's programs could not be copied out of its container, and are needed while it is stopped",
            host=member.name,
            advice=f"leave 200 MB free in {member.spec.state_dir}, and do not mount it noexec",
        )
    member.host.run(f"{restore_tool(member)} snapshot restore --help", "run `snapshot restore`")
    if member.launch.pid:
        require_in_use(member.host, member.launch.pid, member.launch.data_dir, member.launch.wal_dir)
    for folder in member.layout.folders:
        _require_writable(member, folder)
    wal = member.layout.folders[-1]

    def describe(free: int) -> str:
        needs = f"a new WAL needs {_NEW_WAL // 10**6} MB beside the old one"
        return f"the disk of {member.layout.wal} has {free // 10**6} MB free, and {needs}"

    if not (staged or files.exists(member.host, wal.staged)):
        require_room(member.host, wal.home, _NEW_WAL, describe)


def _require_writable(member: Member, folder: Folder) -> None:
    layout = member.layout
    linked = layout.member_is_link or layout.wal_is_link
    if linked and not within(folder.home, layout.data) and not files.exists(member.host, folder.home):
        raise Refused(
            f"a symbolic link leads etcd's data to {folder.path}, but there is no {folder.home}",
            host=member.name,
            advice="mount that disk, or make the directory",
        )
    script = f"""p={quote(folder.home)}; until test -e "$p"; do p=$(dirname -- "$p"); done
test -d "$p" && test -w "$p" || echo "$p"; true"""
    if blocked := member.host.run(script, "look at the data directory").text:
        raise Refused(
            f"{folder.path} cannot be replaced, since {blocked} cannot be written to",
            host=member.name,
            advice="mount it for writing, or let the SSH account use sudo",
        )


class MemberRecord(BaseModel):
    peer_urls: list[str]
    owner: str  # of the data directory, as user:group


def data_owner(member: Member) -> str:
    """Returns who owns the member's data, as user:group. Raises if it has none."""
    script = f"stat -Lc '%U:%G %u:%g' {quote(member.snap_dir)}"
    named, numbered = member.host.run(script, "look at the data directory").text.split()
    return numbered if "UNKNOWN" in named else named


class StageData(Change):
    KIND = "stage-data"
    WORDS = "the staging of new data"

    def undo(self, run: Run) -> None:
        def discard(member: Member) -> None:
            script = data_moves.discard_staged(member.layout.folders) + earlier_swaps.discard_staged(member)
            member.host.change(script, "remove staged data")

        attempt_each(discard, run.members)


def stage(
    run: Run,
    members: Sequence[Member],
    key: str,
    db: Path,
    records: Mapping[str, MemberRecord],
    sent: Path | None = None,
) -> None:
    """Restores the v3 snapshot `db` beside each member's data, as a cluster with a new id.

    It touches nothing that etcd uses, and replaces what was staged before.
    `sent` is an earlier snapshot that went to `send_ahead`. The restore checks the result's SHA-256.
    """
    patch = Patch(sent, db)
    peers = [f"{m.launch.name}={url}" for m in members for url in records[m.name].peer_urls]
    shared = ["--initial-cluster", ",".join(peers), "--initial-cluster-token", f"etcdlift-{new_id()}"]

    def restore(member: Member) -> None:
        record = records[member.name]
        layout = member.layout
        work = f"{layout.folders[0].staged}.work"
        data = quote(layout.data)
        owner = quote(record.owner)
        room = db.stat().st_size * (1 if sent else 2)
        own = ["--name", member.launch.name, "--initial-advertise-peer-urls", ",".join(record.peer_urls)]
        script = f"""set -e
{data_moves.make_directory(layout.data, record.owner)}test -d {data}/member || chown {owner} {data}
{data_moves.make_directory(layout.folders[0].home, record.owner)}
{data_moves.discard_staged(layout.folders)}{earlier_swaps.discard_staged(member)}
work={quote(work)}; trap 'cd /; rm -rf -- "$work"' EXIT; mkdir -m 700 "$work"; cd "$work"
test $(($(stat -fc '%a * %S' .))) -gt {room} || {{ echo "$work needs {room} bytes of room" >&2; exit 1; }}
{f"mv {quote(_sent(member))} snapshot" if sent else ": > snapshot"}
{patch.script("snapshot")}
{restore_tool(member)} snapshot restore snapshot --data-dir data {join([*shared, *own])} >&2
rm snapshot; chown -R {owner} .; chmod 700 data/member data/member/*
{data_moves.spread(layout, f"{work}/data/member", record.owner)}"""
        member.host.change(script, "restore the v3 snapshot", stdin=patch.data())

    with run.change(StageData(key=key)):
        each(restore, members)
        first = members[0]
        log = WalReader(first.host, first.layout.staged_wal, 0)
        list(log.entries())
        run.journal.cluster_ids.append(f"{log.identity.cluster_id:x}")


def send_ahead(run: Run, db: Path) -> None:
    """Uploads a snapshot while the clients still run, so that `stage` need only send what has changed."""

    def send(member: Member) -> None:
        path = quote(_sent(member))  # flushed now, or the restore's own flush would wait for it
        script = f"umask 077; cat > {path} && sync {path}"
        member.host.change(script, "send a snapshot", stdin=files.pieces(db))

    each(send, run.members)


def discard_sent(run: Run) -> None:
    """Removes what `send_ahead` has uploaded."""
    attempt_each(lambda m: m.host.change(f"rm -f {quote(_sent(m))}", "remove a snapshot"), run.members)


def graft_v2(members: Sequence[Member], content: Callable[[bytes], files.Content]) -> None:
    """Puts a v2 store into the staged data. `content` is given the empty store, and returns the new one."""
    first = members[0]
    made = snap.newest_snap(first.host, first.layout.staged_snap)
    if made is None:
        raise LiftError("`snapshot restore` left no v2 snapshot to put the v2 keys in", host=first.name)
    empty, metadata = snap.split(b"".join(made.read(first.host)))
    store = content(empty)
    whole = snap.joined(lambda: v2_store.spliced(empty, files.pieces(store)), metadata)
    each(lambda m: files.write(m.host, f"{m.layout.staged_snap}/{made.name}", whole), members)


def _sent(member: Member) -> str:
    return f"{member.spec.state_dir}/snapshot-ahead"
