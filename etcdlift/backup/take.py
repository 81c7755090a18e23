"""Takes a backup and proves it by starting it."""

import posixpath
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from etcdlift.backup.capture import DB, capture, create, save_v3
from etcdlift.backup.manifest import Manifest, MemberRecord, StoredFile
from etcdlift.backup.store import BackupStore
from etcdlift.cluster.member import Member
from etcdlift.cluster.quorum import pick
from etcdlift.cluster.scratch import Meanwhile, scratch_etcd
from etcdlift.cluster.session import Session
from etcdlift.concurrency import attempt_each
from etcdlift.errors import LiftError, Transient
from etcdlift.etcd.v3 import Compacted
from etcdlift.remote import files
from etcdlift.remote.host import Host
from etcdlift.state.journal import new_id

_OURS = f".work-{secrets.token_hex(4)}-"


@contextmanager
def workspace(session: Session, parent: Path | None = None) -> Iterator[Path]:
    """A private folder on the control machine. Call it only under the lock."""
    parent = parent or session.spec.local_dir
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in parent.glob(".work-*"):
            if not stale.name.startswith(_OURS):
                shutil.rmtree(stale, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=_OURS, dir=parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise LiftError(f"could not work in {parent} on the control machine: {error.strerror}") from None


def take_backup(
    session: Session,
    reason: str,
    source: Member | None = None,
    prover: Member | None = None,
    meanwhile: Meanwhile = None,
) -> Manifest:
    """By default from a follower, to spare the leader, and proven on that host."""
    store, source = BackupStore.of(session), source or pick(session.members, leader=False)
    with workspace(session, store.local) as folder:
        manifest = _describe(session, source, reason)
        if source.launch.installed >= (3, 6):
            save_v3(source.api.v3.snapshot(), folder / "data" / DB, session.tick)
        else:
            manifest.raft_index = capture(source, folder / "data", session.tick)
        _save_configs(session, folder, manifest)
        stored = filter(Path.is_file, sorted(folder.rglob("*")))
        manifest.files = {str(path.relative_to(folder)): StoredFile.of(path) for path in stored}
        prove(prover or source, folder / "data", manifest, meanwhile)
        store.put(manifest, folder)
    return manifest


def prove(member: Member, data: Path, manifest: Manifest, meanwhile: Meanwhile = None) -> None:
    with scratch_etcd(member, data, meanwhile=meanwhile) as scratch:
        v2_index = None if manifest.v2_index is None else scratch.api.v2.index()
        try:
            v3_keys = scratch.api.v3.count(revision=manifest.v3_revision)
        except Compacted:
            raise Transient("v3 was compacted during the backup") from None
    if (v2_index or 0) < (manifest.v2_index or 0) or v3_keys != manifest.v3_keys:
        raise LiftError(
            f"the backup starts, but with v2 index {v2_index} and {v3_keys} v3 keys, "
            f"where the cluster had {manifest.v2_index} and {manifest.v3_keys}",
            host=member.name,
        )


def member_records(members: Sequence[Member], source: Member) -> dict[str, MemberRecord]:
    """Of those that answer."""
    peer_urls = {entry.ID: list(entry.peerURLs) for entry in source.api.v3.members()}

    def record(member: Member) -> MemberRecord:
        script = f"stat -Lc '%U:%G %u:%g' {quote(member.snap_dir)}"
        named, numbered = member.host.run(script, "look at the data directory").text.split()
        urls = peer_urls.get(member.api.v3.status().member_id, [])
        return MemberRecord(peer_urls=urls, owner=numbered if "UNKNOWN" in named else named)

    found = zip(members, attempt_each(record, members), strict=True)
    return {member.name: record for member, record in found if isinstance(record, MemberRecord)}


def _describe(session: Session, source: Member, reason: str) -> Manifest:
    v2, v3 = source.api.v2, source.api.v3
    status, revision = v3.status(), v3.revision()
    migration = session.journal.migration
    return Manifest(
        id=new_id(),
        cluster=session.spec.name,
        cluster_id=status.cluster_id,
        reason=reason,
        release=str(status.release),
        source=source.name,
        members=member_records(session.members, source),
        v2_index=v2.index() if v2.enabled() else None,
        v3_revision=revision,
        v3_keys=v3.count(revision=revision),
        migration=migration and migration.model_copy(deep=True),
    )


def _save_configs(session: Session, folder: Path, manifest: Manifest) -> None:
    """A host that is down must not prevent a backup of the data, which is when one is needed most."""

    def save(host: Host, paths: list[str]) -> None:
        for path in paths:
            if (content := files.read_if_present(host, path)) is not None:
                with create(folder / config_name(host.name, path)) as file:
                    file.write(content)

    def save_client(number: int) -> None:
        if path := (client := session.clients[number]).config_path:
            save(client.host, [path])
            manifest.client_configs[client.name] = path

    (folder / "configs").mkdir(mode=0o700)
    results = attempt_each(lambda member: save(member.host, member.launch.config_files), session.members)
    results += attempt_each(save_client, range(len(session.clients)))
    results += attempt_each(lambda node: save(session.host(node), [node.config]), session.spec.node_hosts)
    for error in filter(None, results):
        session.operator.say(f"The backup lacks a host's configs: {error.headline}")


def config_name(host: str, path: str) -> str:
    return f"configs/{host}{posixpath.normpath(path)}"
