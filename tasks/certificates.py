from etcdlift.cluster import Member
from etcdlift.operations.certificates import install
from etcdlift.operations.certificates.plan import Renewal
from etcdlift.operations.certificates.renew import RenewalResult
from etcdlift.tasks.job import Job, engine_step, step

start_stopped = engine_step("Start {member.name}", install.start_stopped)


@step("Replace the certificates of {member.name}")
def replace_files(job: Job[RenewalResult], member: Member, renewal: Renewal) -> None:
    replacements = renewal.of(member)
    install.install(job.run, member, replacements)
    job.result.add_renewed(replacements)
    job.note(", ".join(one.old.roles[0] for one in replacements) or "nothing to replace")


@step("Put the certificates of {member.name} to use")
def put_to_use(job: Job[RenewalResult], member: Member) -> None:
    if restarted := install.restart_if_stale(job.run, member):
        job.result.restarted.append(member.name)
    job.note("restarted" if restarted else "no restart is needed")


@step("Verify what {member.name} serves", retry=False)
def prove(job: Job[RenewalResult], member: Member) -> None:
    ports = install.prove(member)
    job.result.add_served(member.name, ports)
    notes = [f"{port.role} until {port.on_disk.expiry:%Y-%m-%d}" for port in ports]
    job.note(", ".join(notes) or "nothing is served")
