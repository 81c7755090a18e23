"""The member list, which every change of members reads first and shows last."""

from collections.abc import Sequence
from contextlib import suppress

from etcdlift.base import LiftError
from etcdlift.cluster import Cluster, Member, probe
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.result import RunResult
from etcdlift.report.outcome import Table
from etcdlift.report.result import Fields


class MemberEntry(Fields):
    name: str
    id: str
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...]


class MembersResult(RunResult):
    """The result of a command that changes who is a member."""

    members: list[MemberEntry] | None = None
    changed: bool | None = None

    def add_members(self, listed: Sequence[ListedMember]) -> None:
        self.members = [
            MemberEntry(name=m.name, id=f"{m.id:x}", peer_urls=m.peer_urls, client_urls=m.client_urls)
            for m in sorted(listed, key=lambda member: member.name)
        ]
        rows = [(m.name, m.id, ", ".join(m.peer_urls), ", ".join(m.client_urls)) for m in self.members]
        self.parts.append(Table("Members", ("Name", "ID", "Peer URLs", "Client URLs"), rows))


def others(cluster: Cluster, member: Member) -> list[Member]:
    return [other for other in cluster.members if other.name != member.name]


def read_member_list(members: Sequence[Member]) -> list[ListedMember]:
    """Returns the current member list or, without quorum, that of the first member that answers."""
    for member in members:
        with suppress(LiftError):
            probe(member, 2)
            return member_list.read(member.api.v3)
    for member in members[:-1]:
        with suppress(LiftError):
            return member_list.read(member.api.v3)
    return member_list.read(members[-1].api.v3)
