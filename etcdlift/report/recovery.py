"""The plans and the results of a restore and of a rollback."""

from etcdlift.backup.catalogue import OWNER_WORDS
from etcdlift.base import counted, some
from etcdlift.cluster.write_counts import Count, to_json
from etcdlift.recovery.restore import RestorePlan
from etcdlift.recovery.rollback import Rollback
from etcdlift.report.changes import in_words
from etcdlift.report.configs import diff_of
from etcdlift.report.outcome import Lines, Outcome, Part


def restore_proposal(plan: RestorePlan) -> Outcome:
    manifest = plan.backup.manifest
    if plan.half_done:
        return Outcome(f"Finish the restore of {manifest.id}. Its data is not put in a second time.")
    effects = [
        "the clients and all members stop at once",
        "the present data is set aside, with every later write",
        _revision_note(plan.bumps_revision),
    ]
    if plan.owner != "this":
        effects.append(f"the backup is {OWNER_WORDS[plan.owner]}: it was {manifest.origin}")
        effects.append("these hosts get its data, but stay a cluster of their own, with their own backups")
    summary = f"Restore {manifest.id}, taken {manifest.when} on etcd {manifest.release}."
    parts: list[Part] = [Lines("What happens", effects, "lead"), *map(diff_of, plan.client_edits)]
    return Outcome(summary, parts=parts, stakes="The clients and etcd will stop, and later writes be lost.")


def restored(backup: str, bumped: bool) -> Outcome:
    summary = f"Restored {backup}. Note that {_revision_note(bumped)}."
    return Outcome(summary, data={"restored": backup, "revision_bumped": bumped})


def _revision_note(bumped: bool) -> str:
    if bumped:
        return "the v3 revision jumps ahead, so that watchers list again"
    return "the revision goes back, so any client that the cluster file does not list needs a restart too"


def rollback_proposal(plan: Rollback) -> Outcome:
    lost = f" Clients' writes will be lost: {counted(plan.discards, 'revision')}." if plan.discards else ""
    effects = list(plan.outages)
    for host, path in plan.kept_edits:
        effects.append(f"{host}: {path} was edited since. That edit is kept, and only ours is undone.")
    effects.append("Once the first change is being undone, a cancel or Ctrl-C lets the rollback finish.")
    undone = list(dict.fromkeys(map(in_words, plan.changes)))
    parts: list[Part] = [Lines("What happens", effects, "lead"), Lines("To undo", undone)]
    summary = f"Roll back the {plan.record.flow} run {plan.record.id}.{lost}"
    return Outcome(summary, parts=parts, stakes=lost.strip())


def left_in_v3(keys: list[str], count: int) -> Outcome:
    lines = [
        f"these keys were created after the cut-over, perhaps by another client: {some(keys, count)}",
        "delete the migrated clients' with `etcdctl del`, or they reappear at the next upgrade",
    ]
    return Outcome(data={"kept_in_v3": keys}, parts=[Lines("Left in v3", lines)] if keys else [])


def rolled_back(run: str | None, lost: Count = 0) -> Outcome:
    summary = f"Run {run} is rolled back." if run else "There is no run to roll back."
    if lost:
        summary += f" It discarded {counted(lost, 'revision')}."
    return Outcome(summary, data={"rolled_back": run, "discarded_writes": to_json(lost)})
