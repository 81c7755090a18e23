"""The `rollback` command: its parameters, its result, and what it tells the operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from etcdlift.base import Refused, Release, counted, printable, some
from etcdlift.cluster.state.journal import Journal, RunRecord, in_words
from etcdlift.cluster.state.policy import Policy
from etcdlift.cluster.write_counts import to_json
from etcdlift.etcd.gates import ROLLING_DOWNGRADE
from etcdlift.operations.backup.losses import saved_in
from etcdlift.operations.migration import marks
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.prefix.change import undone_in
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.result import ClientDowntime, RunResult
from etcdlift.operations.rollback.copy_back import CopyBack
from etcdlift.operations.rollback.downgrade import DowngradeOutage
from etcdlift.operations.rollback.plan import RollbackPlan, make_plan
from etcdlift.operations.rollback.remove_copy import Remains
from etcdlift.operations.rollback.return_outage import ReturnOutage
from etcdlift.operations.rollback.runs import LEAVING_V3_ALONE, run_to_undo, wave_moved_by
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.run.member_restart import Restart, restart_outage
from etcdlift.run.node_restart import ConfigureNodes
from etcdlift.run.run import Run
from etcdlift.run.served import NAMES
from etcdlift.run.stop_writers import Undo, WouldDiscard, access_changed, discarded

_BOTH = "run `etcdlift rollback` with --keep-writes to carry them back, or with --discard-writes to lose them"
_DELETE = "delete the migrated clients' with `etcdctl del`"
_TOO_FAR = (
    "this rollback is too far on to be given up: run `etcdlift rollback` with --discard-writes, "
    "which takes a backup with those writes first"
)


def proposal(run: Run, plan: RollbackPlan) -> Outcome:
    """Returns the plan as the operator is asked to approve it."""
    summary = f"Roll back the {plan.record.flow} run {plan.record.id}"
    edited = "was edited since. That edit is kept, and only ours is undone."
    edits = [f"{host}: {path} {edited}" for host, path in plan.kept_edits]
    stakes = ""
    if plan.keeps_writes:
        summary += ", and keep the clients' writes."
        effects = [*_effects_of_keeping(run, plan), *edits] or ["The migrated keys are deleted from v3."]
        details = plan.findings.parts
        if plan.by_snapshot or plan.wave:
            stakes = "The clients and etcd will stop." if plan.by_snapshot else "The clients will stop."
    else:
        if plan.discards:
            stakes = f"Clients' writes will be lost: {counted(plan.discards, 'revision')}."
        summary = f"{summary}. {stakes}".rstrip()
        access = [f"Access changes: {change}." for change in access_changed(run.record)]
        effects = [*plan.outages, *access, *edits]
        effects.append("Once the first change is being undone, a cancel or Ctrl-C lets the rollback finish.")
        details = _raising(plan)
    parts = [Lines("What happens", effects, "lead"), *details]
    if plan.changes:
        parts.append(Lines("To undo", list(dict.fromkeys(map(in_words, plan.changes)))))
    return Outcome(summary, parts=parts, stakes=stakes)


def _effects_of_keeping(run: Run, plan: RollbackPlan) -> list[str]:
    effects = []
    if old := plan.old_release:
        hops = (change.key for change in plan.changes if isinstance(change, UpgradeEtcd))
        rolling = any(Release.parse(minor).series >= ROLLING_DOWNGRADE for minor in hops)
        if rolling:
            effects.append("etcd's rolling downgrade takes back each hop to 3.6 or later, with no outage.")
            effects.append("That has been run only on builds from source, and not on upstream's binaries.")
        if plan.by_snapshot:
            effects += [
                f"A snapshot of both stores is proven on etcd {old}, and sent to the hosts, while etcd runs.",
                "OUTAGE: the listed clients and all members then stop at once. The last writes are added to "
                f"that snapshot, and the members start on it as etcd {old}.",
                "The revision and its history stay. The cluster's id changes, and each lease starts again.",
            ]
        elif not rolling:
            effects.append("The upgraded members are restarted on their old release, one at a time.")
    if plan.wave:
        due = plan.due
        amount = f": {counted(len(due.puts), 'key')} to put, and {len(due.deletes)} to delete" if due else ""
        has_waves = run.journal.migration and run.journal.migration.previous
        who = f"The clients of wave {plan.wave.number}" if has_waves else "The clients"
        effects += [
            f"While the clients run, v2 is made equal to v3{amount}.",
            f"{who} stop for the last writes, and start again on v2.",
            "Their keys are then deleted from v3.",
        ]
    if plan.copy_back and plan.copy_back.raises_index:
        effects.append("The v2 index is raised above the v3 revision by writes, so that watchers list again.")
    if any(isinstance(change, Restart) for change in plan.changes):
        effects += restart_outage(len(run.members))
    for change in plan.changes:
        if isinstance(change, ConfigureNodes) and (outage := change.outage(run)) and outage not in effects:
            effects.append(outage)
    return effects


def _raising(plan: RollbackPlan) -> list[Part]:
    """Returns what the plan says of the numbers that watchers hold."""
    when = "while the clients run" if plan.gaps.index_ahead else "before the clients start again"
    lines = [
        f"About {gap:,} writes raise {NAMES[store]} {when}, so that watchers miss no change."
        for store, gap in (("v2", plan.gaps.v2), ("v3", plan.gaps.v3))
        if gap
    ]
    return [Lines("Watchers", lines, "lead")] if lines else []


@contextmanager
def offering_to_keep_writes(run: Run) -> Iterator[None]:
    """Adds --keep-writes to the advice of a refusal, wherever that would work."""
    try:
        yield
    except Refused as refusal:
        record = run_to_undo(run.journal, LEAVING_V3_ALONE)
        if run.record.state == "open" and run.record.all_of(Undo):
            if isinstance(refusal, WouldDiscard):
                refusal.advice = _TOO_FAR
        elif not record or not record.policy.migrates:
            if run.record.keeps_writes and isinstance(refusal, WouldDiscard):
                refusal.advice = f"--keep-writes can undo only an upgrade; {refusal.advice}"
        elif upgrades_in(record) or wave_moved_by(run.journal, record):
            if isinstance(refusal, WouldDiscard):
                refusal.advice = _BOTH
            elif record is not run_to_undo(run.journal) or record.find(PurgeV2):
                refusal.advice += f", or undo the upgrade {record.id} with `etcdlift rollback --keep-writes`"
        elif isinstance(refusal, WouldDiscard):
            finish = "finish the cut-over with `etcdlift upgrade`, and then roll back with --keep-writes"
            refusal.advice = f"to keep them, {finish}; {refusal.advice}"
        raise


@dataclass
class CopiedBack:
    put: int
    deleted: int


@dataclass
class Downgraded:
    revision: int
    keys: int
    outage_seconds: float | None


class RollbackResult(RunResult):
    rolled_back: str | None = None  # the run's id
    discarded_writes: int | None = None  # null if they could not be counted
    discarded_writes_backups: list[str] | None = None
    access_changes: list[str] | None = None
    carried_back: CopiedBack | None = None
    downgrade: Downgraded | None = None
    written_to_v3: list[str] | None = None  # after the clients had returned to v2
    later_writes_kept: list[str] | None = None  # the first thousand keys, after a restore by prefix

    def add_copy_back(self, copy_back: CopyBack, downtime: ReturnOutage) -> None:
        self.carried_back = CopiedBack(put=copy_back.put, deleted=copy_back.deleted)
        writes = f"{counted(copy_back.put, 'put')} and {counted(copy_back.deleted, 'delete')}"
        lines = [f"{writes} were carried to v2, and verified"]
        if (began := downtime.stopped_at) and (ended := downtime.restarted_at):
            seconds = round(ended - began, 2)
            self.downtime = ClientDowntime(began=began, ended=ended, seconds=seconds)
            lines.append(f"the clients were down for {seconds:.1f} s")
        self.parts.append(Lines("Back on v2", lines))

    def add_downgrade(self, outage: DowngradeOutage) -> None:
        seconds = outage.etcd_seconds
        self.downgrade = Downgraded(revision=outage.revision, keys=outage.keys, outage_seconds=seconds)
        data = f"{counted(outage.keys, 'v3 key')} at revision {outage.revision}"
        self.parts.append(Lines("Back on the older etcd", [f"{data}; etcd was down for {seconds} s"]))

    def add_unowned_keys(self, keys: list[str], count: int) -> None:
        """Takes in the first of the `count` keys that undoing the copy has left in v3."""
        self.kept_in_v3 = keys
        lines = [
            f"these keys were created after the cut-over, perhaps by another client: {some(keys, count)}",
            f"{_DELETE}, since the next upgrade refuses to move over them",
        ]
        if keys:
            self.parts.append(Lines("Left in v3", lines))

    def add_remains(self, remains: Remains) -> None:
        """Takes in the keys that stay in v3 after the copy back. One that v2 lacks fails the rollback."""
        self.kept_in_v3 = list(map(printable, remains.kept[:100]))
        if kept := remains.kept:
            lines = [
                f"v2 has these keys, and v3 keeps them, since they may be another client's: {some(kept)}",
                f"{_DELETE}, or the next upgrade will find them in its way",
            ]
            self.parts.append(Lines("Left in v3", lines))
        if late := remains.late:
            self.ok = False
            self.failure_status = 1
            self.written_to_v3 = list(map(printable, late[:100]))
            lines = [
                f"a client has written to v3 since the others left, and v2 lacks that: {some(late)}",
                "move that client to v2, copy what it wrote if that is wanted, and delete it from v3",
            ]
            self.parts.append(Lines("Next", lines, "lead"))

    def conclude(self, plan: RollbackPlan, own: RunRecord) -> None:
        """Says that the run is rolled back, and what became of the writes. `own` is the rollback's record."""
        self.rolled_back = plan.record.id
        self.summary = f"Run {plan.record.id} is rolled back."
        if restore := undone_in(plan.record):
            self.later_writes_kept = restore.kept
            if restore.kept:
                self.summary += f" Clients' later writes are kept in {counted(restore.kept_count, 'key')}."
                self.parts.append(Lines("Not taken back", [some(restore.kept, restore.kept_count)], "lead"))
        if plan.keeps_writes:
            self.add_findings(plan.findings)
            self.discarded_writes = 0
            kept = "The clients' writes are kept." if self.ok else "But v3 has writes that v2 lacks."
            self.summary += f" {kept}"
            return
        self.discarded_writes = to_json(discarded(own))
        self.discarded_writes_backups = saved_in(own)
        self.access_changes = access_changed(own)
        if discarded(own):
            self.summary += f" It discarded {counted(discarded(own), 'revision')}."
        if self.discarded_writes_backups:
            self.parts.append(Lines("The discarded writes are in", self.discarded_writes_backups))
        if self.access_changes:
            self.parts.append(Lines("Access has changed", self.access_changes, "lead"))

    def add_waves_on_v3(self, journal: Journal) -> None:
        waves = journal.moved_waves
        lines = []
        for wave in waves:
            what = f"wave {wave.number}" if len(waves) > 1 else "what was migrated earlier"
            command = f"etcdlift rollback --keep-writes --wave {wave.number}"
            lines.append(f"{what} is on v3, and `{command}` takes it back to v2")
        if lines:
            self.parts.append(Lines("Still moved", lines))


