"""Recognises a member from before etcd 3.1, which may not answer gRPC and would pass for a broken one."""

from contextlib import suppress

from etcdlift.base import LiftError, Refused, Release
from etcdlift.cluster.member import Member
from etcdlift.etcd import gates


class TooOld(Refused):
    def __init__(self, release: Release, host: str) -> None:
        what = f"etcd {release} is older than {gates.name_of(gates.OLDEST)}, where etcdlift starts"
        super().__init__(what, host=host, advice=_way_to_oldest(release))


def refuse_if_too_old(member: Member) -> None:
    """Goes by /version, which every release serves. A member that does not answer that passes."""
    release = None
    with suppress(LiftError, LookupError, TypeError):
        release = Release.parse(str(member.api.v2.get_json("/version")["etcdserver"]))
    if release and release < gates.OLDEST:
        raise TooOld(release, member.name)


def _way_to_oldest(release: Release) -> str:
    steps = [f"2.{minor}" for minor in range(release.minor + 1, 4)] if release.major == 2 else []
    if release < (2, 0):
        steps = ["2.0 (by its own migration tool)", "2.1", "2.2", "2.3"]
    if release < (3, 0):
        steps.append("3.0 (not 3.0.0)")
    return (
        f"upgrade by hand, one member at a time, to {', then '.join([*steps, '3.1'])}; "
        "write one v3 key while on 3.0, so that member/snap/db exists; then run this again"
    )
