"""One health pass: looks at each member, master and node once, and judges whether it is Ready."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from etcdlift.base import LiftError, Refused, each, keep_trying
from etcdlift.cluster import Cluster, Member, probe
from etcdlift.cluster.nodes import node_service
from etcdlift.cluster.too_old import refuse_if_too_old
from etcdlift.cluster.topology import DO_THAT, size_problems
from etcdlift.operations.health.history import Group, History, HistoryStore, Observation, advance
from etcdlift.operations.health.policy import Verdict, judge
from etcdlift.runtime.interface import Runtime
from etcdlift.spec.hosts import NodeHost

_ELECTION = 3.0  # seconds


@dataclass(frozen=True)
class Target:
    group: Group
    name: str
    services: Callable[[], Sequence[Runtime]]  # in starting order; finding them may fail, so it is put off
    member: Member | None = None


def targets(cluster: Cluster) -> list[Target]:
    def of_member(member: Member) -> Target:
        return Target("member", member.name, lambda: [member.service], member)

    def of_clients_on(host: str) -> Target:
        return Target(
            "master", host, lambda: [s for c in cluster.clients if c.name == host for s in c.services]
        )

    def of_node(node: NodeHost) -> Target:
        return Target("node", node.name, lambda: [node_service(cluster.host(node), node)])

    client_hosts = dict.fromkeys(client.name for client in cluster.clients)
    etcd_and_clients = [*map(of_member, cluster.members), *map(of_clients_on, client_hosts)]
    return [*etcd_and_clients, *map(of_node, cluster.spec.node_hosts)]


def observe_target(target: Target) -> Observation:
    seen = partial(Observation, target.group, target.name)
    try:
        services = target.services()
        if down := [service.name for service in services if not service.is_running()]:
            return seen("False", f"{' and '.join(down)} is not running")
        if not (member := target.member):
            return seen("True", running=True, answers=True)
        pid, api, answers = member.service.pid(), member.api, False
        try:
            answers = bool(api.v3.status())
            keep_trying(lambda: probe(member, _ELECTION), _ELECTION)
        except Refused:
            raise
        except LiftError as error:
            member.host.run("true", "log in")  # a lost connection says nothing about etcd
            return seen("False", error.what, running=True, answers=answers, pid=pid)
        return seen("True", running=True, answers=True, pid=pid)
    except LiftError as error:
        return seen("Unknown", error.what)


@dataclass(frozen=True)
class HealthPass:
    targets: dict[str, Target]  # by the key of their observation
    verdicts: list[Verdict]
    histories: dict[str, History]
    store: HistoryStore
    store_problems: list[str]

    @property
    def members(self) -> list[Observation]:
        return [verdict.observation for verdict in self.verdicts if verdict.observation.group == "member"]


def run_pass(cluster: Cluster) -> HealthPass:
    """Observes every target, saves their histories, and judges them by the policy."""
    if not cluster.members:
        raise Refused("\n".join(size_problems(cluster.spec)), advice=DO_THAT)
    everyone = targets(cluster)
    observations, now = each(observe_target, everyone), time.time()
    running = (seen.name for seen in observations if seen.group == "member" and seen.running)
    each(refuse_if_too_old, map(cluster.member, running))  # no restart or replacement would mend that
    members = {seen.name: seen.ready for seen in observations if seen.group == "member"}
    store = HistoryStore(cluster, [m.host for m in cluster.members if members[m.name] != "Unknown"])
    known = store.load()
    histories = {seen.key: advance(known.get(seen.key), seen, now) for seen in observations}
    verdicts = judge(cluster.spec.health, observations, histories, now, quorum="True" in members.values())
    by_key = {seen.key: target for seen, target in zip(observations, everyone, strict=True)}
    return HealthPass(by_key, verdicts, histories, store, store.save(histories))
