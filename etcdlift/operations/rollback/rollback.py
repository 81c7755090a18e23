"""Undoes a run's changes, last first, and knows which backups a rollback or a resume may still ask for."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from etcdlift.base import AtRisk, LiftError, Refused, each, require_proof
from etcdlift.cluster import Cluster, Findings, Member, differences, has_quorum
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.quorum import probe_each, require_ready
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord
from etcdlift.cluster.write_counts import Count, most
from etcdlift.operations.backup.losses import besides_keys, stop_and_save
from etcdlift.operations.migration.cutover import CutOver, MigrationDowntime, moving_clients
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback.clients import check_listed, include_added, include_running
from etcdlift.operations.rollback.repaired import follow_repairs, require_same_members
from etcdlift.operations.rollback.v3_watchers import check_v3_watchers, require_no_v3_watchers
from etcdlift.operations.versions.member_upgrade import needs_rewind, require_rewindable, upgrades_in
from etcdlift.proof import NotProved
from etcdlift.run.downtime import Downtime, check_stop_for_repair
from etcdlift.run.edit_files import EditsFiles, preview_reverts
from etcdlift.run.member_restart import Restart
from etcdlift.run.members import new_cluster_risk
from etcdlift.run.resume import changes_of, loose_ends
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo, WouldHarm, access_changed, require_allowed
from etcdlift.run.swap_data import SwapData


@dataclass(frozen=True)
class Rollback:
    record: RunRecord
    discards: Count = 0
    outages: Sequence[str] = ()  # what stops, and how access changes
    kept_edits: Sequence[tuple[str, str]] = ()  # host and path of each file whose later edit by hand is kept

    @property
    def changes(self) -> list[Change]:
        return [c for c in reversed(changes_of(self.record)) if type(c).undo is not Change.undo]


def run_to_undo(journal: Journal, passing_over: Sequence[str] = ()) -> RunRecord | None:
    """Returns the open run, else the last. A second rollback goes further back only for an open run."""
    runs = [record for record in reversed(journal.runs) if record.flow not in ("rollback", *passing_over)]
    if begun := next((record for record in runs if record.state == "rolling-back"), None):
        return begun
    if any(record.state == "open" for record in runs):
        # One that ended later has built on the open one's files, unless it only repaired a member.
        return next(r for r in runs if r.state == "open" or (r.state == "done" and not _is_harmless(r)))
    last = next((record for record in runs if record.is_job), None)
    # With no run before it, a repair is what the operator means to undo. That is refused.
    last = last or next((record for record in runs if record.policy.is_repair), None)
    return last if last and last.state == "done" else None


def wave_moved_by(journal: Journal, record: RunRecord) -> Migration | None:
    """Returns the wave that this run cut over, if it did."""
    copy = next(iter(record.all_of(Copy)), None) if record.find(CutOver) else None
    return next((wave for wave in journal.moved_waves if copy and wave.number == copy.wave), None)


def plan(run: Run) -> Rollback | None:
    """Returns what a rollback would undo, if anything. Raises if that is impossible or would lose data."""
    record = run_to_undo(run.journal)
    if record is None:
        return None
    if run.cluster.copies.unconfirmed:
        raise Refused(
            "no member answers and only this machine has the journal, so it may be another cluster's",
            advice="start etcd and run this again, or use `etcdlift restore`",
        )
    if final := [c for c in record.standing if not (isinstance(c, Change) and c.can_be_undone)]:
        advice = f"use `etcdlift restore` with {record.backups[0] if record.backups else 'a backup'}"
        if record.policy.is_repair and record.state == "open":
            advice = f"finish it with `etcdlift {record.flow}`; a rollback then undoes the run before it"
        what = f"the {record.flow} run {record.id} cannot be rolled back: there is no undoing {final[0]}"
        raise Refused(what, advice=advice)
    follow_repairs(run, record)
    if _is_half_undone(run):
        return Rollback(record)
    require_same_members(run, record)
    _require_clients_can_follow(run, record)
    risks, kept_edits = look_at_files(run.cluster, record.all_of(EditsFiles))
    require_proof("roll back", lambda: risks + unsafe_restarts(run.cluster, record) + _at_risk(run, record))
    require_rewindable(run, record)
    try:
        require_allowed(run, discards := _discards(run, record))
    except WouldHarm:
        if run.record.all_of(Undo) and _can_give_up(run):
            _give_up(run, record, "open")
            run.save()
        raise
    outages = (change.outage(run) for change in reversed(changes_of(record)))
    access = [f"Access changes: {change}." for change in access_changed(run.record)]
    return Rollback(record, discards, [*filter(None, dict.fromkeys(outages)), *access], kept_edits)


def _require_clients_can_follow(run: Run, record: RunRecord) -> None:
    findings = Findings(run.spec.waive)
    wave = wave_moved_by(run.journal, record)
    check_listed(run.cluster, record, wave, findings)
    if wave:
        check_v3_watchers(run.cluster, moving_clients(run), findings)
        check_stop_for_repair(run.cluster, moving_clients(run), findings)
    upgrades = upgrades_in(record)
    if record.flow == "restore" or (upgrades and needs_rewind(run, upgrades)):
        check_stop_for_repair(run.cluster, run.clients, findings)
    findings.require_none()


def ends_to_settle(journal: Journal) -> list[Change]:
    """Returns the unfinished changes to settle before a rollback.

    The downtime is left out: ending it on v3 would let clients write what the rollback must then discard.
    """
    record = run_to_undo(journal)
    ends = loose_ends(record) if record and record.state == "open" else []
    return [change for change in ends if not isinstance(change, MigrationDowntime)]


def member_with_later_writes(run: Run) -> Member | None:
    """Returns a member to back up, if clients may have written since this rollback was interrupted."""
    half_way = any(isinstance(change, Undo) for change in run.record.unfinished)
    if not (half_way and run.record.may_discard_writes):
        return None
    statuses = probe_each(run.members).items()  # without quorum none is healthy, and there are no new writes
    return next((run.member(name) for name, status in statuses if not isinstance(status, LiftError)), None)


def undo(run: Run, record: RunRecord, change: Change) -> None:
    before, record.state = record.state, "rolling-back"
    can_give_up = _can_give_up(run)
    with run.change(Undo(host=change.host, key=f"{change.number} {change.kind}")) as own:
        refusals: tuple[type[Refused], ...] = (WouldHarm, NotProved)
        try:
            if change.undo_stops_writers and not (isinstance(change, SwapData) and change.state == "started"):
                clients = moving_clients(run) if record.flow == "upgrade" else run.clients
                own.running = running_services(clients) if own.running is None else own.running
                include_running(record, own.running)
                include_added(run.cluster, record, wave_moved_by(run.journal, record))
                run.save()
                _stop_writers(run, record, Downtime(run, own.running if can_give_up else {}, clients))
            refusals = (WouldHarm,)
            change.undo(run)
        except Refused as refusal:
            if can_give_up and isinstance(refusal, refusals):
                _give_up(run, record, "done" if before == "done" else "open")
                run.mark_undone(own)
            raise
        change.state, change.ended = "undone", time.time()


def _can_give_up(run: Run) -> bool:
    """Once an undo has stopped the clients, their configs and data may no longer go together."""
    return not any(own.running is not None and own.state == "done" for own in run.record.all_of(Undo))


def _give_up(run: Run, record: RunRecord, state: Literal["open", "done"]) -> None:
    """Ends a rollback that has left nothing half done, so the operator may keep the run, or its writes."""
    record.state, run.record.state = state, "done"


def close(run: Run, record: RunRecord) -> None:
    """Requires healthy, equal members. Then ends both runs, so that neither blocks a later repair."""
    if record.flow == "externalize":
        run.members.clear()  # its etcd host is empty again
    require_equal(run)
    end(run, record)


def require_equal(run: Run) -> None:
    require_ready(run.members)
    if problems := differences(run.members):
        raise LiftError("; ".join(problems), advice="use `etcdlift replace-member` on the one that differs")


def end(run: Run, record: RunRecord) -> None:
    record.state, record.ended = "rolled-back", time.time()
    if run.recorded:
        run.finish()
    else:
        run.save()


def _is_half_undone(run: Run) -> bool:
    """Returns whether this rollback was allowed and has begun, and the cluster cannot be checked again."""
    begun = run.record.all_of(Undo)
    if not (begun and "discarded" in run.record.target):  # which `require_allowed` records
        return False
    return any(change.state == "started" for change in begun) or not has_quorum(run.members)


def _discards(run: Run, record: RunRecord) -> Count:
    def lost_by(change: Change) -> Count:
        writes = change.discards(run)
        return writes + besides_keys(run, record, change) if isinstance(change, SwapData) else writes

    return most(map(lost_by, changes_of(record)))


def _at_risk(run: Run, record: RunRecord) -> list[AtRisk]:
    return [risk for change in changes_of(record) for risk in change.at_risk(run)]


def look_at_files(cluster: Cluster, edits: list[EditsFiles]) -> tuple[list[AtRisk], list[tuple[str, str]]]:
    """Returns the files that cannot be put back, and the host and path of each whose later edit is kept."""
    changes = [c for c in reversed(edits) if not (isinstance(c, Restart) and c.had_force_new_cluster)]
    spec, names = cluster.spec, {name for change in changes for name in change.files}
    listed = (*spec.etcd_hosts, *spec.new_etcd_hosts, *spec.client_hosts, *spec.node_hosts)
    hosts = list({host.name: cluster.host(host) for host in listed if host.name in names}.values())
    found = each(lambda host: preview_reverts(host, changes), hosts)
    kept = [(host.name, path) for host, (_, merged) in zip(hosts, found, strict=True) for path in merged]
    return [risk for risks, _ in found for risk in risks], kept


def unsafe_restarts(cluster: Cluster, record: RunRecord) -> list[AtRisk]:
    if len(cluster.members) < 2 or not any(change.undo_starts_members for change in changes_of(record)):
        return []
    return list(filter(None, each(new_cluster_risk, cluster.members)))


def _stop_writers(run: Run, record: RunRecord, downtime: Downtime) -> None:
    def count_writes() -> Count:
        require_proof("roll back", lambda: _at_risk(run, record))
        if record.find(CutOver):
            require_no_v3_watchers(run.cluster, downtime.clients)
        return _discards(run, record)

    swap = next((c for c in reversed(record.all_of(SwapData)) if c.state == "done"), None)
    stop_and_save(run, downtime, count_writes, swap.key if swap else None)


def needed_backups(journal: Journal) -> dict[str, str]:
    """Returns, by id, why the backup is needed."""
    needed: dict[str, str] = {}
    last = [record for record in journal.runs if not record.policy.is_routine][-1:] + journal.runs[-1:]
    for runs, reason in (
        (last, "of the recent run"),
        (_undoable(journal), "for a rollback of run"),
        (journal.open_runs, "for the open run"),
    ):
        for record in runs:
            needed |= dict.fromkeys(record.backups, f"{reason} {record.id}")
    for record in journal.open_runs:
        if record.flow == "restore" and record.restoring:
            needed[record.restoring] = f"being restored by run {record.id}"
    return needed


def _undoable(journal: Journal) -> list[RunRecord]:
    """Returns the runs that one rollback after another would reach, now or once the open runs have ended."""
    reached = []
    for ending in (None, *(record.id for record in journal.open_runs)):
        trial = journal.model_copy(update={"runs": [record.model_copy() for record in journal.runs]})
        for record in trial.runs:
            if record.id == ending:
                record.state = "done"
        while undone := run_to_undo(trial):
            reached.append(undone)
            undone.state = "rolled-back"
    return reached


def _is_harmless(record: RunRecord) -> bool:
    return record.policy.starts_beside_open_run or record.policy.is_routine
