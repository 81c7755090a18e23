"""Gives migrated keys their deadlines back after elections, which have started every lease again.

A lease cannot be shortened, so each key is put again, unchanged, on a new lease for the same deadline.
A lease on which a client has written a key, or which a client keeps alive, is left to that client.
"""

from collections.abc import Iterator
from contextlib import nullcontext

from etcdlift.base import Transient
from etcdlift.cluster.healthy import NEARLY_FULL, quota_of
from etcdlift.etcd import lease_ids
from etcdlift.operations.keyspace import own_leases
from etcdlift.operations.keyspace.deletion import expire_if_overdue
from etcdlift.operations.keyspace.leases import LeaseBook
from etcdlift.operations.keyspace.own_leases import Reading
from etcdlift.operations.keyspace.reconcile import Write
from etcdlift.operations.keyspace.v3_writer import V3Writer
from etcdlift.operations.result import RenewedLeases
from etcdlift.ranges import includes
from etcdlift.run.run import Change, Run

_ROUNDS = 4


class RenewLeases(Change):
    """It needs no undo, since it changes no value and no deadline."""

    KIND = "renew-leases"
    WORDS = "the renewal of leases"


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


def renew(run: Run) -> RenewedLeases:
    """Moves the keys off the late leases, and revokes the leases whose deadline has passed."""
    done = RenewedLeases()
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


def _round(run: Run, reading: Reading, done: RenewedLeases) -> bool:
    """Returns False if a key was written meanwhile, and must be looked at again."""
    v3 = reading.v3
    book = LeaseBook()
    limits = run.cluster.limits
    written: list[tuple[int, int]] = []  # of the present chunk: each key's old revision, and its new one
    done.without_room = None

    def writes() -> Iterator[Write]:
        for lease, kvs in reading.due():
            if expire_if_overdue(v3, lease.id, reading.clock.now()):
                done.expired += len(kvs)
                continue
            new = lease_ids.in_generation(lease.id, reading.generation)
            yield from (Write(kv.key, kv.value, book.place(new), kv.mod_revision) for kv in kvs)

    def has_room(chunk: list[Write]) -> bool:
        """Returns whether etcd takes these puts without coming near its quota, where it stops all writes."""
        needed = v3.status().db_size + 2 * sum(write.size for write in chunk)
        if v3.alarms() or needed >= NEARLY_FULL * min(map(quota_of, run.members)):
            done.without_room = (done.without_room or 0) + len(chunk)
            return False
        return True

    def waves_of(write: Write) -> tuple[bool, ...]:
        """No transaction may mix waves, since each wave owns its revisions."""
        return tuple(includes(wave.revisions, write.seen) for wave in run.journal.moved_waves)

    def save() -> None:
        own_leases.record_writes(run.journal, written)
        run.save()
        done.keys += len(written)
        written.clear()

    writer = V3Writer(
        v3, reading.clock, book, limits, group_of=waves_of, may_write=has_room, after_chunk=save
    )
    all_written = True
    for batch, revision in writer.write(writes(), limits.txn_ops):
        if revision:
            written.extend((write.seen, revision) for write in batch)
        else:
            all_written = False
    return all_written
