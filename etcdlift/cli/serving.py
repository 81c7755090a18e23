"""Serves every flow for some clusters, until a signal ends it."""

import asyncio
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.runner import Runner
from prefect.settings import get_current_settings

from etcdlift import prefect_private
from etcdlift.base import LiftError, Refused
from etcdlift.blocks import BackupStore, EtcdCluster, EtcdCredentials, SshCredentials
from etcdlift.blocks.cluster import load_cluster_block
from etcdlift.cli.metrics_server import MetricsServer
from etcdlift.cli.prefect_server import prefect_api, require_password
from etcdlift.flows.catalog import deployments, fleet_deployments
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.report.result import Result
from etcdlift.report.terminal import open_console, show
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.load import is_block_name, load_cluster, slug
from etcdlift.spec.schedules import OFF
from etcdlift.tasks.recorder import STOPPING
from etcdlift.tasks.run_page import ON_DEMAND, SERVER_FAULTS

_RUNS_A_CLUSTER = 4  # after an outage, the runs that are late must not all start at once
_EDIT_POLL = 10  # seconds
_TAKEOVER = 20  # seconds within which a watchdog says that it is at work


def serve_clusters(args: Namespace) -> Result:
    if args.metrics is None:
        return serve(args.clusters)
    with MetricsServer(args.metrics, args.metrics_interval) as metrics:
        return serve(args.clusters, f"Metrics are at {metrics.url} for Prometheus. ", metrics)


def serve(clusters: Sequence[str], hint: str = "", metrics: MetricsServer | None = None) -> Result:
    """Saves each cluster as a block, and serves its deployments until a signal comes."""
    files = {cluster: load_cluster(Path(cluster)) for cluster in clusters if not is_block_name(cluster)}
    blocks: dict[str, str] = {}
    for cluster in clusters:
        name = slug(files[cluster].name) if cluster in files else cluster
        if blocks.setdefault(name, cluster) != cluster:
            raise Refused(
                f"{blocks[name]} and {cluster} would both be the block {name!r}",
                advice="give each cluster its own `name`",
            )
    with prefect_api(ui=True) as password_file:
        if not password_file:
            require_password(str(get_current_settings().api.url))
        specs = {name: files.get(cluster) or load_cluster_block(name) for name, cluster in blocks.items()}
        served = [each for name, spec in specs.items() for each in deployments(name, spec)]
        served += fleet_deployments(list(specs))
        for kind in (SshCredentials, EtcdCredentials, BackupStore):
            kind.register_type_and_schema()
        for name, cluster in blocks.items():
            if cluster in files:
                EtcdCluster.from_spec(files[cluster]).save(name, overwrite=True)
        runner = Runner("etcdlift", limit=_RUNS_A_CLUSTER * len(specs), pause_on_shutdown=True)
        prefect_private.cancel_only_if(_stays_silent)
        for deployment in served:
            runner.add_deployment(deployment)
        threading.Thread(target=_follow_schedules, args=[dict(specs)], daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, runner.handle_sigterm)
        if metrics:
            metrics.watch({block: spec.name for block, spec in specs.items()})
        show(open_console(), _welcome(specs, len(served), password_file, hint))
        asyncio.run(runner.start())
    return Result(summary="Serving has ended, and its schedules are paused.")


async def _stays_silent(run: FlowRun) -> bool:
    """Returns whether neither a cancelled run nor its watchdog says how it has ended.

    An open page stops at the first final state that it sees, so Prefect's must not come before theirs.
    """
    deadline = time.monotonic() + _TAKEOVER
    async with get_client() as client:
        while time.monotonic() < deadline:
            state = (await client.read_flow_run(run.id)).state
            if state and (state.name == STOPPING or (state.is_final() and not state.is_crashed())):
                return False
            await asyncio.sleep(0.5)
    return True


def _follow_schedules(specs: dict[str, ClusterSpec]) -> None:
    """Puts to use the schedules of a block that has been edited."""
    console = open_console()
    refusals = dict.fromkeys(specs, "")
    while True:
        time.sleep(_EDIT_POLL)
        for name, spec in specs.items():
            try:
                if (edited := load_cluster_block(name)).schedules != spec.schedules:
                    for old, new in zip(deployments(name, spec), deployments(name, edited), strict=True):
                        if old.schedules != new.schedules:
                            new.apply()
                    specs[name] = edited
                    said = f"The block {name} has new schedules. Put them in its file too, if it has one."
                    show(console, Outcome(said, parts=[_schedules({name: edited})]))
                refusals[name] = ""
            except (LiftError, *SERVER_FAULTS) as error:
                refusal = f"The schedules of {name} stay as they were: {error}"
                if refusal != refusals[name]:
                    show(console, Outcome(refusal, ok=False))
                refusals[name] = refusal


def _schedules(specs: dict[str, ClusterSpec]) -> Table:
    rows = []
    for name, spec in specs.items():
        wanted = spec.schedules
        upgrade = "off"
        if wanted.upgrade:
            at = wanted.zoned(wanted.upgrade.at)
            approval = "approved" if wanted.upgrade.approved else "will ask for approval"
            upgrade = f"{at}, {approval if at.timestamp() > time.time() else 'IS PAST and will not run'}"
        health = f"{wanted.health}, remediating" if wanted.remediate else wanted.health
        backup = (
            wanted.backup
            if wanted.incremental == OFF
            else f"{wanted.backup}, increments {wanted.incremental}"
        )
        repeating = (health, backup, wanted.config, wanted.defrag, wanted.preflight, wanted.rehearse)
        rows.append((name, *repeating, upgrade, wanted.timezone))
    flows = ("Health", "Backup", "Config", "Defrag", "Preflight", "Rehearse", "Upgrade")
    return Table("Schedules", ("Cluster", *flows, "Time zone"), rows)


def _welcome(specs: dict[str, ClusterSpec], count: int, password_file: Path | None, hint: str) -> Outcome:
    lines = [f"UI: {get_current_settings().ui_url}"]
    if password_file:
        lines.append(f"Its password is in {password_file}")
        lines.append(f"Your own runs: {get_current_settings().ui_url}/v2/runs?tags={ON_DEMAND}")
    return Outcome(
        f"Serving {count} deployments. {hint}Ctrl-C ends it.",
        parts=[_schedules(specs), Lines("Prefect", lines)],
    )
