"""The cluster's member list, and the four calls that change it."""

from collections.abc import Sequence
from dataclasses import dataclass

from etcdlift.base import Transient
from etcdlift.etcd.v3 import V3, Rejected, rpc

# The client library's messages predate learners, but protobuf carries fields that it does not know.
_AS_LEARNER = b"\x10\x01"  # MemberAddRequest.isLearner
_IS_LEARNER = b"\x28\x01"  # Member.isLearner, which comes last; no URL ends so
_NOT_YET = ("unhealthy cluster", "not enough started members", "in sync with leader")


@dataclass(frozen=True)
class ListedMember:
    id: int
    name: str  # empty until the member has started
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...] = ()
    learner: bool = False


def read(v3: V3) -> list[ListedMember]:
    """Returns etcd's own list of its members."""
    return [
        ListedMember(
            member.ID,
            member.name,
            tuple(member.peerURLs),
            tuple(member.clientURLs),
            member.SerializeToString().endswith(_IS_LEARNER),
        )
        for member in v3.members()
    ]


def find(listed: Sequence[ListedMember], peer_urls: Sequence[str]) -> ListedMember | None:
    """Returns the member that has one of these peer URLs."""
    return next((entry for entry in listed if set(entry.peer_urls) & set(peer_urls)), None)


def add(v3: V3, peer_urls: Sequence[str], *, learner: bool) -> None:
    request = rpc.MemberAddRequest(peerURLs=peer_urls)
    if learner:
        request.MergeFromString(_AS_LEARNER)
    _call(v3, "MemberAdd", request)


def promote(v3: V3, entry: ListedMember) -> None:
    _call(v3, "MemberPromote", rpc.MemberRemoveRequest(ID=entry.id))  # both requests are the id alone


def remove(v3: V3, entry: ListedMember) -> None:
    _call(v3, "MemberRemove", rpc.MemberRemoveRequest(ID=entry.id))


def update_peer_urls(v3: V3, entry: ListedMember, peer_urls: Sequence[str]) -> None:
    _call(v3, "MemberUpdate", rpc.MemberUpdateRequest(ID=entry.id, peerURLs=peer_urls))


def _call(v3: V3, method: str, request: object) -> None:
    """Raises Transient while the members have not been connected for long enough, or a learner lags."""
    try:
        v3.call(method, request)
    except Rejected as error:
        if any(words in error.what for words in _NOT_YET):
            raise Transient(error.what, host=error.host) from None
        raise
