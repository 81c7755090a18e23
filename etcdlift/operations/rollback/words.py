"""The plans and the results of a restore and of a rollback."""

from etcdlift.base import counted, some
from etcdlift.cluster.state.journal import in_words
from etcdlift.cluster.write_counts import Count, to_json
from etcdlift.operations.backup.catalogue import OWNER_WORDS
from etcdlift.operations.drift.words import diff_of
from etcdlift.operations.restore.restore import RestorePlan
from etcdlift.operations.rollback.rollback import Rollback
from etcdlift.operations.rollback.watchers import Gaps
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.run.served import NAMES


def restore_proposal(plan: RestorePlan) -> Outcome:
    manifest = plan.backup.manifest
    if plan.half_done:
        return Outcome(f"Finish the restore of {manifest.id}. Its data is not put in a second time.")
    effects = [
        "the clients and all members stop at once",
        "the present data is set aside, with every later write",
        "the v2 index and the v3 revision move ahead, so that watchers list again",
    ]
    for api, verb in (("v2", "go back to v2"), ("v3", "go to v3")):
        if names := sorted({client.name for client, own in plan.client_apis.items() if own == api}):
            effects.append(f"the clients on {some(names)} {verb}, where the backup has their keys")
    if plan.owner != "this":
        effects.append(f"the backup is {OWNER_WORDS[plan.owner]}: it was {manifest.origin}")
        effects.append("these hosts get its data, but stay a cluster of their own, with their own backups")
    summary = f"Restore {manifest.id}, taken {manifest.when} on etcd {manifest.release}."
    parts: list[Part] = [Lines("What happens", effects, "lead")]
    if plan.access_changes:
        parts.append(Lines("Who has access", plan.access_changes, "lead"))
    parts += map(diff_of, plan.client_edits)
    return Outcome(summary, parts=parts, stakes="The clients and etcd will stop, and later writes be lost.")


def restored(backup: str) -> Outcome:
    return Outcome(f"Restored {backup}.", data={"restored": backup, "revision_bumped": True})


def _raising(gaps: Gaps) -> list[Part]:
    """Returns what a rollback's plan says of the numbers that watchers hold."""
    when = "while the clients run" if gaps.index_ahead else "before the clients start again"
    lines = [
        f"About {gap:,} writes raise {NAMES[store]} {when}, so that watchers miss no change."
        for store, gap in (("v2", gaps.v2), ("v3", gaps.v3))
        if gap
    ]
    return [Lines("Watchers", lines, "lead")] if lines else []


def rollback_proposal(plan: Rollback, gaps: Gaps | None = None) -> Outcome:
    lost = f" Clients' writes will be lost: {counted(plan.discards, 'revision')}." if plan.discards else ""
    effects = list(plan.outages)
    for host, path in plan.kept_edits:
        effects.append(f"{host}: {path} was edited since. That edit is kept, and only ours is undone.")
    effects.append("Once the first change is being undone, a cancel or Ctrl-C lets the rollback finish.")
    undone = list(dict.fromkeys(map(in_words, plan.changes)))
    parts: list[Part] = [Lines("What happens", effects, "lead"), *_raising(gaps or Gaps())]
    parts.append(Lines("To undo", undone))
    summary = f"Roll back the {plan.record.flow} run {plan.record.id}.{lost}"
    return Outcome(summary, parts=parts, stakes=lost.strip())


def left_in_v3(keys: list[str], count: int) -> Outcome:
    lines = [
        f"these keys were created after the cut-over, perhaps by another client: {some(keys, count)}",
        "delete the migrated clients' with `etcdctl del`, since the next upgrade refuses to move over them",
    ]
    return Outcome(data={"kept_in_v3": keys}, parts=[Lines("Left in v3", lines)] if keys else [])


def rolled_back(run: str | None, lost: Count = 0) -> Outcome:
    summary = f"Run {run} is rolled back." if run else "There is no run to roll back."
    if lost:
        summary += f" It discarded {counted(lost, 'revision')}."
    return Outcome(summary, data={"rolled_back": run, "discarded_writes": to_json(lost)})
