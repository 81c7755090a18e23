"""Makes a whole backup of one revision, in a working folder, from a backup and its increments."""

import shutil
from pathlib import Path

from etcdlift.base import Refused, counted
from etcdlift.cluster import Cluster
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.capture import create
from etcdlift.operations.backup.encryption import SUFFIX, decrypt
from etcdlift.operations.backup.increments import changes
from etcdlift.operations.backup.increments.chain import Chain, Increment
from etcdlift.operations.backup.increments.placing import not_covered
from etcdlift.operations.backup.increments.rebuild import ENDED_LEASE_TTL, History, rebuild
from etcdlift.operations.backup.manifest import UNWANTED, Manifest
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.workspace import workspace
from etcdlift.run.scratch import DB


def replay(
    cluster: Cluster, store: BackupStore, chain: Chain, base_folder: Path, revision: int, into: Path
) -> tuple[Manifest, list[str]]:
    """Fills `into`, and returns its manifest and what a plan must say of it.

    `store` is that of the increments, and `base_folder` has the backup's checked and plain files.
    """
    base = chain.base
    if not chain.first <= revision <= chain.last:
        raise not_covered([chain], revision)
    is_in_base = revision <= Chain(base).last
    needed = [] if is_in_base else [one for one in chain.increments if one.after < revision]
    snapshot = base_folder / "data" / DB
    with workspace(cluster) as spare:
        files = [(one, _plain_file(cluster, store, chain, one, spare / one.id)) for one in needed]
        for stored in base.files:
            name = stored if (base_folder / stored).exists() else stored.removesuffix(SUFFIX)
            if base_folder / name != snapshot:
                with (base_folder / name).open("rb") as file, create(into / name) as copy:
                    shutil.copyfileobj(file, copy)
        try:
            rebuilt = rebuild(History(snapshot, files), revision, into / "data" / DB, cluster.tick)
        except changes.Unsound as error:
            what = f"the increments of the backup {base.id} do not continue it: {error}"
            advice = f"choose an earlier revision, or the backup alone: `etcdlift restore CLUSTER {base.id}`"
            raise Refused(what, advice=advice) from None
    manifest = base.model_copy(deep=True)
    manifest.id = f"{base.id}@{revision}"
    manifest.v3_revision = revision
    manifest.v3_keys = rebuilt.keys
    manifest.v3_history = (revision, revision)
    manifest.doubts.pop(UNWANTED, None)
    source = f"the backup {base.id}" + (f" and {counted(len(needed), 'increment')}" if needed else "")
    notes = [
        f"v3 is as at revision {revision}, with {counted(rebuilt.keys, 'key')}, from {source}",
        f"v2, the users and the clients' configs are as at {base.when}, when that backup was taken",
    ]
    if rebuilt.on_ended_leases:
        keys = counted(rebuilt.on_ended_leases, "key")
        notes.append(
            f"the leases of {keys} have ended, and their TTLs with them: they get {ENDED_LEASE_TTL} s"
        )
    return manifest, notes


def _plain_file(
    cluster: Cluster, store: BackupStore, chain: Chain, increment: Increment, spare: Path
) -> Path:
    """Checks the increment's file, and returns it decrypted."""
    try:
        folder = store.fetch_files(increment.id, increment, spare)
    except Refused as refusal:
        if "is damaged" not in refusal.what:
            raise
        whole = chain.increments[: chain.increments.index(increment)]
        raise Chain(chain.base, whole, f"the increment {increment.id} fails its checksum").broken() from None
    if not increment.recipients:
        return folder / changes.FILE
    identity = find_identity(cluster.credentials, increment.recipients, f"the increment {increment.id}")
    decrypt(increment, folder, spare, identity, cluster.tick)
    return spare / changes.FILE
