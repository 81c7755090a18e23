"""Takes a wave's keys out of v3, once v2 has them and the clients are back there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from etcdlift.base import AtRisk, Transient
from etcdlift.cluster import serves_v2
from etcdlift.etcd.v3 import FIRST, PAST, V3
from etcdlift.operations.keyspace.deletion import remove_wave
from etcdlift.operations.keyspace.ownership import COPIED_BACK
from etcdlift.operations.migration import marks
from etcdlift.operations.migration.kept import mark_kept
from etcdlift.operations.migration.undo import v2_is_off
from etcdlift.operations.rollback.copy_back import claims_of
from etcdlift.operations.rollback.return_outage import ReturnToV2
from etcdlift.run.run import Change, Run


class RemoveCopy(Change):
    KIND = "remove-copy"
    WORDS = "the deletion of the copy from v3"


@dataclass
class Remains:
    kept: list[bytes] = field(default_factory=list)  # in both stores, since another client may own them
    late: list[bytes] = field(default_factory=list)  # written to v3 after the return to v2, so v2 lacks that
    revisions: set[int] = field(default_factory=set)  # at which all those were last written


def remove_copy(run: Run, returned: ReturnToV2) -> Remains:
    """Deletes the wave's own keys that nobody has written since v2 was verified against them."""
    claims = claims_of(run.cluster, returned.wave, returned.clients_in(run.cluster))
    remains = Remains()

    def due(v3: V3) -> Iterator[Any]:
        nonlocal remains
        remains = Remains()
        for kv in v3.scan(FIRST, PAST, 0, keys_only=True):
            claim = claims.of(kv)
            if kv.mod_revision > returned.revision:
                if claim in COPIED_BACK:
                    remains.late.append(kv.key)
                    remains.revisions.add(kv.mod_revision)
            elif claim == "unsure":
                remains.kept.append(kv.key)
                remains.revisions.add(kv.mod_revision)
            elif claim != "other":
                yield kv

    def find(v3: V3) -> Iterator[Any] | None:
        kvs = due(v3)
        first = next(kvs, None)
        return None if first is None else chain([first], kvs)

    def risks() -> list[AtRisk]:
        return [v2_is_off(member) for member in run.members if not serves_v2(member)]

    with run.change(RemoveCopy(key=returned.key)):
        marks.remove_mark(run.cluster, returned.before.number)  # there is one wave fewer, whichever went back
        if not remove_wave(run.cluster, claims, find, risks):
            raise Transient("the keys in v3 keep changing: is a v3 client still running?")
        mark_kept(run.cluster, remains.revisions)
    return remains
