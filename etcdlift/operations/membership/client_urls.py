"""The etcd URLs in clients' configs: adding a new member's, and dropping a leaving one's."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from etcdlift.base import BadFile, Unreachable
from etcdlift.cluster import Client, FileEdit
from etcdlift.cluster.client import ConfigFile
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.route import TlsFiles
from etcdlift.etcd.urls import host_of, is_loopback, port_of
from etcdlift.hosts import files
from etcdlift.hosts.network import look_up
from etcdlift.operations.membership.connectivity import require_reachable
from etcdlift.run.client_restart import RestartsClient, restart_client
from etcdlift.run.edit_files import apply_edit, describe
from etcdlift.run.run import Run
from etcdlift.spec.formats.yaml_edit import set_values
from etcdlift.spec.formats.yaml_text import read_yaml

URLS = ("etcdClientInfo", "urls")
_SERVERS = re.compile(r"^([^#\r\n]*--etcd[-_]servers[= ]+[\"']?)(https?://[^\s\"'\\]+)", re.MULTILINE)

NewList = Callable[[list[str]], list[str]]  # given a config's etcd URLs, returns those that it should have
Resolve = Callable[[str], set[str]]  # returns a name's addresses


class AddEtcdUrls(RestartsClient):
    KIND = "add-etcd-urls"
    WORDS = "the new etcd addresses in a client's config"


class DropEtcdUrls(RestartsClient):
    KIND = "drop-etcd-urls"
    WORDS = "the removal of an etcd address from a client's config"

    def after_kill(self, run: Run) -> None:
        with suppress(Unreachable):  # it may have died with the member, and the plan then names it
            super().after_kill(run)


@dataclass(frozen=True)
class UrlEdit:
    """A change to one client's etcd URLs."""

    kind: type[RestartsClient]
    client: Client
    edit: FileEdit
    added: Sequence[str]  # the client must reach these first
    restarts: bool = True

    @property
    def changes_file(self) -> bool:
        return self.edit.new != self.edit.old

    def apply(self, run: Run) -> bool:
        """Edits the client's config, and restarts it if it ran. Returns whether anything was to do."""
        if not (self.changes_file or run.unfinished(self.kind, self.client.name)):
            return False
        require_reaches(self.client, self.added)
        if self.restarts:
            restart_client(run, self.client, self.kind, [self.edit])
        else:
            with run.change(self.kind(host=self.client.name, files=describe([self.edit]))) as change:
                apply_edit(self.edit, change)
        return True


def plan_addition(client: Client, urls: Sequence[str]) -> UrlEdit | None:
    """Returns the edit that adds these URLs, or None if it is not known where the client has its URLs."""
    edit = _edit_of(client, adding(urls))
    return UrlEdit(AddEtcdUrls, client, edit, urls) if edit else None


def adding(urls: Sequence[str]) -> NewList:
    return lambda old: [*old, *(url for url in dict.fromkeys(urls) if url not in old)]


