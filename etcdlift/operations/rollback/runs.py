"""Which run a rollback undoes, and which backups a rollback or a resume may still ask for."""

from collections.abc import Sequence

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord
from etcdlift.operations.migration.cutover import CutOver, MigrationOutage
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.prefix.past import FLOW as BY_PREFIX
from etcdlift.operations.repair.purge import moved_wave
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.run.resume import interrupted_changes
from etcdlift.run.run import Change, Run

# These leave v3 as its clients have it, so a rollback that keeps writes has nothing in them to undo.
LEAVING_V3_ALONE = ("purge-v2", "reattach-ttls")
# Once these have ended, such a rollback keeps what they did too: the new members, and the restored keys.
KEPT_WITH_WRITES = ("scale-up", BY_PREFIX)


def run_to_undo(journal: Journal, passing_over: Sequence[str] = ()) -> RunRecord | None:
    """Returns the open run, else the last. A second rollback goes further back only for an open run."""
    runs = [r for r in reversed(journal.runs) if not r.policy.undoes_runs and r.flow not in passing_over]
    if begun := next((record for record in runs if record.state == "rolling-back"), None):
        return begun
    if any(record.state == "open" for record in runs):
        # One that ended later has built on the open one's files, unless it only repaired a member.
        return next(r for r in runs if r.state == "open" or (r.state == "done" and not _is_harmless(r)))
    last = next((record for record in runs if record.is_job), None)
    # With no run before it, a repair is what the operator means to undo. That is refused.
    last = last or next((record for record in runs if record.policy.is_repair), None)
    return last if last and last.state == "done" else None


def _is_harmless(record: RunRecord) -> bool:
    return record.policy.starts_beside_open_run or record.policy.is_routine


def run_to_keep_writes_of(run: Run) -> RunRecord | None:
    """Returns the run that --keep-writes undoes. None without that flag, or if it makes no difference."""
    journal = run.journal
    if not run.record.keeps_writes:
        return None
    if begun := next((record for record in journal.runs if record.id == run.record.target.get("run")), None):
        return begun
    if (number := run.record.target.get("wave")) is not None:
        return _run_of_wave(journal, moved_wave(journal, number))
    ended = set(KEPT_WITH_WRITES) - {record.flow for record in journal.open_runs}
    record = run_to_undo(journal, (*LEAVING_V3_ALONE, *ended))
    return record if record and (upgrades_in(record) or wave_moved_by(journal, record)) else None


def _run_of_wave(journal: Journal, wave: Migration) -> RunRecord:
    standing = (record for record in reversed(journal.runs) if record.state != "rolled-back")
    record = next((record for record in standing if wave_moved_by(journal, record) is wave), None)
    if not record:
        advice = f"use `etcdlift restore` with {wave.backup or 'a backup from before it'}"
        raise Refused(f"the journal no longer has the run that moved wave {wave.number}", advice=advice)
    if other := next((r for r in journal.open_runs if r.policy.migrates and r is not record), None):
        advice = "finish it with `etcdlift upgrade`, or undo it with `etcdlift rollback`"
        raise Refused(f"the upgrade {other.id} has not ended", advice=advice)
    return record


def wave_moved_by(journal: Journal, record: RunRecord) -> Migration | None:
    """Returns the wave that this run cut over, if it did."""
    copies = record.all_of(Copy)
    if not (copies and record.find(CutOver)):
        return None
    return next((wave for wave in journal.moved_waves if wave.number == copies[0].wave), None)


def changes_to_recover(run: Run) -> list[Change]:
    """Returns the unfinished changes of the run to undo, and those of an interrupted --keep-writes.

    The downtime is left out: ending it on v3 would let clients write what the rollback must then discard.
    """
    record = run_to_undo(run.journal)
    ends = interrupted_changes(record) if record and record.state == "open" else []
    own = interrupted_changes(run.record) if run.record.keeps_writes else []
    return [change for change in ends if not isinstance(change, MigrationOutage)] + own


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
        if record.policy.restores_backup and record.restoring:
            needed[record.restoring.partition("@")[0]] = f"being restored by run {record.id}"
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
