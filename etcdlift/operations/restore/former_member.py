"""A member as a backup recorded it, and where an empty host that takes its place serves."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from etcdlift.base import Refused, Release, printable
from etcdlift.cluster import Cluster, Member
from etcdlift.etcd.tls_files import is_file_setting
from etcdlift.etcd.urls import WILDCARDS, as_address, host_of, is_loopback, urls_in, with_host
from etcdlift.hosts import Host, network
from etcdlift.operations.backup.member_settings import Installation, read_settings
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.membership.template import Place, Template, outside_client_url, place_of

_ADVERTISED = "initial-advertise-peer-urls"


@dataclass(frozen=True)
class FormerMember:
    host: str
    settings: Mapping[str, str] = field(repr=False)  # the TLS files are as its host saw them
    installation: Installation | None
    peer_urls: Sequence[str]  # as etcd's member list had them
    owner: str

    @property
    def data_dir(self) -> str:
        if self.installation:
            return self.installation.data_dir
        given = self.settings.get("data-dir", "")
        return posixpath.normpath(given) if given.startswith("/") else Template.data_dir

    @property
    def was_container(self) -> bool:
        return bool(self.installation and not self.installation.binary)

    def template(self, member: Member, release: Release) -> Template:
        """Returns what `scale-up` would take from this member. The programs are found later."""
        template = Template(member.host, release, self.settings, [], lambda _: {}, data_dir=self.data_dir)
        if not (then := self.installation):
            return replace(template, user=self.owner.partition(":")[0])
        binary = then.binary or template.binary
        return replace(template, binary=binary, config=then.config or template.config, user=then.user)

    def place_on(
        self, member: Member, template: Template, others: Sequence[Member]
    ) -> tuple[Place, dict[str, str]]:
        """Returns the host's place, and the settings that it keeps because it has its old addresses."""
        spec = member.spec
        peers = list(self.peer_urls or urls_in(self.settings, _ADVERTISED) or ["http://localhost:2380"])
        clients = urls_in(self.settings, "advertise-client-urls") or ["http://localhost:2379"]
        is_same_host = member.name == self.host
        is_unmoved = is_same_host and (
            spec.peer_url in peers if spec.peer_url else self._has_addresses(member)
        )
        given = {}
        if is_unmoved:
            given = {"peer_url": spec.peer_url or peers[0], "client_url": clients[0]}
        elif spec.peer_url and not spec.client_url:
            outside = outside_client_url(self.settings)
            moved = with_host(outside or clients[0], host_of(spec.peer_url))
            given = {"client_url": moved if outside or is_loopback(host_of(moved)) else clients[0]}
        elif is_same_host and not spec.peer_url:
            raise _moved(member, peers[0])
        # A host often takes its own name for a loopback address, so another one is asked.
        asking = replace(template, host=others[0].host) if others else template
        placed = Member(spec.model_copy(update=given), member.host, member.profile, member.secrets)
        place = place_of(placed, asking)
        if is_same_host:
            place = replace(place, name=self.settings.get("name", "default"))
        if not is_unmoved:
            return place, {}
        if not (spec.peer_url or _may_be_own(member.host, place.addresses[host_of(place.peer_url)])):
            raise _moved(member, peers[0])  # that name is another host's, such as the original of a drill
        kept = {
            flag: v for flag, v in self.settings.items() if flag.endswith("-urls") or is_file_setting(flag)
        }
        if not self._has_addresses(member):  # its name stands for another address now
            kept = {flag: value for flag, value in kept.items() if not flag.startswith("listen-")}
        folders = (posixpath.dirname(path) for flag, path in kept.items() if flag.endswith("cert-file"))
        return replace(place, tls_folder=next(folders, place.tls_folder)), kept | {
            _ADVERTISED: ",".join(peers)
        }

    def has_every_address_of(self, settings: Mapping[str, str]) -> bool:
        """Returns whether a member with these settings can use this one's certificates."""
        return _hosts_in(settings) <= _hosts_in(self.settings) | set(map(host_of, self.peer_urls))

    def _has_addresses(self, member: Member) -> bool:
        """Returns whether the host still has each IP address at which the member listened or was reached."""
        flags = ("listen-peer-urls", "listen-client-urls")
        urls = [*self.peer_urls, *(url for flag in flags for url in urls_in(self.settings, flag))]
        addresses = {address for url in urls if (address := as_address(host_of(url)))}
        return all(_may_be_own(member.host, address) for address in addresses)


def _moved(member: Member, peer_url: str) -> Refused:
    what = f"its peer URL was {printable(peer_url)}, and the host does not have the addresses of then"
    return Refused(what, host=member.name, advice="set `peer_url` for it to the one that is right")


def _hosts_in(settings: Mapping[str, str]) -> set[str]:
    return {host_of(url) for flag in settings if flag.endswith("-urls") for url in urls_in(settings, flag)}


def _may_be_own(host: Host, address: str) -> bool:
    """A host without `ip` cannot tell, and then the trial start does."""
    return (
        address in WILDCARDS or is_loopback(address) or network.route_source(host, address) in (address, None)
    )


def former_members(cluster: Cluster, backup: Fetched) -> dict[str, FormerMember]:
    """Returns, by listed host, the member that it takes after: itself, or else one that is not listed."""
    manifest = backup.manifest
    recorded = {path.stem for path in backup.folder.glob("settings/*.json")}
    found = (_read(backup, host) for host in sorted({*manifest.members, *recorded}))
    known = {former.host: former for former in found if former}
    listed = [member.name for member in cluster.members]
    unlisted = [former for host, former in known.items() if host not in listed]
    matched = {}
    for name in listed if known else ():
        matched[name] = known.get(name) or (unlisted.pop(0) if unlisted else next(iter(known.values())))
    return matched


def _read(backup: Fetched, host: str) -> FormerMember | None:
    if not (saved := read_settings(backup.folder, host)):
        return None
    settings = saved.next_start | (saved.installation.tls_files if saved.installation else {})
    records = backup.manifest.members
    record = records.get(host)
    like = record or next(iter(records.values()), None)
    urls = record.peer_urls if record else []
    return FormerMember(host, settings, saved.installation, urls, like.owner if like else "root:")
