"""The tasks that an upgrade is made of. Each may be called again, and in any order it is safe or refuses."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task

from etcdlift.base import Refused, counted
from etcdlift.cluster.findings import PassingFault
from etcdlift.operations.backup.checks import require_quorum
from etcdlift.operations.backup.operation import BackupResult, add_backup, trouble
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.drift.converge import ConfigResult
from etcdlift.operations.drift.find import Drift
from etcdlift.operations.migration.survey import Survey
from etcdlift.operations.repair.reattach import ReattachResult
from etcdlift.operations.upgrade.conclusion import go_on_after_purge
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.upgrade.task_results import MigrateResult, UpgradeEtcdResult
from etcdlift.operations.verification.audit import VerifyResult
from etcdlift.spec.migration import Strategy
from etcdlift.tasks import migration, moving
from etcdlift.tasks.backups import back_up_alone
from etcdlift.tasks.config import converge_etcd, converge_nodes
from etcdlift.tasks.handle import OpenCluster
from etcdlift.tasks.hops import take_hop
from etcdlift.tasks.job import as_task
from etcdlift.tasks.leases import give_deadlines_back
from etcdlift.tasks.repair import reattach_in_own_run

P = ParamSpec("P")
R = TypeVar("R")


def _task(*, has_steps: bool) -> Callable[[Callable[P, R]], Task[P, R]]:
    """With `has_steps` each step is a task within this one, and takes this one's retries."""

    def decorate(work: Callable[P, R]) -> Task[P, R]:
        @functools.wraps(work)
        def in_turn(*args: P.args, **kwargs: P.kwargs) -> R:
            cluster = args[0] if args else kwargs.get("cluster")
            if not isinstance(cluster, OpenCluster):
                advice = f"call it as `with open_cluster(...) as cluster: {work.__name__}(cluster)`"
                raise Refused(f"the task {work.__name__} takes an open cluster", advice=advice)
            with cluster.turn(), cluster.job.within_task(has_steps=has_steps):
                return work(*args, **kwargs)

        return as_task(in_turn, f"{{cluster}}: {work.__name__}")

    return decorate


@_task(has_steps=False)
def preflight(
    cluster: OpenCluster,
    to: str | None = None,
    strategy: Strategy | None = None,
    purge_v2: bool | None = None,
) -> PlanResult:
    """Runs every check of an upgrade to that target, and returns its plan. It changes nothing."""
    cluster.plan(anew=True, to=to, strategy=strategy, purge_v2=purge_v2)
    return cluster.shown_plan.model_copy()


@_task(has_steps=False)
def backup(cluster: OpenCluster) -> BackupResult:
    """Backs up both stores and the configs, and proves the backup by starting it."""
    job = cluster.job
    plan = cluster.known_plan
    if plan and plan.has_work and not cluster.first_backup:
        cluster.get_ready(plan)
        assert cluster.first_backup
        manifest = cluster.first_backup
    else:
        try:
            require_quorum(job.cluster.members)
        except Refused as refusal:  # the opening has seen quorum, so its loss may pass
            raise PassingFault(refusal.what, advice=refusal.advice) from None
        if job.run.changed:
            job.cluster.forget_agreement()
        manifest = back_up_alone(job)
        cause, remedy = trouble(manifest, job.cluster.agreement)
        if cause:
            raise Refused(f"backup {manifest.id} is stored, but {cause}", advice=remedy)
    result = BackupResult(summary=f"Backup {manifest.id} is stored and proven.")
    add_backup(result, BackupStore.of(job.cluster).url, manifest)
    return result


@_task(has_steps=True)
def migrate(cluster: OpenCluster, strategy: Strategy | None = None) -> MigrateResult:
    """Copies v2 to v3 with its leases, stops the clients, cuts over, and starts them on v3."""
    job = cluster.job
    plan = cluster.plan(strategy=strategy)
    if not (planned := plan.move):
        migration.nothing_to_migrate(job, plan.migration.reason)
        _settle(cluster)
        return MigrateResult(summary=f"Nothing to move: {plan.migration.reason}.")
    cluster.get_ready(plan)
    assert cluster.move
    with cluster.changing():
        moving.move_to_v3(job, planned, cluster.move)
    plan.migration = Survey(reason="the keys have moved")
    cluster.is_settled = False
    _settle(cluster)
    return MigrateResult.of(job.result)


