"""Private working folders on the control machine."""

import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from etcdlift.base import AtRisk, LiftError, require_proof
from etcdlift.cluster import Cluster
from etcdlift.proof import NotProved

_THIS_PROCESS = secrets.token_hex(4)
_ABANDONED = 7 * 86400  # seconds after which no run still uses a working folder


@contextmanager
def workspace(cluster: Cluster, parent: Path | None = None) -> Iterator[Path]:
    """Yields a private folder on the control machine, and deletes abandoned ones. That needs the lock."""
    parent = parent or cluster.spec.local_dir
    hosts = cluster.copies.fingerprints
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in () if cluster.is_read_only else parent.glob(".work-*"):
            with suppress(NotProved, FileNotFoundError):
                require_proof(f"delete {other}", partial(_in_use, other, hosts))
                shutil.rmtree(other, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f".work-{hosts[0]}-{_THIS_PROCESS}-", dir=parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise LiftError(
            f"could not work in {parent} on the control machine: {error.strerror}",
            advice="make it writable and free some space, or name another as `state_dir` or `backup.url`",
        ) from None


def _in_use(folder: Path, hosts: Sequence[str]) -> Iterator[AtRisk]:
    """Yields a risk if a run may be using the folder. The lock does not shut out other clusters' runs."""
    words = folder.name.split("-")
    if words[1] in hosts and _THIS_PROCESS not in words:
        return
    if any(time.time() - path.lstat().st_mtime < _ABANDONED for path in (folder, *folder.rglob("*"))):
        yield AtRisk("another run may be working in it", advice="wait for that run")
