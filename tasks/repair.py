from etcdlift.base import counted
from etcdlift.cluster import Client, FileEdit, Findings
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.operations.drift.words import add_edits
from etcdlift.operations.repair import protobuf, reattach
from etcdlift.operations.repair.purge import Purge
from etcdlift.operations.repair.words import purge_outcome
from etcdlift.operations.upgrade.purge_on_the_way import PlannedPurge
from etcdlift.tasks.job import Job, step


@step("Find keys without a lease")
def find_unleased(job: Job) -> reattach.Repair:
    """Compares v3 with what v2 still knows, and with the TTL rules."""
    repair = reattach.Repair(job.cluster)
    job.note(f"{repair.counts.due} of {counted(repair.counts.matched.total(), 'key')}")
    return repair


@step("Attach leases")
def attach_leases(job: Job, repair: reattach.Repair) -> None:
    """Puts each key again with a lease, unless a client has written it meanwhile."""
    with job.run.change(reattach.ReattachTtls()):
        repair.attach()
    job.note(f"{counted(repair.leased, 'key')}")


@step("Verify that v2 can go")
def plan_purge(job: Job, planned: PlannedPurge | None = None) -> Purge:
    """Refuses unless every key to delete has a verified copy in v3."""
    target, findings = job.run.record.target, Findings(job.cluster.spec.waive)
    users = planned.users if planned else bool(target.get("users"))
    # The users go only on the way to etcd 3.6, which does not start on fences either.
    fence = planned.fence if planned else bool(target.get("fence")) or not users
    purge = Purge(job.run, fence=fence, users=users, wave=target.get("wave"))
    purge.check(findings)
    findings.require_none()
    if findings.all:
        job.outcome.absorb(findings_outcome(findings))
    return purge


@step("Purge v2")
def purge_keys(job: Job, purge: Purge) -> None:
    """Deletes the migrated paths, and reads v2 again to see that they are gone."""
    purge.run(on_deleted=lambda plan: job.outcome.absorb(purge_outcome(plan)))


@step("Restart {client.name} to store protobuf", retry=False)
def store_protobuf(job: Job, client: Client, edit: FileEdit) -> None:
    """Rewrites one API server's config, restarts it, and waits until it is ready."""
    protobuf.switch(job.run, client, edit)
    add_edits(job.outcome, [edit])
