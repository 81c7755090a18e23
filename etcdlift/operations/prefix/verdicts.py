"""What a restore by prefix does with each key. It never revives a lock, and never takes one from a client."""

from typing import Literal, NamedTuple

from etcdlift.etcd.lease_ids import deadline_of, has_deadline
from etcdlift.operations.prefix.pair import Pair, State

# ended: its life is over, or it was a lock. held: it expires now, so it is a running client's.
Verdict = Literal["same", "put back", "change", "delete", "ended", "held"]
LOCK_LIFE = 60  # seconds; a key with no longer a life than this says only that its writer is alive
_SAME_MOMENT = 2  # seconds; etcd tells a lease's life in whole ones
_LONGEST_LIFE = 10 * 365 * 86400


class Lease(NamedTuple):
    """A lease that the cluster still has."""

    granted: int
    ends: float


class Facts(NamedTuple):
    """What is known of one key besides its two states. Times are by etcd's clock."""

    then: float
    now: float
    lease: Lease | None = None  # the one that it had then
    is_lock: bool = False  # by the application's profile
    rule_ttl: int | None = None  # where a rule says that it must expire


def decide(pair: Pair, facts: Facts) -> tuple[Verdict, State | None]:
    """Returns the verdict, and the state to write.

    A state with `expires` gets a TTL or a lease of etcdlift's. One with only `lease` goes on that lease.
    """
    old = pair.old
    live = pair.live
    if pair.status == "same":
        return "same", None
    is_lock = facts.is_lock or (old is not None and _is_lock(pair.key, old, facts))
    if live and live.is_expiring and (is_lock or old is None or old.is_expiring):
        if old and old.lease and old.lease == live.lease and not is_lock:
            return "change", State(old.value, old.lease)
        return "held", None
    if is_lock:
        return "held" if live else "ended", None
    if old is None:
        return "delete", None
    if pair.is_directory and live and old.is_expiring:
        return "held", None  # a TTL would also end what clients write there later
    wanted = _with_life(old, facts)
    if wanted is None:
        return "ended", None
    return "change" if live else "put back", wanted


def _is_lock(key: bytes, old: State, facts: Facts) -> bool:
    if old.lease and key.endswith(b"/%x" % old.lease):  # as etcd's own locks and elections name their keys
        return True
    if deadline := _deadline(old, facts):
        return deadline - facts.then <= LOCK_LIFE
    if old.lease:
        return facts.lease is not None and facts.lease.granted <= LOCK_LIFE
    return facts.rule_ttl is not None and facts.rule_ttl <= LOCK_LIFE


def _deadline(old: State, facts: Facts) -> float | None:
    """Returns when the key was to expire, if that is known. A client's lease may look like etcdlift's."""
    if not has_deadline(old.lease):
        return old.expires
    latest = facts.now + facts.lease.granted + 1 if facts.lease else facts.then + _LONGEST_LIFE
    earliest = facts.then - _LONGEST_LIFE
    return deadline_of(old.lease) if earliest < deadline_of(old.lease) <= latest else None


def _with_life(old: State, facts: Facts) -> State | None:
    """Returns the key with the life that it has left, or None if it has none."""
    if deadline := _deadline(old, facts):
        wanted = State(old.value, old.lease, deadline, inherits=old.inherits)
    elif not old.lease:
        return State(old.value, expires=facts.now + facts.rule_ttl if facts.rule_ttl else None)
    elif facts.lease is None:
        return None
    elif facts.lease.ends - facts.lease.granted <= facts.then + _SAME_MOMENT:
        return State(old.value, old.lease)
    else:
        # The lease has started again since. If a client keeps it alive, the key would never end on it.
        wanted = State(old.value, expires=facts.then + facts.lease.granted)
    return wanted if wanted.expires and wanted.expires > facts.now else None
