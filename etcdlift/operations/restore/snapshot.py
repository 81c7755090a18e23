"""Makes a backup of a plain v3 snapshot, and checks what such a file lacks: v2, an owner and a journal."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from etcdlift.base import LiftError, Release, attempt_each, printable, some
from etcdlift.cluster import Client, Cluster, Findings, Member
from etcdlift.cluster.state.journal import Migration
from etcdlift.cluster.stored_v2 import StoredV2, remaining_v2, stored_v2
from etcdlift.cluster.waves import uses_v3
from etcdlift.etcd.gates import name_of
from etcdlift.hosts import files
from etcdlift.operations.backup.catalogue import DEFAULT_PEER_URLS, Owner, peer_urls_by_host, read_catalogue
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.keyspace.policy import Policies, first_layout
from etcdlift.operations.restore.snapshot_file import Contents, copy_checked, read_contents
from etcdlift.run.scratch import DB
from etcdlift.run.stage_data import MemberRecord, data_owner

# These checks can be waived.
_FOREIGN = "snapshot-owner"
_NO_V2 = "snapshot-v2"
_TOO_EARLY = "snapshot-cut-over"


def open_snapshot(cluster: Cluster, path: Path) -> Fetched:
    """Returns the file as a backup with no v2 store and no configs. Raises Refused unless it is whole."""
    folder = cluster.closing.enter_context(workspace(cluster))
    contents = copy_checked(path, folder / "data" / DB, cluster.tick)
    is_own = _owner(cluster, contents) != "other"
    records = attempt_each(lambda member: _record(member, contents, is_own=is_own), cluster.members)
    found = zip(cluster.members, records, strict=True)
    manifest = Manifest(
        id=f"snapshot-{contents.checksum[:12]}",
        cluster=cluster.spec.name,
        cluster_id="",
        identity=cluster.journal.identity if is_own else "",
        created=path.stat().st_mtime,
        release=str(contents.release),
        source=printable(path),
        members={member.name: record for member, record in found if isinstance(record, MemberRecord)},
        v2_index=None,
        v3_revision=contents.revision,
        v3_keys=0,  # they are counted as the snapshot is staged
        alarms=contents.alarms,
        migration=_migration_after(cluster, contents),
    )
    return Fetched(manifest, folder, file=path)


def _record(member: Member, contents: Contents, *, is_own: bool) -> MemberRecord:
    urls = contents.peer_urls.get(member.launch.name, []) if is_own else []
    owner = f"{member.launch.user}:"
    with suppress(LiftError):  # its data is gone
        owner = data_owner(member)
    return MemberRecord(peer_urls=urls, owner=owner)


def _migration_after(cluster: Cluster, contents: Contents) -> Migration | None:
    """Returns what the journal is to say. No client goes back to v2, since that will be empty."""
    latest = cluster.journal.migration
    moved = latest.last_cut_over if latest else None
    moved = moved.model_copy(deep=True) if moved else None
    if max(contents.waves, default=0) > len(cluster.journal.moved_waves):
        # The journal has lost that cut-over, or rolled it back, so only the cluster file tells what moved.
        policies = Policies(first_layout(cluster.applications), cluster.spec.migration)
        wave = Migration(strategy="other tool", previous=moved, cut_over_at=time.time())
        wave.divide(policies.with_policy("leave"), policies.with_policy("skip"))
        moved = wave if wave.scope else moved
    for wave in moved.waves if moved else ():
        wave.v2_removed = True
        wave.fenced = False
    return moved


def owner_of(cluster: Cluster, backup: Fetched) -> Owner:
    return _owner(cluster, read_contents(backup.folder / "data" / DB))


def _owner(cluster: Cluster, contents: Contents) -> Owner:
    """A snapshot has no cluster id, so this goes by peer URLs: those of today, and of the backups."""
    known = {url for urls in peer_urls_by_host(cluster.members).values() for url in urls}
    known |= {host.peer_url for host in cluster.spec.etcd_hosts if host.peer_url}
    theirs = {url for urls in contents.peer_urls.values() for url in urls}
    if known.isdisjoint(theirs):
        with suppress(LiftError):  # a restore from a file needs no backup store
            records = (r for m in read_catalogue(cluster).own.values() for r in m.members.values())
            known |= {url for record in records for url in record.peer_urls}
    return owner_by_urls(theirs, known)


def owner_by_urls(theirs: set[str], ours: set[str]) -> Owner:
    if not theirs & ours:
        return "other"
    return "unknown" if theirs & ours <= DEFAULT_PEER_URLS else "this"


def summary(backup: Fetched) -> str:
    manifest = backup.manifest
    series = name_of(Release.parse(manifest.release).series)
    return (
        f"Restore the snapshot {printable(backup.file)}, of etcd {series} "
        f"at revision {manifest.v3_revision}. The file was written {manifest.when}."
    )


def check(cluster: Cluster, backup: Fetched, owner: Owner, findings: Findings) -> None:
    """Refuses another cluster's snapshot, and one that would leave clients without their keys."""
    contents = read_contents(backup.folder / "data" / DB)
    findings.checked += [_FOREIGN, _NO_V2, _TOO_EARLY]
    if owner == "other":
        members = some([f"{name} ({', '.join(urls)})" for name, urls in contents.peer_urls.items()])
        what = f"the snapshot is not of these hosts: its members are {members or 'not recorded'}"
        findings.fail(_FOREIGN, what, advice="check that it is the right file", waivable=True)
    for wave in missed_waves(cluster.journal.moved_waves, contents.waves, contents.revision)[:1]:
        what = (
            "the snapshot is from before the cut-over, so the clients would find none or part of their keys"
        )
        advice = f"choose a later one, or go back to v2 with the backup {wave.backup or 'from before it'}"
        findings.fail(_TOO_EARLY, what, advice=advice, waivable=True)
    advice = "restore one of `etcdlift backup --list`, which has both stores"
    stored = _v2_data(cluster.members)
    if isinstance(stored, LiftError):
        what = f"the snapshot has no v2 data, and what the cluster has cannot be read: {stored.headline}"
        findings.fail(_NO_V2, what, advice=advice, waivable=True)
    elif stored.roots:
        what = f"the snapshot has no v2 data, and would leave the cluster without: {stored.names}"
        findings.fail(_NO_V2, what, advice=advice, waivable=True)
    after = backup.manifest.migration
    on_v2 = findings.attempt_each("clients", lambda client: _stays_on_v2(client, after), cluster.clients)
    if names := {client.name for client, stays in on_v2.items() if stays}:
        what = f"the clients on {some(names)} use v2, and would start on an empty store"
        findings.fail(_NO_V2, what, advice=advice, waivable=True)


def missed_waves(moved: Sequence[Migration], marked: Collection[int], revision: int) -> list[Migration]:
    """Returns the waves that a snapshot with these marks is from before.

    An older etcdlift left no mark, so a revision past the wave's verified copy counts too.
    """
    unmarked = (wave for wave in moved if wave.number not in marked)
    return [wave for wave in unmarked if wave.seal and revision < wave.seal.revision]


def _v2_data(members: Sequence[Member]) -> StoredV2 | LiftError:
    """Returns what any member holds of v2, or an error if some have data and none of it can be read."""

    def read(member: Member) -> StoredV2 | None:
        if not files.exists(member.host, member.launch.wal_dir):
            return None
        try:
            return remaining_v2(member)
        except LiftError:  # its files tell that without quorum or a login too
            return stored_v2(member)

    answers = attempt_each(read, members)
    found = [answer for answer in answers if isinstance(answer, StoredV2)]
    errors = [answer for answer in answers if isinstance(answer, LiftError)]
    if errors and not found:
        return errors[0]
    return StoredV2({root for stored in found for root in stored.roots})


def _stays_on_v2(client: Client, after: Migration | None) -> bool:
    return not uses_v3(client, after) and bool(client.spec.switch or client.v3_edits())
