"""Where each prefix stands: on v2, moved, or purged."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from etcdlift.base import LiftError, each, to_bytes
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.member import emulates_v2
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.etcd.v2 import V2
from etcdlift.spec.migration import FENCE


@dataclass(frozen=True)
class PrefixStatus:
    """The names are those of `status --json`."""

    prefix: str
    state: Literal["on v2", "moved", "purged"]
    wave: int | None = None


def prefix_statuses(cluster: Cluster, serving: Member | None) -> list[PrefixStatus]:
    """Goes by the journal, and by the top of v2 if `serving`, a member that serves it, lets us read that."""
    waves = cluster.journal.moved_waves
    moved = {root: wave for wave in waves for root in _roots(wave)}
    purged = {root for root, wave in moved.items() if wave.v2_removed}
    if waves:
        on_v2 = set(waves[-1].left)
    else:
        on_v2 = {entry.prefix for entry in cluster.spec.migration.prefixes if entry.policy == "leave"}
    with suppress(LiftError):
        if serving and not emulates_v2(serving):
            v2, doubtful = serving.api.v2, sorted(purged - {"/"})
            # A purge may have been interrupted, or have spared a prefix that is left on v2 again.
            present = each(lambda root: _holds_data(v2, root), doubtful)
            purged -= {root for root, there in zip(doubtful, present, strict=True) if there}
            if not waves:
                top = islice(v2.walk(b"/", recursive=False), MOST_PATHS)
                on_v2 |= {node.path for node in top if node.value != FENCE}
    found = [
        PrefixStatus(root, "purged" if root in purged else "moved", w.number) for root, w in moved.items()
    ]
    found += [PrefixStatus(prefix, "on v2") for prefix in on_v2]
    return sorted(found, key=lambda entry: entry.prefix)


def _roots(wave: Migration) -> list[str]:
    """A wave with too many directories to record, or with single keys only, is shown by its prefixes."""
    return wave.roots if wave.roots not in ([], ["/"]) else wave.scope.prefixes


def _holds_data(v2: V2, path: str) -> bool:
    return "*" not in path and any(node.value != FENCE for node in v2.walk(to_bytes(path), recursive=False))