@dataclass(frozen=True)
class RollbackOperation(ChangingOperation[RollbackResult]):
    """Undoes the open or last run, from wherever it stands. Run it again to resume."""

    NAME = "rollback"
    POLICY = Policy(
        starts_beside_open_run=True, undoes_runs=True, tolerates_joined_hosts=True, checks_store_later=True
    )

    discard_writes: Annotated[
        bool, Option("Go on although the writes that clients have made since will be lost.")
    ] = False
    approved: Approved = False
    keep_writes: Annotated[
        bool, Option("Carry the writes that clients have made since back, to v2 or to the older etcd.")
    ] = False
    wave: Annotated[
        int | None,
        Option(
            "When writes are kept: take only this wave back to v2, and leave etcd's release and configs.", "N"
        ),
    ] = None

    def left_unclosed(self, journal: Journal) -> RunRecord | None:
        """Returns the rollback that this repeats, if only its closing is left. Nothing more may be undone."""
        counting = (r for r in journal.runs if r.is_job or r.policy.undoes_runs or r in journal.open_runs)
        last = next(reversed(list(counting)), None)
        if not (last and last.policy.undoes_runs and last.is_closing):
            return None
        is_same = (
            (last.keeps_writes or not self.keep_writes)
            and (last.may_discard_writes or not self.discard_writes)
            and self.wave in (None, last.target.get("wave"))
        )
        return last if is_same else None

    def record_flags(self, run: Run) -> None:
        """Keeps the flags in the run's record. A rollback that has begun goes on as it began."""
        record = run.record
        if self.keep_writes and self.discard_writes:
            what = "--keep-writes and --discard-writes contradict each other"
            raise Refused(what, advice="give one of them")
        if self.wave is not None and not self.keep_writes:
            advice = "add --keep-writes, or leave out --wave"
            raise Refused("--wave works only with --keep-writes", advice=advice)
        if self.discard_writes and "run" not in record.target:  # it had no cut-over or hop to undo
            record.target.pop("keep_writes", None)
        if record.keeps_writes:
            if self.discard_writes or self.wave not in (None, record.target.get("wave")):
                advice = "finish it with `etcdlift rollback`, or use `etcdlift restore`"
                raise Refused(f"run {record.id} has begun to roll back with other flags", advice=advice)
        elif self.keep_writes and run.recorded:
            advice = "finish it with `etcdlift rollback`; it backs up the writes that it discards"
            raise Refused(f"run {record.id} has begun to roll back without --keep-writes", advice=advice)
        elif self.keep_writes:
            record.target |= {"keep_writes": True, "wave": self.wave}
        elif self.discard_writes:
            record.target["discard_writes"] = True

    def plan(self, run: Run, keep_writes_of: RunRecord | None = None) -> RollbackPlan | None:
        """Plans to undo `keep_writes_of`, or else the open or last run. Returns None if there is none."""
        if keep_writes_of:
            return make_plan(run, keep_writes_of, "kept")
        if record := run_to_undo(run.journal):
            return make_plan(run, record, "discarded" if run.record.may_discard_writes else "refused")
        _require_no_unknown_cut_over(run)
        return None


def _require_no_unknown_cut_over(run: Run) -> None:
    """A journal with nothing to undo is believed only if etcd does not show that the clients have moved."""
    if marks.is_unrecorded(run.cluster):
        raise Refused(
            "etcd has the mark of a cut-over that the journal does not know, so it cannot be rolled back",
            advice=f"put the lost journal.json back in {run.spec.local_dir}; "
            "or use `etcdlift restore` with a backup from before the cut-over, which loses all later writes",
        )
