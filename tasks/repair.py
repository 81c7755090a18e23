from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from etcdlift.base import counted
from etcdlift.cluster import Client, FileEdit, Findings
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import Purge
from etcdlift.operations.repair.purge_operation import Purged, PurgeV2Operation, purge_parts
from etcdlift.operations.repair.reattach import (
    ReattachResult,
    ReattachTtls,
    ReattachTtlsOperation,
    Repair,
    plan_words,
)
from etcdlift.operations.upgrade.plan import PlannedPurge
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job, step
from etcdlift.tasks.leases import count_late_keys, renew_late_leases

Changing = Callable[[], AbstractContextManager[object]]  # it goes round the change


def reattach(job: Job, result: ReattachResult, changing: Changing = nullcontext) -> None:
    """Leases the keys that lack a lease, or else renews those that an election has made late."""
    check_members(job, any_count=True)
    repair = _find_unleased(job)
    result.summary = "Nothing to do: no key lacks a lease."
    if repair.counts.due or job.run.unfinished(ReattachTtls):
        job.approve(plan_words(repair))
        back_up(job, reuse=True)
        with changing():
            _attach_leases(job, repair)
        if repair.counts.due:
            result.summary = f"Leased {counted(repair.leased, 'key')}."
    elif keys := count_late_keys(job):
        job.approve(Outcome(f"Give {counted(keys, 'key')} the deadlines back that an election has moved."))
        renew_late_leases(job)
        result.summary = "No key lacks a lease. The late leases were renewed."
    result.add_repair(repair)


def reattach_in_own_run(job: Job, changing: Changing) -> ReattachResult:
    """Does that within an upgrade. It is a run of its own in the journal, since it cannot be undone."""
    run = job.run
    name = ReattachTtlsOperation.NAME
    result = ReattachResult()
    upgrade = run.record
    run.record = next((own for own in run.journal.open_runs if own.flow == name), RunRecord(flow=name))
    run.record.access = run.record.access or job.access
    try:
        reattach(job, result, changing)
        run.finish()
    finally:
        run.record = upgrade
    return result


@step("Find keys without a lease")
def _find_unleased(job: Job) -> Repair:
    """Compares v3 with what v2 still knows, and with the TTL rules."""
    repair = Repair(job.cluster)
    matched = sum(rule.matched for rule in repair.counts.rules.values())
    job.note(f"{repair.counts.due} of {counted(matched, 'key')}")
    return repair


@step("Attach leases")
def _attach_leases(job: Job, repair: Repair) -> None:
    """Puts each key again with a lease, unless a client has written it meanwhile."""
    with job.run.change(ReattachTtls()):
        repair.attach()
    job.note(counted(repair.leased, "key"))


@step("Verify that v2 can go")
def plan_purge(job: Job, planned: PurgeV2Operation | PlannedPurge) -> Purge:
    """Refuses unless every key to delete has a verified copy in v3."""
    if isinstance(planned, PurgeV2Operation):
        purge = planned.plan(job.run)
    else:
        purge = Purge(job.run, fence=planned.fence, users=planned.users)
    findings = Findings(job.cluster.spec.waive)
    purge.check(findings)
    findings.require_none()
    if findings.all:
        job.result.add_findings(findings)
    return purge


@step("Purge v2")
def purge_keys(job: Job, purge: Purge) -> Purged:
    """Deletes the migrated paths, and reads v2 again to see that they are gone."""
    plan = purge.run(on_deleted=lambda plan: job.result.parts.extend(purge_parts(plan)))
    return Purged.of(plan)


@step("Restart {client.name} to store protobuf", retry=False)
def store_protobuf(job: Job, client: Client, edit: FileEdit) -> None:
    """Rewrites one API server's config, restarts it, and waits until it is ready."""
    protobuf.switch(job.run, client, edit)
    job.result.add_edits([edit])
