from etcdlift.base import Refused, some
from etcdlift.operations.rollback.rollback import run_to_undo
from etcdlift.report.outcome import Outcome
from etcdlift.run import locked_out
from etcdlift.run.member_restart import ConfigureEtcd
from etcdlift.tasks.job import Job, step


def locking_conversions(job: Job) -> list[ConfigureEtcd]:
    """Returns those that lock us out, if this run may take them back. Raises Refused if only another may."""
    record = run_to_undo(job.cluster.journal)
    policy = job.run.record.policy
    if not record or policy.restores_backup:
        return []
    found = locked_out.locking_conversions(job.cluster, record)
    if found and not policy.undoes_runs and record is not job.run.record:
        advice = "take that back with `etcdlift rollback`"
        if record.state == "open":
            advice = f"resume it with `etcdlift {record.flow}`, which lets them in again"
        what = f"the {record.flow} run {record.id} set client-cert-auth, which has locked password users out"
        raise Refused(what, advice=advice)
    return found


def let_passwords_in(job: Job) -> bool:
    """Takes back the conversions that lock us out, and returns whether there were any."""
    if found := locking_conversions(job):
        hosts = some([change.host for change in found])
        summary = f"Restart {hosts} on the old config, since client-cert-auth has locked password users out."
        job.approve(Outcome(summary))
        _take_back(job, found)
    return bool(found)


@step("Let password users in again")
def _take_back(job: Job, conversions: list[ConfigureEtcd]) -> None:
    locked_out.take_back(job.run, conversions)
