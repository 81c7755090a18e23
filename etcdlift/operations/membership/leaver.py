"""Which member is meant to leave, and whether the others can do without it."""

from collections.abc import Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Refused
from etcdlift.cluster import Member
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.membership.connectivity import peer_urls
from etcdlift.operations.membership.template import host_of
from etcdlift.spec.hosts import HostSpec


def entry_of(
    host: Member, unclaimed: Sequence[ListedMember], silent: Sequence[HostSpec]
) -> ListedMember | None:
    """Returns a silent host's member, or None if it has been removed already. Raises Refused if in doubt.

    `unclaimed` are the members for which no host has answered, and `silent` the other hosts that do not.
    """
    with suppress(LiftError):
        if entry := member_list.find(unclaimed, peer_urls(host)):
            return entry
    return entry_by_name(host.spec, unclaimed, silent)


def entry_by_name(
    host: HostSpec, unclaimed: Sequence[ListedMember], silent: Sequence[HostSpec]
) -> ListedMember | None:
    """Does the same by names alone. A member's own name counts before the addresses in its URLs."""
    named = [entry for entry in unclaimed if entry.name == host.name]
    if len(named) == 1:
        return named[0]
    candidates = [entry for entry in unclaimed if not any(entry.name == other.name for other in silent)]
    elsewhere = [entry for entry in candidates if any(_lies_on(entry, other) for other in silent)]
    here = [entry for entry in candidates if _lies_on(entry, host)]
    if len(here) == 1 and here[0] not in elsewhere:
        return here[0]
    if doubtful := here or [entry for entry in candidates if entry not in elsewhere]:
        listing = ", ".join(f"{entry.id:x} at {' '.join(entry.peer_urls)}" for entry in doubtful)
        raise Refused(
            f"it does not answer, and nothing shows whether it is the member {listing}",
            host=host.name,
            advice=f"remove the member by its id, as in `etcdlift remove-member CLUSTER {doubtful[0].id:x}`, "
            "and then run this again",
        )
    return None


def _lies_on(entry: ListedMember, host: HostSpec) -> bool:
    own = {name.lower() for name in (host.name, host.address) if name}
    return not own.isdisjoint(map(host_of, (*entry.peer_urls, *entry.client_urls)))


def require_quorum_after(
    name: str, listed: Sequence[ListedMember], leaver: ListedMember, healthy: int
) -> None:
    """Raises Refused unless the `healthy` members that stay are a majority of all voters that stay."""
    staying = sum(not entry.learner for entry in listed if entry.id != leaver.id)
    if healthy * 2 <= staying:
        raise Refused(
            f"will not remove {name}, since only {healthy} of the {staying} other members would be healthy",
            advice="bring the others back, or first remove those that are gone for good",
        )


def is_needed_to_vote(listed: Sequence[ListedMember], healthy: int) -> bool:
    """Returns whether the `healthy` members that stay lack quorum until the leaver is off the list."""
    return healthy * 2 <= sum(not entry.learner for entry in listed)
