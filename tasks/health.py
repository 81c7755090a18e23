from collections.abc import Sequence

from etcdlift.operations.health import health_pass, remediate
from etcdlift.operations.health.diagnosis import diagnose
from etcdlift.operations.health.operation import HealthResult, health_result
from etcdlift.operations.health.policy import Verdict
from etcdlift.tasks.job import Job, step


@step("Look at members, masters and nodes")
def run_pass(job: Job) -> health_pass.HealthPass:
    return health_pass.run_pass(job.cluster)


@step("Restart the {verdict.observation.group} {verdict.observation.name}", retry=False)
def restart(job: Job, seen: health_pass.HealthPass, verdict: Verdict) -> tuple[remediate.Result, str]:
    result, said = remediate.restart(job.run, seen, verdict)
    job.note(said)
    return result, said


@step("Read alarms, lag, hashes, quota and certificates")
def report(
    job: Job, seen: health_pass.HealthPass, actions: Sequence[str] = (), held: str = ""
) -> HealthResult:
    return health_result(diagnose(job.cluster, seen), actions, held)
