"""Takes a wave's keys out of v3, once v2 has them and the clients are back there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from etcdlift.base import AtRisk, Transient
from etcdlift.cluster import pick, serves_v2
from etcdlift.cluster.member import advice_to_serve_v2
from etcdlift.etcd.v3 import FIRST, PAST, V3
from etcdlift.operations.keyspace.back.v2_form import CARRIED
from etcdlift.operations.keyspace.deletion import delete_from_v3
from etcdlift.operations.keyspace.kept import note_kept
from etcdlift.operations.keyspace.leases import revoke_unused
from etcdlift.operations.migration import marks
from etcdlift.operations.rollback.carry import claims_of
from etcdlift.operations.rollback.turn import Turn
from etcdlift.run.run import Change, Run

_ROUNDS = 8  # a batch is skipped if one of its keys expires meanwhile


class RemoveCopy(Change):
    KIND = "remove-copy"
    WORDS = "the deletion of the copy from v3"


@dataclass
class Remains:
    kept: list[bytes] = field(default_factory=list)  # in both stores, since another client may own them
    late: list[bytes] = field(default_factory=list)  # written to v3 after the turn, so v2 lacks that
    revisions: set[int] = field(default_factory=set)  # at which all those were last written


def remove_copy(run: Run, turn: Turn) -> Remains:
    """Deletes the wave's own keys that nobody has written since v2 was verified against them."""
    claims = claims_of(run.cluster, turn.wave, turn.clients_in(run.cluster))
    leases: set[int] = set()  # the copy's; a client's own runs out by itself

    def due(v3: V3, remains: Remains) -> Iterator[Any]:
        for kv in v3.scan(FIRST, PAST, 0, keys_only=True):
            claim = claims.of(kv)
            if kv.mod_revision > turn.revision:
                if claim in CARRIED:
                    remains.late.append(kv.key)
                    remains.revisions.add(kv.mod_revision)
            elif claim == "unsure":
                remains.kept.append(kv.key)
                remains.revisions.add(kv.mod_revision)
            elif claim != "other":
                leases.update([kv.lease] if kv.lease and claims.is_untouched(kv.mod_revision) else [])
                yield kv

    with run.change(RemoveCopy(key=turn.key)):
        marks.remove_mark(run.cluster, turn.before.number)  # there is one wave fewer, whichever went back
        for _ in range(_ROUNDS):
            v3 = pick(run.members, leader=True).api.v3
            kvs = due(v3, remains := Remains())
            if (first := next(kvs, None)) is None:
                revoke_unused(v3, leases)
                note_kept(run.journal, remains.revisions)
                return remains
            delete_from_v3(v3, chain([first], kvs), run.cluster.limits, partial(_unless_v2_is_served, run))
        raise Transient("the keys in v3 keep changing: is a v3 client still running?")


def _unless_v2_is_served(run: Run) -> list[AtRisk]:
    what = "its v2 store is not served, so v3 has the only copy that clients can use"
    return [AtRisk(what, advice_to_serve_v2(m), m.name) for m in run.members if not serves_v2(m)]
