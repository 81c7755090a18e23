from functools import partial

from etcdlift.cluster.drift import Drift
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.operations.drift import converge as configs
from etcdlift.operations.drift.words import add_edits, changed_note
from etcdlift.tasks.job import Job, step


@step("Preflight")
def plan_config(job: Job) -> Drift:
    drift, findings = configs.plan(job.cluster)
    job.outcome.absorb(findings_outcome(findings))
    return drift


@step("Converge etcd's config")
def converge_etcd(job: Job) -> None:
    job.note(changed_note(configs.converge_members(job.run, partial(add_edits, job.outcome))))


@step("Converge node configs")
def converge_nodes(job: Job) -> None:
    job.note(changed_note(configs.converge_nodes(job.run, partial(add_edits, job.outcome))))
