"""Goes back past finished hops with the present data, by a snapshot that the old release restores.

The last snapshot comes from a stopped member's log, so it has the writes of clients that nobody listed too.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote

from pydantic import Field

from etcdlift.base import LiftError, Refused, counted, each
from etcdlift.cluster import Member, pick
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord, StoreDigest
from etcdlift.etcd.v3 import Compacted, rpc
from etcdlift.operations.backup.capture import capture, copy_own_db, save_v3
from etcdlift.operations.backup.take import member_records
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.migration.rebuild import longest_log
from etcdlift.operations.rollback.return_outage import undone_run
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in, with_old_programs
from etcdlift.run import all_members, hooks, stage_data
from etcdlift.run.all_members import MinorityMissing, StopEtcd
from etcdlift.run.members import stop_all
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run
from etcdlift.run.scratch import DUMPING, Scratch, scratch_etcd, write_v2_store
from etcdlift.run.stage_data import MemberRecord, StageData
from etcdlift.run.swap_data import is_swapping, replace_data
from etcdlift.run.undo import undo_all

_TRIAL = "downgrade-trial"


class PutProgramsBack(Change):
    KIND = "put-programs-back"
    WORDS = "the return of the older etcd's programs"


class DowngradeOutage(Outage):
    """It commits once the stopped members' data is staged. Its key is the id of the run to undo."""

    KIND = "downgrade-outage"
    WORDS = "the outage for the older etcd"

    records: dict[str, MemberRecord] = Field(default_factory=dict)
    source: str = ""  # the member whose snapshot the hosts were sent ahead
    saved_index: int = 0  # every member's v3 file has the writes up to this raft index
    # What was staged from the stopped members.
    log_end: tuple[int, int] | None = None  # term and index
    revision: int = 0
    keys: int = 0
    etcd_seconds: float | None = None  # for which etcd was down

    @property
    def data_key(self) -> str:
        return f"downgrade-{self.number}"

    def go_forward(self, run: Run) -> None:
        """Gives the members their old programs and the staged data, and starts everything."""
        record = undone_run(run, self)
        changes = upgrades_in(record)
        record.state = "rolling-back"

        def put_back(member: Member) -> None:
            for change in reversed(changes):
                if change.host == member.name:
                    change.revert_config(run)
                    change.take_work_back(run, member)

        if not is_swapping(run, self.data_key):
            with run.change(PutProgramsBack(key=self.data_key)):
                each(put_back, run.members)
        replace_data(run, self.data_key, run.journal.migration)
        all_members.start(run, self.data_key)
        if stop := run.record.find(StopEtcd, key=self.data_key):
            self.etcd_seconds = round(time.time() - stop.started, 1)
        each(self._require_all_keys, run.members)
        self.downtime(run).end_on_other_data(paused=any(self.running.values()))
        for change in changes:
            change.state = "undone"

    def go_back(self, run: Run) -> None:
        """Starts the members and the clients as they were. No program and no data has been replaced yet."""
        if stop := run.record.find(StopEtcd, key=self.data_key):
            with suppress(MinorityMissing):  # the clients can work, and the next step names the member
                stop.undo(run)
            run.mark_undone(stop)
        self.downtime(run).end()
        undo_all(run, [run.record.find(StageData, key=self.data_key)])
        run.mark_undone(self)

    def after_kill(self, run: Run) -> None:
        if self.is_committed and not is_swapping(run, self.data_key):
            self.downtime(run).stop()
            stop_all(run.members)  # some may have been started meanwhile, and have taken writes
            stage_data.discard_sent(run)
            self.stage_last(run, None)
        super().after_kill(run)

    def stage_last(self, run: Run, sent: Path | None) -> None:
        """Stages the stopped members' data, as the longest log gives it, unless that is staged already."""
        source, log_end = longest_log(run.cluster, self.source)
        if log_end == self.log_end:
            return
        with workspace(run.cluster) as folder:
            data = folder / "data"
            index = capture(source, data, run.cluster.tick, v3=False, stopped=True, v3_after=self.saved_index)
            with scratch_etcd(source, data, DUMPING, prepare=copy_own_db(source)) as scratch:
                self.revision, self.keys = scratch.api.v3.count_now()
                save_v3(scratch.api.v3.snapshot(), folder / "db", run.cluster.tick)
                write_v2_store(source, scratch, index, folder / "v2.json")
            old = old_members(run, upgrades_in(undone_run(run, self)))
            stage_data.stage(run, old, self.data_key, folder / "db", self.records, sent=sent)
            stage_data.graft_v2(old, lambda _: folder / "v2.json")
        self.log_end = log_end

    def _require_all_keys(self, member: Member) -> None:
        if (revision := member.api.v3.revision()) < self.revision:
            raise LiftError(f"it is at revision {revision}, below {self.revision}", host=member.name)
        with suppress(Compacted):  # by a client that was not stopped
            if (keys := member.api.v3.count(revision=self.revision)) != self.keys:
                what = f"it has {counted(keys, 'v3 key')}, where {self.keys} were due"
                raise LiftError(what, host=member.name)


