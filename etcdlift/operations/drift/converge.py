"""The `config` command, and the steps that remove drift from the members and the nodes."""

from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass
from typing import Annotated

from etcdlift.base import Refused, some
from etcdlift.cluster import Cluster, FileEdit, Findings
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.converge import running_release
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.quorum import followers_first
from etcdlift.cluster.restart_checks import check_restart
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.drift.find import (
    Drift,
    ProgramVersion,
    find_drift,
    hold_back_replaced,
    look_at_etcd,
    look_at_nodes,
)
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import ConfigChange, RunResult, diff_of
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run import node_restart
from etcdlift.run.edit_files import apply_edit, describe
from etcdlift.run.member_restart import ConfigureEtcd, TidyConfig, restart_member, restart_outage
from etcdlift.run.node_restart import ConfigureNodes
from etcdlift.run.run import Run

Done = Callable[[list[FileEdit]], None]  # told of edits once they are made, since a later one may fail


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
class ConfigOperation(ChangingOperation[ConfigResult]):
    """Fails if an etcd or node config differs from a fresh host's. With `apply`, removes the difference."""

    NAME = "config"
    POLICY = Policy(only_restarts=True, destroys_no_write=True)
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


def _require_planned(hosts: Collection[str]) -> None:
    """`hosts` would be changed in a way that nobody has seen, checked or backed up for."""
    if hosts:
        what = f"the config on {some(hosts)} has changed since the plan was made"
        raise Refused(what, advice="run this again, which shows the new plan")


def converge_members(run: Run, planned: Drift, done: Done) -> list[str]:
    """Rewrites and restarts one member at a time, the leader last. Returns the hosts that it changed."""
    for member in run.members:
        member.refresh()
    findings = Findings(run.spec.waive)
    drift = look_at_etcd(run.cluster, findings, Drift())
    findings.require_none()
    hold_back_replaced(drift)
    interrupted = [m for m in run.members if run.unfinished(ConfigureEtcd, m.name)]
    unplanned = (drift.etcd.keys() - planned.etcd.keys()) | (set(drift.restarted) - set(planned.restarted))
    _require_planned([member.name for member in unplanned - planned.held_back - set(interrupted)])
    due = [m for m in run.members if m in drift.etcd or m in interrupted]
    for member in followers_first(due):
        edits = drift.etcd.get(member, [])
        if member in drift.tidied and member not in interrupted:
            with run.change(TidyConfig(host=member.name, files=describe(edits))) as change:
                apply_edit(edits[0], change)
            member.refresh()
        else:
            restart_member(run, ConfigureEtcd(host=member.name), edits, running_release(member))
        done(edits)
    return [member.name for member in due]


def converge_nodes(run: Run, planned: Drift, done: Done) -> list[str]:
    """Rewrites and restarts one batch of nodes at a time. Returns the hosts that it changed."""
    for change in run.record.all_of(ConfigureNodes):
        if change.state == "started":  # the nodes that it had not yet edited are found again as drift
            node_restart.configure_batch(run, [], change.key)
    findings = Findings()
    nodes = look_at_nodes(run.cluster, findings, Drift()).nodes
    findings.require_none()
    _require_planned({node.edit.host.name for node in nodes} - {one.edit.host.name for one in planned.nodes})
    size = run.spec.nodes.batch_size
    for start in range(0, len(nodes), size):
        batch = nodes[start : start + size]
        node_restart.configure_batch(run, batch, f"from {batch[0].edit.host.name}")
        done([node.edit for node in batch])
    return [node.edit.host.name for node in nodes]
