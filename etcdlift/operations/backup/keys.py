"""The certificates and keys in an encrypted backup. On the control machine they are plain only in memory."""

import io
import posixpath
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyrage

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster import Client, Cluster, Member
from etcdlift.etcd.tls_files import ca_keys_beside, is_file_setting, token_keys
from etcdlift.hosts import Host, files
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.capture import create
from etcdlift.operations.backup.manifest import Manifest, StoredFile

KEYS = "keys.tar.age"
Keys = dict[str, dict[str, bytes]]  # by host and path


def save_keys(cluster: Cluster, manifest: Manifest, folder: Path) -> None:
    """Adds the members' and the clients' TLS files to the encrypted backup in `folder`."""
    found: Keys = {}

    def read(host: Host, paths: Sequence[str | None]) -> None:
        unique = [posixpath.normpath(path) for path in dict.fromkeys(paths) if path]
        contents = attempt_each(lambda path: files.read_if_present(host, path), unique, 4)
        for path, content in zip(unique, contents, strict=True):
            if isinstance(content, bytes):
                found.setdefault(host.name, {})[path] = content
        if error := next((content for content in contents if isinstance(content, LiftError)), None):
            raise error

    errors = attempt_each(lambda m: read(m.host, _paths_of_member(cluster, m)), cluster.members)
    errors += attempt_each(lambda client: read(client.host, _paths_of_client(client)), cluster.clients)
    named = {cause.partition(": ")[0] for cause in manifest.lacks}
    manifest.lacks += [error.headline for error in errors if error and error.host not in named]
    if found:
        with create(folder / KEYS) as file:
            file.write(seal(found, manifest.recipients))
        manifest.files[KEYS] = StoredFile.of(folder / KEYS)


def _paths_of_member(cluster: Cluster, member: Member) -> list[str | None]:
    launch = member.launch
    given = member.spec.tls
    paths = [given.ca, given.cert, given.key, cluster.spec.etcd.ca_key]
    for settings in (launch.settings, launch.next_start):
        own = {flag: launch.startup.on_host(path) for flag, path in settings.items() if is_file_setting(flag)}
        paths += own.values()
        paths += map(launch.startup.on_host, token_keys(settings))
        paths += [
            key for flag, path in own.items() if flag.endswith("ca-file") for key in ca_keys_beside(path)
        ]
    return paths


def _paths_of_client(client: Client) -> list[str | None]:
    """Returns the files with which the client reaches etcd, where its profile knows them."""
    config = client.config()
    if not (config and client.profile.endpoints):
        return []
    with suppress(Refused):  # its endpoints are not in its config
        named = [vars(endpoints.tls).values() for endpoints in client.profile.endpoints(config)]
        return [client.path_on_host(path) for paths in named for path in paths if path]
    return []


def seal(keys: Mapping[str, Mapping[str, bytes]], recipients: Sequence[str]) -> bytes:
    """Returns an encrypted tar archive, with each file as HOST/PATH."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for host, contents in sorted(keys.items()):
            for path, content in sorted(contents.items()):
                entry = tarfile.TarInfo(f"{host}/{path.lstrip('/')}")
                entry.size = len(content)
                entry.mode = 0o600
                archive.addfile(entry, io.BytesIO(content))
    return bytes(pyrage.encrypt(plain.getvalue(), list(map(pyrage.x25519.Recipient.from_str, recipients))))


def read_keys(cluster: Cluster, manifest: Manifest, folder: Path) -> Keys:
    """Returns the files of a fetched backup. One that is not encrypted has none."""
    if not (folder / KEYS).is_file():
        return {}
    identity = find_identity(cluster.credentials, manifest.recipients, f"the backup {manifest.id}")
    keys: Keys = {}
    try:
        plain = io.BytesIO(pyrage.decrypt((folder / KEYS).read_bytes(), [identity]))
        with tarfile.open(fileobj=plain, mode="r:") as archive:
            for entry in archive:
                host, _, path = entry.name.partition("/")
                if entry.isfile() and (content := archive.extractfile(entry)):
                    keys.setdefault(host, {})[f"/{path}"] = content.read()
    except (pyrage.DecryptError, tarfile.TarError):
        what = f"the backup {manifest.id} is damaged: {KEYS} cannot be decrypted"
        raise Refused(what, advice="choose another from `etcdlift backup --list`") from None
    return keys
