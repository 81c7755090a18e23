"""Gives migrated keys their deadlines back after elections, which start every lease again.

A lease cannot be shortened, so each key is put again, unchanged, on a new lease for the same deadline.
A lease on which a client has written a key, or which a client keeps alive, is left to that client.
Neither an election nor a keep-alive leaves an event, so they are told apart by when the leases started.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from etcdlift.base import LiftError, Transient, attempt_each
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.healthy import NEARLY_FULL, quota_of
from etcdlift.cluster.state.journal import Journal
from etcdlift.etcd import lease_ids
from etcdlift.etcd.v3 import Compacted, Rejected, rpc
from etcdlift.operations.keyspace.deletion import expire_if_overdue
from etcdlift.operations.keyspace.leases import LeaseBook, generation_of
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.keyspace.reconcile import Write
from etcdlift.operations.keyspace.v3_writer import V3Writer
from etcdlift.ranges import includes, merged
from etcdlift.run.run import Change, Run

_ROUNDS = 4
_LONGEST_AGO = 10 * 365 * 86400  # seconds; etcdlift granted no lease earlier
_SAME_MOMENT = 3  # seconds; etcd tells a lease's life in whole ones
_MANY = 4
_KEYS_AT_ONCE = 1000
_KEEP_ALIVES = re.compile(r'^grpc_server_started_total\{[^}]*"LeaseKeepAlive"[^}]*\} [1-9]', re.MULTILINE)


@dataclass
class RenewedLeases:
    """How many migrated keys got their deadlines back after elections."""

    keys: int = 0
    expired: int = 0
    # The keys that got no new lease, since etcd is full.
    without_room: Annotated[int | None, Field(exclude_if=lambda count: not count)] = None


@dataclass(frozen=True)
class Lease:
    id: int
    granted: int  # seconds
    ends: float  # by etcd's clock, and up to a second early

    @property
    def deadline(self) -> float:
        return lease_ids.deadline_of(self.id)

    @property
    def started(self) -> float:
        """When it last started: at its grant, an election or a keep-alive."""
        return self.ends - self.granted

    @property
    def is_too_late(self) -> bool:
        """Whether `verify` names it. An earlier reading, which can be a second lower, found it late too."""
        allowed = max(2, self.granted / 100)
        return self.ends - self.deadline > (allowed + 1 if lease_ids.is_by_rule(self.id) else allowed)


_WithKeys = tuple[Lease, list[bytes]]


def is_late(lease: int, granted: int, left: int, now: float) -> bool:
    """Returns whether the lease is etcdlift's, and will now outlast its deadline.

    etcd may give a client an id with the same tag, but then its deadline does not fit its TTL.
    """
    deadline = lease_ids.deadline_of(lease)
    is_own = lease_ids.has_deadline(lease) and now - _LONGEST_AGO < deadline - granted < now + 1
    margin = max(2, granted / 100) if lease_ids.is_by_rule(lease) else 1
    return is_own and now + left > deadline + margin


def kept_alive(late: Sequence[Lease], generation: int) -> set[int]:
    """Returns those of the late leases that have started again with no election to explain it."""
    older = [lease for lease in late if not lease_ids.is_of_generation(lease.id, generation)]
    election = min((lease.started for lease in older), default=0)
    explained = {lease.id for lease in older if lease.started <= election + _SAME_MOMENT}
    return {lease.id for lease in late} - explained


def in_doubt(late: Sequence[Lease], now: float) -> set[int]:
    """Returns the late leases that a keep-alive explains as well as an election does.

    An election shows in many leases that started together, or in one that has half run out since.
    """
    first = min((lease.started for lease in late), default=0)
    together = [lease for lease in late if lease.started <= first + _SAME_MOMENT]
    if len(together) >= _MANY or any(lease.ends - now < lease.granted / 2 for lease in together):
        return set()
    return {lease.id for lease in together}


def may_exist(journal: Journal) -> bool:
    """Returns whether a migration or `reattach-ttls` has run on this cluster."""
    return bool(journal.moved_waves or journal.leases.revisions or journal.leases.writing_after is not None)


def serve_keep_alives(members: Sequence[Member]) -> bool:
    """Returns whether any client has kept any lease alive since these members started."""
    texts = attempt_each(lambda member: member.api.v2.get_text("/metrics"), members)
    return any(not isinstance(text, LiftError) and _KEEP_ALIVES.search(text) for text in texts)


class Reading:
    """etcdlift's leases as the leader has them now."""

    def __init__(self, cluster: Cluster) -> None:
        leader = pick(cluster.members, leader=True)
        self.v3 = leader.api.v3
        self.clock = ServerClock(leader.host)
        self.generation = generation_of(self.v3.status())
        self._cluster = cluster
        self.ids = sorted(filter(lease_ids.has_deadline, self.v3.lease_ids()))
        self.late = list(self._read_late())
        self.kept_alive = kept_alive(self.late, self.generation)

    @property
    def is_current(self) -> bool:
        """Whether there has been no election since the reading began."""
        return generation_of(self.v3.status()) == self.generation

    def due(self) -> Iterator[tuple[Lease, list[Any]]]:
        """Yields each late lease that no client has taken over, with its key-values. The soonest is first."""
        journal = self._cluster.journal
        taken = self.kept_alive.union(journal.leases.taken_over)
        late = sorted((lease for lease in self.late if lease.id not in taken), key=lambda one: one.deadline)
        for group in _grouped(zip(late, self._keys_on(lease.id for lease in late), strict=True)):
            keys = [key for _, own in group for key in own]
            found = self.v3.get_each(keys, 0, self._cluster.limits.txn_ops)
            for lease, own in group:
                kvs = [kv for kv in islice(found, len(own)) if kv is not None and kv.lease == lease.id]
                if kvs and all(_wrote(journal, kv.mod_revision) for kv in kvs):
                    yield lease, kvs
            self._cluster.tick()

    def leased(self) -> Iterator[Any]:
        """Yields each key-value that is on one of these leases, late or not."""
        for keys in self._keys_on(self.ids):
            yield from filter(None, self.v3.get_each(keys, 0, self._cluster.limits.txn_ops))

    def begin_writing(self) -> None:
        """Saves the present revision, so that a later run finds the writes that a kill left unrecorded."""
        self.recover_revisions()
        self._cluster.journal.leases.writing_after = self.v3.revision()
        self._cluster.copies.save(self._cluster.journal)

    def recover_revisions(self) -> None:
        """Adds to the journal the writes that a killed run did not record, if etcd still has them."""
        record = self._cluster.journal.leases
        if record.writing_after is None:
            return
        with suppress(Compacted):
            events = self.v3.history(record.writing_after, self.v3.revision(), previous=True)
            record_writes(self._cluster.journal, [pair for event in events if (pair := _as_own_write(event))])
        record.writing_after = None

    def _read_late(self) -> Iterator[Lease]:
        for batch in in_batches(self.ids, 32):
            now = self.clock.now()
            for lease, reply in zip(batch, self.v3.leases_left(batch), strict=True):
                if reply and is_late(lease, reply.grantedTTL, reply.TTL, now):
                    yield Lease(lease, reply.grantedTTL, now + reply.TTL)

    def _keys_on(self, leases: Iterable[int]) -> Iterator[list[bytes]]:
        requests = (rpc.LeaseTimeToLiveRequest(ID=lease, keys=True) for lease in leases)
        for reply in self.v3.pipeline_or_rejection("LeaseTimeToLive", requests, 8):
            if isinstance(reply, Rejected) and "not found" not in reply.what:
                raise reply
            yield [] if isinstance(reply, Rejected) else sorted(reply.keys)


