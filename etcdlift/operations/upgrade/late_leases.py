"""Gives migrated keys their deadlines back after restarts, whose elections have started every lease again.

A lease cannot be shortened, so each key is put again, unchanged, on a new lease for the same deadline.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from etcdlift.base import Transient
from etcdlift.base.ranges import merged
from etcdlift.cluster import pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd import lease_ids
from etcdlift.etcd.v3 import FIRST, PAST, V3, rpc
from etcdlift.keyspace import leases
from etcdlift.keyspace.copier import commit, guarded
from etcdlift.keyspace.ledger import Ledger
from etcdlift.keyspace.reconcile import Write, batched
from etcdlift.operations.hops.member_upgrade import upgrades_in
from etcdlift.steps.member_restart import ConfigureEtcd
from etcdlift.steps.run import Change, Run

_ROUNDS = 4
_CHUNK_WRITES, _CHUNK_BYTES = 2000, 8 << 20
_LONGEST_COPY = 7 * 86400  # seconds


class RenewLeases(Change):
    """It needs no undo, since it changes no value and no deadline."""

    KIND = "renew-leases"


@dataclass
class Renewed:
    keys: int = 0
    expired: int = 0


def are_due(run: Run) -> bool:
    """Returns whether this run has restarted a member for a config or a release, and keys have moved."""
    restarts = run.record.all_of(ConfigureEtcd) or upgrades_in(run.record)
    return bool(restarts and run.journal.moved_waves)


def is_late(lease: int, granted: int, left: int, now: float, copied_at: float) -> bool:
    """Returns whether the lease is one of the copy's, and will now outlast its deadline.

    etcd may give a client an id with our tag. Only ours also has a deadline that fits its TTL.
    """
    deadline = lease_ids.deadline_of(lease)
    ours = lease_ids.has_deadline(lease) and copied_at - _LONGEST_COPY < deadline - granted < now + 1
    return ours and now + left > deadline + 1


def renew(run: Run) -> Renewed:
    done = Renewed()
    with run.change(RenewLeases()):
        for _ in range(_ROUNDS):
            leader = pick(run.members, leader=True)
            v3, clock = leader.api.v3, ServerClock(leader.host)
            generation = leases.generation_of(v3.status())
            all_moved = _round(run, v3, clock, generation, done)
            if all_moved and leases.generation_of(v3.status()) == generation:
                return done
        raise Transient("elections or writes keep getting in the way of the new leases")


def _round(run: Run, v3: V3, clock: ServerClock, generation: int, done: Renewed) -> bool:
    """Returns False if a key was written meanwhile, and must be looked at again."""
    keys, limits = defaultdict[int, list[bytes]](list), run.cluster.limits
    for kv in v3.scan(FIRST, PAST, 0, keys_only=True):
        if lease_ids.has_deadline(kv.lease):
            keys[kv.lease].append(kv.key)
    began, now = run.journal.moved_waves[0].copied_at, clock.now()
    readings = zip(keys, v3.leases_left(keys), strict=True)
    late = [lease for lease, got in readings if got and is_late(lease, got.grantedTTL, got.TTL, now, began)]
    over = {lease for lease in late if lease_ids.deadline_of(lease) <= now}
    leases.revoke(v3, over)
    done.expired += sum(len(keys[lease]) for lease in over)
    book, moving, missed = leases.LeaseBook(), set(late) - over, 0
    due = [key for lease in sorted(moving, key=lease_ids.deadline_of) for key in keys[lease]]

    def writes() -> Iterator[Write]:
        for kv in v3.get_each(due, 0, limits.txn_ops):
            if kv is not None and kv.lease in moving:
                lease = lease_ids.for_deadline(lease_ids.deadline_of(kv.lease), generation)
                if lease != lease_ids.first_sibling(kv.lease):  # else it is as short as etcd allows
                    yield Write(kv.key, kv.value, book.place(lease), kv.mod_revision)

    for chunk in batched(writes(), _CHUNK_WRITES, _CHUNK_BYTES):
        book.grant(v3, clock, {write.lease for write in chunk})
        written = _commit(run, v3, book, chunk)
        done.keys, missed = done.keys + written, missed + len(chunk) - written
        run.cluster.tick()
    return not missed


def _commit(run: Run, v3: V3, book: leases.LeaseBook, chunk: list[Write]) -> int:
    """Returns how many keys were written. One that a wave's copy wrote last stays that copy's own."""
    waves, limits, written = run.journal.moved_waves, run.cluster.limits, 0
    ledgers, by_wave = list(map(Ledger, waves)), defaultdict[int | None, list[Write]](list)
    for write in chunk:
        by_wave[next((n for n, ledger in enumerate(ledgers) if ledger.owns(write.seen)), None)].append(write)
    for number, own in by_wave.items():
        batches = list(batched(own, limits.txn_ops, limits.batch_bytes))
        for batch, revision in commit(v3, book, batches, (guarded(rpc.TxnRequest(), b) for b in batches)):
            written += len(batch) if revision else 0
            if revision and number is not None:
                waves[number].revisions = merged([*waves[number].revisions, (revision, revision)])
    run.save()
    return written
