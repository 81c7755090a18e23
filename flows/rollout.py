from dataclasses import replace
from typing import cast

from prefect import flow
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from etcdlift.base import counted
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.flows.dry_run import DRY, show_plan
from etcdlift.flows.fleet import conduct_fleet
from etcdlift.flows.frame import stopping_on_signal
from etcdlift.flows.upgrade import upgrade
from etcdlift.operations.fleet.naming import choose
from etcdlift.operations.fleet.rollout import RolloutResult, check_parameters
from etcdlift.operations.fleet.rollout_plan import Planned, in_stages, plan_all, proposal
from etcdlift.operations.upgrade.reviewed import Target
from etcdlift.report.result import Heading
from etcdlift.spec.load import slug
from etcdlift.spec.migration import Strategy
from etcdlift.tasks.cluster_runs import Place, ThisMachine, WorkPool
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.rollout import Rollout


@flow(name="etcdlift-rollout", flow_run_name="rollout", persist_result=False)
def rollout(
    clusters: list[str],
    labels: list[str] | None = None,
    to: str | None = None,
    strategy: Strategy | None = None,
    purge_v2: bool = False,
    canary: int = 1,
    batch: int = 1,
    soak: str = "1m",
    pool: str | None = None,
    approved: bool = False,
    dry_run: bool = False,
    reason: str | None = None,
) -> RolloutResult:
    """Upgrades clusters in turn, and stops at the first failure. Run it again to resume.

    Args:
        clusters: Cluster files, folders of them, or the names of saved cluster blocks, in their order.
        labels: Only the clusters with these labels, each written as NAME=VALUE.
        to: The etcd to end on. By default each cluster's present one stays.
        strategy: How v2 data moves to v3.
        purge_v2: Also delete the migrated data from v2.
        canary: How many clusters go first, one at a time.
        batch: How many of the others go side by side.
        soak: How long the canaries must stay healthy before the others begin.
        pool: The work pool that runs the upgrades. By default this machine does.
        approved: Carry out the plan without pausing for approval.
        dry_run: Only show the plan.
        reason: Why, such as a ticket's number. Each cluster's journal keeps it.
    """

    def work(recorder: Recorder) -> RolloutResult:
        seconds = check_parameters(to, canary, batch, soak, reason)
        named = choose(clusters, labels or (), resolve_cluster)
        place = ThisMachine(recorder.runs.settings) if pool is None else _work_pool(pool)
        run = Rollout(recorder, reason)
        with run.step(f"Plan {counted(len(named), 'cluster')}"):
            planned = plan_all(named, Target(to=to, strategy=strategy, purge_v2=purge_v2))
        due = [one for one in planned if one.is_due]
        stages = in_stages(due, canary, batch)
        seconds = seconds if 0 < canary < len(due) else 0
        run.list_clusters(planned, stages)
        result = RolloutResult(heading=Heading(cluster=counted(len(planned), "cluster"), hosts=[]))
        plan = replace(proposal(planned, stages, seconds), heading=str(result.heading))
        if dry_run:
            result.clusters = list(run.entries.values())
            result.summary = "Nothing to do."
            result.dry_run = show_plan(result, plan if due else None)
            result.summary += DRY
            return result
        with stopping_on_signal(run.safe_points, recorder):
            if due:
                run.approve(plan, approved)
                _carry_out(run, stages, due[:canary], seconds, place)
            result.conclude(list(run.entries.values()), was_stopped=run.safe_points.asked_to_stop)
            if due:
                result.approval = str(run.start)
                run.report(result, plan)
        return result

    return conduct_fleet("rollout", work)


def _carry_out(
    run: Rollout, stages: dict[str, list[Planned]], canaries: list[Planned], soak: float, place: Place
) -> None:
    watched: list[Planned] = []  # the canaries that are upgraded
    for stage, clusters in stages.items():
        if run.goes_on:
            run.upgrade(stage, clusters, place)
        if run.goes_on:
            run.watch([*watched, *clusters], soak if clusters == canaries[-1:] else 0)
        watched += [one for one in clusters if one in canaries]


def _work_pool(pool: str) -> Place:
    own = upgrade.to_deployment(
        f"rollout on {slug(pool)}",
        work_pool_name=pool,
        tags=["etcdlift"],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return WorkPool(pool, cast(RunnerDeployment, own))
