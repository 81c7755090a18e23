"""The `config` command."""

from dataclasses import astuple, dataclass
from typing import Annotated

from etcdlift.base import Refused, some
from etcdlift.cluster import Cluster, Findings
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.converge import running_release
from etcdlift.cluster.drift import Drift, ProgramVersion, find_drift, hold_back_replaced
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.restart_checks import check_restart
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import ConfigChange, RunResult, diff_of
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run.member_restart import restart_outage
from etcdlift.run.run import Run


@dataclass(frozen=True)
class ConfigPlan:
    drift: Drift
    cluster_size: int
    findings: Findings

    @property
    def words(self) -> Outcome:
        steps = self.drift.actions
        if self.drift.restarted:
            steps += restart_outage(self.cluster_size)
        diffs = map(diff_of, self.drift.edits)
        return Outcome("Converge the configs.", parts=[Lines("Steps", steps, "lead"), *diffs])


class ConfigResult(RunResult):
    config_drift: list[ConfigChange] | None = None
    versions: list[ProgramVersion] | None = None


@dataclass(frozen=True)
class ConfigOperation(Operation[ConfigResult]):
    """Fails if an etcd or node config differs from a fresh host's. With `apply`, removes the difference."""

    NAME = "config"
    POLICY = Policy(only_restarts=True)
    LOOK_TITLE = "Look for config drift"

    apply: Annotated[bool, Option("Remove the drift, with rolling restarts, and not only show it.")] = False
    approved: Approved = False

    @property
    def only_looks(self) -> bool:
        return not self.apply

    def look(self, cluster: Cluster) -> ConfigResult:
        """Shows the drift, of stopped members too. Raises Refused if a config cannot be read."""
        require_listed(cluster)
        if not (cluster.members or cluster.spec.nodes.hosts):
            advice = "list them under `etcd.hosts` or `nodes.hosts`"
            raise Refused("the cluster file lists no etcd hosts and no nodes", advice=advice)
        findings = Findings(cluster.spec.waive)
        drift = find_drift(cluster, findings)
        findings.require_none()
        changes = [ConfigChange.of(edit) for edit in drift.edits]
        result = ConfigResult(
            ok=not changes, summary="No drift.", config_drift=changes, versions=drift.versions
        )
        if hosts := {change.host for change in changes}:
            result.summary = f"Configs have drifted on {some(hosts)}. Add --apply to converge them."
        rows = [astuple(version) for version in drift.versions]
        result.parts.append(Table("Versions", ("Host", "Program", "Version", "Source"), rows))
        result.parts += [change.words for change in changes]
        result.add_findings(findings, show=bool(findings.all))
        return result

    def plan(self, run: Run) -> ConfigPlan:
        """Raises Refused unless all members are healthy and all configs can be read."""
        findings = Findings(run.spec.waive)
        check_cluster(run.cluster, findings)
        findings.require_none()
        drift = find_drift(run.cluster, findings)
        for host, why in hold_back_replaced(drift).items():
            advice = "put the old program back, or use `etcdlift upgrade --to`"
            findings.fail("config", why, host, advice=advice)
        for member in drift.restarted:
            check_restart(member, findings, [running_release(member)])
        findings.require_none()
        return ConfigPlan(drift, len(run.members), findings)
