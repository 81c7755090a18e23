"""Which of the listed clients' services run, and what they have logged."""

from collections.abc import Mapping, Sequence
from textwrap import indent

from etcdlift.base import LiftError, each, some
from etcdlift.cluster.client import Client
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.waves import wave_of
from etcdlift.spec.formats.client_log import masked

Services = Mapping[str, Sequence[str]]  # their names, by host
_MISSING = "missing-clients"


def all_services(clients: Sequence[Client]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for client in clients:
        found.setdefault(client.name, []).extend(service.name for service in client.services)
    return found


def running_services(clients: Sequence[Client]) -> Services:
    """Returns the services that run, or that their manager is about to start again."""
    found: dict[str, list[str]] = {}
    looks = each(lambda client: [s.name for s in client.services if s.runs_or_restarts()], clients)
    for client, names in zip(clients, looks, strict=True):
        found.setdefault(client.name, []).extend(names)
    return found


def has_service_in(client: Client, services: Services) -> bool:
    """Returns whether one of these services is the client's. Its host may be another application's too."""
    names = services.get(client.name)
    return bool(names and any(service.name in names for service in client.services))


def check_still_listed(cluster: Cluster, switched: Services, by: str, findings: Findings) -> None:
    """Fails for each of these clients that the cluster file lacks. `by` is what switched their API."""
    findings.checked.append(_MISSING)
    for host, names in switched.items():
        gone = [name for name in names if not any(c.is_among({host: [name]}) for c in cluster.clients)]
        if gone or all(client.name != host for client in cluster.clients):
            what = (
                f"{by} switched {some(gone) or 'its services'} to the other API, and the cluster "
                "file no longer lists that client, so nothing would switch it back"
            )
            findings.fail(_MISSING, what, host, advice="list it again, unless it is gone", waivable=True)


def require_running(cluster: Cluster, services: Services) -> None:
    """Raises, with the client's log, if one of these services is not running."""

    def check(client: Client) -> None:
        for service in client.services:
            if service.name in services.get(client.name, ()) and not service.is_running():
                what = f"{service.name} is not running"
                if client.moved_by_hand:
                    raise LiftError(what, host=client.name, advice=by_hand_advice(cluster, client))
                raise LiftError(what + log_of(client), host=client.name, advice="fix it and start it")

    each(check, [client for client in cluster.clients if services.get(client.name)])


def log_of(client: Client) -> str:
    """Returns lines to add to an error: the end of each service's log, with secrets and values masked."""
    try:
        config = client.config() if client.profile.to_v3 else None
        logs = {s.name: masked(s.log_tail(), config.text if config else "") for s in client.services}
    except LiftError as error:
        return f"\nThe log on {client.name} is not shown: {error.what}"
    return "".join(
        f"\nThe log of {name} on {client.name} ends:\n{indent(log, '  ')}"
        for name, log in logs.items()
        if log
    )


def by_hand_advice(cluster: Cluster, client: Client) -> str:
    latest = cluster.journal.migration
    wave = wave_of(client, latest) if latest else None
    if wave and wave.left and wave.clients is not None and not client.is_among(wave.clients):
        return "make them use the API that `etcdlift status` shows for their keys, then start them"
    return f"make them use the {'v3' if wave and wave.cut_over_at else 'v2'} API, then start them"
