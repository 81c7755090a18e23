"""How the cluster's configs differ from those of freshly installed hosts."""

from dataclasses import dataclass, field

from etcdlift.base import LiftError, Refused, Release, attempt_each, some
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.converge import awaiting_restart, changes_only_layout, etcd_edits, running_release
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member
from etcdlift.cluster.nodes import NodeEdit, NodeFacts, left_to_sync_pod, node_edit, read_node
from etcdlift.hosts.files import FileEdit
from etcdlift.spec.hosts import NodeHost


@dataclass(frozen=True)
class ProgramVersion:
    host: str
    program: str
    version: str
    source: str  # the file, image or URL that gave it


@dataclass
class Drift:
    """The edits that would remove the drift, and the versions by which they were chosen."""

    etcd: dict[Member, list[FileEdit]] = field(default_factory=dict)  # only members that differ
    tidied: set[Member] = field(default_factory=set)  # those of them whose settings stay the same
    held_back: set[Member] = field(default_factory=set)  # until their running program is on disk again
    nodes: list[NodeEdit] = field(default_factory=list)
    versions: list[ProgramVersion] = field(default_factory=list)

    @property
    def edits(self) -> list[FileEdit]:
        return [edit for edits in self.etcd.values() for edit in edits] + [node.edit for node in self.nodes]

    @property
    def restarted(self) -> list[Member]:
        """The members whose edits need a restart."""
        return [member for member in self.etcd if member not in self.tidied]

    @property
    def actions(self) -> list[str]:
        """A sentence for each kind of change that removes the drift."""
        tidied = [member.name for member in self.etcd if member in self.tidied]
        hosts_by_action = {
            "Lay out etcd's config as on a fresh host, with no restart": tidied,
            "Rewrite etcd's config and restart it, one at a time": [m.name for m in self.restarted],
            "Rewrite the node config and restart the node": [node.edit.host.name for node in self.nodes],
        }
        return [f"{action}: {some(hosts)}" for action, hosts in hosts_by_action.items() if hosts]


def find_drift(cluster: Cluster, findings: Findings) -> Drift:
    """Returns the drift of etcd's and the nodes' configs. What cannot be read becomes a finding."""
    return look_at_nodes(cluster, findings, look_at_etcd(cluster, findings, Drift()))


def look_at_etcd(cluster: Cluster, findings: Findings, drift: Drift) -> Drift:
    """Adds the members' drift to `drift`, and returns that."""

    def look(member: Member) -> tuple[Release, list[FileEdit]]:
        launch = member.launch
        running = running_release(member)
        if waiting := awaiting_restart(launch):
            what = f"these differ from the files until a restart: {some(waiting)}"
            findings.warn("config", what, member.name)
        try:
            return running, etcd_edits(member, running, keep_v2=False)
        except Refused as error:
            findings.fail("config", error.what, member.name, advice=error.advice, waivable=True)
            return running, []

    for member, (running, edits) in findings.attempt_each("config", look, cluster.members).items():
        launch = member.launch
        if launch.pid:
            drift.versions.append(
                ProgramVersion(member.name, "etcd, running", str(running), launch.client_url)
            )
        source = launch.image or launch.binary
        drift.versions.append(ProgramVersion(member.name, "etcd, installed", str(launch.installed), source))
        if edits:
            drift.etcd[member] = edits
            if changes_only_layout(member, edits):
                drift.tidied.add(member)
    return drift


def hold_back_replaced(drift: Drift) -> dict[str, str]:
    """Removes from `drift` the members that a restart would move to another release. Returns why, by host."""
    reasons = {}
    for member in list(drift.etcd):
        if (running := running_release(member)) != (installed := member.launch.installed):
            del drift.etcd[member]
            drift.held_back.add(member)
            why = f"its config stays as it is: it runs etcd {running}, and would restart as {installed}"
            reasons[member.name] = why
    return reasons


def look_at_nodes(cluster: Cluster, findings: Findings, drift: Drift) -> Drift:
    """Adds the nodes' drift to `drift`, and returns that."""
    nodes = list({node.name: node for node in cluster.spec.node_hosts}.values())
    hosts = {node.name: cluster.host(node) for node in nodes}

    def look(node: NodeHost) -> tuple[NodeFacts, NodeEdit | None]:
        facts = read_node(hosts[node.name], node)
        return facts, node_edit(hosts[node.name], node, facts)

    if nodes:
        findings.checked.append("nodes")
    for node, seen in zip(nodes, attempt_each(look, nodes, cluster.spec.nodes.batch_size), strict=True):
        if isinstance(seen, LiftError):
            findings.fail("nodes", seen.what, node.name, advice=seen.advice)
            continue
        facts, edit = seen
        drift.versions.append(ProgramVersion(node.name, "openshift", str(facts.version), facts.source))
        if edit:
            drift.nodes.append(edit)
        elif left := left_to_sync_pod(hosts[node.name], node, facts):
            findings.warn("nodes", left[0], node.name, left[1])
    return drift
