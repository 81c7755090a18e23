"""The outage of a recovery. It commits once the survivor's new data is in place."""

from contextlib import suppress

from pydantic import Field

from etcdlift.base import LiftError, each
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.clients import all_services, running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import LostHost
from etcdlift.cluster.survivors import look_at, read_log
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.restore import fetch, require_restored, stage_on_members
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.recover import clients, open_runs
from etcdlift.operations.recover.plan import RecoveryPlan, check_furthest, other_hosts, reachable
from etcdlift.run import all_members
from etcdlift.run.downtime import Downtime
from etcdlift.run.members import start_member
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Cause, Facts
from etcdlift.run.run import Change, Run
from etcdlift.run.served import Served
from etcdlift.run.stage_data import StageData
from etcdlift.run.swap_data import SwapData, is_swapping, replace_data
from etcdlift.run.undo import undo_all

_HEAD_START = 1_000_000  # saves of the journal: no copy on a lost host or another machine can catch up


class RecoverOutage(Outage):
    """Its host is the survivor."""

    KIND = "recover-outage"
    WORDS = "the outage of a recovery"
    can_be_undone = False  # the former cluster's members are not taken back

    cluster_id: str = ""  # the former one
    lost: list[LostHost] = Field(default_factory=list)
    members: list[str] = Field(default_factory=list)  # the hosts whose etcd ran before
    log_end: tuple[int, int] | None = None  # the survivor's last term and index, once it has stopped
    backup: str = ""  # of the survivor's data
    given_up: list[str] = Field(default_factory=list)  # the ids of the runs that were open
    unsettled: str = ""  # what the operator must do before the clients may start
    notes: list[str] = Field(default_factory=list)  # what else is left to them

    @classmethod
    def of(cls, run: Run, plan: RecoveryPlan) -> "RecoverOutage":
        return cls(
            host=plan.survivor,
            cluster_id=plan.cluster_id,
            lost=plan.lost,
            members=plan.running,
            clients=all_services(plan.clients),
            running=running_services(plan.clients),
            passed=passing(run.cluster, plan.clients),
        )

    def downtime(self, run: Run) -> Downtime:
        """Leaves out a client that has been lost since, which must keep no other waiting."""
        listed = super().downtime(run).clients
        return Downtime(run, self.running, reachable(listed), passed=self.passed)

    def stop_members(self, run: Run) -> None:
        """Compares the logs once more, since a host may have come back and made a quorum meanwhile."""
        hosts = self._hosts(run)
        each(lambda m: m.service.stop(), [m for m in hosts if m.name in (self.host, *self.members)])
        found = look_at(hosts)
        if not found[0].log:
            raise LiftError(f"its data cannot be used: {found[0].problem}", host=self.host)
        self.log_end = (found[0].log.term, found[0].log.index)
        findings = Findings(run.spec.waive)
        check_furthest(found, run.journal.cluster_ids, findings)
        findings.require_none()

    def put_in(self, run: Run, manifest: Manifest) -> None:
        """Replaces the survivor's data with its backup, as a cluster of one."""
        self.backup = manifest.id
        Served().keep_in(run.record)  # watchers may hold higher numbers, from the lost members
        stage_on_members(run, run.members, fetch(run.cluster, manifest.id))
        log = read_log(run.members[0])
        if (log.term, log.index) != self.log_end:
            raise LiftError(
                "something started etcd, and it took writes after its data was saved", host=self.host
            )
        replace_data(run, self.backup, run.journal.migration)

    def after_kill(self, run: Run) -> None:
        if self.host == run.members[0].name:  # otherwise the operator has turned to another survivor
            super().after_kill(run)

    def look(self, run: Run, cause: Cause) -> Facts:
        """Once the old data has left its place, a reboot may have started etcd on the new."""
        if self.is_committed or not is_swapping(run, self.backup):
            return Facts()
        (found,) = look_at(run.members)
        is_swapped = not (found.log and found.log.cluster_id == self.cluster_id)
        return Facts(work_is_complete=is_swapped, new_has_writes=is_swapped)

    def complete_work(self, run: Run, cause: Cause) -> None:
        replace_data(run, self.backup, run.journal.migration)

    def commit(self, run: Run) -> None:
        journal = run.journal
        names = [host.name for host in self.lost]
        journal.lost = [*(host for host in journal.lost if host.name not in names), *self.lost]
        journal.sequence += _HEAD_START
        self.unsettled = self.unsettled or open_runs.unsettled(run)
        self.given_up += open_runs.give_up(run)
        super().commit(run)

    def go_forward(self, run: Run) -> None:
        all_members.start(run, self.backup)
        all_members.clear_stale_alarms(run.members)
        require_restored(run.cluster, BackupStore.of(run.cluster).manifest(self.backup))
        downtime = self.downtime(run)
        self.notes = clients.drop_urls(run, downtime.clients, self.lost)
        if self.unsettled:
            return
        open_runs.point_clients_back(run, downtime.clients, self.given_up)
        downtime.services = all_services(clients.to_start(run, downtime.clients, self.running))
        downtime.end_on_other_data(paused=False)

    def go_back(self, run: Run) -> None:
        """Starts what ran before. The run then leaves the journal, since nothing of it stands."""
        undo_all(run, [*run.record.all_of(SwapData), *run.record.all_of(StageData)])
        for member in self._hosts(run):
            if member.name in self.members:
                with suppress(LiftError):  # the clients come first, and the next plan shows it as stopped
                    start_member(member, 2, 0, ready=None)
        self.downtime(run).start()  # without quorum they cannot become ready
        for change in run.record.all_of(Change):
            change.state = "undone"
        run.record.backups = []
        run.journal.runs = [record for record in run.journal.runs if record is not run.record]
        run.save()

    def _hosts(self, run: Run) -> list[Member]:
        names = [host.name for host in self.lost]
        return [*run.members, *(member for member in other_hosts(run) if member.name in names)]
