"""Opens the backup that a copy is made from, and takes the real members' addresses out of its data."""

import re
import shutil
from pathlib import Path

from etcdlift.base import LiftError, Refused
from etcdlift.cluster import Cluster
from etcdlift.etcd import records, snap
from etcdlift.etcd.v2_store import split_membership
from etcdlift.etcd.wal import Decoder, WalWriter
from etcdlift.hosts.files import pieces
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.capture import create
from etcdlift.operations.backup.catalogue import read_catalogue, read_without_hosts
from etcdlift.operations.backup.encryption import decrypt
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.backup.store import BackupStore
from etcdlift.run.disk_room import require_room
from etcdlift.run.scratch import WAL

# In the log a member is JSON, and in a snapshot JSON within a JSON string.
_PEER_URL = re.compile(rb'(?P<quote>\\?")(?P<url>(?:https?|unixs?)://[^"\\]*)(?P=quote)')
_ROOM_FOR_A_MEMBER = 700 << 20  # its logs, with those that are set aside, and its programs
_COPIES_ON_A_MEMBER = 6  # old data, new data and a scratch etcd's, each with v2 and v3


def find_backup(cluster: Cluster, name: str) -> tuple[BackupStore, Manifest]:
    """Returns the backup with that id, folder or URL. Only `latest` asks the hosts, for their journal."""
    if name == "latest":
        try:
            _ = cluster.journal
        except LiftError:
            name = read_without_hosts(cluster).latest()
        else:
            name = read_catalogue(cluster).latest()
    store, backup = BackupStore.of(cluster).find(name)
    manifest = store.manifest(backup).model_copy(update={"id": backup})
    if manifest.cluster != cluster.spec.name:
        raise Refused(
            f"the backup {backup} is of the cluster {manifest.cluster!r}, not {cluster.spec.name!r}",
            advice="give that cluster's file, or a backup that `etcdlift backup --list` shows",
        )
    return store, manifest


def open_backup(cluster: Cluster, store: BackupStore, manifest: Manifest, place: Path) -> Fetched:
    """Puts the backup's files under `place`, checked and decrypted, with no real peer URL in its data."""
    _require_room(place, manifest.size, len(cluster.members))
    folder = place / "backup"
    download = place / "download"
    if manifest.recipients:
        identity = find_identity(cluster.credentials, manifest.recipients, f"the backup {manifest.id}")
        BackupStore.require_apart(cluster)
        decrypt(manifest, store.fetch(manifest.id, download)[1], folder, identity, cluster.tick)
        shutil.rmtree(download, ignore_errors=True)
    elif (stored := store.fetch(manifest.id, folder)[1]) != folder:
        for name in manifest.files:
            with (stored / name).open("rb") as source, create(folder / name) as copy:
                shutil.copyfileobj(source, copy)
    disconnect(folder / "data")
    return Fetched(manifest, folder)


def _require_room(place: Path, size: int, members: int) -> None:
    needed = 3 * size + members * (_COPIES_ON_A_MEMBER * size + _ROOM_FOR_A_MEMBER)

    def describe(free: int) -> str:
        return f"{place.parent} has {free // 10**6:,} MB free, and a copy needs about {needed // 10**6:,} MB"

    require_room(None, place, needed, describe, "free that much, or choose another disk with `state_dir`")


def disconnect(data: Path) -> None:
    """Replaces the members' URLs in a backup's v2 snapshot and log. An etcd on that data would dial them."""
    replace = _Nowhere()
    for path in data.glob("member/snap/*.snap"):
        store, metadata = snap.split(path.read_bytes())
        membership, rest = split_membership(store)
        path.write_bytes(snap.join(replace(membership) + rest, metadata))
    if not (data / WAL).exists():
        return
    decoder = Decoder()
    new = (data / WAL).with_suffix(".new")
    with create(new) as file:
        log = WalWriter(file)
        for record in (record for piece in pieces(data / WAL) for record in decoder.feed(piece)):
            if record.type != records.CRC:
                message = _MESSAGES[record.type].FromString(record.data)
                if record.type == records.ENTRY and message.type != records.NORMAL:
                    message.data = replace(message.data)
                log.write(record.type, message)
    new.replace(data / WAL)


_MESSAGES = {
    records.METADATA: records.Identity,
    records.ENTRY: records.Entry,
    records.STATE: records.HardState,
    records.SNAPSHOT: records.SnapshotMark,
}


class _Nowhere:
    """Gives each URL the name of a Unix socket that does not exist, padded so that no length changes.

    Different URLs get different names, since etcd turns down a member whose URL another has.
    """

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def __call__(self, json: bytes) -> bytes:
        return _PEER_URL.sub(self._replace, json)

    def _replace(self, found: re.Match[bytes]) -> bytes:
        number = self._numbers.setdefault(found["url"], len(self._numbers) + 1)
        new = b"%sunix://x:%d%s" % (found["quote"], number, found["quote"])
        if len(new) > len(found[0]):
            raise LiftError(f"cannot take the URL {found['url'].decode()} out of the copy")
        return new.ljust(len(found[0]))