def _grouped(leases: Iterable[_WithKeys]) -> Iterator[list[_WithKeys]]:
    """Yields groups of leases whose keys are read together, since most leases have only a few."""
    group: list[_WithKeys] = []
    keys = 0
    for lease, own in leases:
        group.append((lease, own))
        keys += len(own)
        if keys >= _KEYS_AT_ONCE:
            yield group
            group = []
            keys = 0
    yield group


def record_writes(journal: Journal, writes: Sequence[tuple[int, int]]) -> None:
    """Notes puts that only changed a lease. Each is the key's revision before it, and its own revision.

    A key that a wave's copy wrote last stays that copy's own. With 0 for the first, it is no wave's.
    """
    for wave in journal.moved_waves:
        own: set[int] = set()
        for before, revision in writes:
            if before in own or includes(wave.revisions, before):
                own.add(revision)
        wave.revisions = merged([*wave.revisions, *((revision, revision) for revision in own)])
    added = {(revision, revision) for _, revision in writes}
    journal.leases.revisions = merged([*journal.leases.revisions, *added])


def _as_own_write(event: Any) -> tuple[int, int] | None:
    old = event.prev_kv
    new = event.kv
    if not old.version or old.value != new.value:
        return None
    if lease_ids.share_a_deadline(old.lease, new.lease):
        return old.mod_revision, new.mod_revision
    attached = not old.lease and lease_ids.has_deadline(new.lease)
    return (0, new.mod_revision) if attached else None


def _wrote(journal: Journal, revision: int) -> bool:
    for wave in journal.moved_waves:
        rebuilt = wave.strategy == "rebuild" and wave.seal and revision <= wave.seal.revision
        if rebuilt or includes(wave.revisions, revision):
            return True
    return includes(journal.leases.revisions, revision)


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
    record.taken_over = _taken_over(run, reading)
    if record != before:
        run.save()


def _taken_over(run: Run, reading: Reading) -> list[int]:
    taken = reading.kept_alive.union(run.journal.leases.taken_over)
    if not run.journal.open_runs:  # else that run's election explains them, and it has looked before
        doubtful = in_doubt(reading.late, reading.clock.now()) - taken
        if doubtful and serve_keep_alives(run.members):
            taken |= doubtful
    if not reading.is_current:
        raise Transient("there was an election while the leases were read")
    return sorted(taken.intersection(reading.ids))


def adopt(run: Run, since_election: Callable[[], int]) -> None:
    """Takes the keys on etcdlift's leases for its own, since the journal that listed them is lost.

    A lease that has started again since the last election is a client's, however many started with it.
    Nothing is saved until the run changes something, so the lost journal can still be put back.
    """
    reading = Reading(run.cluster)
    revisions = [(0, kv.mod_revision) for kv in reading.leased()]
    election = reading.clock.now() - since_election()
    refreshed = {lease.id for lease in reading.late if lease.started > election + _SAME_MOMENT}
    run.journal.leases.taken_over = sorted(refreshed.union(_taken_over(run, reading)))
    record_writes(run.journal, revisions)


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
        record_writes(run.journal, written)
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
