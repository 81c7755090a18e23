"""Stopping and starting the services that use etcd. One that was not running is left that way."""

from collections.abc import Mapping, Sequence

from etcdlift.cluster.client import Client
from etcdlift.cluster.edits import revert_edits
from etcdlift.cluster.session import Session
from etcdlift.concurrency import each
from etcdlift.errors import LiftError
from etcdlift.state.journal import Change

Running = Mapping[str, Sequence[str]]  # service names by host


def running(session: Session) -> Running:
    found: dict[str, list[str]] = {}
    looks = each(lambda client: [s.name for s in client.services if s.is_wanted()], session.clients)
    for client, names in zip(session.clients, looks, strict=True):
        found.setdefault(client.name, []).extend(names)
    return found


def stop(session: Session, *, prepare: bool = True) -> None:
    """`prepare` lets the profile act first, which needs etcd and the application to work."""

    def stop_one(client: Client) -> None:
        for service in reversed(client.services):
            service.stop()

    if prepare and session.profile.before_stop:
        session.profile.before_stop(session)
    each(stop_one, session.clients)


def start(session: Session, services: Running, reverting: Change | None = None) -> None:
    """Each host for itself, so that one that is out of reach keeps no other waiting."""

    def start_one(client: Client) -> None:
        if reverting:
            revert_edits(client.host, reverting)
        for service in client.services:
            if service.name in services.get(client.name, ()):
                service.start()

    each(start_one, session.clients)


def wait_until_well(session: Session) -> None:
    if session.profile.after_start:
        session.profile.after_start(session)


def require_running(session: Session, services: Running) -> None:
    def check(client: Client) -> None:
        for service in client.services:
            if service.name in services.get(client.name, ()) and not service.is_running():
                what = f"{service.name} ended after it was started"  # its log may quote stored values
                raise LiftError(what, host=client.name, advice="see its log, mend it and start it")

    each(check, session.clients)
