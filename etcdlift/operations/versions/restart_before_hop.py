"""Restarts the clients that would otherwise lose etcd in the next hop."""

from collections.abc import Sequence

from etcdlift.base import LiftError, Stopped, Transient
from etcdlift.cluster import Client, Cluster, Findings
from etcdlift.cluster.clients import Services, running_services
from etcdlift.cluster.cluster_version import wait_for_cluster_version
from etcdlift.cluster.profiles.patroni.checks import V3ALPHA_GONE, check_other_scopes
from etcdlift.cluster.readiness import passing
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.operations.versions.planner import Hop
from etcdlift.run import hooks
from etcdlift.run.downtime import Downtime, check_stop
from etcdlift.run.outage import Outage
from etcdlift.run.run import Run


class RestartClients(Outage):
    """An outage with no commit: after a kill the restart is due again. Its key is the hop's minor."""

    KIND = "restart-clients"
    WORDS = "the clients' restart before etcd {key}"

    def downtime(self, run: Run) -> Downtime:
        clients = [client for client in run.clients if client.is_among(self.running)]
        return Downtime(run, self.running, clients, passed=self.passed)

    def after_kill_before_undo(self, run: Run) -> None:
        """Starts the clients. One that does not become ready is no reason to refuse a rollback."""
        downtime = self.downtime(run)
        downtime.start()
        try:
            downtime.wait_until_ready()
        except (Stopped, Transient):
            raise
        except LiftError as error:
            run.cluster.observer.say(f"The rollback goes on, although a client is unwell: {error.headline}")
        run.mark_undone(self)


def clients_to_restart(cluster: Cluster, hop: Hop, moving: Sequence[Client] = ()) -> list[Client]:
    """Returns the clients on v3 that must restart before this hop. Those `moving` will be on v3 by then."""
    clients = []
    for application in cluster.applications:
        minor = application.profile.restarts_before
        if minor and hop.hosts and hop.arrives_at(minor):
            clients += [client for client in application.clients if client in moving or not client.v3_edits()]
    return clients


def check_restarts(
    cluster: Cluster, hops: Sequence[Hop], moving: Sequence[Client], findings: Findings
) -> list[Client]:
    """Returns the clients that these hops restart. Fails if that would harm them, or leave others out."""
    clients = [client for hop in hops for client in clients_to_restart(cluster, hop, moving)]
    check_stop(cluster, clients, findings)
    if any(hop.hosts and hop.arrives_at(V3ALPHA_GONE) for hop in hops):
        patronis = [client for client in cluster.clients if client.application.profile == "patroni"]
        check_other_scopes(cluster.members, patronis, findings)
    return clients


def is_due(run: Run, hop: Hop) -> bool:
    """Returns whether clients must restart before the hop goes on."""
    if run.record.find(RestartClients, key=hop.minor) and upgrades_in(run.record, hop.minor):
        return False
    return bool(clients_to_restart(run.cluster, hop))


def restart_clients(run: Run, hop: Hop) -> Services:
    """Pauses, stops and starts those clients together. Returns the services that it restarted."""
    clients = clients_to_restart(run.cluster, hop)
    wait_for_cluster_version(run.members, hop.source.series)  # which is what a client goes by as it starts
    with hooks.around(run, check=lambda: run.require_window("the clients' restart")):
        new = RestartClients(key=hop.minor, running=running_services(clients))
        new.passed = passing(run.cluster, clients)
        with run.change(new) as change, run.uninterrupted():
            change.running = new.running  # and not those of an earlier restart, whose hop was undone
            run.save()
            downtime = change.downtime(run)
            with run.undoing_on_failure(
                change, lambda _: downtime.end(), "the clients run, and no hop began"
            ):
                downtime.pause()
                change.stop_clients(run)
            downtime.end()
    return change.running
