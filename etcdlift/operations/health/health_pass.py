"""One health pass: whether each member, master and node is Ready, and which must be left alone if not."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from etcdlift.base import LiftError, Refused, attempt_each, each, keep_trying
from etcdlift.cluster import Client, Cluster, Member, probe, readiness
from etcdlift.cluster.clients import by_hand_advice
from etcdlift.cluster.listed import listing_problems
from etcdlift.cluster.nodes import node_service
from etcdlift.cluster.state.journal import Journal, JournalEntry
from etcdlift.cluster.too_old import refuse_if_too_old
from etcdlift.cluster.topology import DO_THAT, size_problems
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.operations.health.history import Group, History, HistoryStore, Observation, advance
from etcdlift.operations.health.policy import Verdict, judge
from etcdlift.run import client_state
from etcdlift.spec.hosts import NodeHost

_ELECTION = 3.0  # seconds
_HARM_OF_A_RESTART = {
    "vault": "Vault runs, and a restart seals it",
    "patroni": "Patroni runs, and may be recovering or copying PostgreSQL's data",
}


@dataclass(frozen=True)
class Target:
    """A member, a node, or a master with all the clients on its host."""

    group: Group
    name: str
    services: Callable[[], Sequence[Runtime]]  # in starting order; finding them may fail, so it is put off
    member: Member | None = None
    clients: Sequence[Client] = ()


def _targets(cluster: Cluster) -> list[Target]:
    def of_member(member: Member) -> Target:
        return Target("member", member.name, lambda: [member.service], member)

    def of_clients_on(host: str) -> Target:
        clients = [client for client in cluster.clients if client.name == host]
        return Target("master", host, lambda: [s for c in clients for s in c.services], clients=clients)

    def of_node(node: NodeHost) -> Target:
        return Target("node", node.name, lambda: [node_service(cluster.host(node), node)])

    client_hosts = dict.fromkeys(client.name for client in cluster.clients)
    etcd_and_clients = [*map(of_member, cluster.members), *map(of_clients_on, client_hosts)]
    return [*etcd_and_clients, *map(of_node, cluster.spec.node_hosts)]


def observe_target(cluster: Cluster, target: Target) -> Observation:
    """Looks at the target once. If that is not possible, it is Unknown."""
    seen = partial(Observation, target.group, target.name)
    try:
        if down := [service.name for service in target.services() if not service.is_running()]:
            return seen("False", f"{' and '.join(down)} is not running")
        if target.member:
            return _ask_member(target.member)
        asked = () if readiness.CHECK in cluster.spec.waive else target.clients
        problems = list(filter(None, map(readiness.problem_now, asked)))
    except LiftError as error:
        return seen("Unknown", error.what)
    for problem in problems:
        if problem.kind == "unready":
            return seen("False", problem.why, running=True, answers=True)
    if problems:
        why = f"it runs, but gives no answer to {problems[0].why} ({readiness.IF_CHECK_IS_WRONG})"
        return seen("Unknown", why)
    return seen("True", running=True, answers=True)


def _ask_member(member: Member) -> Observation:
    seen = partial(Observation, "member", member.name, running=True, pid=member.service.pid())
    v3 = member.api.v3
    answers = False
    try:
        answers = bool(v3.status())
        keep_trying(lambda: probe(member, _ELECTION), _ELECTION)
    except Refused:
        raise
    except LiftError as error:
        member.host.run("true", "log in")  # a lost connection says nothing about etcd
        return seen("False", error.what, answers=answers)
    return seen("True", answers=True)


@dataclass(frozen=True)
class HealthPass:
    targets: dict[str, Target]  # by the key of their observation
    verdicts: list[Verdict]
    histories: dict[str, History]
    store: HistoryStore
    problems: list[str]  # with the member list, or with saving the histories

    @property
    def members(self) -> list[Observation]:
        return [verdict.observation for verdict in self.verdicts if verdict.observation.group == "member"]


def run_pass(cluster: Cluster) -> HealthPass:
    """Observes every target, saves their histories, and judges them by the policy."""
    if not cluster.members:
        raise Refused("\n".join(size_problems(cluster.spec)), advice=DO_THAT)
    everyone = _targets(cluster)
    observations = each(partial(observe_target, cluster), everyone)
    now = time.time()
    running = (seen.name for seen in observations if seen.group == "member" and seen.running)
    each(refuse_if_too_old, map(cluster.member, running))  # no restart or replacement would repair that
    members = {seen.name: seen.ready for seen in observations if seen.group == "member"}
    store = HistoryStore(cluster, [m.host for m in cluster.members if members[m.name] != "Unknown"])
    known = store.load()
    histories = {seen.key: advance(known.get(seen.key), seen, now) for seen in observations}
    by_key = {seen.key: target for seen, target in zip(observations, everyone, strict=True)}
    mismatches = listing_problems(cluster)
    unready = [seen.key for seen in observations if not seen.is_ready]
    reasons = each(lambda key: _why_left_alone(cluster, by_key[key], histories[key], mismatches), unready)
    verdicts = judge(
        cluster.spec.health,
        observations,
        histories,
        now,
        quorum="True" in members.values(),
        left_alone=dict(zip(unready, reasons, strict=True)),
    )
    return HealthPass(by_key, verdicts, histories, store, mismatches + store.save(histories))


def _why_left_alone(cluster: Cluster, target: Target, history: History, mismatches: Sequence[str]) -> str:
    """Returns why a target that is not Ready must not be restarted, whatever the policy says."""
    if target.member and mismatches:  # it may have been removed on purpose
        return f"the cluster file does not match etcd's member list: {mismatches[0]}"
    try:
        reasons = clients_in_trouble(cluster, target.clients, history.last_ready).values()
    except LiftError as error:
        return "" if history.ready == "Unknown" else f"whether it may start is not known: {error.headline}"
    return "; ".join(reasons) if all(reasons) else ""


def clients_in_trouble(cluster: Cluster, clients: Sequence[Client], last_ready: float) -> dict[Client, str]:
    """Returns each client that is not Ready, with why it must be left alone, or "" if it may be restarted.

    `last_ready` is when a pass last saw their host Ready.
    """
    found = {}
    for client in clients:
        if not all(service.is_running() for service in client.services):
            found[client] = _why_not_start(cluster, client, last_ready)
        elif readiness.CHECK not in cluster.spec.waive and (problem := readiness.problem_now(client)):
            why = why_not_restart(client.application.profile, problem, _alarms(cluster))
            found[client] = why or _why_not_start(cluster, client, last_ready)
    return found


def why_not_restart(profile: str, problem: readiness.Problem, alarms: Sequence[str]) -> str:
    """Returns why a client that runs, and is not ready, must be left running, if it must."""
    if problem.kind != "unready":
        return "it runs, and nothing shows that the fault is its own"
    if alarms:
        return f"etcd has raised {' and '.join(alarms)}, so it might not start again"
    return _HARM_OF_A_RESTART.get(profile, "")


def _alarms(cluster: Cluster) -> list[str]:
    answers = attempt_each(lambda member: member.api.v3.alarms(), cluster.members)
    return next((answer for answer in answers if isinstance(answer, list)), [])


def _why_not_start(cluster: Cluster, client: Client, last_ready: float) -> str:
    if client.moved_by_hand and _last_api_change(cluster.journal) > last_ready:
        return f"its services have not been Ready since their keys moved: {by_hand_advice(cluster, client)}"
    if client_state.CHECK in cluster.spec.waive:
        return ""
    fault = client_state.wrong_api(cluster, client, if_started=True)
    return f"{fault.what}: {fault.advice}" if fault else ""


def _last_api_change(journal: Journal) -> float:
    """Returns when the last run that moved clients between v2 and v3 did its last step, or 0."""
    times = [wave.cut_over_at or 0 for wave in journal.moved_waves]
    for record in journal.runs:
        if any(map(_changes_api, record.changes)):
            times += [change.ended or change.started for change in record.changes]
    return max(times, default=0)


def _changes_api(change: JournalEntry) -> bool:
    """A cut-over does, in either direction. A restore records whether it does."""
    return change.kind in ("cut-over", "turn-back") or getattr(change, "api_changed", False)
