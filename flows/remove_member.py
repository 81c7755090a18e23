from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.upkeep.words import removal_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership, upkeep
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def remove_member(cluster: str, host: str, approved: bool = False) -> Outcome:
    """Takes a member, dead or alive, out of the cluster for good. Run it again to resume."""
    with changing(cluster, "remove-member") as job:
        resume_interrupted(job, approved)
        plan = upkeep.plan_removal(job, host)
        if not plan:
            return membership.conclude(job, f"Nothing to do: {host} has been removed already.")
        job.operator.approve(removal_proposal(plan), approved)
        back_up(job, reuse=True)
        upkeep.drop_client_urls(job, plan)
        upkeep.remove_member(job, plan, cluster)
        membership.clear_alarm(job)
        return membership.conclude(job, f"{host} has been removed from the cluster.")
