"""The upgrade of one member in a hop: how it is settled after a kill, and how it is undone.

A finished hop is undone by a rewind. The old programs cannot read the new data, so they start on the backup.
Throughout, `changes` are the upgrades of members in one run, oldest first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import Field

from etcdlift.base import Refused, Release, attempt_each, each
from etcdlift.cluster import Cluster, Member, has_quorum
from etcdlift.cluster.clients import Services, running_services
from etcdlift.cluster.cluster_version import highest_seen, require_may_run
from etcdlift.cluster.readiness import Passed, passing
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count
from etcdlift.operations.backup import losses, restore
from etcdlift.operations.versions.programs import ReplacesPrograms
from etcdlift.run import stage_data
from etcdlift.run.all_members import StopEtcd
from etcdlift.run.downtime import Downtime
from etcdlift.run.member_restart import Restart
from etcdlift.run.members import stop_all
from etcdlift.run.run import Run
from etcdlift.run.stage_data import StageData
from etcdlift.run.still_stopped import require_stopped
from etcdlift.run.stop_writers import WouldHarm, note_gone
from etcdlift.run.swap_data import start_on_staged


class UpgradeEtcd(Restart, ReplacesPrograms):
    """A member's restart on a new release. Its key is the minor that the hop arrives at."""

    KIND = "upgrade-etcd"
    WORDS = "the upgrade to etcd {key}"

    new_release: str = ""  # an earlier etcdlift did not record it
    backup: str  # taken before the hop
    # A rewind records its progress in the run's first upgrade.
    clients: Services | None = None  # the clients' services that ran when the rewind began
    rewinding: Services | None = None  # the same, once it can no longer be called off
    paused: bool = False  # whether the rewind paused them, which it cannot do without quorum
    passed: Passed = Field(default_factory=dict)  # the readiness checks that passed before it did

    def complete_from(self, repeat: Self) -> None:
        super().complete_from(repeat)
        self.new_release = repeat.new_release  # a resumed run may have chosen another patch

    def work_while_stopped(self, run: Run, member: Member) -> None:
        self.install(run.spec.binaries, member, Release.parse(self.new_release))

    def take_work_back(self, run: Run, member: Member) -> None:
        self.put_back(run.spec.binaries, member)

    def restart_on_old_files(self, run: Run) -> None:
        require_may_run(run.members, self.old)
        if self.old_image:
            self.require_kept(run.member(self.host))
        super().restart_on_old_files(run)

    def settle(self, run: Run) -> None:
        """Leaves the member running: on the new release if it got that far, else on the old."""
        member = self._member_with_etcd(run)
        super().settle(run)
        if self.state == "started" and member.api.v3.status().release != self.old:
            run.mark_done(self)

    def settle_before_undo(self, run: Run) -> None:
        """Starts a stopped member on the old release if it can. The new might raise the cluster version."""
        stopped = not self._member_with_etcd(run).service.is_running()
        if stopped and highest_seen(run.members) == self.old.series:
            self.restart_on_old_files(run)
            run.mark_undone(self)
        else:
            self.settle(run)

    def undo(self, run: Run) -> None:
        changes = upgrades_in(run.journal.run_of(self))
        if needs_rewind(run, changes):
            _rewind(run, changes)
        else:
            self.restart_on_old_files(run)

    def discards(self, run: Run) -> Count:
        """Returns the writes a rewind loses. Raises if old programs are gone, or a member is unfit."""
        changes = upgrades_in(run.journal.run_of(self))
        if self is not changes[0] or not needs_rewind(run, changes):
            return 0
        each(lambda change: change.require_kept(run.member(change.host)), changes)
        each(partial(stage_data.require_fit, staged=restore.is_swapping(run, self.backup)), run.members)
        return losses.since_backup(run, run.journal.run_of(self), self.backup)

    def outage(self, run: Run) -> str:
        changes = upgrades_in(run.journal.run_of(self))
        if self is not changes[0]:
            return ""
        if not needs_rewind(run, changes):
            text = "The upgraded members are restarted on their old release, one at a time."
            return f"{text} {super().outage(run)}".rstrip()
        text = f"The listed clients and all members stop at once, and go back to {self.backup}. "
        if with_old_programs(run.cluster, changes):
            return text + "That backup is staged first, so etcd is down for about as long as a restart takes."
        return text + "The old programs were not kept, so etcd is down while that backup is staged, too."

    def _member_with_etcd(self, run: Run) -> Member:
        """Returns the member, with the old etcd put back if an interrupted install command left none."""
        member = run.member(self.host)
        try:
            _ = member.launch
        except Refused:
            self.take_work_back(run, member)
        return member


