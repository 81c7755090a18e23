"""Encrypts and decrypts a backup's files with age, each as a stream.

pyrage's `encrypt_file` and `decrypt_file` are not used. They stream too, but stop every other thread until
they end, the lock's heartbeat among them.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyrage

from etcdlift.base import LiftError, Refused
from etcdlift.operations.backup.capture import Tick, create
from etcdlift.operations.backup.keys import KEYS
from etcdlift.operations.backup.manifest import Stored, StoredFile

SUFFIX = ".age"
Write = Callable[[bytes], object]


def encrypt(manifest: Stored, plain: Path, into: Path, tick: Tick) -> None:
    """Moves the manifest's files from `plain` to `into`, encrypted to its recipients, and lists them anew.

    Each is also encrypted to a key that lives only in this call. With that it is decrypted again, which shows
    that it holds what was proven, though none of the recipients' identities is here.
    """
    own = pyrage.x25519.Identity.generate()
    recipients = [*map(pyrage.x25519.Recipient.from_str, manifest.recipients), own.to_public()]
    stored = {}
    for name, proven in manifest.files.items():
        target = into / f"{name}{SUFFIX}"
        digest = hashlib.sha256()
        with create(target) as file:
            encrypted = _stream(pyrage.encrypt_io, plain / name, file.write, recipients, tick)
        decrypted = encrypted and _stream(pyrage.decrypt_io, target, digest.update, [own], tick)
        if not decrypted or digest.hexdigest() != proven.sha256:
            raise LiftError(
                f"{name} does not decrypt to what was encrypted, so the backup is not stored",
                advice="run it again; if that fails too, check the control machine's disk and memory",
            )
        stored[f"{name}{SUFFIX}"] = StoredFile.of(target)
        (plain / name).unlink()
    manifest.files = stored


def decrypt(manifest: Stored, folder: Path, into: Path, identity: Any, tick: Tick) -> None:
    """Writes the files in `folder` to `into`, as an unencrypted backup has them. Raises if one is damaged.

    The certificates and keys stay encrypted, since a kill would leave them on this machine's disk.
    """
    for name in manifest.files:
        if name == KEYS:
            with create(into / name) as file:
                file.write((folder / name).read_bytes())
            continue
        with create(into / name.removesuffix(SUFFIX)) as file:
            if not _stream(pyrage.decrypt_io, folder / name, file.write, [identity], tick):
                raise Refused(
                    f"the backup {manifest.id} is damaged: {name} cannot be decrypted",
                    advice="choose another from `etcdlift backup --list`",
                )


@dataclass
class _Ends:
    """The reader and the writer of one call to pyrage. It keeps what they raise.

    pyrage turns such an error into one of its own, and drops it altogether if it comes from the last write.
    """

    source: BinaryIO
    sink: Write
    tick: Tick
    error: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            self.tick()
            return self.source.read(size)
        except BaseException as error:
            self.error = error
            raise

    def write(self, data: bytes) -> int:
        try:
            self.sink(data)
        except BaseException as error:
            self.error = error
            raise
        return len(data)


def _stream(cipher: Callable[..., None], source: Path, write: Write, keys: Sequence[Any], tick: Tick) -> bool:
    """Passes `source` through `cipher` to `write`. Returns False if age rejects it."""
    with source.open("rb") as file:
        ends = _Ends(file, write, tick)
        accepted = True
        try:
            cipher(ends, ends, keys)
        except (pyrage.EncryptError, pyrage.DecryptError, OSError):
            accepted = False
    if ends.error:
        raise ends.error
    return accepted
