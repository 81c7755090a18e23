from etcdlift.base import some
from etcdlift.operations.drift import converge as configs
from etcdlift.operations.drift.find import Drift
from etcdlift.tasks.job import Job, step


def changed_note(hosts: list[str]) -> str:
    return f"changed {some(hosts)}" if hosts else "nothing to change"


@step("Converge etcd's config")
def converge_etcd(job: Job, planned: Drift) -> None:
    job.note(changed_note(configs.converge_members(job.run, planned, job.result.add_edits)))


@step("Converge node configs")
def converge_nodes(job: Job, planned: Drift) -> None:
    job.note(changed_note(configs.converge_nodes(job.run, planned, job.result.add_edits)))
