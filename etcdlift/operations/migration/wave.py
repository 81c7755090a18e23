"""Which wave of the migration is due, with which clients, and what must be said of it beforehand."""

from dataclasses import dataclass

from etcdlift.base import some
from etcdlift.cluster import Client, Cluster, Findings
from etcdlift.cluster.application import Application
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.cluster.waves import clients_of, wave_of
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.spec.migration import Strategy

_CHECK = "wave"


@dataclass(frozen=True)
class Wave:
    """A wave as the cluster file asks for it now."""

    migration: Migration  # the journal's if the wave has begun, and else a new one
    clients: list[Client]
    applications: list[Application]  # with only those clients
    waiting: list[Application]  # with only their clients that stay on v2

    @property
    def keeps_resource_versions(self) -> bool:
        return any(application.profile.keeps_resource_versions for application in self.applications)

    @property
    def strategy(self) -> Strategy:
        """The default: a wave goes on as it began."""
        return "rebuild" if self.migration.strategy == "rebuild" else "online"


def due_wave(cluster: Cluster, policies: Policies) -> Wave | None:
    """Returns the wave to begin or to go on with. After a cut-over, a lifted `leave` makes one due."""
    latest = cluster.journal.migration
    if latest and not latest.cut_over_at:
        migration = latest
    else:
        migration = Migration(strategy="online", tokens=[], previous=latest)
    planned = migration.model_copy(update={"clients": None})
    planned.divide(policies.with_policy("leave"), policies.with_policy("skip"))
    if latest and latest.cut_over_at and not planned.scope:
        return None
    clients = clients_of(planned, cluster.clients)
    waiting = [client for client in cluster.clients if not wave_of(client, planned)]
    without_hosts = [a for a in cluster.applications if not a.clients and _moves_now(a, planned)]
    applications = cluster.applications_of(clients) + without_hosts
    return Wave(migration, clients, applications, cluster.applications_of(waiting))


def _moves_now(application: Application, planned: Migration) -> bool:
    """Judges an application with no listed host, which moves with the first wave that reaches its keys."""
    prefixes = application.spec.prefixes or [p.prefix for p in application.profile.layout(None).prefixes]
    return next((wave for wave in planned.waves if wave.scope.reaches(prefixes or ["/"])), None) is planned


def run_to_end_first(journal: Journal) -> str | None:
    """Returns the id of an open run that has cut over. A further wave needs a run and a backup of its own."""
    return next((record.id for record in journal.open_runs if record.find(CutOver)), None)


def check_wave(cluster: Cluster, wave: Wave, strategy: Strategy, findings: Findings) -> None:
    """Checks that the wave's clients and its prefixes belong together."""
    findings.checked.append(_CHECK)
    earlier = wave.migration.previous
    if not cluster.clients:
        what = "the cluster file lists no client: stop them first, and start them on v3 after"
        findings.warn("clients", what)
    elif not wave.clients:
        what = (
            "no listed client has its keys in this wave: stop their clients first, and start them on v3 after"
        )
        findings.warn("clients", what, advice="or list them under `applications`, with their `prefixes`")
    if earlier and strategy == "rebuild":
        what = (
            f"this is wave {wave.migration.number}, and a rebuild would replace the v3 keys of those before"
        )
        findings.fail("strategy", what, advice="use --strategy online")
    for application in wave.waiting:
        name = application.spec.name
        if strategy == "rebuild":
            what = (
                f"{name} stays on v2 and keeps running, and will have no etcd while the members are rebuilt"
            )
            findings.warn(_CHECK, what, advice="pause it for that time, or move it in this wave")
    for client in cluster.clients if earlier else ():
        _check_moves_whole(client, wave.migration.waves[:-1], findings)


def _check_moves_whole(client: Client, earlier: list[Migration], findings: Findings) -> None:
    """Fails if a service has been added to a client that has moved, since it would not be stopped."""
    moved = {name for wave in earlier for name in (wave.clients or {}).get(client.name, ())}
    listed = set(client.spec.services or ())
    if listed & moved and (added := listed - moved):
        what = (
            f"{some(listed & moved)} moved in an earlier wave, so {some(added)} would not be stopped either"
        )
        advice = "if they use this wave's keys, list them as an application of their own under `applications`"
        findings.fail(_CHECK, what, client.name, advice=advice, waivable=True)
