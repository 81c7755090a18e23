"""Restarting one member with new files, and putting the old ones back if it does not return."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar

from etcdlift.base import LiftError, Refused, Release, Stopped, Transient, attempt_each, keep_trying
from etcdlift.cluster import Cluster, FileEdit, Findings, Member, has_quorum, pick, probe
from etcdlift.cluster.access import lets_us_in
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.converge import running_release
from etcdlift.cluster.healthy import require_healthy, require_links
from etcdlift.cluster.quorum import ELECTION_WAIT, probe_each, require_others_ready
from etcdlift.cluster.restart_checks import check_admission, next_admission
from etcdlift.etcd.config.admission import OPEN_PORT, admission
from etcdlift.etcd.v3 import Rejected, Status
from etcdlift.run import hooks
from etcdlift.run.downtime import Downtime
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe, revert_edits
from etcdlift.run.members import require_startable, start_member, stop_member
from etcdlift.run.run import Change, Run
from etcdlift.run.still_stopped import require_stopped, still_stopped


def restart_outage(cluster_size: int) -> list[str]:
    """Returns what a plan with restarts must say of a cluster that has no member to spare."""
    warning = f"ETCD IS DOWN DURING EACH RESTART: a cluster of {cluster_size} needs every member"
    return [warning] if cluster_size < 3 else []


class Restart(EditsFiles):
    """A restart with new config files. A subclass does more by the two methods that do nothing here."""

    undo_starts_members = True
    is_for_edits: ClassVar[bool] = False  # the operator's own, which may change who is let in

    had_force_new_cluster: bool = False  # so the old files are never put back
    # What held before the restart, and must hold after it.
    let_us_in: bool = False
    demands_certificates: bool = False

    def work_while_stopped(self, run: Run, member: Member) -> None:
        """Runs while etcd is stopped, and must be safe to repeat."""

    def take_work_back(self, run: Run, member: Member) -> None:
        """Undoes `work_while_stopped`, however far that came."""

    def after_kill(self, run: Run) -> None:
        """Starts the member that an interrupted restart left down. The flow then repeats that restart."""
        member = run.member(self.host)
        try:
            self.require_closed(member)  # the old release may read the new files differently
            _start_watching_quorum(run.cluster, member)
            self.require_login(member)
            answering = probe_each(run.members).items()
            require_links([run.member(n) for n, s in answering if isinstance(s, Status)], run.spec.waive)
        except (Stopped, Transient):
            raise
        except LiftError:
            self.restart_on_old_files(run)
            run.mark_undone(self)

    def require_closed(self, member: Member) -> None:
        """Raises if the member's files and program would let in clients that have no certificate."""
        after = next_admission(member, member.launch.installed)
        if self.demands_certificates and not after.demands_certificates:
            raise LiftError("its new config lets in clients that have no certificate", host=member.name)

    def require_login(self, member: Member) -> None:
        """Raises if etcdlift's login worked before the restart, and no longer does."""
        if self.let_us_in and not keep_trying(partial(lets_us_in, member), ELECTION_WAIT):
            raise LiftError("our login worked before the restart, and is denied after it", host=member.name)

    def undo(self, run: Run) -> None:
        self.restart_on_old_files(run)

    def outage(self, run: Run) -> str:
        return "".join(restart_outage(len(run.members)))

    def restart_on_old_files(self, run: Run) -> None:
        """Puts the member's old files and programs back, and restarts it on those."""
        member = run.member(self.host)
        size = len(run.members)
        with hooks.around(run, member, check=partial(require_can_be_spared, run, member)):
            self.revert_config(run)
            if member.service.is_running():
                require_startable(member, size)
            with _paused_if_etcd_goes_down(run):
                stop_member(member, run.members)
                self.take_work_back(run, member)
                require_stopped(member)
                start_member(member, size, run.spec.health.nodeStartupTimeout)

    def revert_config(self, run: Run) -> None:
        """Puts back the old files, unless they have force-new-cluster."""
        if self.had_force_new_cluster:
            text = f"{self.host} keeps its new config, since the old one has force-new-cluster."
            run.cluster.observer.say(text)
        else:
            revert_edits(run.member(self.host).host, self)


class ConfigureEtcd(Restart):
    KIND = "configure-etcd"
    WORDS = "the change of etcd's config"


class TidyConfig(EditsFiles):
    """A new layout for a member's config, with the same settings. It needs no restart."""

    KIND = "tidy-config"
    WORDS = "the new layout of etcd's config"

    def undo(self, run: Run) -> None:
        revert_edits(run.member(self.host).host, self)


def restart_member(
    run: Run, restart: Restart, edits: Sequence[FileEdit], expect: Release | None = None
) -> None:
    """Restarts the member that `restart` names, with these edits. It must then answer as `expect`."""
    member = run.member(restart.host)
    with hooks.around(run, member, check=partial(require_may_restart, run, member)):
        _restart(run, member, restart, edits, expect)


