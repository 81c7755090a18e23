"""Which v3 keys go back to v2, and the path and value that each has there."""

import base64
from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import quote_plus

from etcdlift.base import to_text
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.names import ancestors, covers, is_utf8
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.path_set import PathSet
from etcdlift.spec.migration import FENCES

# own: it moves to v2. unsure: it may be another v3 client's, so v2 gets it and v3 keeps it too.
# lock: the application makes it again under its own lease. other: it is not touched.
Claim = Literal["own", "unsure", "lock", "other"]
CARRIED = ("own", "unsure")
PROTOBUF = "is a Kubernetes object in protobuf, and the v2 backend reads only JSON"

_FENCES = [fence.encode() for fence in FENCES]
_DEEPEST = 4900  # segments; at 5,000 etcd cannot read its own snapshot
_LONGEST_NAME = 300_000  # escaped, it must fit into the megabyte that Go allows a request's head
_LARGEST_FORM = (10 << 20) - 1000  # Go reads no larger form


class Claims:
    def __init__(
        self, wave: Migration, policies: Policies, prefixes: Sequence[str], kept_out: Sequence[str] = ()
    ) -> None:
        """`policies` are the cluster's, and `prefixes` those that the wave's applications call their own.

        Keys under the prefixes `kept_out` stay in v3.
        """
        assert wave.seal
        self.cut_at = wave.seal.revision
        self._as_moved = policies.as_moved_by(wave).within(~PathSet((prefix, True) for prefix in kept_out))
        # What the wave skipped has no copy, so its absence from v3 is no delete.
        self.policies = self._as_moved.within(~PathSet(wave.skipped))
        self._wave, self._ledger, self._shared = wave, Ledger(wave), set(wave.shared)
        self._prefixes = prefixes
        self.roots = set(wave.roots)  # the outermost directories that moved

    def of(self, kv: Any) -> Claim:
        """Needs only the key and its metadata, not its value."""
        key = to_text(kv.key)
        entry = self.policies.policy(key)
        if entry.policy in ("skip", "leave"):
            skipped = self._as_moved.policy(key).policy == "skip"
            is_new = kv.create_revision > self.cut_at
            return "lock" if skipped and kv.lease and is_new and self._is_declared(key) else "other"
        if entry.transform and kv.lease and key.endswith(f"/{kv.lease:x}"):
            return "lock"  # Vault names the key of a lock after its lease
        if kv.create_revision <= self.cut_at:
            if self._wave.strategy == "rebuild" or self._ledger.owns(kv.create_revision):
                return "own"
            # It was in v3 before the copy, and may have been in v2 as well.
            may_be_missed = not self.is_untouched(kv.mod_revision) or self._wave.v2_removed
            return "unsure" if may_be_missed and self._is_in_moved_directory(key) else "other"
        shared = f"/{key.split('/')[1]}" in self._shared or len(self._shared) >= MOST_PATHS
        return "own" if not shared and self._is_in_moved_directory(key) else "unsure"

    def is_untouched(self, revision: int) -> bool:
        """Returns whether a key of this revision is as at the cut-over, but for a lease that we renewed."""
        return revision <= self.cut_at or self._ledger.owns(revision)

    def is_in_v2_already(self, kv: Any) -> bool:
        """Returns whether the key is still the copy of one that v2 has kept."""
        return self.is_untouched(kv.mod_revision) and not self._wave.v2_removed

    def form(self, kv: Any) -> tuple[str, bytes]:
        """Returns the v2 path and value, with the prefix's transform reversed."""
        key = to_text(kv.key)
        if not self.policies.policy(key).transform:
            return key, kv.value
        folder, _, name = key.rpartition("/")
        return f"{folder}/.{name}", base64.b64encode(kv.value)

    def _is_declared(self, key: str) -> bool:
        return any(covers(prefix, key) for prefix in self._prefixes if prefix != "/")

    def _is_in_moved_directory(self, key: str) -> bool:
        return not self.roots.isdisjoint(ancestors(key)) or self._is_declared(key)


def why_unfit(path: str, value: bytes) -> str | None:
    """Returns why v2 cannot hold this key, if it cannot. The reason completes a sentence about the key."""
    parts = path.split("/")[1:]
    if value.startswith(b"k8s\0"):
        return PROTOBUF
    if value.startswith(b"k8s:enc:"):
        return "is encrypted by Kubernetes, which its v2 backend cannot read"
    if not {"", ".", ".."}.isdisjoint(parts):
        return "has an empty segment, `.` or `..` in its name, which v2 would drop"
    if not is_utf8(path):
        return "has a name that is not UTF-8"
    if not (value.isascii() or is_utf8(to_text(value))):
        return "has a value that is not UTF-8"
    if len(parts) > _DEEPEST or len(path.encode()) > _LONGEST_NAME:
        return "has a name that is too long for v2"
    if len(value) * 3 > _LARGEST_FORM and len(quote_plus(value)) > _LARGEST_FORM:
        return "has a value that is too large for a v2 request"
    return "has the value that marks a fence in v2" if value in _FENCES else None