def old_members(run: Run, changes: Sequence[UpgradeEtcd]) -> list[Member]:
    """Returns the members as they would be with the programs from before these upgrades."""
    if (members := with_old_programs(run.cluster, changes)) is None:
        folder = f"STATE_DIR/binaries/replaced-{changes[0].old}"
        advice = f"put etcd and etcdctl {changes[0].old} into {folder} on every etcd host"
        raise Refused("the old programs were not kept, so nothing can be proven on them", advice=advice)
    return members


class Downgrade:
    """Takes back all hops of one run. Call `prove`, and then `carry_out`."""

    def __init__(self, run: Run, record: RunRecord) -> None:
        self.run = run
        self._old = old_members(run, upgrades_in(record))
        self._folder = run.cluster.closing.enter_context(workspace(run.cluster))
        self._outage = DowngradeOutage(key=record.id)

    def prove(self) -> StoreDigest:
        """Stages a snapshot of both stores while etcd runs, and starts the old release on a copy of that."""
        run = self.run
        outage = self._outage
        data = self._folder / "data"
        v2 = self._folder / "v2.json"
        source = pick(run.members, leader=True)  # it stops last, so the last snapshot will be like its own
        outage.source = source.name
        outage.records = member_records(run.members, source)
        outage.saved_index = min(each(lambda m: m.api.v3.settled_status().raft_index, run.members))
        if missing := [member.name for member in run.members if member.name not in outage.records]:
            raise LiftError("the member stopped answering", host=missing[0])
        index = capture(source, data, run.cluster.tick)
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
            undo_all(run, [run.record.find(StageData, key=_TRIAL)])
        if found != wanted or found_index < v2_index:
            raise Refused(
                f"etcd {old.launch.installed} starts on the data, but does not show all of it",
                advice="stay on this release, or use `etcdlift rollback` with --discard-writes",
            )
        stage_data.send_ahead(run, self._folder / "db")
        return wanted[0]

    def carry_out(self) -> DowngradeOutage:
        """Stops the clients and all members, and starts them on the old release. No signal interrupts it."""
        run = self.run
        with hooks.around(run):
            self._outage.running = running_services(run.clients)
            self._outage.passed = passing(run.cluster, run.clients)
            with run.change(self._outage) as outage, run.uninterrupted():
                with outage.guarded(run):
                    outage.downtime(run).pause()
                    outage.stop_clients(run)
                    all_members.stop(run, outage.data_key)
                    outage.stage_last(run, self._folder / "db")
                    outage.commit(run)
                outage.finish(run)
        return outage

    def _on_old_release(self, member: Member, revision: int) -> tuple[object, int]:
        """Returns the content of v3, and the index of v2."""
        snap = quote(member.layout.staged_snap)
        wal = quote(member.layout.staged_wal)
        copy = f"mkdir -p data/member; cp -a -- {snap} data/member/snap; cp -a -- {wal} data/member/wal"
        with workspace(self.run.cluster) as empty, scratch_etcd(member, empty, prepare=copy) as scratch:
            return _content(scratch, revision), scratch.api.v2.index()


def _content(scratch: Scratch, revision: int) -> tuple[StoreDigest, list[object]]:
    """Returns the digest of all v3 keys at that revision, and the users and roles."""
    v3 = scratch.api.v3
    users = v3.call("UserList", rpc.AuthUserListRequest()).users
    roles = v3.call("RoleList", rpc.AuthRoleListRequest()).roles
    return next(digests_of([v3], revision, b"\0", b"\0")), [v3.auth_enabled(), sorted(users), sorted(roles)]
