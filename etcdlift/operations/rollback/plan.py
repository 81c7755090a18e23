"""Plans a rollback. What clients have written since the run is refused, discarded or kept."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from etcdlift.base import AtRisk, Refused, Release, each, require_proof
from etcdlift.cluster import Findings, has_quorum, pick, serves_v2
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.member import advice_to_serve_v2
from etcdlift.cluster.restart_checks import check_passwords_on
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.waves import clients_of
from etcdlift.cluster.write_counts import Count
from etcdlift.etcd.gates import ROLLING_DOWNGRADE
from etcdlift.operations.keyspace.back.difference import Difference
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import MoveMember
from etcdlift.operations.migration.cutover import moving_clients
from etcdlift.operations.rollback import checks, undo, watchers
from etcdlift.operations.rollback.clients import check_listed
from etcdlift.operations.rollback.copy_back import CopyBack
from etcdlift.operations.rollback.downgrade import old_members
from etcdlift.operations.rollback.repaired import check_joined_since, follow_repairs, require_same_members
from etcdlift.operations.rollback.return_outage import ReturnToV2
from etcdlift.operations.rollback.runs import wave_moved_by
from etcdlift.operations.usage.v3_watchers import check_v3_watchers
from etcdlift.operations.versions.member_upgrade import (
    UpgradeEtcd,
    needs_backup_restored,
    require_backup_readable,
    upgrades_in,
)
from etcdlift.run import stage_data
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.downtime import check_stop_for_repair
from etcdlift.run.edit_files import EditsFiles, preview_reverts
from etcdlift.run.member_restart import Restart
from etcdlift.run.members import new_cluster_risk
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo, WouldHarm, can_give_up, require_allowed

LaterWrites = Literal["refused", "discarded", "kept"]


@dataclass
class RollbackPlan:
    record: RunRecord  # the run that is undone
    writes: LaterWrites
    findings: Findings
    changes: list[Change]  # last first. If writes are kept, the copy back stands in for the migration's.
    wave: Migration | None = None  # that goes back to v2
    kept_edits: list[tuple[str, str]] = field(default_factory=list)  # host and path of files edited since
    # Unless writes are kept
    discards: Count = 0
    outages: list[str] = field(default_factory=list)  # a sentence on each thing that stops
    gaps: watchers.Gaps = field(default_factory=watchers.Gaps)
    # If writes are kept
    old_release: Release | None = None  # if hops are undone
    by_snapshot: bool = False  # the old release gets the data by a snapshot, in an outage
    copy_back: CopyBack | None = None
    due: Difference | None = None  # None while v2 is not served

    @property
    def keeps_writes(self) -> bool:
        return self.writes == "kept"


def make_plan(run: Run, record: RunRecord, writes: LaterWrites) -> RollbackPlan:
    """Raises Refused, with nothing stopped, if the run cannot be undone or that would lose data unasked."""
    if writes != "kept":
        _require_undoable(run, record)
    follow_repairs(run, record)
    changes = [change for change in reversed(record.all_of(Change)) if type(change).undo is not Change.undo]
    if writes == "kept":
        only_a_wave = run.record.target.get("wave")
        changes = [] if only_a_wave else [change for change in changes if not undo.moved_data(change)]
    plan = RollbackPlan(record, writes, Findings(run.spec.waive), changes)
    if _is_past_checking(run, plan):
        return plan
    if plan.keeps_writes:
        check_cluster(run.cluster, plan.findings, any_count=True)
        plan.findings.require_none()
    else:
        require_same_members(run, record)
        # Only the undo of a join looks after a member that is still under `etcd.new_hosts`.
        if run.spec.new_etcd_hosts and not record.all_of(JoinMember):
            require_listed(run.cluster, joiners=False)
    for change in changes:
        change.require_listed(run)
    plan.wave = wave_moved_by(run.journal, record)
    check_listed(run.cluster, record, plan.wave, plan.findings)
    checks.check_purged_auth(run, record, plan.findings)
    if not plan.keeps_writes:
        _check_clients_can_stop(run, plan)
    plan.findings.require_none()
    _require_nothing_at_risk(run, plan)
    if plan.keeps_writes:
        _plan_keeping(run, plan)
    else:
        _plan_discarding(run, plan)
    return plan


def _require_undoable(run: Run, record: RunRecord) -> None:
    if run.cluster.copies.unconfirmed:
        raise Refused(
            "no member answers and only this machine has the journal, so it may be another cluster's",
            advice="start etcd and run this again, or use `etcdlift restore`",
        )
    if final := [c for c in record.standing if not (isinstance(c, Change) and c.can_be_undone)]:
        advice = f"use `etcdlift restore` with {record.backups[0] if record.backups else 'a backup'}"
        if record.policy.needs_no_majority and record.state == "open":
            advice = f"finish it with `etcdlift {record.command}`"
        elif record.policy.is_repair and record.state == "open":
            advice = f"finish it with `etcdlift {record.flow}`; a rollback then undoes the run before it"
        elif moves := record.all_of(MoveMember):
            back = f"`etcdlift replace-member CLUSTER {moves[0].key} --with {moves[0].host}`"
            advice = f"to move back, list {moves[0].host} under `etcd.new_hosts`, and then use {back}"
        what = f"the {record.flow} run {record.id} cannot be rolled back: there is no undoing {final[0]}"
        raise Refused(what, advice=advice)


def _is_past_checking(run: Run, plan: RollbackPlan) -> bool:
    """Returns whether an earlier attempt passed the checks, and got so far that they cannot be repeated."""
    if plan.keeps_writes:
        return run.record.find(ReturnToV2, key=plan.record.id) is not None  # the clients are back on v2
    begun = run.record.all_of(Undo)
    if not (begun and "discarded" in run.record.target):  # which `require_allowed` records
        return False
    return any(change.state == "started" for change in begun) or not has_quorum(run.members)


def _check_clients_can_stop(run: Run, plan: RollbackPlan) -> None:
    if plan.wave:
        check_v3_watchers(run.cluster, moving_clients(run), plan.findings)
        check_stop_for_repair(run.cluster, moving_clients(run), plan.findings)
    upgrades = upgrades_in(plan.record)
    if plan.record.policy.restores_backup or (upgrades and needs_backup_restored(run, upgrades)):
        check_stop_for_repair(run.cluster, run.clients, plan.findings)


def _require_nothing_at_risk(run: Run, plan: RollbackPlan) -> None:
    """Raises NotProved if a file cannot be put back, a restart is unsafe, or data would be destroyed."""
    edits = [c for c in plan.record.all_of(EditsFiles) if c in plan.changes or isinstance(c, ClientConfig)]
    in_files = _preview_files(run, plan, edits if plan.keeps_writes else plan.record.all_of(EditsFiles))
    starts_members = any(change.undo_starts_members for change in plan.record.all_of(Change))

    def look() -> list[AtRisk]:
        risks = list(in_files)
        if plan.changes and starts_members and len(run.members) > 1:
            risks += filter(None, each(new_cluster_risk, run.members))
        if not plan.keeps_writes:
            risks += undo.at_risk(run, plan.record)
        return risks

    require_proof("roll back", look)


def _preview_files(run: Run, plan: RollbackPlan, edits: list[EditsFiles]) -> list[AtRisk]:
    """Returns the files that cannot be put back, and lists in the plan those whose later edit is kept."""
    changes = [c for c in reversed(edits) if not (isinstance(c, Restart) and c.had_force_new_cluster)]
    changes = [change for change in changes if not change.stays(run)]
    names = {name for change in changes for name in change.files}
    listed = (*run.spec.etcd_hosts, *run.spec.new_etcd_hosts, *run.spec.client_hosts, *run.spec.node_hosts)
    hosts = list({host.name: run.cluster.host(host) for host in listed if host.name in names}.values())
    found = each(lambda host: preview_reverts(host, changes), hosts)
    for host, (_, merged) in zip(hosts, found, strict=True):
        plan.kept_edits += [(host.name, path) for path in merged]
    return [risk for risks, _ in found for risk in risks]


def _plan_discarding(run: Run, plan: RollbackPlan) -> None:
    """Counts the writes that would be lost, and raises WouldDiscard unless that is allowed."""
    require_backup_readable(run, plan.record)
    try:
        plan.discards = undo.count_discards(run, plan.record)
        require_allowed(run, plan.discards)
    except WouldHarm:
        if run.record.all_of(Undo) and can_give_up(run):
            undo.give_up(run, plan.record, "open")
            run.save()
        raise
    outages = (change.outage(run) for change in reversed(plan.record.all_of(Change)))
    plan.outages = list(filter(None, dict.fromkeys(outages)))


def _plan_keeping(run: Run, plan: RollbackPlan) -> None:
    """Raises Refused unless the older etcd, and v2, can hold the present data."""
    if upgrades := [change for change in reversed(plan.changes) if isinstance(change, UpgradeEtcd)]:
        _plan_hops(run, plan, upgrades)
    if plan.wave:
        copy_back = _plan_copy_back(run, plan, after_hops=bool(upgrades))
        plan.copy_back = None if upgrades else copy_back  # a restore begins a new log
        check_stop_for_repair(run.cluster, clients_of(plan.wave, run.clients), plan.findings)
    if plan.by_snapshot:
        check_stop_for_repair(run.cluster, run.clients, plan.findings)
    plan.findings.require_none()


def _plan_hops(run: Run, plan: RollbackPlan, upgrades: list[UpgradeEtcd]) -> None:
    findings = plan.findings
    old = min(change.old for change in upgrades)
    for change in upgrades:
        findings.attempt("programs", partial(change.require_kept, run.member(change.host)))
    plan.old_release = old
    check_joined_since(run, plan.record, old, findings)
    findings.require_none()
    findings.attempt_each("auth", lambda member: check_passwords_on(member, old, findings), run.members)
    if not needs_backup_restored(run, upgrades):
        return
    findings.attempt("older-release", lambda: checks.check_older_release(run.members, old, findings))
    plan.by_snapshot = (old.major, old.minor + 1) < ROLLING_DOWNGRADE
    if plan.by_snapshot:
        findings.attempt("programs", lambda: old_members(run, upgrades))
        findings.attempt_each("etcd", stage_data.require_fit, run.members)


def _plan_copy_back(run: Run, plan: RollbackPlan, *, after_hops: bool) -> CopyBack:
    wave = plan.wave
    assert wave
    if not wave.seal or pick(run.members, leader=True).api.v3.revision() < wave.seal.revision:
        advice = f"use `etcdlift restore` with {wave.backup or 'a backup from before the upgrade'}"
        raise Refused("the cut-over's revision is not known, or v3 has gone back behind it", advice=advice)
    off = [member for member in run.members if not serves_v2(member)]
    if off and not after_hops:  # undoing the hops brings back the configs that served it
        raise Refused("its v2 store is not served", host=off[0].name, advice=advice_to_serve_v2(off[0]))
    copy_back = CopyBack(run, plan.record, wave)
    due = copy_back.look(v2=not off)
    checks.check_clients(copy_back, plan.findings)
    check_v3_watchers(run.cluster, copy_back.clients, plan.findings)
    checks.check_ownership(copy_back, plan.findings)
    if not off:
        plan.due = due
        plan.findings.attempt("auth", lambda: checks.check_v2_is_guarded(copy_back, plan.findings))
    copy_back.raises_index = bool(watchers.check_wave(run, plan.record, wave, plan.findings).v2)
    return copy_back


def copy_back_for(run: Run, plan: RollbackPlan) -> CopyBack:
    """Returns the plan's copy back. Where hops were to be undone first, it looks at both stores again."""
    if not plan.copy_back:
        plan.wave = wave_moved_by(run.journal, plan.record)
        plan.findings = Findings(run.spec.waive)
        copy_back = _plan_copy_back(run, plan, after_hops=False)
        plan.findings.require_none()
        plan.copy_back = copy_back  # only now, or a retry of the step would skip the checks
    return plan.copy_back
