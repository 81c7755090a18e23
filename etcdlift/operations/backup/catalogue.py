"""The backups in a cluster's store, and whose each is.

Name and cluster id cannot tell that, since a cluster's copy has both.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from etcdlift.base import Refused, attempt_each
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.state.journal import Journal
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import BackupStore

Owner = Literal["this", "other", "unknown"]

# Every etcd that was never told its address has one of these, and so one cluster id.
DEFAULT_PEER_URLS = {f"http://{host}:{port}" for host in ("localhost", "127.0.0.1") for port in (2380, 7001)}
OWNER_WORDS: dict[Owner, str] = {
    "this": "this cluster's",
    "other": "another cluster's",
    "unknown": "not shown to be this cluster's",
}
_OFFERED = 20


@dataclass(frozen=True)
class Site:
    """The cluster that this command works on."""

    name: str
    journal: Journal
    hosts: Collection[str]  # see `fingerprints` in state/copies.py
    peer_urls: Mapping[str, Collection[str]]  # by host; needed only for backups that record no identity


def owner_of(manifest: Manifest, site: Site, stored: Collection[Manifest]) -> Owner:
    """Returns whose the backup is. `stored` is every backup in the store."""
    if manifest.cluster != site.name:
        return "other"
    if not manifest.identity:
        return _by_members(manifest, site, stored)
    if manifest.identity == site.journal.identity:
        return "this"
    newest = max((m for m in (manifest, *stored) if m.identity == manifest.identity), key=lambda m: m.created)
    if not taken_here(newest, site):
        return "other"
    # With no identity of their own the hosts have lost their journal. With one, they were set up anew.
    return "unknown" if site.journal.identity else "this"


def taken_here(manifest: Manifest, site: Site) -> bool:
    """Returns whether one of the hosts is in the backup: by how it is reached, else by name and peer URL."""
    if manifest.hosts:
        return not set(manifest.hosts).isdisjoint(site.hosts)
    return bool(_shared_peer_urls(manifest, site))


def in_history(manifest: Manifest, journal: Journal) -> bool:
    """Returns whether the backup is of a cluster that the journal records, as a rollback requires."""
    if manifest.identity:
        return manifest.identity in (journal.identity, *journal.former_identities)
    return manifest.cluster_id in journal.cluster_ids


def _by_members(manifest: Manifest, site: Site, stored: Collection[Manifest]) -> Owner:
    """Returns the owner of a backup that records no identity, judged by its members' peer URLs."""
    journal = site.journal
    shared = _shared_peer_urls(manifest, site)
    if not shared:
        urls = {url for urls in site.peer_urls.values() for url in urls}
        elsewhere = all(urls.isdisjoint(record.peer_urls) for record in manifest.members.values())
        return "other" if urls and elsewhere else "unknown"
    if journal.former_identities or (journal.sequence and manifest.cluster_id not in journal.cluster_ids):
        return "unknown"
    if any(manifest.id in run.backups for run in journal.runs):
        return "this"
    has_twin = any(
        other.identity not in ("", journal.identity)
        and manifest.cluster_id in other.cluster_ids
        and not taken_here(other, site)
        for other in stored
    )
    return "unknown" if has_twin or shared <= DEFAULT_PEER_URLS else "this"


def _shared_peer_urls(manifest: Manifest, site: Site) -> set[str]:
    return {
        url
        for host, record in manifest.members.items()
        for url in record.peer_urls
        if url in site.peer_urls.get(host, ())
    }


@dataclass(frozen=True)
class Catalogue:
    url: str
    site: Site
    readable: dict[str, Manifest]  # by id, oldest first
    damaged: list[str]  # whose manifests cannot be read

    def owner(self, manifest: Manifest) -> Owner:
        return owner_of(manifest, self.site, self.readable.values())

    @property
    def own(self) -> dict[str, Manifest]:
        return {backup: m for backup, m in self.readable.items() if self.owner(m) == "this"}

    @property
    def good(self) -> dict[str, Manifest]:
        """This cluster's backups that are not marked."""
        return {backup: manifest for backup, manifest in self.own.items() if not manifest.marks}

    def latest(self) -> str:
        """Returns the id of this cluster's newest good backup. Raises Refused if that is not certain."""
        newest = next(reversed(self.good), "")
        since = self.readable[newest].created if newest else 0
        unclear = [b for b, m in self.readable.items() if m.created > since and self.owner(m) == "unknown"]
        # Ids tell the time to the second.
        if damaged := [backup for backup in self.damaged if backup[:16] >= newest[:16]]:
            what = f"the backup {damaged[-1]} is damaged, and may be this cluster's newest"
        elif not self.readable:
            raise Refused(f"there is no backup 'latest' in {self.url}", advice="see `etcdlift backup --list`")
        elif not newest and self.own:
            what = f"each of this cluster's backups in {self.url} is marked"
        elif not newest:
            what = f"no backup in {self.url} can be shown to be this cluster's"
        elif unclear:
            what = f"the backup {unclear[-1]} is newer than {newest}, and may be this cluster's too"
        else:
            return newest
        offered = [
            "; ".join([f"{backup}: {OWNER_WORDS[self.owner(manifest)]}, {manifest.origin}", *manifest.marks])
            for backup, manifest in self.readable.items()
        ]
        raise Refused(
            "\n".join([what, *offered[-_OFFERED:]]),
            advice="give `etcdlift restore` an id in place of `latest`; `etcdlift backup --list` has all",
        )


def read_catalogue(cluster: Cluster, also: Collection[Manifest] = ()) -> Catalogue:
    """Reads every manifest in the store. `also` are backups from elsewhere, which will be judged too."""
    store = BackupStore.of(cluster)
    readable, damaged = store.manifests()
    manifests = [*readable.values(), *also]
    peer_urls = (
        peer_urls_by_host(cluster.members) if any(not manifest.identity for manifest in manifests) else {}
    )
    site = Site(cluster.spec.name, cluster.journal, cluster.copies.fingerprints, peer_urls)
    if cluster.copies.unconfirmed:
        same_id = [manifest for manifest in manifests if manifest.cluster_id in cluster.journal.cluster_ids]
        if same_id and not any(taken_here(manifest, site) for manifest in same_id):
            cluster.observer.say("The journal on this machine is another cluster's, and is not used.")
            cluster.copies.disown(cluster.journal)
    return Catalogue(store.url, site, readable, damaged)


def read_without_hosts(cluster: Cluster) -> Catalogue:
    """Reads the store where the journal is out of reach, and judges by the hosts' addresses alone."""
    store = BackupStore.of(cluster)
    site = Site(cluster.spec.name, Journal(), cluster.copies.fingerprints, {})
    return Catalogue(store.url, site, *store.manifests())


def peer_urls_by_host(members: Sequence[Member]) -> dict[str, list[str]]:
    """Returns peer URLs by host, from the config if it has any: copied data has its source's member list."""

    def read(member: Member) -> list[str]:
        configured = member.launch.configured.get("initial-advertise-peer-urls", "").split(",")
        if urls := [url.strip() for url in (member.spec.peer_url, *configured) if url]:
            return urls
        own = member.api.v3.status().member_id
        return [url for entry in member.api.v3.members() if own == entry.ID for url in entry.peerURLs]

    found = zip(members, attempt_each(read, members), strict=True)
    return {member.name: urls for member, urls in found if isinstance(urls, list)}
