"""Adds one member. It looks at the member list first, so it can be repeated."""

from collections.abc import Sequence
from functools import partial

from etcdlift.base import LiftError, Refused, Stopped, Transient, Unreachable, keep_trying
from etcdlift.cluster import FileEdit, Member, differences, pick, probe
from etcdlift.cluster.healthy import quota_of, require_links
from etcdlift.cluster.quorum import ELECTION_WAIT, require_others_ready
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd import member_list, records
from etcdlift.etcd.gates import AUTH_FROM_SNAPSHOT
from etcdlift.etcd.v3 import Status
from etcdlift.hosts import files
from etcdlift.operations.membership.connectivity import peer_urls
from etcdlift.operations.membership.install import etcd_host
from etcdlift.operations.membership.leave import DropMember, MoveMember, leave
from etcdlift.operations.membership.members import others, read_member_list
from etcdlift.run import hooks
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe
from etcdlift.run.members import start_member, stop_member
from etcdlift.run.raft_snapshots import force_snapshots, snapshot_count, without_snapshot
from etcdlift.run.run import Change, Run

LEARNERS_SINCE = (3, 4)
_MOST_ENTRIES = 1_000_000
_SNAPSHOT_SOONER = "set snapshot-count to 10000 or less on every member, and run `etcdlift restart`"


class JoinMember(EditsFiles):
    KIND = "join-member"
    WORDS = "the joining of a member"

    def after_kill(self, run: Run) -> None:
        """Starts a joiner that has been added. Until then, a cluster that had one member has no quorum."""
        joiner = etcd_host(run.cluster, self.host)
        _leave_out_moved_member(run, self)
        if not member_list.find(read_member_list(others(run.cluster, joiner)), peer_urls(joiner)):
            return
        try:
            _start(run, joiner, self)
        except LiftError as error:
            if self.state != "undone":
                raise
            run.cluster.observer.say(f"{error.headline}\n{error.state}")
        else:
            run.mark_done(self)

    def require_listed(self, run: Run) -> None:
        etcd_host(run.cluster, self.host)

    def undo(self, run: Run) -> None:
        joiner = etcd_host(run.cluster, self.host)
        check = partial(require_others_ready, run.members, joiner)
        with hooks.around(run, joiner, check=check, ending="removed"):
            leave(run.cluster, joiner, peer_urls(joiner))
        run.members[:] = others(run.cluster, joiner)


def _leave_out_moved_member(run: Run, change: JoinMember) -> None:
    """In a move, the cluster file still lists the old host, which may be removed or dead by now."""
    record = run.journal.run_of(change)
    moved = {move.host for move in record.all_of(MoveMember)}
    for old in [member for member in run.members if member.name in moved]:
        has_other = any(member.name not in (old.name, change.host) for member in run.members)
        if has_other and (record.find(DropMember, old.name) or not _answers(old)):
            run.members.remove(old)


def _answers(member: Member) -> bool:
    try:
        return bool(member.api.v3.status())
    except LiftError:
        return False


def join(run: Run, joiner: Member, edits: Sequence[FileEdit] = ()) -> None:
    """Adds the member and starts it. Its config is written first, so after a kill it only needs a start."""
    members = others(run.cluster, joiner)
    with run.change(JoinMember(host=joiner.name, files=describe(edits))) as change, run.uninterrupted():
        for edit in edits:
            apply_edit(edit, change)
        joiner.refresh()

        def add() -> None:
            if not member_list.find(read_member_list(members), peer_urls(joiner)):
                v3 = pick(members, leader=True).api.v3
                member_list.add(v3, peer_urls(joiner), learner=v3.status().release >= LEARNERS_SINCE)

        keep_trying(add, 2 * ELECTION_WAIT)
        _start(run, joiner, change)
    if joiner not in run.members:
        run.members.append(joiner)
    joiner.is_odd = False
    run.cluster.forget_agreement()
    hooks.after(run, joiner)  # if this ends its replacement


