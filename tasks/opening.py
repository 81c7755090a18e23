"""The opening of every flow that changes a cluster: nothing is believed before it has been compared."""

from contextlib import suppress

from etcdlift.base import LiftError
from etcdlift.cluster import Findings
from etcdlift.cluster.access import read_access
from etcdlift.cluster.checks import check_agreement
from etcdlift.cluster.listed import Listing
from etcdlift.operations.backup.checks import require_backups
from etcdlift.operations.migration import raw_names
from etcdlift.run import served
from etcdlift.run.client_state import look_at_clients
from etcdlift.run.resume import interrupted_changes
from etcdlift.tasks.job import Job, step
from etcdlift.tasks.leases import note_leases
from etcdlift.tasks.locked_out import locking_conversions


def open_run(job: Job) -> None:
    """Compares the cluster file with etcd and the journal, and the members with each other."""
    require_backups(job.run)
    policy = job.run.record.policy
    if not policy.tolerates_unlisted_member:
        compare_file(job)
    if not policy.only_copies:
        job.clients_before = look_at_clients(job.cluster)
        served.note_at_opening(job.run)
    note_leases(job)
    if job.operation.takes_only_changes:
        return
    # Otherwise `resume_interrupted` compares them, once they run again and let us in.
    if not (locking_conversions(job) or interrupted_changes(job.run.record)):
        require_agreement(job)


@step("Compare the cluster file with etcd")
def compare_file(job: Job) -> None:
    """Refuses if a member is on no listed host, or a listed host is no member."""
    policy = job.run.record.policy
    findings = Findings(job.cluster.spec.waive)
    listing = Listing(job.cluster, joiners=policy.tolerates_joined_hosts)
    listing.check_unlisted(findings)
    if not policy.tolerates_stray_host and not _is_half_way(job):
        listing.check_strays(findings)
        if not policy.restores_backup:  # hosts that have lost their data may each have begun a cluster
            listing.check_one_cluster(findings)
    findings.require_none()


@step("Compare the members")
def require_agreement(job: Job) -> None:
    """Refuses if they differ in v3, v2 or auth, and notes what the closing will compare with."""
    record = job.run.record
    findings = Findings(job.cluster.spec.waive)
    check_agreement(job.cluster, findings)
    # Half a run can leave members that differ, and a rollback is then the way out.
    if record.policy.tolerates_odd_member or (record.policy.undoes_runs and _is_half_way(job)):
        job.note("; ".join(error.message for error in findings.errors))
    else:
        findings.require_none()
    with suppress(LiftError):  # the flow's own preflight names whatever keeps us out
        if majority := job.cluster.agreement.majority:
            job.access = read_access(majority[0])
    if not job.run.recorded:
        record.access = job.access
    if record.policy.only_restarts and job.access and job.cluster.agreement.majority == job.cluster.members:
        findings = Findings(job.cluster.spec.waive)
        raw_names.check_restart(job.cluster, findings)
        findings.require_none()


def _is_half_way(job: Job) -> bool:
    return any(change.changes_cluster for run in job.cluster.journal.open_runs for change in run.standing)