@dataclass(frozen=True)
class Departure:
    """Where the leaving member is, and where the others are."""

    names: Sequence[str]  # of its host, as the cluster file has them
    urls: Sequence[str]  # those that it advertises to clients, if it is still on the member list
    staying: Sequence[ListedMember]
    takes_no_writes: bool = False  # because of an alarm or the quota

    @property
    def staying_urls(self) -> list[str]:
        """The other members' client URLs that a client on any host can use."""
        urls = (url for entry in self.staying for url in entry.client_urls)
        return list(dict.fromkeys(url for url in urls if not self._is_local(url)))

    def plan_edit(self, client: Client) -> UrlEdit | None:
        """Returns the edit that drops the member's URLs, or None if it is not known where they are."""
        added: list[str] = []

        def without_leaver(old: list[str]) -> list[str]:
            kept = self._still_useful(client, old)
            if old and not kept:  # the client knew only the leaving member
                added[:] = self.staying_urls
            return kept or added

        if not (edit := _edit_of(client, without_leaver)):
            return None
        # While etcd takes no writes a client may not start again, so it is left running if it can be.
        return UrlEdit(DropEtcdUrls, client, edit, added, restarts=bool(added) or not self.takes_no_writes)

    def settings_left_dead(self, client: Client) -> list[str]:
        """Returns the settings in the client's config of which every URL leads to the leaving member."""
        if not (client.profile.endpoints and (config := client.config())):
            return []
        groups = client.profile.endpoints(config)
        return [one.setting for one in groups if one.urls and not self._still_useful(client, one.urls)]

    def is_gone(self, url: str, client: str, resolve: Resolve) -> bool:
        """Returns whether this URL leads the host `client` to the leaving member and to no other."""
        ports = set(map(port_of, self.urls or self.staying_urls))
        if self._is_local(url):
            return client in self.names and port_of(url) in ports
        addresses = {at for name in self.names for at in {name.lower(), *resolve(name)}}
        leaving = _ends(self.urls, resolve) | {(at, port) for at in addresses for port in ports}
        own = _ends([url], resolve)
        return not own.isdisjoint(leaving) and own.isdisjoint(_ends(self.staying_urls, resolve))

    def is_staying(self, url: str, on_etcd_host: bool, resolve: Resolve) -> bool:
        """Returns whether this URL leads straight to a member that stays, and never to the leaving one."""
        if self._is_local(url):
            return on_etcd_host and port_of(url) in map(port_of, self.staying_urls)
        own = _ends([url], resolve)
        stays = not own.isdisjoint(_ends(self.staying_urls, resolve))
        return stays and own.isdisjoint(_ends(self.urls, resolve))

    def resolver(self, client: Client, urls: Sequence[str]) -> Resolve:
        """Returns the addresses of names as the client's host has them, for these URLs and the members'."""
        names = {*self.names, *map(host_of, (*urls, *self.urls, *self.staying_urls))}
        return look_up(client.host, None, sorted(filter(None, names))).addresses_of

    def _still_useful(self, client: Client, urls: Sequence[str]) -> list[str]:
        resolve = self.resolver(client, urls)
        return [url for url in urls if not self.is_gone(url, client.name, resolve)]

    def _is_local(self, url: str) -> bool:
        """Returns whether the URL means another member on each host."""
        peers = [own for entry in self.staying for own in entry.peer_urls] or self.urls
        one_machine = all(is_loopback(host_of(own)) for own in peers)
        return is_loopback(host_of(url)) and not one_machine


def _ends(urls: Iterable[str], resolve: Resolve) -> set[tuple[str, int | None]]:
    return {(at, port_of(url)) for url in urls for at in {host_of(url), *resolve(host_of(url))}}


def _edit_of(client: Client, new_list: NewList) -> FileEdit | None:
    config = client.config()
    if config and (text := with_urls(config, client.application.profile, new_list)) and client.config_path:
        return FileEdit(client.host, client.config_path, config.text, text)
    return None


def with_urls(config: ConfigFile, profile: str, new_list: NewList) -> str | None:
    """Returns the config's text with the new list of URLs, or None if it is not known where that goes."""
    if profile == "openshift":
        old = master_section(config, URLS[0]).get(URLS[1]) or []
        if not isinstance(old, list):
            raise BadFile(config.source, None, "etcdClientInfo.urls must be a list")
        return set_values(config.text, config.source, {URLS: new_list(list(map(str, old)))})
    text, found = _SERVERS.subn(lambda match: match[1] + ",".join(new_list(match[2].split(","))), config.text)
    return text if found else None


def master_section(config: ConfigFile, name: str) -> dict[str, Any]:
    """Returns a top-level section of an OpenShift master's config. One that is absent is empty."""
    document = read_yaml(config.text, config.source, last_wins=True)
    section = (document.get(name) or {}) if isinstance(document, dict) else None
    if not isinstance(section, dict):
        raise BadFile(config.source, None, f"{name} must be a mapping of keys to values")
    return section


def path_from_config(client: Client, name: object) -> str:
    """Returns the path of a file that the client's config names. A relative one starts beside the config."""
    return posixpath.join(posixpath.dirname(client.config_path or ""), str(name))


def master_tls(client: Client) -> TlsFiles | None:
    """Returns the files with which an OpenShift master logs in to etcd. Other clients' are not known."""
    config = client.config() if client.application.profile == "openshift" else None
    info = master_section(config, URLS[0]) if config else {}
    names = [info.get(key) for key in ("ca", "certFile", "keyFile")]
    contents = [files.read(client.host, path_from_config(client, name)) if name else None for name in names]
    return TlsFiles(*contents) if contents[0] else None


def require_reaches(client: Client, urls: Sequence[str]) -> None:
    require_reachable(client.host, urls, master_tls(client))
