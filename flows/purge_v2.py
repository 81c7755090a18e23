from etcdlift.base import some
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.purge_operation import (
    Purged,
    PurgeResult,
    PurgeUndo,
    PurgeV2Operation,
    plan_words,
    purge_parts,
)
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job
from etcdlift.tasks.repair import plan_purge, purge_keys, store_protobuf
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(PurgeV2Operation)
def purge_v2(job: Job[PurgeResult], operation: PurgeV2Operation) -> None:
    resume_interrupted(job)
    check_members(job, any_count=True)
    purge = plan_purge(job, operation)
    deletes = bool(purge.plan.due or job.run.unfinished(PurgeV2))
    edits = protobuf.due_edits(job.cluster, purge.plan.waves)
    if not (deletes or edits):
        parts = purge_parts(purge.plan)
        job.result = PurgeResult(summary="Nothing to purge.", purge=Purged.of(purge.plan), parts=parts)
        return
    job.approve(plan_words(purge.plan, edits, deletes=deletes))
    result = job.result
    back_up(job, reuse=not deletes)
    if deletes:
        result.purge = purge_keys(job, purge)
    else:
        result.purge = Purged.of(purge.plan)
        result.parts += purge_parts(purge.plan)
    for client, edit in protobuf.due_edits(job.cluster, purge.plan.waves).items():
        store_protobuf(job, client, edit)
    result.summary = "v2 has nothing to purge."
    if job.run.record.find(PurgeV2):
        backup = job.run.record.backups[0]
        result.undo = PurgeUndo.of(operation.cluster, backup, purge.plan)
        result.parts.append(result.undo.words)
        wave = job.run.record.target.get("wave")
        what = f"wave {wave} from v2" if wave else "v2"
        result.summary = f"Purged {what}. The backup {backup} holds what was there."
    if edits:
        result.summary += f" The API servers on {some([client.name for client in edits])} store protobuf."
