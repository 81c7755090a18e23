"""Reads and writes the steps' keys in the live cluster. Each write fails if its key has changed since."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etcdlift.base import each, to_bytes, to_text
from etcdlift.cluster import Cluster, pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.lease_ids import in_generation
from etcdlift.names import as_in_json
from etcdlift.operations.keyspace.deletion import delete_key_from_v2
from etcdlift.operations.keyspace.leases import LeaseBook, generation_of, lease_for
from etcdlift.operations.keyspace.own_leases import record_writes
from etcdlift.operations.keyspace.reconcile import Write, batched
from etcdlift.operations.keyspace.v3_writer import V3Writer
from etcdlift.operations.prefix.pair import State, Store, state_in_v2, state_in_v3
from etcdlift.operations.prefix.steps import Step

_AT_ONCE = 16


class Due(NamedTuple):
    step: Step
    seen: State | None
    target: State | None


def holds(step: Step, state: State | None, target: State | None) -> bool:
    """Returns whether a key that is in `state` needs no write to be as `target` says."""
    if not (state and target):
        return state is target
    if state.is_expiring != target.is_expiring:
        return False
    if step.store == "v2":  # whose answers have U+FFFD for each byte that is not UTF-8
        return to_text(state.value) == as_in_json(to_text(target.value))
    return state.value == target.value


class LiveKeys:
    def __init__(self, cluster: Cluster) -> None:
        self.leader = pick(cluster.members, leader=True)
        self._cluster = cluster
        self._v2 = self.leader.api.v2
        self._v3 = self.leader.api.v3
        self._clock = ServerClock(self.leader.host)
        self._writer = V3Writer(self._v3, self._clock, LeaseBook(), cluster.limits)

    def position(self, store: Store) -> int:
        """Returns the revision or the index, once this member has every acknowledged write."""
        return self._v3.revision() if store == "v3" else self._v2.index()

    def read(self, steps: Sequence[Step]) -> list[State | None]:
        """The steps must be of one store."""
        if steps[0].store == "v2":
            self._v2.index()
            return each(self._read_v2, steps, _AT_ONCE)
        found = self._v3.get_each([step.key for step in steps], 0, self._writer.limits.txn_ops)
        return [None if kv is None else state_in_v3(kv) for kv in found]

    def if_alive(self, states: Sequence[State | None]) -> list[State | None]:
        """Returns the states, with None for each whose life has ended."""
        leases = list({state.lease for state in states if state and state.lease and not state.expires})
        replies = zip(leases, self._v3.leases_left(leases), strict=True)
        ended = {lease for lease, reply in replies if not reply or reply.TTL < 0}
        now = self._clock.now()

        def lives(state: State) -> bool:
            return state.expires > now if state.expires else state.lease not in ended

        return [state if state and lives(state) else None for state in states]

    def write(self, due: Sequence[Due]) -> list[Step]:
        """Returns the steps that failed, since a client was first or a lease has just ended."""
        if due[0].step.store == "v3":
            return list(self._write_v3(due))
        done = each(self._write_v2, due, _AT_ONCE)
        return [one.step for one, is_done in zip(due, done, strict=True) if not is_done]

    def _read_v2(self, step: Step) -> State | None:
        if not step.is_directory:
            node = self._v2.get(to_text(step.key))
            return state_in_v2(node) if node else None
        path = step.key[:-1]
        own = [
            n for n in self._v2.walk(path, recursive=False) if to_bytes(n.path) == path and n.value is None
        ]
        return state_in_v2(own[0]) if own else None

    def _write_v2(self, due: Due) -> bool:
        step, seen, target = due
        path = to_text(step.key).removesuffix("/")
        if target is None:
            assert seen
            return delete_key_from_v2(self._v2, path, None if step.is_directory else seen.modified)
        fields: dict[str, object] = {"dir": "true"} if step.is_directory else {"value": target.value}
        if seen is None:
            fields["prevExist"] = "false"
        elif step.is_directory:  # for which etcd compares no index
            fields["prevExist"] = "true"
        else:
            fields["prevIndex"] = seen.modified
        if target.expires:
            fields["ttl"] = max(1, int(target.expires - self._clock.now()))
        return bool(self._v2.put_if(path, **fields))

    def _write_v3(self, due: Sequence[Due]) -> Iterator[Step]:
        writer = self._writer
        generation = generation_of(self._v3.status())
        now = self._clock.now()
        writes = []
        own_leases = set()
        for step, seen, target in due:
            lease = target.lease if target else 0
            if target and target.expires:
                first = (
                    in_generation(lease, generation) if lease else lease_for(target.expires, now, generation)
                )
                lease = writer.book.place(first)
                own_leases.add(lease)
            writes.append(
                Write(step.key, target.value if target else None, lease, seen.modified if seen else 0)
            )
        writer.book.grant(self._v3, self._clock, own_leases)
        steps = {one.step.key: one.step for one in due}
        batches = list(batched(writes, writer.limits.txn_ops, writer.limits.batch_bytes))
        while batches:  # one key fails its whole transaction, so the others are sent again alone
            again = []
            for batch, revision in writer.commit(batches):
                if revision and any(write.lease in own_leases for write in batch):
                    record_writes(
                        self._cluster.journal, [(0, revision)]
                    )  # so elections do not add to its life
                elif not revision and len(batch) > 1:
                    again += [[write] for write in batch]
                elif not revision:
                    yield steps[batch[0].key]
            batches = again
