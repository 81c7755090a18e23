"""Giving one batch of nodes their new config, and their old one again if any does not come back."""

from collections.abc import Sequence

from pydantic import Field

from etcdlift.base import Refused, each
from etcdlift.cluster import Cluster
from etcdlift.cluster.nodes import NodeEdit, node_service
from etcdlift.hosts import Host
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.services import service_on
from etcdlift.run.downtime import start_services, stop_services
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe, revert_edits
from etcdlift.run.run import Run


class ConfigureNodes(EditsFiles):
    KIND = "configure-nodes"
    WORDS = "the change of the node configs"

    running: dict[str, str] = Field(default_factory=dict)  # by host, the service that was running

    def after_kill(self, run: Run) -> None:
        each(lambda service: start_services([service]), _services(run, self))

    def require_listed(self, run: Run) -> None:
        for name in (*self.files, *self.running):
            _host(run.cluster, name)

    def undo(self, run: Run) -> None:
        each(lambda name: revert_edits(_host(run.cluster, name), self), self.files)
        _restart(run, self)

    def outage(self, run: Run) -> str:
        return "The nodes are restarted on their old configs." if self.running else ""


def configure_batch(run: Run, batch: Sequence[NodeEdit], key: str) -> None:
    """Edits and restarts these nodes. With no nodes, it restarts those of the interrupted batch `key`."""
    edits = [node.edit for node in batch]
    running = {node.service.host.name: node.service.name for node in batch if node.service.is_running()}
    if edits:
        run.require_window(f"the restart of {edits[0].host.name}")
    with run.change(ConfigureNodes(key=key, files=describe(edits), running=running)) as change:
        back = f"these nodes have their old config back: {', '.join(change.files)}"
        with run.undoing_on_failure(change, lambda _: change.undo(run), back):
            each(lambda edit: apply_edit(edit, change), edits, run.spec.nodes.batch_size)
            _restart(run, change)


def restart_nodes(run: Run) -> int:
    """Restarts every listed node that runs, a batch at a time. Returns how many that was."""
    services = each(lambda node: node_service(run.cluster.host(node), node), run.spec.node_hosts)
    running = {service.host.name: service.name for service in services if service.is_running()}
    with run.change(ConfigureNodes(key="restart", running=running)) as change:
        _restart(run, change)
    return len(change.running)


def _restart(run: Run, change: ConfigureNodes) -> None:
    """Restarts the nodes that were running. One that was stopped stays stopped."""

    def restart(service: Runtime) -> None:
        stop_services([service])
        start_services([service], watch=True)

    each(restart, _services(run, change), run.spec.nodes.batch_size)


def _services(run: Run, change: ConfigureNodes) -> list[Runtime]:
    return [service_on(_host(run.cluster, name), service) for name, service in change.running.items()]


def _host(cluster: Cluster, name: str) -> Host:
    for node in cluster.spec.node_hosts:
        if node.name == name:
            return cluster.host(node)
    advice = "list it again until this run is finished or undone"
    raise Refused(f"the cluster file has no node {name!r}", advice=advice)
