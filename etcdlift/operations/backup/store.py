"""Where backups are kept: a folder or an fsspec URL. A backup exists once its manifest does."""

import copy
import hashlib
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etcdlift.base import LiftError, Refused, Transient
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.copies import sync_to_disk
from etcdlift.cluster.state.envelope import Damaged, encode
from etcdlift.operations.backup.capture import create
from etcdlift.operations.backup.manifest import NAME, Manifest, Stored

_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{4}")
_HAVE_BUCKETS = {"s3", "gs"}


def store_url(cluster: Cluster) -> str:
    """Returns the folder or URL that holds this cluster's backups."""
    url = cluster.credentials.backup_url or cluster.spec.backup.url
    return f"{url.rstrip('/')}/{cluster.spec.name}" if url else str(cluster.spec.local_dir / "backups")


def is_local(url: str) -> bool:
    """Returns whether the URL is a folder on this machine. One with `::` is a chain of file systems."""
    protocol, separator, _ = url.partition("://")
    return not separator or (protocol in ("file", "local") and "::" not in url)


class BackupStore:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        import fsspec

        self.url = re.sub(r"(?<=://)[^/]*@", "", url.rstrip("/"))  # without a login, for messages
        self._options = options
        with self._reporting("open"):
            self._fs, root = fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
        self._root = root.rstrip("/")
        self.local = Path(self._root) if is_local(url) else None

    @classmethod
    def of(cls, cluster: Cluster) -> "BackupStore":
        return cls(store_url(cluster), cluster.credentials.backup_options)

    @classmethod
    def require_apart(cls, cluster: Cluster) -> None:
        """Raises Refused if the state directory, where a backup is briefly unencrypted, is in the store."""
        own = cls.of(cluster).local
        state = cluster.spec.local_dir
        is_set = cluster.credentials.backup_url or cluster.spec.backup.url
        if own and is_set and state.resolve().is_relative_to(own.parent.resolve()):
            raise Refused(
                f"the state directory {state} is in the backup store {own.parent}, and is not encrypted",
                advice="set `state_dir` to a folder outside the store, and move its files there",
            )

    def below(self, folder: str) -> "BackupStore":
        """Returns the part of the store that lies in that folder."""
        part = copy.copy(self)
        part.url = f"{self.url}/{folder}"
        part._root = f"{self._root}/{folder}"
        part.local = self.local and self.local / folder
        return part

    def sizes(self) -> dict[str, int]:
        """Returns the size of every file, by its path from here."""
        with self._reporting("list"):
            found = self._fs.find(self._root, detail=True)
        return {path.removeprefix(self._root).lstrip("/"): info["size"] for path, info in found.items()}

    def read_file(self, name: str) -> bytes:
        with self._reporting("read"):
            return bytes(self._fs.cat_file(f"{self._root}/{name}"))

    def find(self, name: str) -> tuple["BackupStore", str]:
        """Returns the store and the id for `name`, which is an id, or a backup's folder or URL."""
        if "/" in name:
            parent, own = posixpath.split(name.rstrip("/").removesuffix(f"/{NAME}"))
            return BackupStore(parent or ".", self._options if "://" in name else {}), own
        if name not in self.ids():
            raise Refused(f"there is no backup {name!r} in {self.url}", advice="see `etcdlift backup --list`")
        return self, name

    def ids(self) -> list[str]:
        """Returns the ids of the backups that have a manifest, oldest first."""
        with self._reporting("list"):
            return [name for name in self._folders() if self._fs.exists(f"{self._root}/{name}/{NAME}")]

    def newest_first(self) -> Iterator[Manifest]:
        """Yields the manifests that can be read, and reads each only when it is asked for."""
        for backup in reversed(self._folders()):
            with suppress(Refused):
                yield self.manifest(backup)

    def _folders(self) -> list[str]:
        with self._reporting("list"):
            listing = self._fs.ls(self._root, detail=False) if self._fs.exists(self._root) else []
        names = (posixpath.basename(path.rstrip("/")) for path in listing)
        return sorted(filter(_ID.fullmatch, names))

    def manifest(self, backup: str) -> Manifest:
        with self._reporting("read"):
            if not self._fs.exists(path := f"{self._root}/{backup}/{NAME}"):
                advice = "give an id or a path that `etcdlift backup --list` shows"
                raise Refused(f"there is no backup at {self.url}/{backup}", advice=advice)
            try:
                return Manifest.from_bytes(self._fs.cat_file(path), f"the backup {backup}")
            except Damaged:
                raise _damaged(backup, NAME) from None

    def manifests(self) -> tuple[dict[str, Manifest], list[str]]:
        """Returns the manifests by id, oldest first, and the ids of those that cannot be read."""
        readable = {}
        damaged = []
        for backup in self.ids():
            try:
                readable[backup] = self.manifest(backup)
            except Refused:
                damaged.append(backup)
        return dict(sorted(readable.items(), key=lambda item: item[1].created)), damaged

    def check(self, manifest: Stored) -> None:
        """Raises Refused unless each of the backup's files passes its checksum."""
        with self._reporting("read"):
            self._read(manifest.id, manifest, None)

    def put(self, manifest: Stored, folder: Path) -> None:
        """Stores the files in `folder`, and the manifest last. Uploaded files are read back before that."""
        with create(folder / manifest.FILE) as file:
            file.write(encode(manifest, manifest.FORMAT))
        with self._reporting("write to"):
            if self._fs.exists(f"{self._root}/{manifest.id}/{manifest.FILE}"):
                raise Transient(f"another cluster has just stored a backup as {manifest.id}")
            if self.local:
                for path in (*folder.rglob("*"), folder):
                    sync_to_disk(path)
                if not self.local.exists():
                    self.local.mkdir(mode=0o700)
                    sync_to_disk(self.local.parent)
                folder.rename(self.local / manifest.id)
                sync_to_disk(self.local)
                return
            for name in (*manifest.files, manifest.FILE):
                if name == manifest.FILE:  # it exists from then on, so the other files are checked first
                    self._read(manifest.id, manifest, None)
                target = f"{self._root}/{manifest.id}/{name}"
                if not _HAVE_BUCKETS.intersection(self._fs.protocol):  # there it would make the bucket
                    self._fs.makedirs(posixpath.dirname(target), exist_ok=True)
                self._fs.put_file(str(folder / name), target)

    def fetch(self, backup: str, spare: Path) -> tuple[Manifest, Path]:
        """Checks the backup, and returns its manifest and local folder. A remote one is copied to `spare`."""
        manifest = self.manifest(backup)
        return manifest, self.fetch_files(backup, manifest, spare)

    def fetch_files(self, name: str, manifest: Stored, spare: Path) -> Path:
        """Does the same for a manifest that has been read, and returns only the folder."""
        with self._reporting("read"):
            self._read(name, manifest, None if self.local else spare)
        return self.local / name if self.local else spare

    def delete(self, backup: str) -> None:
        with self._reporting("delete from"):
            self._fs.rm(f"{self._root}/{backup}/{NAME}")
            self._fs.rm(f"{self._root}/{backup}", recursive=True)

    def _read(self, backup: str, manifest: Stored, into: Path | None) -> None:
        for name, expected in manifest.files.items():
            path = f"{self._root}/{backup}/{name}"
            if name.startswith("/") or ".." in name.split("/") or not self._fs.exists(path):
                raise _damaged(backup, name)
            if into:
                with self._fs.open(path, "rb") as source, create(into / name) as target:
                    shutil.copyfileobj(source, target, 1 << 20)
            with (into / name).open("rb") if into else self._fs.open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256")
            if digest.hexdigest() != expected.sha256:
                raise _damaged(backup, name)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except LiftError:
            raise
        except Exception as error:  # each fsspec backend has errors of its own
            advice = "check `backup.url` or the backup store block, and the store's credentials and room"
            if isinstance(error, ImportError):
                advice = "install etcdlift with its s3 extra"
            raise Refused(f"could not {verb} the backup store {self.url}: {error}", advice=advice) from None


def _damaged(backup: str, name: str) -> Refused:
    return Refused(
        f"the backup {backup} is damaged: {name} is missing or fails its checksum",
        advice="choose another from `etcdlift backup --list`",
    )
