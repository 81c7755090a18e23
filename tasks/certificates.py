from etcdlift.cluster import Member
from etcdlift.operations.certificates import install
from etcdlift.operations.certificates import words as certificates
from etcdlift.operations.certificates.plan import Renewal, plan_renewal
from etcdlift.tasks.job import Job, engine_step, step


@step("Preflight")
def plan(job: Job) -> Renewal:
    renewal = plan_renewal(job.run)
    job.outcome.absorb(certificates.nothing_yet(renewal))
    return renewal


@step("Replace the certificates of {member.name}")
def replace_files(job: Job, member: Member, renewal: Renewal) -> None:
    install.install(job.run, member, renewal.of(member))
    certificates.add_renewed(job.outcome, renewal.of(member))
    job.note(", ".join(one.old.roles[0] for one in renewal.of(member)) or "nothing to replace")


start_stopped = engine_step("Start {member.name}", install.start_stopped)


@step("Put the certificates of {member.name} to use")
def put_to_use(job: Job, member: Member) -> None:
    if restarted := install.restart_if_stale(job.run, member):
        job.outcome.data["restarted"].append(member.name)
    job.note("restarted" if restarted else "no restart is needed")


@step("Verify what {member.name} serves", retry=False)
def prove(job: Job, member: Member) -> None:
    job.note(certificates.add_served(job.outcome, member.name, install.prove(member)))
