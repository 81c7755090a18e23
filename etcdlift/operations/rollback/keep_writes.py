"""Plans a rollback that keeps what clients have written since, and keeps the journal straight around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from etcdlift.base import LiftError, Refused, Release, Transient, require_proof
from etcdlift.cluster import Findings, pick, serves_v2
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.member import advice_to_serve_v2
from etcdlift.cluster.restart_checks import check_passwords_on
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord
from etcdlift.cluster.waves import clients_of
from etcdlift.etcd.gates import ROLLING_DOWNGRADE
from etcdlift.operations.keyspace.back.difference import Difference
from etcdlift.operations.migration import rebuild
from etcdlift.operations.migration.cutover import CutOver, MigrationDowntime
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.repair.purge import PurgeV2, moved_wave
from etcdlift.operations.rollback import checks, rollback, watchers
from etcdlift.operations.rollback.carry import Carry, CarryBack
from etcdlift.operations.rollback.clients import check_listed, include_added
from etcdlift.operations.rollback.downgrade import old_members
from etcdlift.operations.rollback.repaired import check_joined_since, follow_repairs
from etcdlift.operations.rollback.rollback import wave_moved_by
from etcdlift.operations.rollback.turn import Turn, renumber_waves
from etcdlift.operations.rollback.v3_watchers import check_v3_watchers
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, needs_rewind, upgrades_in
from etcdlift.run import stage_data
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.downtime import check_stop_for_repair
from etcdlift.run.edit_files import EditsFiles
from etcdlift.run.resume import changes_of, loose_ends
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo, WouldDiscard

# These leave v3 as its clients have it, so there is nothing in them to undo.
_PASSED_OVER = ("purge-v2", "reattach-ttls")
_BOTH = "run `etcdlift rollback` with --keep-writes to carry them back, or with --discard-writes to lose them"
_TOO_FAR = (
    "this rollback is too far on to be given up: run `etcdlift rollback` with --discard-writes, "
    "which takes a backup with those writes first"
)


@dataclass
class KeepPlan:
    record: RunRecord
    findings: Findings
    changes: list[Change]  # to undo, last first, apart from the migration's
    wave: Migration | None = None  # to carry back
    old_release: Release | None = None  # if hops are undone
    by_snapshot: bool = False
    carry: Carry | None = None
    due: Difference | None = None  # None while v2 is not served
    kept_edits: list[tuple[str, str]] = field(default_factory=list)


def choose(run: Run, *, keep: bool, discard: bool, wave: int | None) -> None:
    """Records the flags in the run. One that has begun goes on as it began."""
    record = run.record
    if keep and discard:
        raise Refused("--keep-writes and --discard-writes contradict each other", advice="give one of them")
    if wave is not None and not keep:
        raise Refused("--wave works only with --keep-writes", advice="add --keep-writes, or leave out --wave")
    if discard and "run" not in record.target:  # with no cut-over or hop to undo, it began as a plain one
        record.target.pop("keep_writes", None)
    if record.keeps_writes:
        if discard or wave not in (None, record.target.get("wave")):
            advice = "finish it with `etcdlift rollback`, or use `etcdlift restore`"
            raise Refused(f"run {record.id} has begun to roll back with other flags", advice=advice)
    elif keep and run.recorded:
        advice = "finish it with `etcdlift rollback`; it backs up the writes that it discards"
        raise Refused(f"run {record.id} has begun to roll back without --keep-writes", advice=advice)
    elif keep or discard:
        record.target |= {"keep_writes": True, "wave": wave} if keep else {"discard_writes": True}


def run_to_undo(run: Run) -> RunRecord | None:
    """Returns the run whose later writes are to be kept, or None if a plain rollback does the same."""
    journal, target = run.journal, run.record.target
    if not run.record.keeps_writes:
        return None
    if begun := next((record for record in journal.runs if record.id == target.get("run")), None):
        return begun
    if (number := target.get("wave")) is not None:
        return _run_of_wave(journal, moved_wave(journal, number))
    is_scaling = any(record.flow == "scale-up" for record in journal.open_runs)
    record = rollback.run_to_undo(journal, _PASSED_OVER if is_scaling else (*_PASSED_OVER, "scale-up"))
    return record if record and (upgrades_in(record) or wave_moved_by(journal, record)) else None


def ends_to_settle(run: Run) -> list[Change]:
    """Returns the unfinished changes of the run to undo, and those of an interrupted rollback."""
    own = loose_ends(run.record) if run.record.keeps_writes else []
    return [*rollback.ends_to_settle(run.journal), *own]


def interrupted_undos(run: Run, record: RunRecord) -> list[Change]:
    """Returns the changes whose undo has begun. It may have left a member stopped."""
    keys = {own.key for own in run.record.all_of(Undo) if own.state == "started"}
    return [change for change in changes_of(record) if f"{change.number} {change.kind}" in keys]


def plan(run: Run, record: RunRecord) -> KeepPlan:
    """Raises Refused, with nothing stopped, if the data or a config cannot go back."""
    cluster, findings = run.cluster, Findings(run.spec.waive)
    follow_repairs(run, record)
    changes = [] if run.record.target.get("wave") else rollback.Rollback(record).changes
    result = KeepPlan(record, findings, [change for change in changes if not _moved_data(change)])
    if run.record.find(Turn, key=record.id):  # the clients are back, and the rest was checked before
        return result
    check_cluster(cluster, findings, any_count=True)
    findings.require_none()
    result.wave = wave_moved_by(run.journal, record)
    check_listed(cluster, record, result.wave, findings)
    findings.require_none()
    edits = [c for c in record.all_of(EditsFiles) if c in result.changes or isinstance(c, ClientConfig)]
    risks, result.kept_edits = rollback.look_at_files(cluster, edits)
    restarts = rollback.unsafe_restarts(cluster, record) if result.changes else []
    require_proof("roll back", lambda: risks + restarts)
    if upgrades := [change for change in reversed(result.changes) if isinstance(change, UpgradeEtcd)]:
        _check_hops(run, result, upgrades)
    if result.wave:
        _check_wave(run, result, result.wave, after_hops=bool(upgrades))
        check_stop_for_repair(cluster, clients_of(result.wave, run.clients), findings)
    if result.by_snapshot:
        check_stop_for_repair(cluster, run.clients, findings)
    findings.require_none()
    return result


def begin(run: Run, record: RunRecord) -> None:
    """Ties the rollback to this run, from its first change on."""
    run.record.target["run"] = record.id
    include_added(run.cluster, record, wave_moved_by(run.journal, record))


def carry_for(run: Run, plan: KeepPlan) -> Carry:
    """Returns the plan's own. Where hops were to be undone first, it looks at both stores again."""
    if not plan.carry:
        plan.wave, plan.findings = wave_moved_by(run.journal, plan.record), Findings(run.spec.waive)
        assert plan.wave
        _check_wave(run, plan, plan.wave, after_hops=False)
        plan.findings.require_none()
    assert plan.carry
    return plan.carry