def upgrades_in(record: RunRecord, key: str | None = None) -> list[UpgradeEtcd]:
    """Returns a run's upgrades of a member, oldest first. With `key`, only those of that hop."""
    return [change for change in record.all_of(UpgradeEtcd) if key in (None, change.key)]


def require_rewindable(run: Run, record: RunRecord) -> None:
    """Raises if undoing the run needs an encrypted backup that cannot be opened."""
    if (changes := upgrades_in(record)) and needs_rewind(run, changes):
        restore.require_decryptable(run.cluster, changes[0].backup)


def needs_rewind(run: Run, changes: list[UpgradeEtcd]) -> bool:
    """Returns whether the cluster version has risen, or is about to since all members are newer."""
    if changes[0].rewinding is not None or run.record.find(StopEtcd, key=changes[0].backup):
        return True  # one has begun, so the members may have been stopped for it
    old = min(change.old for change in changes).series
    if not (seen := highest_seen(run.members)):  # no member can tell, and the old etcd might not start
        newer = {change.host for change in changes if Release.parse(change.key).series > old}
        return newer >= {member.name for member in run.members}
    if seen > old:
        return True
    running = attempt_each(lambda member: member.api.v3.status().release.series, run.members)
    return all(isinstance(series, tuple) and series > old for series in running)


def _rewind(run: Run, changes: Sequence[UpgradeEtcd]) -> None:
    first = changes[0]
    backup = restore.fetch(run.cluster, first.backup)
    key, old_members = backup.manifest.id, with_old_programs(run.cluster, changes)
    if old_members and not restore.is_swapping(run, key):
        restore.stage_on_members(run, old_members, backup, keep_peer_urls=True)
    if first.rewinding is None:
        _stop_or_call_off(run, first)
    downtime = Downtime(run, first.rewinding or {}, passed=first.passed)
    with run.uninterrupted():
        downtime.stop()  # their watches would not survive the revision going back
        stop_all(run.members)
        for change in reversed(changes):
            change.revert_config(run)
            change.take_work_back(run, run.member(change.host))
        if not (old_members or restore.is_swapping(run, key)):
            each(Member.refresh, run.members)
            restore.stage_on_members(run, run.members, backup, keep_peer_urls=True)
        each(require_stopped, run.members)
        start_on_staged(run, key, backup.manifest.migration)
        restore.require_restored(run.cluster, backup.manifest)
        downtime.end_on_other_data(paused=first.paused)
        for change in changes:
            change.state = "undone"
        note_gone(run)
        run.save()


def _stop_or_call_off(run: Run, first: UpgradeEtcd) -> None:
    """Stops the clients. Raises WouldHarm, and drops the staged data, if writes would be lost."""
    backup = first.backup
    if first.clients is None:
        first.clients, first.passed = running_services(run.clients), passing(run.cluster, run.clients)
        first.paused = any(first.clients.values()) and has_quorum(run.members)
    running = first.clients
    run.save()
    count = partial(losses.since_backup, run, run.journal.run_of(first), backup)
    try:
        losses.stop_and_save(run, Downtime(run, running), count, backup)
    except WouldHarm:
        first.clients = None
        if staged := run.record.find(StageData, key=backup):
            staged.undo(run)
        raise
    first.rewinding = running
    if "paused" not in first.model_fields_set:  # an older journal's rewind had begun
        first.paused = any(running.values())
    run.save()


def with_old_programs(cluster: Cluster, changes: Sequence[UpgradeEtcd]) -> list[Member] | None:
    """Returns the members as they would be with the kept programs, or None if a host has not kept its own."""
    members = []
    for member in cluster.members:
        view = cluster.member_on(member.spec)
        view.launch = member.launch
        if change := next((change for change in changes if change.host == member.name), None):
            if not (folder := change.kept_folder(member)):
                return None
            programs = (f"{folder}/etcd", f"{folder}/etcdctl")
            view.launch = replace(member.launch, programs=programs, installed=change.old)
        members.append(view)
    return members
