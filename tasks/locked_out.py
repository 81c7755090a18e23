"""Takes back a conversion of `ca-file` that has locked the password users out.

An earlier etcdlift set client-cert-auth in its place, with which etcd 3.2 ignores passwords.
"""

from etcdlift.base import LiftError, Refused, attempt_each, some
from etcdlift.cluster import Member
from etcdlift.cluster.access import lets_us_in
from etcdlift.etcd.config.admission import admission
from etcdlift.operations.rollback.runs import run_to_undo
from etcdlift.report.outcome import Outcome
from etcdlift.run import hooks
from etcdlift.run.member_restart import ConfigureEtcd
from etcdlift.tasks.job import Job, step


def locking_conversions(job: Job) -> list[ConfigureEtcd]:
    """Returns the conversions that lock etcdlift out. Raises Refused if only another run may undo them."""
    record = run_to_undo(job.cluster.journal)
    policy = job.run.record.policy
    if not record or policy.restores_backup:
        return []
    members = {member.name: member for member in job.cluster.members}
    untried = [c for c in record.all_of(ConfigureEtcd) if not c.let_us_in and c.host in members]
    answers = attempt_each(lambda change: _is_locked(members[change.host or ""]), untried)
    found = [change for change, answer in zip(untried, answers, strict=True) if answer is True]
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
    """Restarts those members on their old files, one at a time."""
    run = job.run
    for change in reversed(conversions):
        with run.uninterrupted(), hooks.around(run, run.member(change.host), must_go_on=True):
            run.changed = True
            change.state = "started"  # so that a resume starts the member, if this is killed
            run.save()
            change.restart_on_old_files(run)
            if not lets_us_in(run.member(change.host)):
                raise LiftError("etcd denies our login on its old config too", host=change.host)
            run.mark_undone(change)


def _is_locked(member: Member) -> bool:
    """Returns whether the member accepts etcdlift's password, and then denies its requests."""
    launch = member.launch
    if not (member.secrets.password and admission(launch.settings, launch.installed).ignores_passwords):
        return False
    member.api.v3.alarms()  # raises for a wrong password, and needs no permission
    return not lets_us_in(member)
