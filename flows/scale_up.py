from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership.members import MembersResult
from etcdlift.operations.membership.scale_up import ScaleUpOperation
from etcdlift.tasks import membership
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ScaleUpOperation)
def scale_up(job: Job[MembersResult], operation: ScaleUpOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    if not plan:
        membership.conclude(job, "Nothing to do: there is no host under `etcd.new_hosts`.")
        return
    job.approve(plan.words)
    if plan.installs:
        back_up(job, reuse=True)
        membership.snapshot_if_needed(job, job.cluster.members)
    for install in plan.installs:
        membership.prepare_joiner(job, install)
        membership.join_member(job, install.member)
    membership.add_client_urls(job, plan)
    listed = membership.adopt_hosts(job, operation.cluster)
    membership.conclude(job, f"The new hosts have joined. {listed}")
