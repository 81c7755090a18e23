"""Fetches a backup and puts its data on every member, for a restore or for a rollback past a hop."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etcdlift.base import LiftError, Refused, Release, counted, each
from etcdlift.cluster import Cluster, Member, differences, serves_v2
from etcdlift.cluster.stored_v2 import v2_data_in
from etcdlift.etcd import records, v2_store, v3_file
from etcdlift.etcd.gates import V2_GONE, V2_OFF_BY_DEFAULT
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v3 import Compacted
from etcdlift.etcd.wal import Decoder
from etcdlift.hosts.files import pieces
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.catalogue import in_history, read_catalogue
from etcdlift.operations.backup.encryption import decrypt
from etcdlift.operations.backup.increments.chain import read_chain, store_of
from etcdlift.operations.backup.increments.replayed import replay
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.workspace import workspace
from etcdlift.run import served, stage_data, swap_data
from etcdlift.run.run import Run
from etcdlift.run.scratch import DB, DUMPING, WAL, scratch_etcd, write_v2_store
from etcdlift.run.served import Numbers
from etcdlift.run.stage_data import MemberRecord
from etcdlift.run.swap_data import is_swapping
from etcdlift.spec.formats.spelling import is_true

_MOMENT = re.compile(r"(?P<backup>[^/@]+)@(?P<revision>[1-9][0-9]{0,17})")
_STAGED = "staged"  # in the run's target: the revision at which the staged data starts, and its keys


@dataclass(frozen=True)
class Fetched:
    """A backup whose files are local, have passed their checksums, and are not encrypted any more."""

    manifest: Manifest
    folder: Path
    notes: Sequence[str] = field(default=(), kw_only=True)  # if it was made of one revision: what it holds
    file: Path | None = None  # the plain v3 snapshot that it was made of


def fetch(cluster: Cluster, name: str, *, any_owner: bool = False, revision: int = 0) -> Fetched:
    """Returns the backup with that id, folder or URL. `latest` is this cluster's newest, with its increments.

    With `revision`, or for a name of the form ID@REVISION, its v3 store is that of this revision.
    Raises Refused if it is damaged, if no identity opens it, or if it is another cluster's and `any_owner`
    is not set.
    """
    if name == "latest":
        name = _latest_with_increments(cluster)
    if moment := _MOMENT.fullmatch(name):
        name = moment["backup"]
        revision = revision or int(moment["revision"])
    store, backup = BackupStore.of(cluster).find(name)
    fetched = _open(cluster, store, backup, cluster.closing.enter_context(workspace(cluster)))
    if fetched.manifest.cluster != cluster.spec.name:
        raise Refused(
            f"the backup {backup} is of the cluster {fetched.manifest.cluster!r}, not {cluster.spec.name!r}",
            advice="to restore it onto these hosts all the same, use that name in the cluster file",
        )
    if not (any_owner or in_history(fetched.manifest, cluster.journal)):
        raise Refused(
            f"the backup {backup} is another cluster's: it was {fetched.manifest.origin}",
            advice="set `backup.url` to the store that this cluster used, or use `etcdlift restore`",
        )
    if not revision:
        return fetched
    chain = read_chain(store, fetched.manifest, backup)
    folder = cluster.closing.enter_context(workspace(cluster))
    manifest, notes = replay(cluster, store_of(store, backup), chain, fetched.folder, revision, folder)
    return Fetched(manifest, folder, notes=notes)


def _latest_with_increments(cluster: Cluster) -> str:
    catalogue = read_catalogue(cluster)
    chain = read_chain(BackupStore.of(cluster), catalogue.readable[catalogue.latest()])
    if chain.fault:
        raise chain.broken()
    return f"{chain.base.id}@{chain.last}" if chain.increments else chain.base.id


def require_decryptable(cluster: Cluster, name: str) -> None:
    """Raises if the backup is encrypted, and could not be decrypted here to its last byte."""
    store, backup = BackupStore.of(cluster).find(name)
    if store.manifest(backup).recipients:
        with workspace(cluster) as spare:
            _open(cluster, store, backup, spare)


def _open(cluster: Cluster, store: BackupStore, backup: str, spare: Path) -> Fetched:
    if not (recipients := store.manifest(backup).recipients):
        return Fetched(*store.fetch(backup, spare))
    identity = find_identity(cluster.credentials, recipients, f"the backup {backup}")
    BackupStore.require_apart(cluster)
    with workspace(cluster) as download:
        manifest, folder = store.fetch(backup, download)
        decrypt(manifest, folder, spare, identity, cluster.tick)
    return Fetched(manifest, spare)


def member_record(run: Run, member: Member, backup: Fetched, keep_peer_urls: bool = False) -> MemberRecord:
    """Returns the peer URLs and owner to restore with. Raises unless this host can take the backup."""
    staged = is_swapping(run, backup.manifest.id)
    require_can_take(member, backup, cut_over=bool(run.journal.moved_waves), staged=staged)
    known = backup.manifest.members.get(member.name)
    then = list(known.peer_urls) if known else []
    is_own = in_history(backup.manifest, run.journal)
    urls = then if then and keep_peer_urls else _peer_urls(member, then, is_own)
    return MemberRecord(peer_urls=urls, owner=known.owner if known else f"{member.launch.user}:")


def _peer_urls(member: Member, then: list[str], own_backup: bool) -> list[str]:
    """Returns the peer URLs to restore with. Raises Refused if the backup and the config disagree.

    The host may have a new address, or its config may be out of date, and only the operator knows which.
    """
    if member.spec.peer_url:
        return [member.spec.peer_url]
    now = list(filter(None, member.launch.configured.get("initial-advertise-peer-urls", "").split(",")))
    if then and now and set(then).isdisjoint(now):
        what = f"its peer URL was {then[0]} in the backup, and is {now[0]} in its config"
        raise Refused(what, host=member.name, advice="set `peer_url` for it to the one that is right")
    if not (now or (then and own_backup)):
        raise Refused("its peer URL is not known", host=member.name, advice="set `peer_url` for it")
    return then or now


def stage_on_members(
    run: Run, members: Sequence[Member], backup: Fetched, *, keep_peer_urls: bool = False
) -> None:
    """Restores the backup beside each member's data, with that member's programs. etcd may be running.

    Both stores get a number above all that was served, so that every watcher is told to list again.
    """
    manifest = backup.manifest
    data = backup.folder / "data"
    found = each(lambda member: member_record(run, member, backup, keep_peer_urls), members)
    by_host = {member.name: record for member, record in zip(members, found, strict=True)}
    keeps_v2 = members[0].launch.installed < V2_GONE
    has_v2 = keeps_v2 and bool(manifest.raft_index)
    with workspace(run.cluster) as folder:
        store = folder / "v2.json"
        before = served.note(run)
        revision = v3_file.revision_of(data / DB)
        with scratch_etcd(members[0], data, DUMPING) as scratch:
            keys = scratch.api.v3.count(revision=min(revision, scratch.api.v3.revision()))
            if has_v2:
                write_v2_store(members[0], scratch, manifest.raft_index, store)
        in_backup = Numbers(v2=manifest.v2_index or 0, v3=revision)
        start = served.choose_start(run, in_backup, before, manifest.migration)
        run.record.target[_STAGED] = {"revision": start.v3, "keys": keys}
        v3_file.copy_with_revision(data / DB, folder / "db", start.v3)
        stage_data.stage(run, members, manifest.id, folder / "db", by_host)

        def raised_store(empty: bytes) -> Path:
            if not has_v2:
                store.write_bytes(empty)
            v2_store.raise_index(store, start.v2)
            return store

        if keeps_v2:
            stage_data.graft_v2(members, raised_store)


def require_restored(cluster: Cluster, manifest: Manifest) -> None:
    """Raises unless the members agree with each other, and hold what was staged."""
    problems = differences(cluster.members)
    swapping = [run for run in cluster.journal.open_runs if run.find(swap_data.SwapData, key=manifest.id)]
    staged = {"revision": manifest.v3_revision, "keys": manifest.v3_keys}  # as in a rehearsal's copy
    if swapping:
        staged = swapping[-1].target.get(_STAGED, staged)
    for member in cluster.members:
        v2 = member.api.v2
        v3 = member.api.v3
        if v3.revision() < staged["revision"]:
            problems.append(f"{member.name} is at v3 revision {v3.revision()}, below {staged['revision']}")
        else:
            with suppress(Compacted):  # by clients that were started during an interruption
                if (keys := v3.count(revision=staged["revision"])) != staged["keys"]:
                    problems.append(f"{member.name} has {counted(keys, 'v3 key')}, not {staged['keys']}")
        if manifest.v2_index and serves_v2(member) and v2.index() < manifest.v2_index:
            problems.append(f"{member.name} is at v2 index {v2.index()}, below {manifest.v2_index}")
    if problems:
        raise LiftError(f"the restored cluster is not what the backup held: {'; '.join(problems)}")


def require_can_take(member: Member, backup: Fetched, *, cut_over: bool, staged: bool = False) -> None:
    """Raises if the member could not read the backup, would drop or hide its v2 keys, or would be full.

    `cut_over` says whether the cluster's clients have been moved to v3 by now, and `staged` whether the
    member has been given the backup already.
    """
    launch = member.launch
    manifest = backup.manifest
    stage_data.require_fit(member, staged=staged)
    if launch.installed.series < Release.parse(manifest.release).series:
        installed = launch.installed
        what = f"the backup is from etcd {manifest.release}, which the installed {installed} cannot read"
        raise Refused(what, host=member.name, advice="install that release, or choose an older backup")
    if launch.installed >= V2_GONE:
        _require_no_v2_data(member, backup.folder / "data")
    elif not is_true(launch.configured.get("enable-v2", str(launch.installed < V2_OFF_BY_DEFAULT))):
        moved = manifest.moved
        if manifest.v2_index and (moved.left if moved else cut_over or not manifest.v3_keys):
            what = "the backup's data is in v2, which this member would not serve"
            raise Refused(what, host=member.name, advice="set enable-v2 to true in its config")
    size = (backup.folder / "data" / DB).stat().st_size
    quota = Limits.of([launch.configured]).quota
    if size >= quota:
        raise Refused(
            f"the backup's database has {size} bytes and the quota is {quota}, so etcd would take no writes",
            host=member.name,
            advice="raise quota-backend-bytes in its config; no restart is needed before the restore",
        )


def _require_no_v2_data(member: Member, data: Path) -> None:
    if not (data / WAL).exists():
        return
    snapshot = (piece for path in data.glob("member/snap/*.snap") for piece in pieces(path))
    if (found := v2_data_in(snapshot, log_entries(data / WAL))).roots:
        raise Refused(
            f"the backup holds v2 data, which etcd {member.launch.installed} would drop: {found.names}",
            host=member.name,
            advice="install 3.5 with enable-v2, or choose a backup that was taken after v2 was purged",
        )


def log_entries(log: Path) -> Iterator[Any]:
    """Yields the raft entries in a backup's log."""
    decoder = Decoder()
    for piece in pieces(log):
        for record in decoder.feed(piece):
            if record.type == records.ENTRY:
                yield records.Entry.FromString(record.data)
