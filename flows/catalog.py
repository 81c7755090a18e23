"""Every flow, and its deployment for one cluster."""

import importlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType

from etcdlift import __version__
from etcdlift.base import Refused
from etcdlift.flows.rollout import rollout
from etcdlift.flows.survey import survey
from etcdlift.operations.catalog import OPERATIONS
from etcdlift.report.result import Result
from etcdlift.spec.base import parse_duration
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.schedules import OFF, Schedules

# Intervals count from here. Counted from the start of `serve`, one might never end between two restarts.
_ANCHOR = datetime(2024, 1, 1, tzinfo=UTC)
_FLOW_OF = {"incremental": "backup"}  # any other schedule is named after its flow


def all_flows() -> dict[str, Flow[..., Result]]:
    """Returns the flows of one cluster by name. The module NAME holds the flow NAME."""
    names = sorted(name.replace("-", "_") for name in OPERATIONS)
    return {name: getattr(importlib.import_module(f"etcdlift.flows.{name}"), name) for name in names}


def deployments(block: str, spec: ClusterSpec) -> list[RunnerDeployment]:
    """Returns one for each flow, named like its runs: `prod upgrade`."""
    try:
        schedules = schedules_of(spec.schedules)
    except ValueError as error:
        advice = "correct it under `schedules` in the cluster file"
        raise Refused(f"Prefect refuses a schedule of {spec.name}: {error}", advice=advice) from None
    made = [
        flow.to_deployment(
            f"{block} {name.replace('_', '-')}",
            parameters={"cluster": block},
            schedules=[schedule for key, schedule in schedules.items() if _FLOW_OF.get(key, key) == name],
            paused=False,
            tags=["etcdlift", block],
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,  # a file's path would not hold in a wheel
        )
        for name, flow in all_flows().items()
    ]
    return cast(list[RunnerDeployment], made)


def fleet_deployments(blocks: Sequence[str]) -> list[RunnerDeployment]:
    """Returns one for each flow over many clusters. By default it takes all that are served."""
    made = [
        flow.to_deployment(
            f"{name} of all served",
            parameters={"clusters": list(blocks)},
            paused=False,
            tags=["etcdlift"],
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name, flow in (("survey", survey), ("rollout", rollout))
    ]
    return cast(list[RunnerDeployment], made)


def schedules_of(wanted: Schedules) -> dict[str, Schedule]:
    """Returns the schedules by name. Their parameters hold only for their own runs, not for one by hand."""
    window = wanted.upgrade
    target = window.model_dump(include={"to", "strategy", "purge_v2"}) if window else {}
    bound = {"plan": window.plan} if window and window.plan else {}
    repeating: dict[str, tuple[str, dict[str, Any]]] = {
        "health": (wanted.health, {"remediate": wanted.remediate, "approved": wanted.remediate}),
        "backup": (wanted.backup, {}),
        "incremental": (wanted.incremental, {"incremental": True}),
        "config": (wanted.config, {"apply": False}),
        "defrag": (wanted.defrag, {"above": wanted.defrag_above, "approved": True}),
        "preflight": (wanted.preflight, target | bound),
        "rehearse": (wanted.rehearse, target | {"backup": "latest"}),
    }
    schedules = {
        name: Schedule(
            cron=when if " " in when else None,
            interval=None if " " in when else timedelta(seconds=parse_duration(when)),
            anchor_date=_ANCHOR,
            timezone=wanted.timezone,
            parameters=parameters,
        )
        for name, (when, parameters) in repeating.items()
        if when != OFF
    }
    if window:
        start = wanted.zoned(window.at).astimezone(UTC).strftime("%Y%m%dT%H%M%SZ")
        end = wanted.zoned(window.not_after).isoformat()
        schedules["upgrade"] = Schedule(
            rrule=f"DTSTART:{start}\nRRULE:FREQ=DAILY;UNTIL={start}",
            parameters=target | bound | {"not_after": end, "approved": window.approved},
        )
    return schedules
