"""The steps of a rollback that look after watchers."""

from etcdlift.base import counted
from etcdlift.cluster import Findings
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.rollback import watchers
from etcdlift.run.node_restart import restart_nodes
from etcdlift.run.served import Served
from etcdlift.tasks.job import Job, step


@step("Check what watchers hold")
def check_watchers(job: Job, record: RunRecord) -> watchers.Gaps:
    """Refuses if the v2 index or the v3 revision would fall further than writes can make up for."""
    findings = Findings(job.cluster.spec.waive)
    gaps = watchers.check_rollback(job.run, record, findings)
    findings.require_none()
    if findings.all:
        job.outcome.absorb(findings_outcome(findings))
    return gaps


def raise_index(job: Job, gaps: watchers.Gaps) -> None:
    if gaps.index_ahead:
        _raise_index(job, gaps)


@step("Raise the v2 index")
def _raise_index(job: Job, gaps: watchers.Gaps) -> None:
    """Writes a key of its own until the index is above the v3 revision, while the clients run."""
    watchers.raise_ahead(job.run, gaps)


def restart_blind_nodes(job: Job) -> None:
    if Served.of(job.run.record).waived and job.cluster.spec.node_hosts:
        _restart_nodes(job)


@step("Restart the nodes")
def _restart_nodes(job: Job) -> None:
    """They hold numbers that etcd could not be raised to, and would miss every change."""
    job.note(counted(restart_nodes(job.run), "node"))
