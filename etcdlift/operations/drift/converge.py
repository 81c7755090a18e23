"""Removes config drift from the members and the nodes."""

from collections.abc import Callable

from etcdlift.cluster import FileEdit, Findings
from etcdlift.cluster.converge import running_release
from etcdlift.cluster.drift import Drift, hold_back_replaced, look_at_etcd, look_at_nodes
from etcdlift.cluster.quorum import followers_first
from etcdlift.run import node_restart
from etcdlift.run.edit_files import apply_edit, describe
from etcdlift.run.member_restart import ConfigureEtcd, TidyConfig, restart_member
from etcdlift.run.node_restart import ConfigureNodes
from etcdlift.run.run import Run

Done = Callable[[list[FileEdit]], None]  # told of edits once they are made, since a later one may fail


def converge_members(run: Run, done: Done) -> list[str]:
    """Rewrites and restarts one member at a time, the leader last. Returns the hosts that it changed."""
    for member in run.members:
        member.refresh()
    findings = Findings(run.spec.waive)
    drift = look_at_etcd(run.cluster, findings, Drift())
    findings.require_none()
    hold_back_replaced(drift)
    interrupted = [m for m in run.members if run.unfinished(ConfigureEtcd, m.name)]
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


def converge_nodes(run: Run, done: Done) -> list[str]:
    """Rewrites and restarts one batch of nodes at a time. Returns the hosts that it changed."""
    for change in run.record.all_of(ConfigureNodes):
        if change.state == "started":
            node_restart.finish_batch(run, change)
    findings = Findings()
    nodes = look_at_nodes(run.cluster, findings, Drift()).nodes
    findings.require_none()
    size = run.spec.nodes.batch_size
    for start in range(0, len(nodes), size):
        batch = nodes[start : start + size]
        node_restart.configure_batch(run, batch)
        done([node.edit for node in batch])
    return [node.edit.host.name for node in nodes]
