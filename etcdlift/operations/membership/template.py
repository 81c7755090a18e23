"""What a new host takes from a member or a master's embedded etcd, and what it has of its own."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shlex import quote

from etcdlift.base import Refused, Release
from etcdlift.cluster import Member
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.etcd.urls import WILDCARDS, as_address, host_of, is_loopback, urls_in, with_host
from etcdlift.hosts import Host, files
from etcdlift.operations.certificates.held import ROLES
from etcdlift.operations.certificates.tls_rules import CA_FLAGS, CLIENT, PEER
from etcdlift.operations.versions.programs import program_paths

# These belong to one member, or to one start.
_NOT_INHERITED = ("name", "data-dir", "wal-dir", "config-file", "force-new-cluster", "initial-cluster")
_SHARED_FOLDERS = ("/etc", "/etc/default", "/etc/sysconfig")


@dataclass(frozen=True)
class Place:
    """A new member's own name, folders and URLs."""

    name: str
    data_dir: str
    tls_folder: str
    peer_url: str
    client_url: str
    addresses: Mapping[str, str]  # the IP address of each of those URLs' hosts


def settings_at(place: Place, template: Mapping[str, str]) -> dict[str, str]:
    """Returns the template's settings as a member at `place` needs them."""
    settings = {"name": place.name, "data-dir": place.data_dir} | {
        flag: value
        for flag, value in template.items()
        if flag not in _NOT_INHERITED and not flag.startswith("discovery") and not flag.endswith("-urls")
    }
    for side, flag, url in (
        ("peer", "initial-advertise-peer-urls", place.peer_url),
        ("client", "advertise-client-urls", place.client_url),
    ):
        settings[flag] = url
        listeners = _listeners(url, place.addresses[host_of(url)], urls_in(template, f"listen-{side}-urls"))
        settings[f"listen-{side}-urls"] = ",".join(listeners)
    own_address = place.addresses[host_of(place.client_url)]
    if not is_loopback(own_address) and (metrics := urls_in(template, "listen-metrics-urls")):
        settings["listen-metrics-urls"] = ",".join(
            url if _is_local(url) else with_host(url, own_address) for url in metrics
        )
    return settings | _file_names(place, template)


def initial_cluster(listed: Sequence[ListedMember], name: str, peer_urls: Sequence[str]) -> str:
    """Returns `initial-cluster` for a joiner: the member list as it is once that has been added."""
    others = [entry for entry in listed if not set(entry.peer_urls) & set(peer_urls)]
    pairs = [(entry.name or f"{entry.id:x}", url) for entry in others for url in entry.peer_urls]
    return ",".join(f"{member}={url}" for member, url in [*pairs, *((name, url) for url in peer_urls)])


def outside_client_url(settings: Mapping[str, str]) -> str | None:
    """Returns a URL at which etcd serves clients on other hosts, or None if it listens only on loopback."""
    advertised, listening = (
        [url for url in urls_in(settings, flag) if not is_loopback(host_of(url))]
        for flag in ("advertise-client-urls", "listen-client-urls")
    )
    if settings.get("listen-client-urls") and not listening:
        return None
    return next(iter([*advertised, *listening]), None)


def _is_local(url: str) -> bool:
    return host_of(url) in WILDCARDS or is_loopback(host_of(url))


def _listeners(url: str, address: str, template: Sequence[str]) -> list[str]:
    """Returns the URLs to listen on. They hold addresses, since from 3.2 on etcd listens on no name."""
    if wildcard := next((host_of(each) for each in template if host_of(each) in WILDCARDS), None):
        return [with_host(url, wildcard)]
    extra = [] if is_loopback(address) else [each for each in template if _is_local(each)]
    return [with_host(url, address), *extra]


def _file_names(place: Place, template: Mapping[str, str]) -> dict[str, str]:
    """Returns the TLS files by flag. Their names are fixed, since the template's may name its own host."""
    names = {}
    for flag in filter(is_file_setting, template):
        if flag.endswith(("cert-file", "key-file")):
            name = ROLES.get(flag.replace("key-file", "cert-file"), "server")
            name += ".key" if flag.endswith("key-file") else ".crt"
        elif flag.endswith("ca-file"):
            first = template.get("trusted-ca-file") or template.get("ca-file") or template[flag]
            name = "ca.crt" if template[flag] == first else f"{flag.removesuffix('-file')}.crt"
        else:
            name = f"{flag.removesuffix('-file')}.pem"
        names[flag] = posixpath.join(place.tls_folder, name)
    return names


