"""What is left on each host of a cluster that has no quorum, and which host is furthest ahead."""

from collections.abc import Sequence
from dataclasses import dataclass

from etcdlift.base import LiftError, attempt_each
from etcdlift.cluster.member import Member
from etcdlift.cluster.stored_v2 import snapshot_and_log
from etcdlift.etcd.snap import newest_snap
from etcdlift.hosts import files
from etcdlift.report.outcome import Table


@dataclass(frozen=True)
class Log:
    """Whose raft log a host has, and where it ends."""

    cluster_id: str
    member_id: int
    term: int
    index: int


@dataclass(frozen=True)
class Remains:
    """What is left on one host. A survivor is one that has a log."""

    host: str
    reachable: bool
    running: bool = False
    log: Log | None = None
    problem: str = ""  # why it has none


def read_log(member: Member) -> Log:
    """Raises unless the member has a v3 file and a log that can be read to its end."""
    if not files.exists(member.host, f"{member.snap_dir}/db"):
        raise LiftError(f"{member.snap_dir} holds no database", host=member.name)
    snap = newest_snap(member.host, member.snap_dir)
    _, reader = snapshot_and_log(member)
    term = snap.term if snap else 0  # the log may end at a snapshot from the leader
    for entry in reader.entries():
        term = entry.term
    return Log(f"{reader.identity.cluster_id:x}", reader.identity.member_id, term, reader.last_index)


def look_at(members: Sequence[Member]) -> list[Remains]:
    """Returns what is left on each host. It needs no etcd to run, and raises nothing."""

    def look(member: Member) -> Remains:
        member.host.run("true", "log in")
        running = False
        try:
            running = member.service.runs_or_restarts()
            return Remains(member.name, True, running, read_log(member))
        except LiftError as error:
            return Remains(member.name, True, running, problem=error.what)

    return [
        Remains(member.name, False, problem=found.what) if isinstance(found, LiftError) else found
        for member, found in zip(members, attempt_each(look, members), strict=True)
    ]


def progress(log: Log, cluster_ids: Sequence[str]) -> tuple[int, int, int]:
    """Returns what orders logs. As in a raft election, a later term counts before a longer log.

    `cluster_ids` are the journal's, oldest first: data from before a restore or a recovery is behind.
    """
    age = cluster_ids.index(log.cluster_id) if log.cluster_id in cluster_ids else -1
    return age, log.term, log.index


def furthest_ahead(found: Sequence[Remains], cluster_ids: Sequence[str]) -> list[str]:
    """Returns the hosts whose logs reach furthest."""
    reached = {one.host: progress(one.log, cluster_ids) for one in found if one.log}
    return [host for host, own in reached.items() if own == max(reached.values())]


def survivors_table(found: Sequence[Remains], cluster_ids: Sequence[str]) -> Table:
    ahead = furthest_ahead(found, cluster_ids)

    def row(one: Remains) -> tuple[object, ...]:
        if not one.reachable:
            return one.host, "not known", "out of reach", None, None
        state = "running" if one.running else "stopped"
        if not one.log:
            return one.host, state, one.problem, None, None
        data = "furthest ahead" if one.host in ahead else "behind"
        return one.host, state, data, one.log.term, one.log.index

    return Table("Survivors", ("Host", "etcd", "Data", "Raft term", "Raft index"), [*map(row, found)], "lead")
