"""Gives migrated keys their deadlines back after elections, which have started every lease again.

A lease cannot be shortened, so each key is put again, unchanged, on a new lease for the same deadline.
A lease on which a client has written a key, or which a client keeps alive, is left to that client.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from etcdlift.base import Transient
from etcdlift.cluster.healthy import NEARLY_FULL, quota_of
from etcdlift.etcd import lease_ids
from etcdlift.etcd.v3 import rpc
from etcdlift.operations.keyspace import leases, own_leases
from etcdlift.operations.keyspace.copier import commit, guarded
from etcdlift.operations.keyspace.own_leases import Reading
from etcdlift.operations.keyspace.reconcile import Write, batched
from etcdlift.ranges import includes
from etcdlift.run.run import Change, Run

_ROUNDS = 4
_CHUNK_WRITES, _CHUNK_BYTES = 2000, 8 << 20


class RenewLeases(Change):
    """It needs no undo, since it changes no value and no deadline."""

    KIND = "renew-leases"
    WORDS = "the renewal of leases"


@dataclass
class Renewed:
    keys: int = 0
    expired: int = 0
    without_room: int = 0  # keys that stay late, since etcd is too full to take their puts


def note_taken_over(run: Run) -> None:
    """Records the leases that clients keep alive. After the run's elections they look like all others."""
    record = run.journal.leases
    before = record.model_copy(deep=True)
    reading = Reading(run.cluster)
    reading.recover_revisions()
    taken = reading.kept_alive.union(record.taken_over)
    if not run.journal.open_runs:  # else that run's election explains them, and it has looked before
        doubtful = own_leases.in_doubt(reading.late, reading.clock.now()) - taken
        if doubtful and own_leases.serve_keep_alives(run.members):
            taken |= doubtful
    if not reading.is_current:
        raise Transient("there was an election while the leases were read")
    record.taken_over = sorted(taken.intersection(reading.ids))
    if record != before:
        run.save()


def are_due(run: Run) -> bool:
    """Returns whether a key would outlast its deadline, or this run was interrupted as it saw to that."""
    reading = Reading(run.cluster)
    return bool(run.unfinished(RenewLeases) or not reading.is_current or any(reading.due()))


def renew(run: Run) -> Renewed:
    """Moves the keys off the late leases, and revokes the leases whose deadline has passed."""
    done = Renewed()
    # A run with no other change stays out of the journal, where it would stand in a rollback's way.
    with run.change(RenewLeases()) if run.recorded else nullcontext():
        for _ in range(_ROUNDS):
            reading = Reading(run.cluster)
            if not reading.is_current:
                continue
            reading.begin_writing()
            if _round(run, reading, done) and reading.is_current:
                run.journal.leases.writing_after = None
                run.save()
                return done
        raise Transient("elections or writes keep getting in the way of the new leases")


def _round(run: Run, reading: Reading, done: Renewed) -> bool:
    """Returns False if a key was written meanwhile, and must be looked at again."""
    book = leases.LeaseBook()
    missed = 0
    done.without_room = 0

    def writes() -> Iterator[Write]:
        for lease, kvs in reading.due():
            if lease.deadline <= reading.clock.now():
                leases.revoke(reading.v3, [lease.id])
                done.expired += len(kvs)
                continue
            new = lease_ids.in_generation(lease.id, reading.generation)
            yield from (Write(kv.key, kv.value, book.place(new), kv.mod_revision) for kv in kvs)

    for chunk in batched(writes(), _CHUNK_WRITES, _CHUNK_BYTES):
        if not _has_room(run, reading, chunk):
            done.without_room += len(chunk)
            continue
        book.grant(reading.v3, reading.clock, {write.lease for write in chunk})
        written = _commit(run, reading, book, chunk)
        done.keys += written
        missed += len(chunk) - written
    return not missed


def _has_room(run: Run, reading: Reading, chunk: list[Write]) -> bool:
    """Returns whether etcd takes these puts without coming near its quota, where it stops all writes."""
    needed = reading.v3.status().db_size + 2 * sum(write.size for write in chunk)
    return not reading.v3.alarms() and needed < NEARLY_FULL * min(map(quota_of, run.members))


def _commit(run: Run, reading: Reading, book: leases.LeaseBook, chunk: list[Write]) -> int:
    """Returns how many keys were written. No transaction mixes waves, since each wave owns its revisions."""
    limits = run.cluster.limits
    by_wave = defaultdict[tuple[bool, ...], list[Write]](list)
    for write in chunk:
        by_wave[tuple(includes(wave.revisions, write.seen) for wave in run.journal.moved_waves)].append(write)
    batches = [
        batch for own in by_wave.values() for batch in batched(own, limits.txn_ops, limits.batch_bytes)
    ]
    results = commit(reading.v3, book, batches, (guarded(rpc.TxnRequest(), batch) for batch in batches))
    written = [(write.seen, revision) for batch, revision in results if revision for write in batch]
    own_leases.record_writes(run.journal, written)
    run.save()
    return len(written)
