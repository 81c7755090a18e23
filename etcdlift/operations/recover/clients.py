"""The clients in a recovery: none that etcdlift starts is to know a lost member."""

from collections.abc import Sequence
from dataclasses import replace

from etcdlift.base import LiftError, Refused, Stopped, Transient, some
from etcdlift.cluster import Client
from etcdlift.cluster.clients import Services, has_service_in
from etcdlift.cluster.state.journal import LostHost
from etcdlift.etcd import member_list
from etcdlift.operations.membership.client_urls import Departure
from etcdlift.run import client_state
from etcdlift.run.run import Run


def drop_urls(run: Run, clients: Sequence[Client], lost: Sequence[LostHost]) -> list[str]:
    """Takes the lost members out of the stopped clients' configs. Returns what is left to the operator."""
    if not lost:
        return []
    names = [host.name for host in lost]
    addresses = [host.address for host in run.spec.etcd_hosts if host.name in names and host.address]
    urls = [url for host in lost for url in host.client_urls]
    departure = Departure([*names, *addresses], urls, member_list.read(run.members[0].api.v3))
    by_hand = [client.name for client in run.clients if client not in clients]
    for client in clients:
        try:
            planned = departure.plan_edit(client)
            if planned:
                replace(planned, restarts=False).apply(run)
        except (Stopped, Transient):
            raise
        except LiftError as error:  # which must not keep the clients stopped
            run.cluster.observer.say(error.headline)
            planned = None
        if not planned:
            by_hand.append(client.name)
    whom = f"{some(by_hand)} and of any unlisted client" if by_hand else "any unlisted client"
    return [f"take {', '.join(urls or names)} out of the etcd endpoints of {whom}"]


def to_start(run: Run, clients: Sequence[Client], running: Services) -> list[Client]:
    """Returns those that ran, and those that had given up, unless they would work on the wrong store."""

    def may_start(client: Client) -> bool:
        if client.moved_by_hand and run.journal.moved_waves:  # it may still be waiting for the operator
            return False
        try:
            return not client_state.wrong_api(run.cluster, client, if_started=True)
        except Refused:
            return False

    return [client for client in clients if has_service_in(client, running) or may_start(client)]
