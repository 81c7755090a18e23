"""How a host runs its etcd member: programs, settings, folders and the URLs at which to reach it."""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from etcdlift.base import Refused, Release
from etcdlift.etcd.launch.startup import Startup
from etcdlift.spec.formats.spelling import is_true
from etcdlift.spec.hosts import ConfigFormat

DEFAULT_URL = "http://localhost:2379"  # etcd's own
CLIENT_URLS = "listen-client-urls"
HTTP_URLS = "listen-client-http-urls"
_ADVERTISED = "advertise-client-urls"


class WrongDirectory(Refused):
    """etcd keeps its data in another directory than the one that we were given or found."""


@dataclass(frozen=True)
class Launch:
    """How etcd is started on a host. A property whose value could not be read raises Refused."""

    host_name: str
    service: str
    programs: tuple[str, str]  # etcd and etcdctl
    installed: Release
    config: str | None
    config_format: ConfigFormat | None
    settings: Mapping[str, str] = field(repr=False)  # those of the running process, else of the next start
    sources: Mapping[str, str]
    data_dir: str
    wal_dir: str
    given_url: str | None  # the cluster file's `client_url`
    pid: int | None
    startup: Startup = field(repr=False)
    configured: Mapping[str, str] = field(repr=False)  # the settings of the next start
    user: str = "root"  # the unit's
    whole: bool = True  # every source of settings was read, so etcd's defaults hold for the rest
    image_id: str = ""  # what `image` stands for on the host now

    @property
    def name(self) -> str:
        if "name" not in self.settings and not self.whole:
            raise unread_setting(self.host_name, "name", "set it in the file that `config` names")
        return self.settings.get("name", "default")

    @property
    def client_url(self) -> str:
        """Where the host reaches its member's gRPC API."""
        if self.given_url:
            return self.given_url
        remedy = "set `client_url` in the cluster file"
        has_old_flags = self.settings.keys() & {"addr", "bind-addr"}
        if CLIENT_URLS not in self.settings and (has_old_flags or not self.whole):
            raise unread_setting(self.host_name, CLIENT_URLS, remedy)
        url = own_client_url(self.settings)
        if url is None:
            what = "listen-client-urls has no http or https URL with a port"
            raise Refused(what, host=self.host_name, advice=remedy)
        if url == DEFAULT_URL and self.startup.guessed and not self.whole:
            raise Refused(
                f"cannot tell etcd's client URL: {self.config} gives {url}, as a package's unused file does, "
                "and no etcd process was found",
                host=self.host_name,
                advice="if etcd reads that file, name it as `config` in the cluster file",
            )
        container = self.startup.container
        port = str(urlsplit(url).port)
        ports = container.published if container else None
        if ports is not None and ports.get(port) != port:
            what = f"etcd's container has a network of its own, and its port {port} is not the host's {port}"
            raise Refused(what, host=self.host_name, advice=remedy)
        return url

    @property
    def http_url(self) -> str:
        """Where the host reaches its member's v2 API and /version."""
        honoured = (3, 4, 26) <= self.installed < (3, 5) or self.installed >= (3, 5, 8)
        if not (honoured and HTTP_URLS in self.settings):
            return self.client_url
        if url := own_http_url(self.settings, self.client_url):
            return url
        what = f"{HTTP_URLS} has no http or https URL with a port"
        raise Refused(what, host=self.host_name, advice="add one on loopback, and restart etcd")

    @property
    def binary(self) -> str:
        return self.programs[0]

    @property
    def etcdctl(self) -> str:
        """The etcdctl that was found, or else the path beside etcd."""
        return self.programs[1]

    @property
    def image(self) -> str | None:
        """The image, if etcd runs from one. Replacing `binary` would then not upgrade it."""
        container = self.startup.container
        return container.image if container and container.image else None

    @property
    def next_start(self) -> dict[str, str]:
        """The settings of the next start, with those that only the running process shows."""
        # Without a unit, the process may have further settings from its manager. A shell works out a "$".
        settings = {} if self.startup.command else dict(self.settings)
        for flag, value in self.configured.items():
            settings[flag] = self.settings.get(flag, value) if "$" in value or "`" in value else value
        return settings

    @property
    def forces_new_cluster(self) -> bool:
        return is_true(self.configured.get("force-new-cluster"))

    @property
    def config_files(self) -> list[str]:
        """Every file that affects how etcd starts."""
        paths = [*self.startup.unit_files, *(file.path for file in self.startup.env_files), self.config]
        return list(dict.fromkeys(filter(None, [*paths, *self.startup.texts])))

    def path(self, setting: str) -> str | None:
        """Returns the file that a setting names, as the host sees it."""
        return self.startup.on_host(self.settings[setting]) if setting in self.settings else None


