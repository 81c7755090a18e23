"""Undoes one change of a run, and keeps the journal straight when a rollback is given up or ends."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from etcdlift.base import AtRisk, LiftError, Refused, Transient, require_proof
from etcdlift.cluster import Member, differences
from etcdlift.cluster.quorum import probe_each, require_ready
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count, most
from etcdlift.operations.backup.losses import besides_keys, save_writes
from etcdlift.operations.migration import rebuild
from etcdlift.operations.migration.cutover import CutOver, MigrationOutage, moving_clients
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback import rolling
from etcdlift.operations.rollback.clients import include_added, include_running
from etcdlift.operations.rollback.copy_back import CopyBackPass
from etcdlift.operations.rollback.return_outage import ReturnToV2, renumber_waves
from etcdlift.operations.rollback.runs import KEPT_WITH_WRITES, LEAVING_V3_ALONE, wave_moved_by
from etcdlift.operations.usage.v3_watchers import require_no_v3_watchers
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.proof import NotProved
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo, WouldHarm, can_give_up
from etcdlift.run.swap_data import SwapData


def undo_change(run: Run, record: RunRecord, change: Change) -> None:
    """Undoes one change. A refusal that leaves nothing half done ends the rollback."""
    state_before: Literal["open", "done"] = "done" if record.state == "done" else "open"
    record.state = "rolling-back"
    may_give_up = can_give_up(run)
    with run.change(Undo(host=change.host, key=_undo_key(change))) as own:
        refusals: tuple[type[Refused], ...] = (WouldHarm, NotProved)
        try:
            if change.undo_stops_writers and not (isinstance(change, SwapData) and change.state == "started"):
                _stop_writers(run, record, own)
            refusals = (WouldHarm,)
            change.undo(run)
        except Refused as refusal:
            if may_give_up and isinstance(refusal, refusals):
                give_up(run, record, state_before)
                run.mark_undone(own)
            raise
        change.state = "undone"
        change.ended = time.time()


def _undo_key(change: Change) -> str:
    return f"{change.number} {change.kind}"


def _stop_writers(run: Run, record: RunRecord, own: Undo) -> None:
    clients = moving_clients(run) if record.policy.migrates else run.clients

    def count_writes() -> Count:
        require_proof("roll back", lambda: at_risk(run, record))
        if record.find(CutOver):
            require_no_v3_watchers(run.cluster, clients)
        return count_discards(run, record)

    own.note_clients(clients)
    include_running(record, own.running)
    include_added(run.cluster, record, wave_moved_by(run.journal, record))
    run.save()
    swaps = [swap for swap in record.all_of(SwapData) if swap.state == "done"]
    own.stop_writers(run, count_writes, swaps[-1].key if swaps else None, save_writes)


def count_discards(run: Run, record: RunRecord) -> Count:
    """Returns how many acknowledged writes undoing the run would discard now."""

    def lost_by(change: Change) -> Count:
        writes = change.discards(run)
        return writes + besides_keys(run, record, change) if isinstance(change, SwapData) else writes

    return most(map(lost_by, record.all_of(Change)))


def at_risk(run: Run, record: RunRecord) -> list[AtRisk]:
    """Returns what else undoing the run would destroy now."""
    return [risk for change in record.all_of(Change) for risk in change.at_risk(run)]


def moved_data(change: Change) -> bool:
    """Returns whether the change is a part of the migration, which the copy back undoes in its own way."""
    return isinstance(change, Copy | MigrationOutage | ClientConfig | CutOver) or change.key == rebuild.KEY


def interrupted_undo(run: Run, record: RunRecord) -> Change | None:
    """Returns the change whose undo has begun, and may have left a member stopped."""
    keys = {own.key for own in run.record.all_of(Undo) if own.state == "started"}
    return next((change for change in record.all_of(Change) if _undo_key(change) in keys), None)


def member_with_later_writes(run: Run) -> Member | None:
    """Returns a member to back up, if clients may have written since this rollback was interrupted."""
    half_way = any(isinstance(change, Undo) for change in run.record.unfinished)
    if not (half_way and run.record.may_discard_writes):
        return None
    statuses = probe_each(run.members).items()  # without quorum none is healthy, and there are no new writes
    return next((run.member(name) for name, status in statuses if not isinstance(status, LiftError)), None)


def begin_keeping(run: Run, record: RunRecord) -> None:
    """Ties a rollback that keeps writes to this run, from its first change on."""
    run.record.target["run"] = record.id
    include_added(run.cluster, record, wave_moved_by(run.journal, record))


def give_up(run: Run, record: RunRecord, state: Literal["open", "done"]) -> None:
    """Ends a rollback that has left nothing half done, so the operator may keep the run, or its writes."""
    record.state = state
    run.record.state = "done"


@contextmanager
def giving_up_on_failure(run: Run, record: RunRecord) -> Iterator[None]:
    """Ends a rollback that keeps writes if it fails with nothing half done, so the upgrade may be kept."""
    try:
        yield
    except Transient:
        raise
    except LiftError as error:
        half_done = [change for change in run.record.unfinished if change.changes_cluster]
        if run.recorded and not run.record.find(ReturnToV2, key=record.id):
            for change in half_done:
                if isinstance(change, CopyBackPass):
                    change.after_kill(run)
            is_whole = all(change.state != "started" for change in half_done)
            # With its hops undone and no wave, a new rollback would not find this run again.
            is_found_again = upgrades_in(record) or wave_moved_by(run.journal, record)
            if is_whole and is_found_again and not rolling.is_under_way(run, record):
                record.state = "open" if record.state == "rolling-back" else record.state
                run.record.state = "superseded"
                error.advice = error.advice or "run `etcdlift rollback` with the same flags again"
                run.save()
        raise


def close(run: Run, record: RunRecord, *, kept_writes: bool) -> None:
    """Requires healthy, equal members. Then ends both runs, so that neither blocks a later repair."""
    if record.flow == "externalize":
        run.members.clear()  # its etcd host is empty again
    _require_members_back(run.members)
    if problems := differences(run.members):
        raise LiftError("; ".join(problems), advice="use `etcdlift replace-member` on the one that differs")
    if kept_writes:
        _forget_what_is_outdated(run, record)
    record.state = "rolled-back"
    record.ended = time.time()
    if run.recorded:
        run.record.is_closing = True
        run.finish()
    else:
        run.save()


def _require_members_back(members: Sequence[Member]) -> None:
    """A rollback may begin while a member is down. Waiting does not bring back one whose etcd is stopped."""
    for member in members:
        if not member.service.is_running():
            advice = "start etcd there"
            if len(members) >= 3:
                advice += f", or if it does not start, run `etcdlift replace-member CLUSTER {member.name}`"
            what = "every change is undone, but etcd does not run"
            raise LiftError(what, host=member.name, advice=f"{advice}; then run `etcdlift rollback` again")
    require_ready(members)


def _forget_what_is_outdated(run: Run, record: RunRecord) -> None:
    """Takes the wave's changes, and the later runs that were passed over, out of a next rollback's reach."""
    outdated: list[str] = []
    if returned := run.record.find(ReturnToV2, key=record.id):
        for change in filter(moved_data, record.all_of(Change)):
            change.state = "undone"
        renumber_waves(run, returned)
        # Their backups have this wave in v3, so no rollback may go back to them. A purge has lost its cause.
        outdated += LEAVING_V3_ALONE
        if run.record.target.get("wave"):
            outdated += ["upgrade", "restore"]
    for later in run.journal.runs[run.journal.runs.index(record) + 1 :]:
        if later.flow in outdated and later.state != "rolled-back":
            later.state = "superseded"
        if later.flow in KEPT_WITH_WRITES and later.state == "done":  # or a second rollback would undo it
            later.state = "superseded"