@contextmanager
def giving_up_on_refusal(run: Run, record: RunRecord) -> Iterator[None]:
    """Ends the rollback after a failure that left nothing half done, so the operator may keep the upgrade."""
    try:
        yield
    except Transient:
        raise
    except LiftError as error:
        own = run.record
        half_done = [change for change in own.unfinished if change.changes_cluster]
        if run.recorded and not own.find(Turn, key=record.id):
            for change in [c for c in half_done if isinstance(c, CarryBack)]:
                change.settle(run)
            if all(change.state != "started" for change in half_done):
                record.state = "open" if record.state == "rolling-back" else record.state
                own.state = "superseded"
                error.advice = error.advice or "run `etcdlift rollback` with the same flags again"
                run.save()
        raise


def close(run: Run, record: RunRecord) -> None:
    """Requires healthy, equal members, and ends both runs."""
    rollback.require_equal(run)
    only_a_wave = run.record.target.get("wave")
    if turn := run.record.find(Turn, key=record.id):
        for change in changes_of(record):
            if _moved_data(change):
                change.state = "undone"
        renumber_waves(run, turn)
    for later in run.journal.runs[run.journal.runs.index(record) + 1 :]:
        # Their backups have this wave in v3, so no rollback may go back to them. A purge has lost its cause.
        if turn and later.flow in (("upgrade", "restore", *_PASSED_OVER) if only_a_wave else _PASSED_OVER):
            later.state = "superseded" if later.state != "rolled-back" else later.state
        if later.flow == "scale-up" and later.state == "done":  # or the same command again would undo it
            later.state = "superseded"
    rollback.end(run, record)


