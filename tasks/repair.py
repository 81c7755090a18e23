from etcdlift.base import counted
from etcdlift.cluster import Client, FileEdit, Findings
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import Purge
from etcdlift.operations.repair.purge_operation import Purged, PurgeV2Operation, purge_parts
from etcdlift.operations.repair.reattach import ReattachTtls, ReattachTtlsOperation, Repair
from etcdlift.operations.upgrade.plan import PlannedPurge
from etcdlift.tasks.job import Job, step


@step("Find keys without a lease")
def find_unleased(job: Job, operation: ReattachTtlsOperation) -> Repair:
    """Compares v3 with what v2 still knows, and with the TTL rules."""
    repair = operation.plan(job.run)
    matched = sum(rule.matched for rule in repair.counts.rules.values())
    job.note(f"{repair.counts.due} of {counted(matched, 'key')}")
    return repair


@step("Attach leases")
def attach_leases(job: Job, repair: Repair) -> None:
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
