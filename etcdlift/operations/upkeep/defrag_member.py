"""Defragments one member. Its old file is kept until the new one is proved to hold the same."""

from contextlib import suppress

from etcdlift.base import AtRisk, Transient, require_proof
from etcdlift.cluster import Member, differences
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.healthy import require_healthy
from etcdlift.cluster.quorum import require_ready
from etcdlift.cluster.state.journal import StoreDigest
from etcdlift.etcd.limits import format_size
from etcdlift.etcd.v3 import Compacted, rpc
from etcdlift.operations.upkeep.restart import RestartEtcd
from etcdlift.operations.upkeep.space import measure
from etcdlift.run.database_file import LONGEST, in_snap_dir, put_back
from etcdlift.run.disk_room import require_room
from etcdlift.run.member_restart import restart_member
from etcdlift.run.members import start_member
from etcdlift.run.run import Change, Run
from etcdlift.run.scratch import restore_tool

_SPARE_ROOM = 64_000_000  # for the WAL's next segment
_OLD, _WORK = "db.etcdlift-before-defrag", "db.etcdlift-defrag"

# In a new folder, since older tools would take up a db.tmp that a crash has left, and revive deleted keys.
_OFFLINE = """rm -rf {work} {old}; trap 'rm -rf {work}' EXIT; new={work}/member/snap/db
mkdir -m 700 {work}; mkdir -p {work}/member/snap; ln db $new
{tool} defrag --data-dir {work} >&2
cp -a --attributes-only db $new; chown --reference=db $new; sync $new
before=$({tool} snapshot status db); after=$({tool} snapshot status $new)
test -n "$before" && test "${{before%,*}}" = "${{after%,*}}" ||
  {{ echo "the new file differs from the old: $after, against $before" >&2; exit 1; }}
ln db {old}; touch {old}; mv -f $new db; sync ."""
# etcd holds a lock on db.tmp while it writes it.
_BEFORE_ONLINE = f"""test ! -e db.tmp || flock -n db.tmp rm db.tmp || {{ echo busy; exit 0; }}
rm -rf {_WORK}; test -e {_OLD} || ln db {_OLD}"""


class Defragment(Change):
    KIND = "defragment"
    WORDS = "the defragmentation"

    before: int = 0  # the file's size
    after: int = 0
    revision: int = 0  # when it ended
    digest: StoreDigest | None = None  # of the keys, before etcd rewrote the file itself

    def settle(self, run: Run) -> None:
        """Waits for the member, which goes on defragmenting after a kill."""
        start_member(run.member(self.host), len(run.members), run.spec.health.nodeStartupTimeout)


class DefragmentOffline(RestartEtcd):
    KIND = "defragment-offline"
    WORDS = "the defragmentation with etcd stopped"

    def work_while_stopped(self, run: Run, member: Member) -> None:
        script = _OFFLINE.format(work=_WORK, old=_OLD, tool=restore_tool(member))
        in_snap_dir(member, script, "defragment the database")

    def take_work_back(self, run: Run, member: Member) -> None:
        put_back(member, _OLD)


def require_room_for_copy(member: Member) -> None:
    """Raises Refused unless the disk can hold the new file beside the old one."""
    needed = int(measure(member).in_use * 1.1) + _SPARE_ROOM

    def describe(free: int) -> str:
        return f"the disk of {member.snap_dir} has {format_size(free)} free, and needs {format_size(needed)}"

    require_room(member.host, member.snap_dir, needed, describe)


def defragment(run: Run, member: Member, *, offline: bool) -> Defragment:
    require_ready(run.members)  # a member that is caught up is sent no snapshot meanwhile
    require_room_for_copy(member)
    if not run.unfinished(Defragment, member.name):
        in_snap_dir(member, f"rm -f {_OLD}", "delete what an abandoned run has left")
    with run.change(Defragment(host=member.name, before=member.api.v3.status().db_size)) as change:
        if offline:
            restart_member(run, DefragmentOffline(host=member.name), [], member.launch.installed)
        else:
            _defragment_online(run, member, change)
        in_snap_dir(member, f"rm -f {_OLD}", "delete the old database")
        status = member.api.v3.status()
        change.after = status.db_size
        change.revision = status.revision
    return change


def _defragment_online(run: Run, member: Member, change: Defragment) -> None:
    with suppress(Compacted):  # by a client, meanwhile
        change.digest = change.digest or _digest(member, member.api.v3.revision())
    run.save()
    if in_snap_dir(member, _BEFORE_ONLINE, "keep the old database"):
        raise Transient("it is being defragmented already", host=member.name)
    member.api.v3.call("Defragment", rpc.DefragmentRequest(), LONGEST)
    require_healthy(run.members, run.spec.waive, may_be_full=True)
    advice = f"give it the others' data with `etcdlift replace-member CLUSTER {member.name}`"
    if len(run.members) <= 2:
        advice = "use `etcdlift restore` with this run's backup"
    require_proof(
        f"delete {member.snap_dir}/{_OLD}",
        lambda: [AtRisk(what, advice, member.name) for what in _damage(run, member, change.digest)],
    )


def _damage(run: Run, member: Member, before: StoreDigest | None) -> list[str]:
    """Compares the member with what it held before or, if that has been compacted, with another member."""
    member.refresh()
    if pid := member.launch.pid:
        open_files = member.host.run(f"ls -l /proc/{pid}/fd", "list etcd's files", check=False).text
        if "/db (deleted)" in open_files:  # a snapshot from the leader arrived in the middle
            return ["etcd writes to a database that is no longer the one on its disk"]
    if before:
        with suppress(Compacted):
            same = _digest(member, before.revision) == before
            return [] if same else [f"its keys at revision {before.revision} are not what they were"]
    others = [other for other in run.members if other is not member]
    return differences([*others[:1], member], v2=False)


def _digest(member: Member, revision: int) -> StoreDigest:
    return next(digests_of([member.api.v3], revision, b"\0", b"\0"))