@_task(has_steps=True)
def reattach_ttls(cluster: OpenCluster, by_rules: bool = True) -> ReattachResult:
    """Gives migrated keys the deadlines back that elections have moved.

    With `by_rules` it also leases the keys that should expire and have no lease, as another tool leaves them.
    """
    job = cluster.job
    cluster.require_as_reviewed()
    if plan := cluster.known_plan:
        _require_moved(plan, "reattach_ttls")
    give_deadlines_back(job)
    result = ReattachResult(summary="The migrated keys have their deadlines.")
    if by_rules:
        result = reattach_in_own_run(job, cluster.changing)
    result.renewed_leases = job.result.renewed_leases
    return result


@_task(has_steps=True)
def rewrite_config(cluster: OpenCluster) -> ConfigResult:
    """Gives etcd and the nodes the configs of a fresh install, and restarts those that it changes."""
    job = cluster.job
    known = len(job.result.config_changes or [])
    _converge(cluster, _ready_after_move(cluster, "rewrite_config", anew=cluster.is_converged))
    changes = (job.result.config_changes or [])[known:]
    summary = f"Rewrote {counted(len(changes), 'file')}." if changes else "No drift."
    return ConfigResult(summary=summary, config_changes=changes)


@_task(has_steps=True)
def upgrade_etcd(
    cluster: OpenCluster, to: str | None = None, purge_v2: bool | None = None
) -> UpgradeEtcdResult:
    """Upgrades etcd one minor and one member at a time. It first rewrites the configs, if that is due."""
    job = cluster.job
    plan = _ready_after_move(cluster, "upgrade_etcd", to=to, purge_v2=purge_v2)
    if not cluster.is_converged:
        _converge(cluster, plan)
    result = UpgradeEtcdResult()
    with cluster.changing():
        for hop in plan.hops_with_v2:
            result.hops.append(take_hop(job, hop))
        if plan.purge:
            migration.verify_cluster(job, cluster.move)  # the clients must be ready on v3 before v2 goes
            moving.purge_v2(job, plan.purge)
            result.purge = job.result.purge
            cluster.move = None  # it would take the purge's deletes for a client's writes
        for hop in plan.hops_without_v2:
            go_on_after_purge(job.run)
            result.hops.append(take_hop(job, hop))
    plan.hops = []
    plan.purge = None
    result.summary = f"etcd is {result.hops[-1].release}." if result.hops else "etcd stays on its release."
    return result


@_task(has_steps=False)
def verify(cluster: OpenCluster, every_key: bool = True) -> VerifyResult:
    """Sees that the members and the clients work, and that no client has written to v2 since its cut-over.

    With `every_key` it also compares v3 with v2 once more. A mismatch is a result that is not ok.
    """
    job = cluster.job
    if job.run.changed or not every_key:
        cluster.conclude()
    if not every_key:
        return VerifyResult(ok=job.result.ok, summary=job.result.summary)
    if job.run.changed:
        give_deadlines_back(job)
    result = migration.compare_every_key(job)
    if job.result.ok and not result.ok:
        job.result.ok = False
        job.result.summary = result.summary
        job.result.parts += result.parts
    return result


def _require_moved(plan: Plan, task: str) -> None:
    if plan.move:
        advice = "call `migrate` first, or give those prefixes the policy `leave`"
        raise Refused(f"`{task}` cannot run while v2 holds keys that are to move", advice=advice)


def _ready_after_move(cluster: OpenCluster, task: str, **wanted: Any) -> Plan:
    """Returns the plan, approved and backed up. Its restarts were checked for a cluster that has moved."""
    plan = cluster.plan(**wanted)
    _require_moved(plan, task)
    cluster.get_ready(plan)
    _settle(cluster)
    return plan


def _settle(cluster: OpenCluster) -> None:
    if not cluster.is_settled:
        with cluster.changing():
            moving.settle(cluster.job)
        cluster.is_settled = True


def _converge(cluster: OpenCluster, plan: Plan) -> None:
    with cluster.changing():
        converge_etcd(cluster.job, plan.drift)
        converge_nodes(cluster.job, plan.drift)
    plan.drift = Drift()
    cluster.is_converged = True
