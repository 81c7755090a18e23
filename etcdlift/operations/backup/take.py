"""Takes a backup and proves it by starting it. A run records its own, and may reuse it when it resumes."""

import bisect
import posixpath
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from etcdlift.base import LiftError, Refused, Transient, attempt_each, counted
from etcdlift.cluster import Client, Cluster, Member, pick, serves_v2
from etcdlift.cluster.state.journal import Journal, new_id
from etcdlift.cluster.waves import uses_v3
from etcdlift.etcd import v3_file
from etcdlift.etcd.v3 import V3, Compacted
from etcdlift.hosts import Host, files
from etcdlift.hosts.runtime.kubelet import next_version, place_for_copies
from etcdlift.operations.backup.capture import capture, create, save_v3
from etcdlift.operations.backup.catalogue import read_catalogue
from etcdlift.operations.backup.checks import HISTORY, require_whole
from etcdlift.operations.backup.encryption import encrypt
from etcdlift.operations.backup.history import gone_back_since, position_of, shortfall, went_back
from etcdlift.operations.backup.keys import save_keys
from etcdlift.operations.backup.manifest import UNWANTED, Manifest, Stored, StoredFile
from etcdlift.operations.backup.member_settings import save_settings
from etcdlift.operations.backup.stamp import read_stamp
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.workspace import workspace
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.edit_files import aside_path
from etcdlift.run.run import Change, Run
from etcdlift.run.scratch import DB, scratch_etcd
from etcdlift.run.stage_data import MemberRecord, data_owner
from etcdlift.run.swap_data import SwapData

AddFiles = Callable[[Path], None]  # writes files of the run's own into a backup's folder
_STILL_FRESH = 3600  # seconds for which a resumed run keeps the backup that it took


def take_backup(
    run: Run,
    reason: str,
    source: Member | None = None,
    prover: Member | None = None,
    *,
    unwanted: str = "",
    also: AddFiles | None = None,
) -> Manifest:
    """Takes, proves and stores a backup. By default a follower is source and prover, to spare the leader.

    `unwanted` says why the present data is not to be gone back to, and marks the backup.
    """
    cluster = run.cluster
    store = BackupStore.of(cluster)
    with gathering(cluster, store) as folder:
        source, disagreement = _choose_source(cluster, source)
        gone_back = "" if HISTORY in cluster.spec.waive else went_back(cluster, source)
        manifest = _describe(cluster, source, reason)
        doubts = {"agreement": disagreement, "history": gone_back, "rebuild": _half_rebuilt(run.journal)}
        doubts[UNWANTED] = unwanted
        manifest.doubts = {kind: doubt for kind, doubt in doubts.items() if doubt}
        _save_configs(cluster, folder, manifest)
        if run.recorded:
            require_whole(run, manifest.lacks, gone_back)
        if source.launch.installed >= (3, 6):
            save_v3(source.api.v3.snapshot(), folder / "data" / DB, cluster.tick)
        else:
            manifest.raft_index = capture(source, folder / "data", cluster.tick)
        if also:
            also(folder)
        stored = filter(Path.is_file, sorted(folder.rglob("*")))
        manifest.files = {str(path.relative_to(folder)): StoredFile.of(path) for path in stored}
        prove(prover or source, folder / "data", manifest, source)
        manifest.v3_history = v3_file.history_of(folder / "data" / DB)
        put(cluster, store, manifest, folder, into=store)
    return manifest


def gathering(cluster: Cluster, store: BackupStore) -> AbstractContextManager[Path]:
    """Returns a working folder. What is to be encrypted stays out of the store, where a kill leaves it."""
    if not cluster.spec.backup.recipients:
        return workspace(cluster, store.local)
    BackupStore.require_apart(cluster)
    return workspace(cluster)


def put(cluster: Cluster, store: BackupStore, manifest: Stored, folder: Path, *, into: BackupStore) -> None:
    """Stores the gathered files, encrypted if there are recipients. `into` is `store`, or a part of it."""
    manifest.recipients = list(cluster.spec.backup.recipients)
    if not manifest.recipients:
        into.put(manifest, folder)
        return
    with workspace(cluster, store.local) as encrypted:
        encrypt(manifest, folder, encrypted, cluster.tick)
        if isinstance(manifest, Manifest):
            save_keys(cluster, manifest, encrypted)
        into.put(manifest, encrypted)


