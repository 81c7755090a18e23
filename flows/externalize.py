from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.externalize.externalize import ExternalizeOperation, move_etcd, prepare
from etcdlift.operations.membership.members import MembersResult
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, engine_step, preflight
from etcdlift.tasks.membership import conclude
from etcdlift.tasks.resume import resume_interrupted

_prepare_etcd_host = engine_step("Install the etcd host, and test it from the master", prepare)
_move_etcd = engine_step("Move etcd out of the master", move_etcd, retry=False)


@cluster_flow(ExternalizeOperation)
def externalize(job: Job[MembersResult], operation: ExternalizeOperation) -> None:
    resume_interrupted(job)
    if plan := preflight(job, operation.plan):
        job.approve(plan.words)
        _prepare_etcd_host(job, plan)
        back_up(job, source=plan.embedded.member, prover=plan.install.member)
        _move_etcd(job, plan)
    conclude(job, "etcd runs on its own host, and no master embeds it.")
