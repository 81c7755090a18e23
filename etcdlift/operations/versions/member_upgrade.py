"""The upgrade of one member in a hop: how it recovers from a kill, and how it is undone.

The old programs cannot read the data of a finished hop, so its undo restores the backup from before it.
Throughout, `changes` are the upgrades of members in one run, oldest first.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

from etcdlift.base import Refused, Release, attempt_each, each
from etcdlift.cluster import Cluster, Member, has_quorum
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.cluster_version import highest_seen, require_may_run
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count
from etcdlift.etcd.route import Denied
from etcdlift.operations.backup import losses, restore
from etcdlift.operations.versions.programs import ReplacesPrograms
from etcdlift.run import hooks, stage_data
from etcdlift.run.all_members import StopEtcd
from etcdlift.run.member_restart import Restart
from etcdlift.run.members import stop_all
from etcdlift.run.run import Run
from etcdlift.run.scratch import scratch_etcd
from etcdlift.run.stage_data import StageData
from etcdlift.run.still_stopped import require_stopped
from etcdlift.run.stop_writers import StopsWriters, WouldHarm, note_gone
from etcdlift.run.swap_data import is_swapping, start_on_staged
from etcdlift.run.undo import undo_all


class UpgradeEtcd(Restart, ReplacesPrograms):
    """A member's restart on a new release. Its key is the minor that the hop arrives at."""

    KIND = "upgrade-etcd"
    WORDS = "the upgrade to etcd {key}"

    new_release: str = ""  # an earlier etcdlift did not record it
    backup: str  # taken before the hop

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

    def after_kill(self, run: Run) -> None:
        """Leaves the member running: on the new release if it got that far, else on the old."""
        member = self._member_with_etcd(run)
        super().after_kill(run)
        if self.state == "started" and member.api.v3.status().release != self.old:
            run.mark_done(self)

    def after_kill_before_undo(self, run: Run) -> None:
        """Starts a stopped member on the old release if it can. The new might raise the cluster version."""
        stopped = not self._member_with_etcd(run).service.is_running()
        if stopped and highest_seen(run.members) == self.old.series:
            self.restart_on_old_files(run)
            run.mark_undone(self)
        else:
            self.after_kill(run)

    def undo(self, run: Run) -> None:
        changes = upgrades_in(run.journal.run_of(self))
        if needs_backup_restored(run, changes):
            _restore_before_hop(run, changes)
        else:
            self.restart_on_old_files(run)

    def discards(self, run: Run) -> Count:
        """Returns the writes that the backup lacks. Raises if old programs are gone, or a member is unfit."""
        changes = upgrades_in(run.journal.run_of(self))
        if self is not changes[0] or not needs_backup_restored(run, changes):
            return 0
        each(lambda change: change.require_kept(run.member(change.host)), changes)
        each(partial(stage_data.require_fit, staged=is_swapping(run, self.backup)), run.members)
        return losses.since_backup(run, run.journal.run_of(self), self.backup)

    def outage(self, run: Run) -> str:
        changes = upgrades_in(run.journal.run_of(self))
        if self is not changes[0]:
            return ""
        if not needs_backup_restored(run, changes):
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


class RestoreBeforeHop(StopsWriters):
    """The outage in which a rollback takes finished hops back. Its key is the backup's id."""

    KIND = "restore-before-hop"
    WORDS = "the restore of the data from before the hop"

    paused: bool = False  # whether it paused the clients, which it cannot do without quorum

    def go_forward(self, run: Run) -> None:
        self.downtime(run).end_on_other_data(paused=self.paused)


def upgrades_in(record: RunRecord, key: str | None = None) -> list[UpgradeEtcd]:
    """Returns a run's upgrades of a member, oldest first. With `key`, only those of that hop."""
    return [change for change in record.all_of(UpgradeEtcd) if key in (None, change.key)]


def require_backup_readable(run: Run, record: RunRecord) -> None:
    """Raises if undoing the run needs a backup that cannot be decrypted, or that shuts our login out."""
    if (changes := upgrades_in(record)) and needs_backup_restored(run, changes):
        restore.require_decryptable(run.cluster, changes[0].backup)
        if run.members[0].secrets.password and not run.record.find(StageData, key=changes[0].backup):
            _require_login(run, changes)


