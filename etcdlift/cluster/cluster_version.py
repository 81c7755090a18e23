"""The version that the members have agreed on. Once it has risen, older binaries no longer start."""

from collections.abc import Sequence

from etcdlift.base import Refused, Release, Transient, attempt_each, each, keep_trying
from etcdlift.cluster.member import Member
from etcdlift.etcd.gates import Series, downgrade_advice, name_of

_AGREEMENT_WAIT = 90.0  # seconds; the leader looks every four


def _seen_by(member: Member) -> Series:
    version = member.api.v2.get_json("/version")["etcdcluster"]
    if not version[:1].isdigit():
        raise Transient("the cluster version is not decided yet", host=member.name)
    return Release.parse(version).series


def highest_seen(members: Sequence[Member]) -> Series | None:
    """Returns the highest cluster version that a member reports, or None if none answers."""
    return max((seen for seen in attempt_each(_seen_by, members) if isinstance(seen, tuple)), default=None)


def wait_for_cluster_version(members: Sequence[Member], series: Series) -> None:
    def look(member: Member) -> None:
        if (seen := _seen_by(member)) != series:
            what = f"the cluster version is still {name_of(seen)}, not {name_of(series)}"
            raise Transient(what, host=member.name)

    keep_trying(lambda: each(look, members), _AGREEMENT_WAIT)


def require_may_run(members: Sequence[Member], release: Release) -> None:
    """Raises Refused if the cluster version is above `release`. If no member answers, etcd checks it."""
    seen = highest_seen(members)
    if seen and seen > release.series:
        raise Refused(
            f"will not put etcd {release} back: the cluster version has risen to {name_of(seen)}",
            advice=downgrade_advice(seen),
        )
