"""Reads the health policy from a MachineHealthCheck, as OpenShift and both Cluster API versions write it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from etcdlift.base import BadFile
from etcdlift.spec.base import Duration, Section
from etcdlift.spec.formats.yaml_model import read_tree, validate_tree
from etcdlift.spec.health import Condition, HealthPolicy, MostUnhealthy, NotReady, Thresholds

_TARGETS = "the targets are the cluster file's hosts"
_REMEDY = "etcdlift itself restarts a service, or replaces a member"
_MACHINES = "only a host's services are observed, not a Machine"


class _Condition(Section):
    type: Literal["Ready"] = "Ready"
    status: NotReady
    timeoutSeconds: Duration


class _Checks(Section):
    nodeStartupTimeoutSeconds: Duration | None = None
    unhealthyNodeConditions: list[_Condition] | None = None
    unhealthyMachineConditions: Any = None


class _Trigger(Section):
    unhealthyLessThanOrEqualTo: MostUnhealthy = None
    unhealthyInRange: Any = None


class _Remediation(Section):
    triggerIf: _Trigger = _Trigger()
    templateRef: Any = None


class _Spec(Thresholds):
    selector: Any = None
    clusterName: Any = None
    remediationTemplate: Any = None
    unhealthyMachineConditions: Any = None
    unhealthyRange: Any = None
    # From v1beta2 on, the thresholds are in these two.
    checks: _Checks = _Checks()
    remediation: _Remediation = _Remediation()


class _Manifest(BaseModel):
    kind: Literal["MachineHealthCheck"]
    spec: _Spec


def policy_from(manifest: Path, own: HealthPolicy, say: Callable[[str], None] | None = None) -> HealthPolicy:
    """Returns `own` with all thresholds replaced by the manifest's. `say` is told what does not apply."""
    spec = validate_tree(_Manifest, read_tree(manifest), str(manifest)).spec
    checks = spec.checks
    trigger = spec.remediation.triggerIf
    if spec.unhealthyRange or trigger.unhealthyInRange:  # ignoring it would remediate where it forbids that
        advice = "give maxUnhealthy, or in v1beta2 unhealthyLessThanOrEqualTo, in its place"
        raise BadFile(str(manifest), None, "a range of unhealthy hosts is not supported", advice=advice)
    listed = checks.unhealthyNodeConditions
    conditions = [Condition(status=each.status, timeout=each.timeoutSeconds) for each in listed or ()]
    newer = {
        "nodeStartupTimeout": checks.nodeStartupTimeoutSeconds,
        "unhealthyConditions": None if listed is None else conditions,
        "maxUnhealthy": trigger.unhealthyLessThanOrEqualTo,
    }
    given = {name: value for name, value in newer.items() if value is not None}
    if twice := sorted(given.keys() & spec.model_fields_set):
        raise BadFile(str(manifest), None, f"spec.{twice[0]} is also given in v1beta2's form: keep one")
    for name, value, why in (
        ("selector", spec.selector, _TARGETS),
        ("clusterName", spec.clusterName, _TARGETS),
        ("remediationTemplate", spec.remediationTemplate, _REMEDY),
        ("remediation.templateRef", spec.remediation.templateRef, _REMEDY),
        ("unhealthyMachineConditions", spec.unhealthyMachineConditions, _MACHINES),
        ("checks.unhealthyMachineConditions", checks.unhealthyMachineConditions, _MACHINES),
    ):
        if value and say:
            say(f"spec.{name} in {manifest} does not apply: {why}.")
    return own.model_copy(update={name: getattr(spec, name) for name in Thresholds.model_fields} | given)