def _require_login(run: Run, changes: Sequence[UpgradeEtcd]) -> None:
    """Starts the backup and logs in to it, since the password may have changed after it was taken."""
    if not (old_members := with_old_programs(run.cluster, changes)):
        return
    backup = restore.fetch(run.cluster, changes[0].backup)
    try:
        with scratch_etcd(old_members[0], backup.folder / "data") as scratch:
            scratch.api.v3.count()
    except Denied:
        raise Refused(
            f"etcdlift could not log in to the backup {backup.manifest.id}, which this rollback restores",
            advice="give that user its password of then again, with etcdctl, and put that password into "
            "ETCDLIFT_ETCD_PASSWORD or into the block that etcd.credentials names",
        ) from None


def needs_backup_restored(run: Run, changes: list[UpgradeEtcd]) -> bool:
    """Returns whether the cluster version has risen, or is about to since all members are newer."""
    outage = run.record.find(RestoreBeforeHop, key=changes[0].backup)
    if (outage and outage.is_committed) or run.record.find(StopEtcd, key=changes[0].backup):
        return True  # the restore has begun, so the members may have been stopped for it
    old = min(change.old for change in changes).series
    if not (seen := highest_seen(run.members)):  # no member can tell, and the old etcd might not start
        newer = {change.host for change in changes if Release.parse(change.key).series > old}
        return newer >= {member.name for member in run.members}
    if seen > old:
        return True
    running = attempt_each(lambda member: member.api.v3.status().release.series, run.members)
    return all(isinstance(series, tuple) and series > old for series in running)


def _restore_before_hop(run: Run, changes: Sequence[UpgradeEtcd]) -> None:
    """Gives all members their old programs, and the backup from before the first hop."""
    first = changes[0]
    backup = restore.fetch(run.cluster, first.backup)
    key = backup.manifest.id
    old_members = with_old_programs(run.cluster, changes)
    if old_members and not is_swapping(run, key):
        restore.stage_on_members(run, old_members, backup, keep_peer_urls=True)
    with (
        _hooks_around(run, key),
        run.change(_outage_for(run, first.backup)) as outage,
        run.uninterrupted(),
    ):
        if not outage.is_committed:
            _stop_or_call_off(run, outage, run.journal.run_of(first))
        outage.downtime(run).stop()  # their watches would not survive the revision going back
        stop_all(run.members)
        for change in reversed(changes):
            change.revert_config(run)
            change.take_work_back(run, run.member(change.host))
        if not (old_members or is_swapping(run, key)):
            each(Member.refresh, run.members)
            restore.stage_on_members(run, run.members, backup, keep_peer_urls=True)
        each(require_stopped, run.members)
        start_on_staged(run, key, backup.manifest.migration)
        restore.require_restored(run.cluster, backup.manifest)
        outage.finish(run)
        for change in changes:
            change.state = "undone"
        note_gone(run)


@contextmanager
def _hooks_around(run: Run, key: str) -> Iterator[None]:
    """Drops the staged data if a hook keeps the outage from beginning."""
    try:
        with hooks.around(run):
            yield
    except (hooks.HookFailed, hooks.HookCancelled):
        if not is_swapping(run, key):
            with run.uninterrupted():
                undo_all(run, [run.record.find(StageData, key=key)])
        raise


def _outage_for(run: Run, backup: str) -> RestoreBeforeHop:
    if begun := run.unfinished(RestoreBeforeHop, key=backup):
        return begun
    running = running_services(run.clients)
    passed = passing(run.cluster, run.clients)
    paused = any(running.values()) and has_quorum(run.members)
    return RestoreBeforeHop(key=backup, running=running, passed=passed, paused=paused)


def _stop_or_call_off(run: Run, outage: RestoreBeforeHop, record: RunRecord) -> None:
    """Stops the clients and members. Raises WouldHarm, and drops the staged data, if writes would be lost."""
    count = partial(losses.since_backup, run, record, outage.key)
    try:
        outage.stop_writers(run, count, outage.key, losses.save_writes)
    except WouldHarm:
        outage.state = "undone"
        if staged := run.record.find(StageData, key=outage.key):
            staged.undo(run)
        raise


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
