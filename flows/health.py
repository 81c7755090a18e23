from etcdlift.base import Refused
from etcdlift.cluster import has_quorum
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.flows.replace_member import carry_out
from etcdlift.flows.wrapper import cluster_flow, looking_at
from etcdlift.operations.health.manifest import apply_policy
from etcdlift.operations.health.policy import choose
from etcdlift.operations.health.remediate import lock_for_remediation
from etcdlift.operations.health.words import remediation_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.health import report, restart, run_pass
from etcdlift.tasks.job import Job
from etcdlift.tasks.leases import note_leases, renew_late_leases
from etcdlift.tasks.membership import clear_alarm, plan_replacement


@cluster_flow
def health(
    cluster: str, remediate: bool = False, policy: str | None = None, approved: bool = False
) -> Outcome:
    """One pass over members, masters and nodes. With `remediate`, it mends at most one of them."""
    with looking_at(cluster) as job:
        apply_policy(job.cluster, policy)
        seen = run_pass(job)
        if not (remediate and choose(seen.verdicts)):
            return report(job, seen, [])
        if held := lock_for_remediation(job.run):
            return report(job, seen, [], held)
        seen = run_pass(job)  # another run may have acted before we had the lock
        if not (verdict := choose(seen.verdicts)):
            return report(job, seen, [])
        job.operator.approve(remediation_proposal(verdict), approved)
        target = verdict.observation
        note_leases(job)
        result, said = restart(job, seen, verdict)
        if result == "damaged":
            said += f"; {_replace(job, target.name)}"
        if target.group == "member" and has_quorum(job.cluster.members):
            renew_late_leases(job)
        return report(job, run_pass(job), [f"{target.group} {target.name}: {said}"])


def _replace(job: Job, host: str) -> str:
    job.run.record = RunRecord(flow="replace-member")  # which is the command that resumes it
    try:
        plan = plan_replacement(job, job.cluster.member(host))
    except Refused as refusal:
        return f"not replaced: {refusal.headline}"
    carry_out(job, plan)
    clear_alarm(job)
    return "replaced"
