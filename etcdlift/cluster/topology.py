"""Which member is on which listed host, and what can be wrong with the list of etcd hosts."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from etcdlift.base import Refused
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.urls import host_of
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.hosts import HostSpec

VALID_COUNTS = (1, 3, 5)
DO_THAT = "do that, and run this again"  # each problem here ends in its own remedy


def count_problems(spec: ClusterSpec) -> list[str]:
    return repeated_hosts(spec) + size_problems(spec)


def size_problems(spec: ClusterSpec) -> list[str]:
    """Returns what is wrong with the number of etcd hosts."""
    count = len({host.name.lower() for host in spec.etcd.hosts})
    if not count:
        if spec.masters.hosts:
            return [
                "there are no etcd hosts, so etcd is embedded in the master: list an empty host under "
                "`etcd.hosts`, then move etcd there with `etcdlift externalize`"
            ]
        return ["there are no etcd hosts: list them under `etcd.hosts`"]
    if count in VALID_COUNTS:
        return []
    remedy = (
        "list one more host under `etcd.new_hosts` and run `etcdlift scale-up`"
        if count < max(VALID_COUNTS)
        else "remove members with `etcdlift remove-member CLUSTER HOST` (`etcdlift scale-up` only adds them)"
    )
    return [f"there are {count} etcd hosts, and the valid counts are 1, 3 and 5: {remedy}"]


def repeated_hosts(spec: ClusterSpec) -> list[str]:
    """Returns a sentence for each etcd host that is listed twice."""
    hosts = [*spec.etcd_hosts, *spec.new_etcd_hosts]
    problems = [
        f"{name} is listed {count} times as an etcd host: keep one"
        for name, count in Counter(host.name.lower() for host in hosts).items()
        if count > 1
    ]
    seen: dict[object, str] = {}
    for host in hosts:
        place = ((host.address or host.name).lower(), host.ssh.port or 22, host.ssh.jump, host.service)
        if (first := seen.setdefault(place, host.name)).lower() != host.name.lower():
            problems.append(f"{first} and {host.name} are the same host, listed twice: keep one")
    return problems


@dataclass(frozen=True)
class HostFacts:
    """What is known of a listed host's etcd."""

    host: str
    addresses: Collection[str] = ()  # its name and address, in lower case
    member_id: int | None = None  # None if it does not answer
    etcd_name: str | None = None  # None if its config cannot be read
    peer_urls: Sequence[str] = ()
    is_new: bool = False  # it is under `etcd.new_hosts`

    @classmethod
    def of(cls, spec: HostSpec) -> "HostFacts":
        """Returns what the cluster file alone says."""
        return cls(spec.name, {name.lower() for name in (spec.name, spec.address) if name})

    def is_in(self, urls: Sequence[str]) -> bool:
        return any(host_of(url) in self.addresses for url in urls)


# The signs that a member is on a host, the surest first. A new host needs a sure one, since it may be empty.
_SIGNS: tuple[Callable[[HostFacts, ListedMember], bool], ...] = (
    lambda host, entry: host.member_id == entry.id,
    lambda host, entry: not set(host.peer_urls).isdisjoint(entry.peer_urls),
    lambda host, entry: entry.name in (host.etcd_name, host.host),
    lambda host, entry: not host.is_new and host.is_in(entry.peer_urls),
    lambda host, _: not host.is_new and host.member_id is None and host.etcd_name is None,  # nothing is known
)


def match_hosts(hosts: Sequence[HostFacts], entries: Sequence[ListedMember]) -> dict[str, ListedMember]:
    """Returns each host's most likely entry in the member list. No entry is given to two hosts."""
    matched: dict[str, ListedMember] = {}
    for sign, host, entry in product(_SIGNS, hosts, entries):
        if host.host not in matched and entry not in matched.values() and sign(host, entry):
            matched[host.host] = entry
    return matched


def certain_entry(
    host: HostFacts, unclaimed: Sequence[ListedMember], silent: Sequence[HostFacts]
) -> ListedMember | None:
    """Returns the entry of a host that does not answer, or None if it has none. It refuses to guess.

    `unclaimed` are the entries for which no host has answered, and `silent` the other hosts that do not.
    """

    def lies_on(entry: ListedMember, hosts: Sequence[HostFacts]) -> bool:
        return any(one.is_in([*entry.peer_urls, *entry.client_urls]) for one in hosts)

    named = [entry for entry in unclaimed if entry.name == host.host]
    if len(named) == 1:
        return named[0]
    candidates = [entry for entry in unclaimed if not any(entry.name == other.host for other in silent)]
    here = [entry for entry in candidates if lies_on(entry, [host])]
    if len(here) == 1 and not lies_on(here[0], silent):
        return here[0]
    if doubtful := here or [entry for entry in candidates if not lies_on(entry, silent)]:
        listing = ", ".join(f"{entry.id:x} at {' '.join(entry.peer_urls)}" for entry in doubtful)
        raise Refused(
            f"it does not answer, and nothing shows whether it is the member {listing}",
            host=host.host,
            advice=f"remove the member by its id, as in `etcdlift remove-member CLUSTER {doubtful[0].id:x}`, "
            "and then run this again",
        )
    return None


def unlisted_problem(entry: ListedMember) -> str:
    name = entry.name or "that was added but never started"
    return (
        f"the member {name} ({entry.id:x}, {', '.join(entry.peer_urls)}) is on no listed host: "
        f"add its host to `etcd.hosts`, or run `etcdlift remove-member CLUSTER {entry.id:x}`"
    )


def stray_problems(hosts: Sequence[HostFacts], matched: Mapping[str, ListedMember]) -> list[str]:
    """Returns a sentence for each listed host that has no entry of its own in the member list."""
    owners = {entry.id: host for host, entry in matched.items()}
    problems = []
    for host in hosts:
        entry = matched.get(host.host)
        if entry and host.member_id in (None, entry.id):
            continue
        if host.member_id in owners:
            first = owners[host.member_id]
            problems.append(f"{first} and {host.host} are the same member, listed twice: keep one")
        else:
            own = f" (its etcd has the id {host.member_id:x})" if host.member_id else ""
            problems.append(
                f"{host.host} is no member of this cluster{own}: take it out of `etcd.hosts`, "
                "or join it with `etcdlift replace-member`"
            )
    return problems
