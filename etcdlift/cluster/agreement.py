"""Whether the members hold the same data, in v3, v2 and auth, and which of them a majority outvotes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from etcdlift.base import each
from etcdlift.cluster.access import read_access
from etcdlift.cluster.compare import v3_differences
from etcdlift.cluster.compare_v2 import v2_differences
from etcdlift.cluster.difference import Difference, grouped
from etcdlift.cluster.member import Member, serves_v2

CHECK = "agreement"
_NO_MAJORITY = "no majority of the members agrees, so nothing shows whose data is right"


@dataclass(frozen=True)
class Agreement:
    majority: list[Member]  # those that agree with a majority in everything; data may be taken from them
    minority: list[Member]  # the others, which are all if there is no majority
    problems: list[str]

    @property
    def advice(self) -> str:
        """What to do about the problems."""
        if not self.majority:
            return (
                "use `etcdlift restore` with a backup from before the damage; "
                "or, if you know which member is right, take the others out with `etcdlift remove-member`"
            )
        return "run " + " and ".join(f"`etcdlift replace-member CLUSTER {m.name}`" for m in self.minority)


def compare_members(members: Sequence[Member], size: int = 0, *, v2: bool = True) -> Agreement:
    """Compares members that have quorum. `size` is the whole cluster's, if some members are left out."""
    found = _find_differences(members, v2)
    outvoted = {host for difference in found for host in difference.outvoted(size or len(members))}
    majority = [member for member in members if member.name not in outvoted]
    minority = [member for member in members if member.name in outvoted]
    problems = [sentence for difference in found for sentence in difference.sentences()]
    if minority and not majority:
        problems.append(_NO_MAJORITY)
    return Agreement(majority, minority, problems)


def differences(members: Sequence[Member], *, v2: bool = True) -> list[str]:
    """Returns a sentence for each way in which the members differ."""
    return [sentence for difference in _find_differences(members, v2) for sentence in difference.sentences()]


def _find_differences(members: Sequence[Member], v2: bool) -> list[Difference]:
    if len(members) < 2:
        return []
    found = _lasting_difference("in the cluster id", members, lambda m: m.api.v3.status().cluster_id)
    if found:
        members = [member for member in members if member.name in found[0].groups[0]]
    found += v3_differences(members)
    found += _lasting_difference("in auth for v3", members, lambda m: read_access(m).v3.model_dump_json())
    serving = [member for member in members if v2 and serves_v2(member)]
    if len(serving) > 1:
        found += v2_differences(serving)
        found += _lasting_difference("in auth for v2", serving, lambda m: repr(read_access(m).v2))
    return found


def _lasting_difference(
    where: str, members: Sequence[Member], read: Callable[[Member], Hashable]
) -> list[Difference]:
    """Reads up to three times, since someone may change the thing between two members' answers."""
    for _ in range(3):
        groups = grouped({m.name: own for m, own in zip(members, each(read, members), strict=True)})
        if len(groups) == 1:
            return []
    return [Difference(where, groups)]
