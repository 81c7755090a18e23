"""Which clients a remediation leaves alone: they were stopped on purpose, or a start would do harm."""

from collections.abc import Sequence

from etcdlift.base import attempt_each
from etcdlift.cluster import Client, Cluster, readiness
from etcdlift.cluster.clients import by_hand_advice
from etcdlift.cluster.state.journal import Journal, JournalEntry
from etcdlift.run import client_state

_HARM_OF_A_RESTART = {
    "vault": "Vault runs, and a restart seals it",
    "patroni": "Patroni runs, and may be recovering or copying PostgreSQL's data",
}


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
    if client.moved_by_hand and last_api_change(cluster.journal) > last_ready:
        return f"its services have not been Ready since their keys moved: {by_hand_advice(cluster, client)}"
    if client_state.CHECK in cluster.spec.waive:
        return ""
    fault = client_state.wrong_api(cluster, client, if_started=True)
    return f"{fault.what}: {fault.advice}" if fault else ""


def last_api_change(journal: Journal) -> float:
    """Returns when the last run that moved clients between v2 and v3 did its last step, or 0."""
    times = [wave.cut_over_at or 0 for wave in journal.moved_waves]
    for record in journal.runs:
        if any(map(_changes_api, record.changes)):
            times += [change.ended or change.started for change in record.changes]
    return max(times, default=0)


def _changes_api(change: JournalEntry) -> bool:
    """A cut-over does, in either direction. A restore records whether it does."""
    return change.kind in ("cut-over", "turn-back") or getattr(change, "api_changed", False)
