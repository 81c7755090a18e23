"""The steps of an upgrade that plan it, move the data and the clients to v3, and conclude it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from etcdlift.base import counted
from etcdlift.cluster.write_counts import LoggedWrites
from etcdlift.operations.migration import cutover, fences, jump, rebuild
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.rebuild import Rebuild
from etcdlift.operations.migration.words import add_downtime
from etcdlift.operations.upgrade.conclusion import UpgradeResult, check_result, late_v2_writes
from etcdlift.operations.upgrade.plan import Plan, check_unattended, make_plan
from etcdlift.operations.upgrade.reviewed import Reviewed
from etcdlift.operations.verification.audit import VerifyOperation, VerifyResult
from etcdlift.report.outcome import Lines
from etcdlift.run import swap_data
from etcdlift.tasks.job import Job, engine_step, step

start_rebuilt = engine_step("Start etcd on the rebuilt data", rebuild.start, retry=False)


@step("Preflight")
def plan_upgrade(job: Job, reviewed: Reviewed | None) -> Plan:
    """Runs every check for the run's target, and refuses with all findings at once."""
    target = job.run.record.target
    plan = make_plan(job.cluster, target.get("to"), target.get("strategy"), bool(target.get("purge_v2")))
    if reviewed and not plan.findings.errors:
        reviewed.check(job.cluster, plan, plan.findings)
    if job.operator.is_scheduled:
        check_unattended(job.cluster, plan)
    plan.findings.require_none()
    job.run.start.plan = reviewed.id if reviewed else ""
    job.note(f"{len(plan.findings.checks)} checks passed")
    job.result.add_findings(plan.findings)
    return plan


@step("Migrate")
def nothing_to_migrate(job: Job, reason: str) -> None:
    """Says why no key moves."""
    job.note(f"nothing to do: {reason}")


@step("Raise the revision, one member at a time", retry=False)
def jump_revision(job: Job) -> None:
    """Restarts each member with a revision far above the v2 index. Meanwhile v3 refuses puts."""
    job.note(f"to {jump.jump(job.run):,}")


@step("Copy v2 to v3")
def copy_keys(job: Job, move: Move) -> None:
    """Copies every key with its lease while the clients run."""
    if isinstance(move, Rebuild):
        move.seed()
        move.copy()
        job.note(f"{counted(move.source.keys, 'key')} in a scratch etcd")
    else:
        job.note(f"{counted(move.copy(), 'key')} written")


@step("Verify the copy")
def verify_copy(job: Job, move: Move) -> None:
    """Compares every key, value and lease with v2, still while the clients run."""
    job.note(counted(move.verify_ahead(), "key"))


@contextmanager
def clients_stopped(job: Job[UpgradeResult], move: Move) -> Iterator[None]:
    """They start again on v3 if the cut-over was recorded, and on v2 after any failure before it."""
    start = partial(_start_clients, job)
    bring_back = partial(_bring_clients_back, job)
    with cutover.clients_down(job.run, on_success=start, on_failure=bring_back) as change:
        _stop_clients(job, move, change)
        yield
    job.result.add_move(move)


@step("Stop the clients")
def _stop_clients(job: Job, move: Move, change: MigrationOutage) -> None:
    cutover.stop_on_v2(job.run, change, move.quiet)
    job.note(counted(sum(map(len, change.running.values())), "service"))


@step("Start the clients on v3")
def _start_clients(job: Job, change: MigrationOutage) -> None:
    change.finish(job.run)
    job.note(add_downtime(job.result, change))


@step("Bring the clients back")
def _bring_clients_back(job: Job, change: MigrationOutage) -> None:
    change.recover(job.run)
    add_downtime(job.result, change)
    job.note("on v3" if job.cluster.journal.cut_over else "on v2")


@step("Copy the difference and renew short leases")
def copy_difference(job: Job, move: Move) -> None:
    """Copies what changed since the last pass."""
    job.note(f"{counted(move.copy(last=True), 'key')} written")


@step("Verify the difference")
def verify_difference(job: Job, move: Move) -> None:
    """Compares whatever changed in either store since the last check. Any mismatch fails the run."""
    job.note(counted(move.verify_rest(), "key"))


@step("Stage the rebuilt data")
def stage_rebuilt(job: Job, move: Rebuild) -> None:
    """Restores the scratch etcd's snapshot beside each member's data."""
    move.stage()


@step("Stop etcd, and give it the rebuilt data", retry=False)
def swap_rebuilt(job: Job, move: Rebuild, logs: LoggedWrites) -> None:
    """Stops all members, sets their data aside, and puts the new in its place."""
    move.swap(logs)
    job.result.parts.append(Lines("Old data", swap_data.old_data_paths(job.run, rebuild.KEY), verbatim=True))


@step("Read the members' logs")
def follow_logs(job: Job) -> LoggedWrites:
    """Prepares to see, once the members have stopped, whether any client wrote to v3."""
    return LoggedWrites.from_now(job.cluster.members)


@step("Point the clients at v3")
def rewrite_client_configs(job: Job) -> None:
    """Rewrites each client's config, keeping its comments and order."""
    edits = cutover.rewrite_configs(job.run)
    job.result.add_edits(edits)
    job.note(counted(len(edits), "config") if edits else "nothing to change")


@step("Wait out the quiet period")
def wait_out_quiet_period(job: Job, move: Move) -> None:
    """Requires that v2 stays unwritten, and records a digest of the verified v3 store."""
    move.quiet.wait_out()
    move.verify_again()
    move.record_digest()


@step("Cut over")
def cut_over(job: Job, move: Move) -> None:
    """Records that v3 is now the live store."""
    if move.strategy == "online":  # a rebuild has checked this with etcd stopped
        move.quiet.require_no_writes()
    cutover.cut_over(job.run)


@step("Fence v2")
def put_up_fences(job: Job, fence: fences.Fence) -> None:
    """Adds keys to v2 on which an API server with an old config fails loudly."""
    fences.put_up(job.run, fence)
    job.note(counted(len(fence.paths), "directory", "directories"))


@step("Verify the rebuilt members")
def verify_rebuilt(job: Job) -> None:
    """Reads every key on every member, and compares it with the digest of the verified scratch etcd."""
    job.note(rebuild.verify_members(job.cluster))


@step("Verify the cluster")
def verify_cluster(job: Job[UpgradeResult], move: Move | None) -> None:
    """Requires healthy and equal members, running clients, and no write to v2 since the cut-over."""
    releases = check_result(job.run, move)
    job.result.conclude(releases, late_v2_writes(job.run, move), changed=job.run.recorded or job.run.changed)


@step("Compare every key")
def compare_every_key(job: Job) -> VerifyResult:
    """Does what the command `verify` does."""
    job.cluster.forget_agreement()
    return VerifyOperation(job.operation.cluster).look(job.cluster)
