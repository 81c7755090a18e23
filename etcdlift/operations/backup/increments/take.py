"""Takes an increment from etcd's history, proves it, and stores it with its base."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import LiftError, Stopped, Transient, counted
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.journal import new_id
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.records import Lease
from etcdlift.etcd.v3 import V3, Compacted, Rejected, Status
from etcdlift.operations.backup.capture import Tick
from etcdlift.operations.backup.increments import changes
from etcdlift.operations.backup.increments.chain import Chain, Increment, store_of
from etcdlift.operations.backup.increments.changes import Record, Unsound
from etcdlift.operations.backup.increments.proof import Replay
from etcdlift.operations.backup.increments.reasons import (
    NO_WITNESS,
    NeedsFull,
    chain_to_extend,
    require_only_v3_changed,
)
from etcdlift.operations.backup.manifest import StoredFile
from etcdlift.operations.backup.stamp import read_stamp
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.take import gathering, put


@dataclass(frozen=True)
class Taken:
    increment: Increment
    agreeing: list[Member]
    odd: list[Member]  # the members that read something else than the majority

    @property
    def note(self) -> str:
        one = self.increment
        changed = counted(one.changes, "change")
        return f"{one.id}, {changed} up to revision {one.v3_revision}, {one.size / 1e3:.1f} kB, proven"


def take_increment(cluster: Cluster) -> Taken:
    """Stores the changes since the last backup or increment. Raises NeedsFull where that would not do."""
    store = BackupStore.of(cluster)
    chain = chain_to_extend(cluster, store)
    answers = probe_each(cluster.members)
    leads = {m: status.leads for m in cluster.members if isinstance(status := answers[m.name], Status)}
    ready = sorted(leads, key=leads.__getitem__)  # followers first, to spare the leader
    why = "no member answers"
    for source in ready:
        with gathering(cluster, store) as folder:
            try:
                taken = _take_from(cluster, source, ready, chain, folder / changes.FILE)
            except Compacted:
                raise NeedsFull(
                    f"a compaction has left a gap after revision {chain.tip.v3_revision}, "
                    f"where {chain.tip.id} ends"
                ) from None
            except (Unsound, Rejected, Transient) as error:
                cause = error.what if isinstance(error, LiftError) else error
                why = f"the changes from {source.name} could not be proven: {cause}"
                continue
            put(cluster, store, taken.increment, folder, into=store_of(store, chain.base.id))
            return taken
    raise NeedsFull(why)


def _take_from(cluster: Cluster, source: Member, ready: Sequence[Member], chain: Chain, path: Path) -> Taken:
    tip = chain.tip
    assert tip.stamp
    stamp = read_stamp(ready, source)
    require_only_v3_changed(cluster, source, chain, stamp)
    increment = Increment(
        id=new_id(), base=chain.base.id, previous=tip.id, after=tip.v3_revision, stamp=stamp
    )
    changes.write(path, _records(source.api.v3, increment, cluster.tick))
    increment.files = {changes.FILE: StoredFile.of(path)}
    with closing(
        Replay(increment, Limits.of([m.launch.settings for m in ready]).txn_ops, cluster.tick)
    ) as replay:
        replay.run(path, source.api.v3, tip.v3_keys)
        verdicts = {member: _verdict(replay, member) for member in ready}
    agreeing = [member for member, agrees in verdicts.items() if agrees]
    if source not in agreeing or len(agreeing) <= len(cluster.members) // 2:
        raise Unsound("no majority of the members reads the same")
    if stamp.witnesses(tip.stamp).isdisjoint(member.name for member in agreeing):
        raise NeedsFull(NO_WITNESS.format(tip.id))
    return Taken(increment, agreeing, [member for member, agrees in verdicts.items() if agrees is False])


def _records(v3: V3, increment: Increment, tick: Tick) -> Iterator[Record]:
    """Yields the events and then their leases, and counts the events. etcd has forgotten an ended lease."""
    leases = set()
    for event in v3.history(increment.after, increment.v3_revision, in_fragments=True):
        increment.changes += 1
        leases.add(event.kv.lease)
        yield Record(changes.DELETE if event.type == event.DELETE else changes.PUT, event.kv)
        tick()
    for left in filter(None, v3.leases_left(sorted(leases - {0}))):
        yield Record(changes.LEASE, Lease(id=left.ID, ttl=left.grantedTTL))
        tick()


def _verdict(replay: Replay, member: Member) -> bool | None:
    """Returns whether the member agrees, or None if it could not be asked."""
    try:
        return replay.is_read_by(member.api.v3)
    except (Compacted, Stopped):
        raise
    except LiftError:
        return None
