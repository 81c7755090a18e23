"""Turns expiries into shared leases.

A lease's id spells out its deadline, so a later run knows each key's lease without asking, and granting
twice is harmless. It also holds a generation, because an election or a restore restarts every lease.
"""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.lease_ids import (
    BY_RULE,
    TICK,
    deadline_of,
    first_sibling,
    for_deadline,
    has_deadline,
    is_by_rule,
    sibling,
)
from etcdlift.etcd.v3 import V3, Rejected, Status, rpc

_MOST_KEYS = 1000  # on one lease, whose expiry is one transaction that blocks the cluster
_LONGEST = 9_000_000_000
# A key may expire up to 2 s late. etcd takes this much of that: TTLs are whole seconds, and it polls them.
_ETCD_LAG = 1.75
_SLOW_GRANT = 0.5


def slack(life: float) -> float:
    """Returns how far a lease's deadline may lie past the expiry of a key with this much life left."""
    return max(TICK, life / 100 - _ETCD_LAG)


def generation_of(status: Status) -> int:
    """Returns a number that changes with each election, and each restore (by the new cluster id)."""
    return status.term + int(status.cluster_id, 16)


def lease_for(expires: float, now: float, generation: int) -> int:
    """Returns the id of a lease that ends just after `expires`, and that keys with a near expiry share."""
    # Half the slack, so that the lease still fits when the next pass finds less life left.
    width = max(TICK, 2 ** math.floor(math.log2(slack(expires - now) / 2)))
    deadline = math.ceil(min(expires, now + _LONGEST) / width) * width
    return for_deadline(deadline, generation)


def too_short_for(delay: float) -> float:
    """Returns the life below which a lease that starts again after `delay` seconds would end too late."""
    return 100 * (2 * delay + _ETCD_LAG)


def fits(lease: int, expires: float, now: float, generation: int) -> bool:
    """Returns whether the lease is etcdlift's, of this generation, and ends just after `expires`."""
    is_current = first_sibling(lease) == for_deadline(deadline_of(lease), generation)
    return is_current and 0 <= deadline_of(lease) - expires <= slack(expires - now)


def may_have_expired_in_v2(lease: int, granted_after: float, now: float) -> bool:
    """Returns whether a key that the copy put on this lease had a v2 expiry that may have passed."""
    deadline = deadline_of(lease)
    by_expiry = has_deadline(lease) and not is_by_rule(lease)
    return by_expiry and deadline - slack(deadline - granted_after) <= now + _ETCD_LAG


class LeaseBook:
    """Hands out lease ids at once, and grants the leases when `grant` is called."""

    def __init__(self) -> None:
        self._granted: set[int] = set()
        self._rule_leases: dict[int, tuple[int, float]] = {}  # by TTL: the lease and when it was named
        self._rule_ttls: dict[int, int] = {}
        self._placed = Counter[int]()

    def place(self, lease: int) -> int:
        """Returns the lease for one more key: this one, or a sibling once it is full."""
        if not lease:
            return 0
        self._placed[lease] += 1
        return sibling(lease, (self._placed[lease] - 1) // _MOST_KEYS)

    def by_rule(self, v3: V3, ttl: int, now: float, generation: int) -> int:
        """Returns the lease for a key with this TTL. Its deadline counts from the first such key."""
        if ttl not in self._rule_leases:
            lease = for_deadline(now + min(ttl, _LONGEST) + TICK, generation, BY_RULE)
            # An id does not spell its TTL, so an earlier attempt may have granted this one for another.
            while lease in self._rule_ttls or next(v3.leases_left([lease])):
                lease += 1
            self._rule_leases[ttl] = (lease, time.monotonic())
            self._rule_ttls[lease] = ttl
        return self._rule_leases[ttl][0]

    def retire_aged(self) -> list[int]:
        """Drops the rule leases that are short or a tenth used up. Returns the TTLs that need new ones."""
        aged = [t for t, (_, at) in self._rule_leases.items() if t <= 600 or time.monotonic() - at > t / 10]
        self._rule_leases = {ttl: entry for ttl, entry in self._rule_leases.items() if ttl not in aged}
        return aged

    def forget(self, leases: Collection[int]) -> None:
        """Has these leases granted again when next used, since one of them has expired."""
        self._granted.difference_update(leases)

    def grant(self, v3: V3, clock: ServerClock, leases: Collection[int]) -> None:
        """Grants those that are not granted yet. One that etcd starts late is revoked and granted again."""
        wanted = sorted(set(leases) - self._granted - {0})
        for tries_left in (2, 1, 0):
            late = self._grant_each(v3, clock, wanted)
            self._granted.update(wanted)
            wanted = late if tries_left else []
            revoke(v3, wanted)

    def _grant_each(self, v3: V3, clock: ServerClock, leases: list[int]) -> list[int]:
        """Returns those that etcd took so long to grant that they would end too late."""
        sent: dict[int, float] = {}

        def requests() -> Iterator[Any]:
            for lease in leases:
                sent[lease] = clock.now()
                life = min(math.ceil(deadline_of(lease) - sent[lease]), _LONGEST)
                yield rpc.LeaseGrantRequest(
                    ID=lease, TTL=self._rule_ttls.get(first_sibling(lease)) or max(1, life)
                )

        late = []
        for lease, reply in zip(leases, v3.pipeline_or_rejection("LeaseGrant", requests(), 32), strict=True):
            if isinstance(reply, Rejected):
                if "already exists" not in reply.what:
                    raise reply
            elif first_sibling(lease) not in self._rule_ttls:
                spare = slack(deadline_of(lease) - sent[lease]) / 2
                if clock.now() - sent[lease] > _SLOW_GRANT + spare:
                    late.append(lease)
        return late


def revoke(v3: V3, leases: Collection[int]) -> None:
    """Revokes the leases, ignoring any that has expired meanwhile."""
    list(v3.pipeline_or_rejection("LeaseRevoke", (rpc.LeaseRevokeRequest(ID=lease) for lease in leases), 32))


def revoke_unused(v3: V3, leases: Collection[int]) -> None:
    """Revokes those of the leases that have no key left."""
    requests = (rpc.LeaseTimeToLiveRequest(ID=lease, keys=True) for lease in leases)
    replies = v3.pipeline_or_rejection("LeaseTimeToLive", requests, 32)
    revoke(v3, [reply.ID for reply in replies if not isinstance(reply, Rejected) and not reply.keys])


def granted_for(v3: V3, ttl: int) -> int:
    """Returns the TTL that etcd grants for this one: it raises a short one to its minimum."""
    reply = v3.call("LeaseGrant", rpc.LeaseGrantRequest(TTL=ttl))
    revoke(v3, [reply.ID])
    return int(reply.TTL)