def _start(run: Run, joiner: Member, change: Change) -> None:
    members = others(run.cluster, joiner)

    def promote_and_probe(member: Member, timeout: float) -> Status:
        member.api.v2.get_json("/version")  # not over gRPC, since a learner lets nobody log in
        if (entry := member_list.find(read_member_list(members), peer_urls(joiner))) and entry.learner:
            member_list.promote(pick(members, leader=True).api.v3, entry)
        try:
            return probe(member, timeout)
        except LiftError as error:  # it may not have heard of its promotion yet
            if "learner" in error.what:
                raise Transient(error.what, host=error.host) from None
            raise

    try:
        joiner.service.set_enabled(True)
        timeout = run.spec.health.nodeStartupTimeout
        if joiner.launch.installed < AUTH_FROM_SNAPSHOT:
            _let_it_get_the_data(joiner, members, timeout)
        start_member(joiner, len(members) + 1, timeout, joining=True, ready=promote_and_probe)
        require_links([*members, joiner], run.spec.waive)
        if found := keep_trying(lambda: differences([pick(members, leader=True), joiner]), ELECTION_WAIT):
            raise LiftError(
                f"its content differs from the cluster's: {'; '.join(found)}",
                host=joiner.name,
                advice="see whether the members agree, with `etcdlift health`; if v3 keys were written "
                "offline, first restart each member with a snapshot-count below its raft index",
            )
    except (Stopped, Unreachable):
        raise
    except LiftError as error:
        _take_back(run, joiner, change, error)
        raise


def _let_it_get_the_data(joiner: Member, members: Sequence[Member], timeout: float) -> None:
    """Starts the joiner, and leaves it stopped if its auth will work only after another start."""
    try:
        start_member(joiner, len(members) + 1, timeout, joining=True, ready=_serves_clients)
        _stop_if_auth_came_by_snapshot(joiner, members)
    except (Stopped, Unreachable, Refused):
        raise
    except LiftError:
        if not _has_ended_after_snapshot(joiner):
            raise


def _has_ended_after_snapshot(joiner: Member) -> bool:
    """3.1 panics at anybody's next login. If it has ended for another cause, its next start says so."""
    if joiner.launch.installed >= (3, 2) or joiner.service.is_running():
        return False
    return files.exists(joiner.host, joiner.snap_dir) and not without_snapshot([joiner])


def _serves_clients(joiner: Member, timeout: float) -> Status:
    """etcd opens its client port only once it has the cluster's data. Neither request needs a login."""
    joiner.api.v2.get_json("/version")
    return joiner.api.v3.status()


def _stop_if_auth_came_by_snapshot(joiner: Member, members: Sequence[Member]) -> None:
    """A learner is stopped before its promotion. Before 3.4, stopping a second member costs quorum."""
    if len(members) == 1 and joiner.launch.installed >= LEARNERS_SINCE:
        entry = member_list.find(read_member_list(members), peer_urls(joiner))
        if entry and not entry.learner:  # an earlier attempt has restarted it, and then promoted it
            return
    has_auth = keep_trying(lambda: pick(members, leader=True).api.v3.auth_enabled(), ELECTION_WAIT)
    if has_auth and not without_snapshot([joiner]):
        if len(members) > 1:
            require_others_ready(members, joiner)
        stop_member(joiner, [*members, joiner])


def _take_back(run: Run, joiner: Member, change: Change, error: LiftError) -> None:
    try:
        probe(pick(others(run.cluster, joiner), leader=True))
    except LiftError:
        error.state = f"THE CLUSTER HAS NO QUORUM until {joiner.name} starts, and cannot remove it"
        error.advice = f"mend {joiner.name}; failing that, `etcdlift restore` the backup of this run"
        return
    leave(run.cluster, joiner, peer_urls(joiner))
    run.mark_undone(change)
    error.state = f"{joiner.name} is out of the cluster again, and the other members have quorum"


def snapshot_if_needed(members: Sequence[Member]) -> str:
    """Has the members take a raft snapshot if a replay of the log would do harm. Returns why it did, or "".

    A joiner replays the raft log unless the leader has a snapshot to send. It would silently lack the keys
    that `etcdctl migrate` wrote straight into the backend, and would fill up with discarded history.
    """
    member = next(iter(without_snapshot(members)), None)
    if not member or (revision := member.api.v3.revision()) <= 1:
        return ""
    entries = open_log(member, 0).entries()
    sizes = [len(entry.data) for entry in entries if records.writes_v3_keys(entry)]
    in_reach = snapshot_count(members) <= _MOST_ENTRIES
    if len(sizes) < revision - 1:
        if lacking := force_snapshots(members) if in_reach else without_snapshot(members):
            raise Refused(
                "it has no raft snapshot, and some v3 keys are not in its log: a joiner would lack them",
                host=lacking[0].name,
                advice=_SNAPSHOT_SOONER,
            )
        return "some keys are in no log"
    discarded = sum(sizes) - member.api.v3.status().db_size
    if discarded > quota_of(member) / 10 and in_reach and not force_snapshots(members):
        return "the log holds much history that has been discarded"
    if sum(sizes) >= quota_of(member) and (lacking := without_snapshot(members)):
        what = "it has no raft snapshot, and its log holds more than the quota: a joiner may raise NOSPACE"
        raise Refused(what, host=lacking[0].name, advice=_SNAPSHOT_SOONER)
    return ""
