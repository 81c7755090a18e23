from etcdlift.base import some
from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.words import protobuf_outcome, purge_outcome, undo_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.repair import plan_purge, purge_keys, store_protobuf
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def purge_v2(
    cluster: str, fence: bool = False, users: bool = False, approved: bool = False, wave: int | None = None
) -> Outcome:
    """Deletes migrated data from v2 and fences it, after a verification and a fresh backup."""
    with changing(cluster, "purge-v2", fence=fence or None, users=users or None, wave=wave) as job:
        resume_interrupted(job, approved)
        check_members(job, any_count=True)
        purge = plan_purge(job)
        deletes = purge.plan.due or job.run.unfinished(PurgeV2)
        edits = protobuf.due_edits(job.cluster, purge.plan.waves)
        planned = purge_outcome(purge.plan)
        if not (deletes or edits):
            return planned
        if edits:
            planned.absorb(protobuf_outcome(edits))
            planned.summary = planned.summary if deletes else "Have the API servers store protobuf."
        job.operator.approve(planned, approved)
        if deletes:
            back_up(job)
            purge_keys(job, purge)
        else:
            back_up(job, reuse=True)
            job.outcome.absorb(purge_outcome(purge.plan))
        for client, edit in protobuf.due_edits(job.cluster, purge.plan.waves).items():
            store_protobuf(job, client, edit)
        job.outcome.summary = "v2 has nothing to purge."
        if job.run.record.find(PurgeV2):
            backup, only = job.run.record.backups[0], job.run.record.target.get("wave")
            job.outcome.absorb(undo_outcome(cluster, backup, purge.plan))
            what = f"wave {only} from v2" if only else "v2"
            job.outcome.summary = f"Purged {what}. The backup {backup} holds what was there."
        if edits:
            job.outcome.summary += f" The API servers on {some([c.name for c in edits])} store protobuf."
        return job.outcome
