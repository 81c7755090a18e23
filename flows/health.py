from etcdlift.base import Refused
from etcdlift.cluster import has_quorum
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.flows.replace_member import carry_out
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.health.operation import HealthOperation, HealthResult, remediation_proposal
from etcdlift.operations.health.policy import choose
from etcdlift.operations.health.remediate import lock_for_remediation
from etcdlift.tasks.health import report, restart, run_pass
from etcdlift.tasks.job import Job
from etcdlift.tasks.leases import note_leases, renew_late_leases
from etcdlift.tasks.membership import clear_alarm, plan_replacement


@cluster_flow(HealthOperation, takes_lock=False)
def health(job: Job[HealthResult], operation: HealthOperation) -> None:
    operation.apply_policy(job.cluster)
    seen = run_pass(job)
    if not choose(seen.verdicts):
        job.result = report(job, seen)
        return
    if held := lock_for_remediation(job.run):
        job.result = report(job, seen, held=held)
        return
    seen = run_pass(job)  # another run may have acted before we had the lock
    if not (verdict := choose(seen.verdicts)):
        job.result = report(job, seen)
        return
    job.approve(remediation_proposal(verdict))
    target = verdict.observation
    note_leases(job)
    result, said = restart(job, seen, verdict)
    if result == "damaged":
        said += f"; {_replace(job, target.name)}"
    if target.group == "member" and has_quorum(job.cluster.members):
        renew_late_leases(job)
    job.result = report(job, run_pass(job), [f"{target.group} {target.name}: {said}"])


def _replace(job: Job, host: str) -> str:
    job.run.record = RunRecord(flow="replace-member")  # which is the command that resumes it
    try:
        plan = plan_replacement(job, job.cluster.member(host))
    except Refused as refusal:
        return f"not replaced: {refusal.headline}"
    carry_out(job, plan)
    clear_alarm(job)
    return "replaced"