def _choose_source(cluster: Cluster, wanted: Member | None) -> tuple[Member, str]:
    """Returns a member of the majority, `wanted` if it is one. With no majority, also how they differ."""
    if wanted and wanted not in cluster.members:  # a master's embedded etcd, which is the only member
        return wanted, ""
    agreement = cluster.agreement
    candidates = agreement.majority or cluster.members
    source = wanted if wanted and wanted in candidates else pick(candidates, leader=False)
    return source, "" if agreement.majority else "; ".join(agreement.problems)


def _half_rebuilt(journal: Journal) -> str:
    """Returns a doubt if an upgrade has replaced the data, and has not recorded the cut-over."""
    upgrades = [record for record in journal.open_runs if record.policy.migrates]
    if any(record.all_of(SwapData) for record in upgrades) and not journal.cut_over:
        return "a rebuild is half done, so the data has left v2 and the clients have not"
    return ""


def prove(member: Member, data: Path, manifest: Manifest, source: Member | None = None) -> None:
    """Starts a scratch etcd on `data`. Raises unless it shows the manifest's v2 index and v3 keys.

    `source` is the member that the data has just come from. The manifest is then completed: it gets the
    alarms, and a later revision if its own was compacted before the snapshot was made.
    """
    with scratch_etcd(member, data) as scratch:
        v3 = scratch.api.v3
        v2_index = None if manifest.v2_index is None else scratch.api.v2.index()
        if source:
            manifest.alarms = v3.alarms()
            if _compacted(v3, manifest.v3_revision):
                _follow_compaction(manifest, v3, source.api.v3)
        v3_keys = v3.count(revision=manifest.v3_revision)
    if (v2_index or 0) < (manifest.v2_index or 0) or v3_keys != manifest.v3_keys:
        raise LiftError(
            f"the backup starts, but with v2 index {v2_index} and {counted(v3_keys, 'v3 key')}, "
            f"where the cluster had {manifest.v2_index} and {manifest.v3_keys}",
            host=member.name,
        )


def _compacted(v3: V3, revision: int) -> bool:
    try:
        v3.count(end=b"", revision=revision)
    except Compacted:
        return True
    return False


def _follow_compaction(manifest: Manifest, copy: V3, live: V3) -> None:
    """Moves the manifest on to the oldest revision in the copy, and counts the cluster's keys there.

    The copy's newest revision would not do, since the scratch etcd adds to it when a lease runs out.
    """
    revisions = range(manifest.v3_revision, copy.revision() + 1)
    oldest = bisect.bisect_left(revisions, True, key=lambda revision: not _compacted(copy, revision))
    if oldest == len(revisions):
        raise Transient("the v3 snapshot was made in the middle of a compaction")
    manifest.v3_revision = revisions[oldest]
    try:
        manifest.v3_keys = live.count(revision=manifest.v3_revision)
    except Compacted:  # once more, so the snapshot's own checksum has to vouch for its keys
        manifest.v3_keys = copy.count(revision=manifest.v3_revision)


def member_records(members: Sequence[Member], source: Member) -> dict[str, MemberRecord]:
    """Returns the peer URLs and the data's owner of each member that answers."""
    peer_urls = {entry.ID: list(entry.peerURLs) for entry in source.api.v3.members()}

    def record(member: Member) -> MemberRecord:
        urls = peer_urls.get(member.api.v3.status().member_id, [])
        return MemberRecord(peer_urls=urls, owner=data_owner(member))

    found = zip(members, attempt_each(record, members), strict=True)
    return {member.name: record for member, record in found if isinstance(record, MemberRecord)}


def _describe(cluster: Cluster, source: Member, reason: str) -> Manifest:
    journal = cluster.journal
    status = source.api.v3.status()
    stamp = read_stamp(cluster.members, source)
    return Manifest(
        id=new_id(),
        cluster=cluster.spec.name,
        cluster_id=status.cluster_id,
        identity=journal.identity,
        cluster_ids=list(journal.cluster_ids),
        hosts=cluster.copies.fingerprints,
        created=stamp.ended,
        reason=reason,
        release=str(status.release),
        source=source.name,
        members=member_records(cluster.members, source),
        v2_index=source.api.v2.index() if serves_v2(source) else None,
        v3_revision=stamp.v3_revision,
        v3_keys=stamp.v3_keys,
        stamp=stamp,
        migration=journal.migration and journal.migration.model_copy(deep=True),
    )


