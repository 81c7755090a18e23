"""Goes back past finished hops with the present data, by a snapshot that the old release restores.

The last snapshot comes from a stopped member's log, so it has the writes of clients that nobody listed too.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from pydantic import Field

from etcdlift.base import LiftError, Refused, Stopped, counted, each
from etcdlift.cluster import Member, pick
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord, StoreDigest
from etcdlift.etcd.v3 import Compacted, rpc
from etcdlift.operations.backup.capture import capture, save_v3
from etcdlift.operations.backup.take import member_records
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.migration.rebuild import longest_log
from etcdlift.operations.rollback.turn import undone_run
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in, with_old_programs
from etcdlift.run import all_members, stage_data
from etcdlift.run.all_members import MinorityMissing, StopEtcd
from etcdlift.run.downtime import ClientsDown, Downtime
from etcdlift.run.members import stop_all
from etcdlift.run.run import Change, Run
from etcdlift.run.scratch import DB, DUMPING, Scratch, scratch_etcd, write_v2_store
from etcdlift.run.stage_data import MemberRecord, StageData
from etcdlift.run.swap_data import SwapData, replace_data

_TRIAL = "downgrade-trial"


class PutProgramsBack(Change):
    KIND = "put-programs-back"
    WORDS = "the return of the older etcd's programs"


class DowngradeOutage(ClientsDown):
    """Its key names the run that is undone."""

    KIND = "downgrade-outage"
    WORDS = "the outage for the older etcd"

    records: dict[str, MemberRecord] = Field(default_factory=dict)
    source: str = ""  # the member whose snapshot the hosts were sent ahead
    saved_index: int = 0  # every member's v3 file has the writes up to this raft index
    # What was staged from the stopped members. Once that is known, the outage ends on the old release.
    log_end: tuple[int, int] | None = None  # term and index
    revision: int = 0
    keys: int = 0
    etcd_seconds: float | None = None  # for which etcd was down

    @property
    def data_key(self) -> str:
        return f"downgrade-{self.number}"

    def keeps_clients_down(self, record: RunRecord) -> bool:
        return self.state == "started"

    def settle(self, run: Run) -> None:
        if not self.log_end:
            _call_off(run, self)
            return
        if not run.record.find(SwapData, key=self.data_key):
            Downtime(run, self.running).stop()
            stop_all(run.members)  # some may have been started meanwhile, and have taken writes
            stage_data.discard_sent(run)
            _stage_last(run, self, None)
        _finish(run, self)


def old_members(run: Run, changes: Sequence[UpgradeEtcd]) -> list[Member]:
    """Returns the members as they would be with the programs from before these upgrades."""
    if (members := with_old_programs(run.cluster, changes)) is None:
        folder = f"STATE_DIR/binaries/replaced-{changes[0].old}"
        advice = f"put etcd and etcdctl {changes[0].old} into {folder} on every etcd host"
        raise Refused("the old programs were not kept, so nothing can be proven on them", advice=advice)
    return members


class Downgrade:
    def __init__(self, run: Run, record: RunRecord) -> None:
        self.run, self._record = run, record
        self._old = old_members(run, upgrades_in(record))
        self._folder = run.cluster.closing.enter_context(workspace(run.cluster))
        self._outage = DowngradeOutage(key=record.id)

    def prove(self) -> StoreDigest:
        """Stages a snapshot of both stores while etcd runs, and starts the old release on a copy of that."""
        run, outage, data = self.run, self._outage, self._folder / "data"
        source = pick(run.members, leader=True)  # it stops last, so the last snapshot will be like its own
        outage.records, outage.source = member_records(run.members, source), source.name
        outage.saved_index = min(each(lambda m: m.api.v3.settled_status().raft_index, run.members))
        if missing := [member.name for member in run.members if member.name not in outage.records]:
            raise LiftError("the member stopped answering", host=missing[0])
        index, v2 = capture(source, data, run.cluster.tick), self._folder / "v2.json"
        with scratch_etcd(source, data, DUMPING) as scratch:
            revision = scratch.api.v3.revision()  # leases may run out here, so all is compared at this one
            save_v3(scratch.api.v3.snapshot(), self._folder / "db", run.cluster.tick)
            v2_index = scratch.api.v2.index()
            write_v2_store(source, scratch, index, v2)
            wanted = _content(scratch, revision)
        run.cluster.closing.callback(stage_data.discard_sent, run)
        stage_data.stage(run, self._old, _TRIAL, self._folder / "db", outage.records)
        try:
            stage_data.graft_v2(self._old, lambda _: v2)
            old = next(member for member in self._old if member.name == source.name)
            found, found_index = self._on_old_release(old, revision)
        finally:
            _discard_staged(run, _TRIAL)
        if found != wanted or found_index < v2_index:
            raise Refused(
                f"etcd {old.launch.installed} starts on the data, but does not show all of it",
                advice="stay on this release, or use `etcdlift rollback` with --discard-writes",
            )
        stage_data.send_ahead(run, self._folder / "db")
        return wanted[0]

    def carry_out(self) -> DowngradeOutage:
        """Stops the clients and all members, and starts them on the old release. No signal interrupts it."""
        run, outage = self.run, self._outage
        outage.running, outage.passed = running_services(run.clients), passing(run.cluster, run.clients)
        with run.change(outage) as change, run.uninterrupted():
            try:
                downtime = Downtime(run, change.running)
                downtime.pause()
                downtime.stop()
                all_members.stop(run, change.data_key)
                _stage_last(run, change, self._folder / "db")
            except Stopped:
                raise
            except LiftError:
                _call_off(run, change)
                raise
            _finish(run, change)
        return change

    def _on_old_release(self, member: Member, revision: int) -> tuple[object, int]:
        """Returns the content of v3, and the index of v2."""
        snap, wal = quote(member.layout.staged_snap), quote(member.layout.staged_wal)
        copy = f"mkdir -p data/member; cp -a -- {snap} data/member/snap; cp -a -- {wal} data/member/wal"
        with workspace(self.run.cluster) as empty, scratch_etcd(member, empty, prepare=copy) as scratch:
            return _content(scratch, revision), scratch.api.v2.index()


def _content(scratch: Scratch, revision: int) -> tuple[StoreDigest, list[object]]:
    """Returns the digest of all v3 keys at that revision, and the users and roles."""
    v3 = scratch.api.v3
    users = v3.call("UserList", rpc.AuthUserListRequest()).users
    roles = v3.call("RoleList", rpc.AuthRoleListRequest()).roles
    return next(digests_of([v3], revision, b"\0", b"\0")), [v3.auth_enabled(), sorted(users), sorted(roles)]


def _stage_last(run: Run, outage: DowngradeOutage, sent: Path | None) -> None:
    """Stages the data of the stopped members, as the longest log gives it, unless that is staged already."""
    source, log_end = longest_log(run.cluster, outage.source)
    if log_end == outage.log_end:
        return
    with workspace(run.cluster) as folder:
        data, db, v2 = folder / "data", folder / "db", folder / "v2.json"
        index = capture(source, data, run.cluster.tick, v3=False, stopped=True, v3_after=outage.saved_index)
        copy_db = f"mkdir -p data/member/snap; cp {quote(source.snap_dir)}/db data/{DB}"
        with scratch_etcd(source, data, DUMPING, prepare=copy_db) as scratch:
            revision, keys = scratch.api.v3.count_now()
            save_v3(scratch.api.v3.snapshot(), db, run.cluster.tick)
            write_v2_store(source, scratch, index, v2)
        old = old_members(run, upgrades_in(undone_run(run, outage)))
        stage_data.stage(run, old, outage.data_key, db, outage.records, sent=sent)
        stage_data.graft_v2(old, lambda _: v2)
    outage.log_end, outage.revision, outage.keys = log_end, revision, keys
    run.save()


def _finish(run: Run, outage: DowngradeOutage) -> None:
    record, key = undone_run(run, outage), outage.data_key
    changes, swapped = upgrades_in(record), run.record.find(SwapData, key=key)
    record.state = "rolling-back"

    def put_back(member: Member) -> None:
        for change in reversed(changes):
            if change.host == member.name:
                change.revert_config(run)
                change.take_work_back(run, member)

    if not swapped:
        with run.change(PutProgramsBack(key=key)):
            each(put_back, run.members)
    replace_data(run, key, run.journal.migration)
    if stop := run.record.find(StopEtcd, key=key):
        outage.etcd_seconds = round(time.time() - stop.started, 1)
    _require_all_keys(run.members, outage)
    downtime = Downtime(run, outage.running, passed=outage.passed)
    downtime.end_on_other_data(paused=any(outage.running.values()))
    for change in changes:
        change.state = "undone"
    run.mark_done(outage)


def _require_all_keys(members: Sequence[Member], outage: DowngradeOutage) -> None:
    def check(member: Member) -> None:
        if (revision := member.api.v3.revision()) < outage.revision:
            raise LiftError(f"it is at revision {revision}, below {outage.revision}", host=member.name)
        with suppress(Compacted):  # by a client that was not stopped
            if (keys := member.api.v3.count(revision=outage.revision)) != outage.keys:
                raise LiftError(
                    f"it has {counted(keys, 'v3 key')}, where {outage.keys} were due", host=member.name
                )

    each(check, members)


def _call_off(run: Run, outage: DowngradeOutage) -> None:
    """Starts the members and the clients as they were. No program and no data has been replaced yet."""
    if stop := run.record.find(StopEtcd, key=outage.data_key):
        with suppress(MinorityMissing):  # the clients can work, and the next step names the member
            stop.undo(run)
        run.mark_undone(stop)
    Downtime(run, outage.running, passed=outage.passed).end()
    _discard_staged(run, outage.data_key)
    run.mark_undone(outage)


def _discard_staged(run: Run, key: str) -> None:
    if staged := run.record.find(StageData, key=key):
        staged.undo(run)
        run.mark_undone(staged)