@contextmanager
def offering_both(run: Run) -> Iterator[None]:
    """Has a plain rollback's refusal name --keep-writes, wherever that would work."""
    try:
        yield
    except Refused as refusal:
        record = rollback.run_to_undo(run.journal, _PASSED_OVER)
        if run.record.state == "open" and run.record.all_of(Undo):
            if isinstance(refusal, WouldDiscard):
                refusal.advice = _TOO_FAR
        elif not record or record.flow != "upgrade":
            if run.record.keeps_writes and isinstance(refusal, WouldDiscard):
                refusal.advice = f"--keep-writes can undo only an upgrade; {refusal.advice}"
        elif upgrades_in(record) or wave_moved_by(run.journal, record):
            if isinstance(refusal, WouldDiscard):
                refusal.advice = _BOTH
            elif record is not rollback.run_to_undo(run.journal) or record.find(PurgeV2):
                refusal.advice += f", or undo the upgrade {record.id} with `etcdlift rollback --keep-writes`"
        elif isinstance(refusal, WouldDiscard):
            finish = "finish the cut-over with `etcdlift upgrade`, and then roll back with --keep-writes"
            refusal.advice = f"to keep them, {finish}; {refusal.advice}"
        raise


def _moved_data(change: Change) -> bool:
    """Returns whether the change is a part of the migration, which carrying back undoes in its own way."""
    return isinstance(change, Copy | MigrationDowntime | ClientConfig | CutOver) or change.key == rebuild.KEY


def _run_of_wave(journal: Journal, wave: Migration) -> RunRecord:
    runs = (
        r for r in reversed(journal.runs) if r.state != "rolled-back" and wave_moved_by(journal, r) is wave
    )
    if not (record := next(runs, None)):
        advice = f"use `etcdlift restore` with {wave.backup or 'a backup from before it'}"
        raise Refused(f"the journal no longer has the run that moved wave {wave.number}", advice=advice)
    if other := next((r for r in journal.open_runs if r.flow == "upgrade" and r is not record), None):
        advice = "finish it with `etcdlift upgrade`, or undo it with `etcdlift rollback`"
        raise Refused(f"the upgrade {other.id} has not ended", advice=advice)
    return record


def _check_hops(run: Run, plan: KeepPlan, upgrades: list[UpgradeEtcd]) -> None:
    findings, old = plan.findings, min(change.old for change in upgrades)
    for change in upgrades:
        findings.attempt("programs", partial(change.require_kept, run.member(change.host)))
    plan.old_release = old
    check_joined_since(run, plan.record, old, findings)
    findings.require_none()
    findings.attempt_each("auth", lambda member: check_passwords_on(member, old, findings), run.members)
    if not needs_rewind(run, upgrades):
        return
    findings.attempt("older-release", lambda: checks.check_older_release(run.members, old, findings))
    plan.by_snapshot = (old.major, old.minor + 1) < ROLLING_DOWNGRADE
    if plan.by_snapshot:
        findings.attempt("programs", lambda: old_members(run, upgrades))
        findings.attempt_each("etcd", stage_data.require_fit, run.members)


def _check_wave(run: Run, plan: KeepPlan, wave: Migration, *, after_hops: bool) -> None:
    if not wave.seal or pick(run.members, leader=True).api.v3.revision() < wave.seal.revision:
        advice = f"use `etcdlift restore` with {wave.backup or 'a backup from before the upgrade'}"
        raise Refused("the cut-over's revision is not known, or v3 has gone back behind it", advice=advice)
    off = [member for member in run.members if not serves_v2(member)]
    if off and not after_hops:  # undoing the hops brings back the configs that served it
        raise Refused("its v2 store is not served", host=off[0].name, advice=advice_to_serve_v2(off[0]))
    carry = Carry(run, plan.record, wave)
    due = carry.look(v2=not off)
    checks.check_clients(carry, plan.findings)
    check_v3_watchers(run.cluster, carry.clients, plan.findings)
    checks.check_ownership(carry, plan.findings)
    if not off:
        plan.due = due
        plan.findings.attempt("auth", lambda: checks.check_v2_is_guarded(carry, plan.findings))
    carry.raises_index = bool(watchers.check_wave(run, wave, plan.findings).v2)
    plan.carry = None if after_hops else carry  # a restore begins a new log