def require_may_restart(run: Run, member: Member) -> None:
    """Raises unless the other members are ready, and the maintenance window is still open."""
    require_others_ready(run.members, member)
    run.require_window(f"the restart of {member.name}")


def require_can_be_spared(run: Run, member: Member) -> None:
    """Raises if the member serves, and another does not."""
    if has_quorum([member], 1):
        require_others_ready(run.members, member)


def _restart(
    run: Run, member: Member, restart: Restart, edits: Sequence[FileEdit], expect: Release | None
) -> None:
    restart.files = describe(edits)
    _note_access(run, member, restart, [expect or member.launch.installed] if edits else [])
    if member.launch.forces_new_cluster and len(run.members) > 1:
        restart.had_force_new_cluster = True
    with _paused_if_etcd_goes_down(run), run.change(restart) as change:
        back = f"{member.name} has its old files back and is healthy"
        if restart.is_for_edits:  # it has changed no file
            back = f"{member.name} runs again"
        with run.undoing_on_failure(change, partial(_take_back, run, change), back):
            for edit in edits:
                apply_edit(edit, change)
            require_startable(member, len(run.members))
            stop_member(member, run.members)
            _require_quorum_without(member, run.members)
            with still_stopped(member):
                change.work_while_stopped(run, member)
            _start_watching_quorum(run.cluster, member, expect)
            change.require_closed(member)
            change.require_login(member)
            require_healthy(run.members, run.spec.waive, may_be_full=run.may_be_full)


def _note_access(run: Run, member: Member, restart: Restart, converted_for: Sequence[Release]) -> None:
    """Notes who is let in now. Raises Refused if the restart would change that unasked."""
    with suppress(Transient, Rejected):  # a member that does not answer may be restarted for that reason
        restart.let_us_in = lets_us_in(member)
    if restart.is_for_edits:
        return
    findings = Findings(run.spec.waive)
    check_admission(member, findings, converted_for)
    findings.require_none()
    if OPEN_PORT not in run.spec.waive:
        now = admission(member.launch.settings, running_release(member))
        restart.demands_certificates = now.demands_certificates


def _start_watching_quorum(cluster: Cluster, member: Member, expect: Release | None = None) -> None:
    def ready(member: Member, timeout: float) -> Status:
        _require_quorum_without(member, cluster.members)
        return probe(member, timeout)

    timeout = cluster.spec.health.nodeStartupTimeout
    start_member(member, len(cluster.members), timeout, expect=expect, ready=ready)


def _require_quorum_without(member: Member, members: Sequence[Member]) -> None:
    """Stops the member and raises within seconds if the other members all run, but cannot commit."""
    others = [other for other in members if other.name != member.name]
    deadline = time.monotonic() + 2 + 2 * int(member.launch.settings.get("election-timeout", 1000)) / 1000
    while len(others) > 1 and not has_quorum(others, 1):
        if time.monotonic() > deadline:
            if not all(isinstance(got, Status) for got in attempt_each(lambda m: m.api.v3.status(), others)):
                return  # one of them is down, so this member's start is the quickest way back to quorum
            member.service.stop()  # without quorum it answers nothing, and the undo would wait for it
            raise LiftError("the cluster lost quorum when this member was restarted", host=member.name)
        time.sleep(0.1)


def _take_back(run: Run, change: Restart, error: LiftError) -> None:
    try:
        change.restart_on_old_files(run)
    except LiftError as second:
        error.state = f"{change.host} did not come back on its old files either: {second.what}"
        if run.record.backups:
            error.state += f"\nThe last backup is {run.record.backups[-1]}."
        error.advice = f"repair {change.host}, or use `etcdlift replace-member` or `etcdlift restore`"
        raise error from None


class PauseClients(Change):
    """Without this pause, Patroni demotes its primary once etcd has been away for its `retry_timeout`."""

    KIND = "pause-clients"
    WORDS = "the clients' pause while etcd restarts"

    def after_kill(self, run: Run) -> None:
        Downtime(run, {}).end_pause()
        run.mark_done(self)


@contextmanager
def _paused_if_etcd_goes_down(run: Run) -> Iterator[None]:
    """Runs a member's restart within a pause, if it takes etcd down and an application can be paused."""
    is_paused = bool(run.unfinished(PauseClients))
    if not (is_paused or _needs_pause(run)):
        yield
        return
    with run.change(PauseClients()) as change:
        try:
            if not is_paused:
                Downtime(run, running_services(run.clients)).pause_for_repair(stopping=False)
        except Refused:
            run.mark_undone(change)
            raise
        try:
            yield
        except Stopped:
            raise
        except LiftError:
            with suppress(LiftError):  # then the next run ends the pause
                change.after_kill(run)
            raise
        change.after_kill(run)


def _needs_pause(run: Run) -> bool:
    """A pause is written to etcd, which takes quorum and no alarm."""
    if len(run.members) > 2 or not Downtime(run, {}).can_pause or not has_quorum(run.members):
        return False
    return not pick(run.members, leader=True).api.v3.alarms()