def unread_setting(host: str, flag: str, remedy: str) -> Refused:
    """Returns the error for a setting that is needed and was not found."""
    return Refused(
        f"cannot read etcd's {flag}: no etcd process was found, and no file that was read sets it",
        host=host,
        advice=f"start etcd, or {remedy}",
    )


class _Url(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_unspecified
        except ValueError:
            return not self.host


def client_ports(launch: Launch) -> set[int]:
    """Returns every TCP port on which the member serves clients."""
    urls = [launch.client_url, *(launch.settings.get(flag, "") for flag in (CLIENT_URLS, HTTP_URLS))]
    return {url.port for url in _parse(",".join(urls))} or {2379}


def own_client_url(settings: Mapping[str, str]) -> str | None:
    """Returns the URL for gRPC, or None if etcd serves it on no TCP port."""
    return _choose(settings, CLIENT_URLS, [])


def own_http_url(settings: Mapping[str, str], client_url: str) -> str | None:
    """Returns the URL to which listen-client-http-urls moves v2 and /version, or None if it has no port."""
    return _choose(settings, HTTP_URLS, _parse(client_url))


def own_https_url(settings: Mapping[str, str], *, peer: bool) -> str | None:
    """Returns a URL at which the host reaches the peer or the client port over TLS, if there is one."""
    flags = ("listen-peer-urls", "initial-advertise-peer-urls") if peer else (CLIENT_URLS, _ADVERTISED)
    listening, advertised = (
        ",".join(str(url) for url in _parse(settings.get(flag, "")) if url.scheme == "https")
        for flag in flags
    )
    return own_client_url({CLIENT_URLS: listening, _ADVERTISED: advertised})


def _choose(settings: Mapping[str, str], flag: str, known: Sequence[_Url]) -> str | None:
    """Prefers an advertised URL that etcd listens on, since its certificate is made for that."""
    listeners = _parse(settings.get(flag, DEFAULT_URL))
    advertised = [u for u in _parse(settings.get(_ADVERTISED, DEFAULT_URL)) if not u.is_wildcard]
    if both := [url for url in advertised if url in listeners]:
        return str(both[0])
    # An advertised name may be a load balancer's, so an open port is dialled on loopback unless TLS forbids.
    ports = {url.port for each in (CLIENT_URLS, HTTP_URLS) for url in _parse(settings.get(each, ""))}
    names = [url for url in advertised if url.port in ports] + list(known)
    for listener in listeners:
        if listener.scheme == "https" and listener.is_wildcard:
            for name in sorted(names, key=lambda url: url.port != listener.port):
                if name.scheme == "https":
                    return str(listener._replace(host=name.host))
    if not listeners:
        return None
    first = listeners[0]
    loopback = "::1" if ":" in first.host else "127.0.0.1"
    return str(first._replace(host=loopback) if first.is_wildcard else first)


def _parse(urls: str) -> list[_Url]:
    """Returns those of the comma-separated URLs that are http or https, and have a port."""
    found = []
    for url in urls.split(","):
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            if parts.scheme in ("http", "https") and parts.port:
                found.append(_Url(parts.scheme, parts.hostname or "", parts.port))
    return found
