"""Measures one member's database, and defragments it. The old file is kept until the new one is proved."""

import re
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote

from pydantic import ByteSize, TypeAdapter, ValidationError

from etcdlift.base import AtRisk, Refused, Transient, keep_trying, require_proof
from etcdlift.cluster import Member, differences
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.healthy import NEARLY_FULL, quota_of, require_healthy
from etcdlift.cluster.quorum import require_ready
from etcdlift.cluster.state.journal import StoreDigest
from etcdlift.etcd.limits import format_size
from etcdlift.etcd.v3 import Compacted, rpc
from etcdlift.operations.upkeep.restart import RestartEtcd
from etcdlift.run import hooks
from etcdlift.run.database_file import LONGEST, in_snap_dir, put_back
from etcdlift.run.disk_room import require_room
from etcdlift.run.etcdutl import restore_tool
from etcdlift.run.member_restart import restart_member
from etcdlift.run.members import start_member
from etcdlift.run.run import Change, Run

_IN_USE = re.compile(r"^etcd_mvcc_db_total_size_in_use_in_bytes ([\d.e+]+)$", re.MULTILINE)
_LEAST_WASTE = 100 << 20  # or a twentieth of the quota
# Prints bolt's page size, then the flags, count and first word of the free list that its newer header names.
_FREE_LIST = """words() { od -An -v -t "u$1" -j "$2" -N "$3" "$db"; }
page=$(($(words 4 24 4))); set -- $(words 8 48 24) $(words 8 $((page + 48)) 24)
test "$3" -gt "$6" || shift 3
test ${#1} -gt 18 || echo $page $(words 2 $(($1 * page + 8)) 4) $(words 8 $(($1 * page + 16)) 8)"""
_FREE_LIST_FLAG = 0x10
_LONG_LIST = 0xFFFF
_SPARE_ROOM = 64_000_000  # for the WAL's next segment
_OLD = "db.etcdlift-before-defrag"
_WORK = "db.etcdlift-defrag"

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


@dataclass(frozen=True)
class Space:
    """The sizes of a member's database, in bytes."""

    size: int
    free: int | None  # within the file; None where the release does not tell
    quota: int

    @property
    def in_use(self) -> int:
        return self.size - (self.free or 0)

    def wastes(self, percent: int) -> bool:
        """Returns whether that share of the file is free, and is enough to be worth a defragmentation."""
        return (self.free or 0) >= max(self.size * percent / 100, min(_LEAST_WASTE, self.quota / 20))

    @property
    def is_full_of_waste(self) -> bool:
        """Whether the file is nearly at its quota only because of the free space within it."""
        return self.in_use < NEARLY_FULL * self.quota <= self.size


def measure(member: Member) -> Space:
    size = member.api.v3.status().db_size
    free = None
    with suppress(Transient):  # /metrics may be closed
        if found := _IN_USE.search(member.api.v2.get_text("/metrics")):
            free = max(0, size - int(float(found[1])))
    if free is None:
        free = keep_trying(lambda: _free_in_file(member), 5)
    return Space(size, free, quota_of(member))


def _free_in_file(member: Member) -> int | None:
    """Reads the file's list of free pages, which the releases without that metric mostly keep there."""
    script = f"set -e; db={quote(member.snap_dir)}/db; {_FREE_LIST}"
    printed = member.host.run(script, "read the database's header").text
    if not printed:
        return None
    page, flags, count, first = map(int, printed.split())
    if flags != _FREE_LIST_FLAG:
        raise Transient("its database changed while its header was read", host=member.name)
    return page * (first if count == _LONG_LIST else count)


def parse_size(text: str) -> int:
    """Returns the bytes of a quota that is written like 4GiB."""
    with suppress(ValidationError):
        if re.fullmatch(r"\d{1,15}(\.\d+)? ?[A-Za-z]{0,3}", text, re.ASCII):
            size = int(TypeAdapter(ByteSize).validate_python(text))
            if 0 < size < 1 << 50:
                return size
    raise Refused(f"{text[:40]!r} is not a size for the quota", advice="write it like 4GiB or 500MB")


class Defragment(Change):
    KIND = "defragment"
    WORDS = "the defragmentation"

    before: int = 0  # the file's size
    after: int = 0
    revision: int = 0  # when it ended
    digest: StoreDigest | None = None  # of the keys, before etcd rewrote the file itself

    def after_kill(self, run: Run) -> None:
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
    """Defragments one member, and returns the change with its sizes before and after."""

    def check() -> None:
        require_ready(run.members)  # a member that is caught up is sent no snapshot meanwhile
        require_room_for_copy(member)

    if not offline:
        check()
        return _defragment(run, member, offline=False)
    with hooks.around(run, member, check=check):
        return _defragment(run, member, offline=True)


def _defragment(run: Run, member: Member, *, offline: bool) -> Defragment:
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