def _save_configs(cluster: Cluster, folder: Path, manifest: Manifest) -> None:
    """Copies the hosts' configs. A host that is down is skipped, since then a backup is needed most."""

    def save(host: Host, path: str, source: str = "") -> None:
        content = files.read_if_present(host, source or next_version(host, path))
        if content is not None:
            with create(folder / config_name(host.name, path)) as file:
                file.write(content)

    def save_member(member: Member) -> None:
        for path in member.launch.config_files:
            save(member.host, path)
        save_settings(member, folder)

    def save_client(client: Client) -> None:
        if config := client.config_path:
            for path in client.config_parts or [config]:
                save(client.host, path, _config_before_switch(client, path, cluster.journal))
            manifest.client_configs[client.name] = config

    (folder / "configs").mkdir(mode=0o700)
    results = attempt_each(save_member, cluster.members)
    results += attempt_each(save_client, cluster.clients)
    results += attempt_each(lambda node: save(cluster.host(node), node.config), cluster.spec.node_hosts)
    manifest.lacks = [error.headline for error in filter(None, results)]


def _config_before_switch(client: Client, path: str, journal: Journal) -> str:
    """Returns where the config for v2 is set aside, if a run pointed the client at v3 with no cut-over yet.

    That config is the one that goes with the data.
    """
    changes = (change for record in journal.open_runs for change in record.all_of(ClientConfig))
    for change in changes:
        if change.switched_to != "v2" and path in change.files.get(client.name, {}):
            aside = aside_path(place_for_copies(client.host, path), change)
            if not uses_v3(client, journal.migration) and files.exists(client.host, aside):
                return aside
    return ""


def config_name(host: str, path: str) -> str:
    """Returns the name in a backup of a host's config file."""
    return f"configs/{host}{posixpath.normpath(path)}"


class TakeBackup(Change):
    KIND = "backup"
    WORDS = "a backup"


def back_up(
    run: Run, reason: str, source: Member | None, prover: Member | None, also: AddFiles | None = None
) -> Manifest:
    """Takes a backup as a change of this run."""
    record_identity(run, source)
    with run.change(TakeBackup(key=reason)) as change:
        try:
            manifest = take_backup(run, reason, source, prover, also=also)
        except Refused:
            run.mark_undone(change)  # or other commands would find this run half done
            raise
        run.record.backups.append(manifest.id)
    return manifest


def reusable(run: Run, reason: str, source: Member | None) -> Manifest | None:
    """Returns the backup that an earlier attempt took, if it is recent, intact and lacks no write at risk."""
    store = BackupStore.of(run.cluster)
    with suppress(Refused):
        earlier = (store.manifest(backup) for backup in reversed(run.record.backups))
        manifest = next((manifest for manifest in earlier if manifest.reason == reason), None)
        if manifest is None or time.time() - manifest.created >= _STILL_FRESH:
            return None
        if manifest.marks or manifest.recipients != run.spec.backup.recipients:
            return None
        keeps_writes = run.record.policy.destroys_no_write
        if keeps_writes or _is_current(manifest, source or pick(run.members, leader=False)):
            store.check(manifest)
            return manifest
    return None


def _is_current(manifest: Manifest, source: Member) -> bool:
    """Returns whether nothing has been written to either store since the backup began."""
    return position_of(source) == (manifest.cluster_id, manifest.v3_revision, manifest.v2_index)


def record_identity(run: Run, source: Member | None = None) -> None:
    """Saves the journal unless it has an identity already and knows the present hosts.

    A cluster that has lost only its journal gets its identity back from its newest backup: that was taken on
    these hosts, under this cluster id, and the data has not gone back since. Hosts that have lost both are
    refused, or their empty backup would become `latest`.
    """
    journal = run.journal
    if journal.identity and journal.hosts == run.cluster.copies.fingerprints:
        return
    source = source or pick(run.members, leader=False)
    status = source.api.v3.status()
    if not journal.identity and (own := [m for m in read_catalogue(run.cluster).good.values() if m.identity]):
        newest = own[-1]
        sign = shortfall(newest, position_of(source))
        if status.cluster_id == newest.cluster_id and not sign:
            newest.give_identity_to(journal)
        elif sign and status.cluster_id in newest.known_ids:  # these hosts have lost their data too
            require_whole(run, [], gone_back_since(newest, sign))
    journal.cluster_ids = journal.cluster_ids or [status.cluster_id]
    run.save()