@dataclass(frozen=True)
class Template:
    """The member or embedded etcd whose settings, CAs and programs a new host gets."""

    host: Host
    release: Release
    settings: Mapping[str, str] = field(repr=False)  # file names are as `host` sees them
    ca_places: Sequence[tuple[Host, str]]  # CA certificates beside which a key may lie
    programs: Callable[[Path], dict[str, Path]]  # puts etcd and its tools into a local folder
    binary: str = "/usr/bin/etcd"
    config: str = "/etc/etcd/etcd.conf"
    data_dir: str = "/var/lib/etcd"
    user: str = "etcd"
    model: Launch | None = None  # the member's, if it runs in a container
    is_embedded: bool = False  # its master must reach it on the new host, wherever it listened before

    def read(self, flag: str) -> bytes:
        return files.read(self.host, self.settings[flag])


def with_host_paths(launch: Launch, settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings with the TLS files' paths as the host sees them, and not etcd's container."""
    on_host = launch.startup.on_host
    return {flag: on_host(value) if is_file_setting(flag) else value for flag, value in settings.items()}


def template_from(members: Sequence[Member]) -> Template:
    """Returns the first member as a template. Raises Refused if another minor is installed than it runs."""
    first = members[0]
    launch = first.launch
    release = first.api.v3.status().release
    if launch.installed.series != release.series:
        raise Refused(
            f"etcd {release} is running, but {launch.binary} is {launch.installed}",
            host=first.name,
            advice=f"finish that upgrade with `etcdlift upgrade --to {launch.installed}`",
        )

    ca_flags = [side + flag for side in (CLIENT, PEER) for flag in CA_FLAGS]
    return Template(
        first.host,
        release,
        with_host_paths(launch, launch.settings),
        [(member.host, ca) for member in members for flag in ca_flags if (ca := member.launch.path(flag))],
        partial(copy_programs, first),
        Template.binary if launch.startup.container else launch.binary,
        launch.config if launch.config and launch.config_format else Template.config,
        launch.data_dir,
        launch.user,
        launch if launch.image else None,
    )


def copy_programs(member: Member, folder: Path) -> dict[str, Path]:
    """Copies the member's etcd and its tools into a local folder, and returns them by name."""
    return files.download(member.host, program_paths(member), folder)


def place_of(member: Member, template: Template) -> Place:
    """Returns the new member's URLs and folders: those in the cluster file, else ones like the template's."""
    spec = member.spec
    folder = posixpath.dirname(spec.config or template.config)

    def theirs(flag: str, port: int) -> str:
        urls = urls_in(template.settings, flag) or [f"http://localhost:{port}"]
        return min(urls, key=lambda url: is_loopback(host_of(url)))

    def url_like(like: str) -> str:
        name = spec.address or spec.name
        return with_host(like, _resolve(template.host, name) if as_address(host_of(like)) else name)

    outside = outside_client_url(template.settings)
    peer = spec.peer_url or url_like(theirs("initial-advertise-peer-urls", 2380))
    client = spec.client_url or url_like(outside or theirs("advertise-client-urls", 2379))
    addresses = {name: _resolve(template.host, name) for name in (host_of(peer), host_of(client))}
    is_closed = not (outside or template.is_embedded)
    if is_closed and not (spec.client_url or is_loopback(addresses[host_of(client)])):
        raise Refused(
            f"etcd serves clients only on loopback, and {client} would open it to the network",
            host=member.name,
            advice="give this host a `client_url`: one on 127.0.0.1 keeps it closed",
        )
    tls_folder = "/etc/etcd" if folder in _SHARED_FOLDERS else folder
    return Place(member.name, spec.data_dir or template.data_dir, tls_folder, peer, client, addresses)


def _resolve(host: Host, name: str) -> str:
    """Returns the name's address as `host` sees it. The named host itself often sees a loopback address."""
    if as_address(name):
        return name
    script = f"getent ahostsv4 {quote(name)} || getent ahosts {quote(name)}"
    if found := host.run(script, f"look up {name}", check=False).text.split():
        return found[0]
    advice = "give the new host a `peer_url` and a `client_url` that the other hosts can reach"
    raise Refused(f"it cannot resolve the name {name}", host=host.name, advice=advice)
