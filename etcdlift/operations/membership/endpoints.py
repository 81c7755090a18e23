"""Takes a leaving member's URLs out of the clients' configs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from etcdlift.base import Unreachable
from etcdlift.cluster import Client, FileEdit
from etcdlift.etcd.member_list import ListedMember
from etcdlift.hosts.network import look_up
from etcdlift.operations.membership.client_urls import AddEtcdUrls, edit_urls, rewrite_urls
from etcdlift.operations.membership.template import host_of, is_loopback
from etcdlift.run.run import Run

Resolve = Callable[[str], set[str]]  # a name's addresses


class DropEtcdUrls(AddEtcdUrls):
    KIND = "drop-etcd-urls"
    WORDS = "the removal of an etcd address from a client's config"

    def settle(self, run: Run) -> None:
        with suppress(Unreachable):  # it may have died with the member, and the plan then names it
            super().settle(run)


@dataclass(frozen=True)
class Departure:
    """Where the leaving member is, and where the others are."""

    names: Sequence[str]  # of its host, as the cluster file has them
    urls: Sequence[str]  # those that it advertises to clients, if it is still on the member list
    staying: Sequence[ListedMember]

    @property
    def staying_urls(self) -> list[str]:
        """The other members' client URLs that a client on any host can use."""
        urls = (url for entry in self.staying for url in entry.client_urls)
        return list(dict.fromkeys(url for url in urls if not self._is_local(url)))

    def is_gone(self, url: str, client: str, resolve: Resolve) -> bool:
        """Returns whether this URL leads the host `client` to the leaving member and to no other."""

        def ends(urls: Iterable[str]) -> set[tuple[str, int | None]]:
            return {(at, _port(url)) for url in urls for at in {host_of(url), *resolve(host_of(url))}}

        ports = set(map(_port, self.urls or self.staying_urls))
        if self._is_local(url):
            return client in self.names and _port(url) in ports
        by_name = {
            (at, port) for name in self.names for at in {name.lower(), *resolve(name)} for port in ports
        }
        return bool(ends([url]) & (ends(self.urls) | by_name)) and not ends([url]) & ends(self.staying_urls)

    def _is_local(self, url: str) -> bool:
        """Returns whether the URL means another member on each host."""
        one_machine = all(is_loopback(host_of(own)) for entry in self.staying for own in entry.peer_urls)
        return is_loopback(host_of(url)) and not one_machine


@dataclass(frozen=True)
class UrlEdit:
    client: Client
    edit: FileEdit
    added: list[str]  # the other members' URLs, for a client that knew only the leaving one

    def restarts(self, takes_no_writes: bool) -> bool:
        """While etcd takes no writes a client may not start again, so it is left running if it can be."""
        return bool(self.added) or not takes_no_writes


def plan_url_edit(client: Client, departure: Departure) -> UrlEdit | None:
    """Returns None if it is not known where the client's URLs are."""
    added: list[str] = []

    def without_leaver(old: list[str]) -> list[str]:
        kept = _still_useful(client, old, departure)
        if old and not kept:
            added[:] = departure.staying_urls
        return kept or added

    edit = edit_urls(client, without_leaver)
    return UrlEdit(client, edit, added) if edit else None


def settings_left_dead(client: Client, departure: Departure) -> list[str]:
    """Returns the settings in the client's config of which every URL leads to the leaving member."""
    config = client.config() if client.profile.endpoints else None
    groups = client.profile.endpoints(config) if config and client.profile.endpoints else []
    return [
        group.setting for group in groups if group.urls and not _still_useful(client, group.urls, departure)
    ]


def _still_useful(client: Client, urls: Sequence[str], departure: Departure) -> list[str]:
    names = {*departure.names, *map(host_of, (*urls, *departure.urls, *departure.staying_urls))}
    resolve = look_up(client.host, None, sorted(filter(None, names))).addresses_of
    return [url for url in urls if not departure.is_gone(url, client.name, resolve)]


def drop_urls(run: Run, planned: UrlEdit, takes_no_writes: bool) -> bool:
    """Edits the client's config, and returns whether anything was to do."""
    restart = planned.restarts(takes_no_writes)
    return rewrite_urls(run, planned.client, DropEtcdUrls, planned.edit, planned.added, restart=restart)


def _port(url: str) -> int | None:
    try:
        return urlsplit(url).port
    except ValueError:
        return None
