from etcdlift.base import some
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.commands import PurgeV2Operation
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.words import protobuf_outcome, purge_outcome, undo_outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job
from etcdlift.tasks.repair import plan_purge, purge_keys, store_protobuf
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(PurgeV2Operation)
def purge_v2(job: Job, operation: PurgeV2Operation) -> None:
    resume_interrupted(job)
    check_members(job, any_count=True)
    purge = plan_purge(job)
    deletes = purge.plan.due or job.run.unfinished(PurgeV2)
    edits = protobuf.due_edits(job.cluster, purge.plan.waves)
    planned = purge_outcome(purge.plan)
    if not (deletes or edits):
        job.outcome = planned
        return
    if edits:
        planned.absorb(protobuf_outcome(edits))
        planned.summary = planned.summary if deletes else "Have the API servers store protobuf."
    job.approve(planned)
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
        job.outcome.absorb(undo_outcome(operation.cluster, backup, purge.plan))
        what = f"wave {only} from v2" if only else "v2"
        job.outcome.summary = f"Purged {what}. The backup {backup} holds what was there."
    if edits:
        job.outcome.summary += f" The API servers on {some([c.name for c in edits])} store protobuf."
