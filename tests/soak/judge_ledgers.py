"""Compares ledgers with stores, and works out what a ledger should be after going back. All is pure."""

from dataclasses import dataclass, field

from tests.soak.clients import Write

_EARLY = 2  # seconds, for TTLs that are rounded
_SLOW_ANSWER = 1  # seconds
_LATE = 6  # seconds: the 2 that are promised, and a slow write or grant


@dataclass
class Moment:
    """What was true when a backup was taken, or when a restore set the data aside."""

    access: object  # None if it is not known
    until: float  # nothing that was written later is in it
    writes: dict = field(default_factory=dict)  # by key, those that are surely in it
    unsure: set = field(default_factory=set)  # keys that were written at about that time


def moment_of(ledger, access, since, until):
    """Returns the moment that lay somewhere between those two times."""
    writes = {key: write for key, write in ledger.items() if write.at < since}
    return Moment(access, until, writes, ledger.keys() - writes.keys())


def gone_back(ledger, moment, began, ended):
    """Returns the ledger as it is if the data went back to that moment, between `began` and `ended`.

    A key of which that cannot be known is left out.
    """
    expected = {}
    for key, write in ledger.items():
        if write.at >= began:
            if write.at > ended + _SLOW_ANSWER:
                expected[key] = write
        elif key in moment.writes:
            expected[key] = moment.writes[key]
        elif key not in moment.unsure and write.first_sent > moment.until:
            expected[key] = Write(None, write.at, born=write.first_sent)
    return expected


def fault(write, stored, now):
    """Returns how a stored key falls short of the last write to it, or nothing."""
    if stored is None:
        is_due = write.value is None or (write.expires and write.expires < now + _EARLY)
        return "" if is_due else "is missing"
    if write.value is None:
        return "is back"
    if stored.get("value") != write.value:
        return "has an older value, or a damaged one"
    ends = stored.get("ends")
    if not write.expires:
        return "will expire" if ends else ""
    if not ends:
        return "no longer expires"
    return f"expires {write.expires - ends:.0f} s early" if ends < write.expires - _EARLY else ""


def faults(ledger, apis, stores, now, *, is_moving=False):
    """Returns by key how the stores fall short. It is enough if one of the `apis` has a write.

    A delete is judged in the first that has the client's keys, since a store without them would always pass.
    While a client `is_moving`, either store may be the stale one.
    """
    homes = [api for api in apis if any(key in stores[api] for key in ledger)]
    found = {}
    for key, write in ledger.items():
        asked = apis
        if write.value is None and homes and not is_moving:
            asked = homes[:1]
        each = [fault(write, stores[api].get(key), now) for api in asked]
        if all(each):
            found[key] = each[0]
    return found


def lateness(stored, deadline, began, ended):
    """Returns by how many seconds a run has left a migrated key late, or 0 if that is as promised.

    A lease that started outside the run was restarted by an election that is not the run's to make good.
    """
    if not began <= stored.get("started", -1) <= ended:
        return 0
    late = stored["lasts until"] - deadline
    return late if late > _LATE + max(0, deadline - began) / 100 else 0
