"""When a host counts as unhealthy. The names are those of OpenShift's MachineHealthCheck."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from etcdlift.spec.base import Duration, Section


def _count_or_share(value: object) -> int | str | None:
    if value is None:
        return None
    match = re.fullmatch(r"\+?(\d{1,6})(%?)", str(value).strip(), re.ASCII)
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{str(value)[:40]!r} is neither a whole number nor a percentage from 0% to 100%")
    return f"{match[1]}%" if match[2] else int(match[1])


def _unquoted_false(value: object) -> object:
    return "False" if str(value) in ("false", "False", "FALSE") else value


NotReady = Annotated[Literal["False", "Unknown"], BeforeValidator(_unquoted_false)]
MostUnhealthy = Annotated[int | str | None, BeforeValidator(_count_or_share)]


class Condition(Section):
    """A state that makes a target unhealthy once it has lasted."""

    type: Literal["Ready"] = "Ready"
    """The only condition that etcdlift observes."""
    status: NotReady
    """False: the target is down or unwell. Unknown: its host cannot be reached."""
    timeout: Duration
    """How long the state may last."""


class Thresholds(Section):
    """What a cluster file and a MachineHealthCheck manifest have in common."""

    nodeStartupTimeout: Duration = 600
    """How long a service may take to come up. 0 means no limit."""
    unhealthyConditions: list[Condition] = Field(
        default=[Condition(status="False", timeout=300), Condition(status="Unknown", timeout=300)]
    )
    """Any one of these makes a target unhealthy."""
    maxUnhealthy: MostUnhealthy = None
    """A number or a percentage of a group. With more targets not Ready, none is remediated.
    By default what quorum tolerates for members, and 100% for other hosts."""


class HealthPolicy(Thresholds):
    """When a host counts as unhealthy."""

    maxAttempts: int = Field(default=3, ge=1, le=20)
    """How often a target is remediated before it is left to you."""
