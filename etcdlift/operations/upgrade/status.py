"""The `status` command: where the members, the lock, the prefixes and the last runs stand."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from etcdlift.base import LiftError, Transient, each, to_bytes
from etcdlift.cluster import Cluster, Member, probe
from etcdlift.cluster.listed import listing_problems
from etcdlift.cluster.lost import returned_problems
from etcdlift.cluster.member import emulates_v2
from etcdlift.cluster.state.journal import MOST_PATHS, Migration, RunRecord, in_words
from etcdlift.cluster.state.starts import Start
from etcdlift.cluster.survivors import furthest_ahead, look_at, survivors_table
from etcdlift.etcd.v2 import V2
from etcdlift.names import spelled_out
from etcdlift.operations.operation import Operation
from etcdlift.report.layout import utc
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.result import Result
from etcdlift.run.hooks_due import due_in_words
from etcdlift.run.run import clients_are_down
from etcdlift.spec.migration import FENCE

_COLUMNS = ("Host", "Health", "etcd", "Role", "v2 API", "v3 revision", "v3 MB", "Raft index")
_RESULTS = {
    "open": "not finished",
    "done": "finished",
    "rolling-back": "half rolled back",
    "rolled-back": "rolled back",
    "superseded": "given up",
}
_LISTED = 100


@dataclass(frozen=True)
class MemberStatus:
    host: str
    healthy: bool
    release: str | None = None
    leader: bool | None = None
    raft_index: int | None = None
    revision: int | None = None
    db_bytes: int | None = None
    v2: bool | None = None
    problem: str | None = None


@dataclass(frozen=True)
class PrefixStatus:
    prefix: str
    state: Literal["on v2", "moved", "purged"]
    wave: int | None = None


@dataclass(frozen=True)
class RunStatus:
    id: str
    flow: str
    state: str
    backups: list[str]
    unfinished: list[str]
    starts: list[Start]


@dataclass(frozen=True)
class SurvivorStatus:
    host: str
    running: bool
    raft_term: int
    raft_index: int
    furthest_ahead: bool


class StatusResult(Result):
    members: list[MemberStatus] | None = None
    migration: str | None = None  # none, copying or cut-over
    lock: str | None = None  # who holds it
    runs: list[RunStatus] | None = None
    mismatches: list[str] | None = None  # between the cluster file's hosts and the members
    prefixes: list[PrefixStatus] | None = None
    hooks_due: list[str] | None = None
    survivors: list[SurvivorStatus] | None = None  # the hosts with data, if no member has quorum


@dataclass(frozen=True)
class StatusOperation(Operation[StatusResult]):
    """Shows the members, the lock and the last runs."""

    NAME = "status"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Read the status"

    def look(self, cluster: Cluster) -> StatusResult:
        result = StatusResult(summary="All members are healthy.")
        result.members = members = each(member_status, cluster.members)
        try:
            journal = cluster.journal
        except Transient as error:
            result.parts.append(Lines("State", [error.what], "lead"))
            if not _add_survivors(cluster, result, []):
                raise
            return result
        holder = cluster.lock_holder()
        serving = next((cluster.member(member.host) for member in members if member.v2), None)
        result.prefixes = _prefix_statuses(cluster, serving)
        result.mismatches = listing_problems(cluster)
        result.lock = str(holder) if holder else None
        result.runs = [
            RunStatus(r.id, r.flow, r.state, r.backups, [*map(str, r.unfinished)], r.starts)
            for r in journal.runs
        ]
        result.migration, stage = _stage(journal.migration)

        lines = [stage, "No run is in progress.", *map(_interrupted, journal.open_runs)]
        if holder:
            lines = [stage, f"The cluster is in use by {holder}."]
        if due := due_in_words(cluster):
            result.hooks_due = due
            lines.append(f"Left to the run that goes on: {'; '.join(due)}.")
        lines += [f"{member.host}: {member.problem}" for member in members if member.problem]
        returned = returned_problems(cluster)
        result.parts.append(Lines("State", [*lines, *result.mismatches, *returned], "lead"))
        result.parts.append(Table("Members", _COLUMNS, list(map(_row, members))))
        if result.prefixes:
            result.parts.append(prefix_table(result.prefixes))
        if rows := [[utc(r.started), r.flow, _RESULTS[r.state], r.id] for r in journal.runs]:
            result.parts.append(Table("Last runs", ("Began (UTC)", "Command", "Result", "Run"), rows))
        if starts := [f"{r.flow} {r.id}: {start}" for r in journal.runs for start in r.starts]:
            result.parts.append(Lines("Who ran them", starts))
        if unhealthy := [member.host for member in members if not member.healthy]:
            result.summary = f"Unhealthy: {', '.join(unhealthy)}."
        elif result.mismatches:
            result.summary = "The cluster file's etcd hosts are not the cluster's members."
        elif returned:
            result.summary = "A host that the cluster was recovered without is back."
        result.ok = not (unhealthy or result.mismatches or returned)
        if not (holder or any(member.release for member in members)):
            _add_survivors(cluster, result, journal.cluster_ids)
        return result


def _add_survivors(cluster: Cluster, result: StatusResult, cluster_ids: Sequence[str]) -> bool:
    """Shows what is left on each host, if no member has quorum. Returns whether any host has data."""
    found = look_at(cluster.members)
    ahead = furthest_ahead(found, cluster_ids)
    if not ahead or any(member.release for member in result.members or ()):
        return False
    result.survivors = [
        SurvivorStatus(one.host, one.running, one.log.term, one.log.index, one.host in ahead)
        for one in found
        if one.log
    ]
    way_out = (
        "No member has quorum. Start the members, or finish an interrupted run. "
        f"If a majority is lost for good, run `etcdlift recover CLUSTER --from {ahead[0]}`."
    )
    result.parts += [survivors_table(found, cluster_ids), Lines("Next", [way_out], "lead")]
    result.summary = f"Unhealthy: {', '.join(one.host for one in found)}."
    result.ok = False
    return True


def member_status(member: Member) -> MemberStatus:
    try:
        return _ask(member)
    except LiftError as error:
        return MemberStatus(member.name, healthy=False, problem=error.what)


def _ask(member: Member) -> MemberStatus:
    try:
        found = probe(member)
    except LiftError as error:
        if not member.service.is_running():
            error.what = f"its service {member.service.name} is not running"
        raise
    alarms = member.api.v3.alarms()
    numbers = (found.raft_index, found.revision, found.db_size)
    v2 = member.api.v2.enabled()
    problem = " ".join(alarms) or None
    return MemberStatus(member.name, not alarms, str(found.release), found.leads, *numbers, v2, problem)


def _prefix_statuses(cluster: Cluster, serving: Member | None) -> list[PrefixStatus]:
    """Goes by the journal, and by the top of v2 if `serving`, a member that serves v2, can be read."""
    waves = cluster.journal.moved_waves
    moved = {root: wave for wave in waves for root in _roots(wave)}
    purged = {root for root, wave in moved.items() if wave.v2_removed}
    if waves:
        on_v2 = set(waves[-1].left)
    else:
        on_v2 = {entry.prefix for entry in cluster.spec.migration.prefixes if entry.policy == "leave"}
    with suppress(LiftError):
        if serving and not emulates_v2(serving):
            v2 = serving.api.v2
            # A purge may have been interrupted, or have spared a prefix that is left on v2 again.
            doubtful = sorted(purged - {"/"})
            present = each(lambda root: _holds_data(v2, root), doubtful)
            purged -= {root for root, there in zip(doubtful, present, strict=True) if there}
            if not waves:
                top = islice(v2.walk(b"/", recursive=False), MOST_PATHS)
                on_v2 |= {node.path for node in top if node.value != FENCE}
    found = []
    for path in sorted({*moved, *on_v2}):
        if wave := moved.get(path):
            found.append(
                PrefixStatus(spelled_out(path), "purged" if path in purged else "moved", wave.number)
            )
        if path in on_v2:
            found.append(PrefixStatus(spelled_out(path), "on v2"))
    return found


def _roots(wave: Migration) -> list[str]:
    """A wave with too many directories to record, or with single keys only, is shown by its prefixes."""
    return wave.roots if wave.roots not in ([], ["/"]) else wave.scope.prefixes


def _holds_data(v2: V2, path: str) -> bool:
    return "*" not in path and any(node.value != FENCE for node in v2.walk(to_bytes(path), recursive=False))


def prefix_table(prefixes: list[PrefixStatus]) -> Table:
    """Names no wave if the first has taken every prefix."""
    has_waves = any(entry.wave != 1 for entry in prefixes)
    rows = [[entry.prefix, entry.state, entry.wave if has_waves else None] for entry in prefixes[:_LISTED]]
    if len(prefixes) > _LISTED:
        rows.append([f"and {len(prefixes) - _LISTED} more", None, None])
    return Table("Prefixes", ("Prefix", "State", "Wave"), rows)


def _row(member: MemberStatus) -> list[object]:
    if not member.release:
        return [member.host, "unhealthy", *[None] * (len(_COLUMNS) - 2)]
    health = "healthy" if member.healthy else "alarm"
    role = "leader" if member.leader else "follower"
    v2 = "on" if member.v2 else "off"
    megabytes = f"{(member.db_bytes or 0) / 1e6:.1f}"
    return [member.host, health, member.release, role, v2, member.revision, megabytes, member.raft_index]


def _interrupted(record: RunRecord) -> str:
    line = f"The {record.resumed_by.split()[0]} was interrupted"
    if during := " and ".join(dict.fromkeys(map(in_words, record.unfinished))):
        line += f" during {during}"
    if clients_are_down(record):
        line += ", so THE CLIENTS MAY BE STOPPED"
    return f"{line}. Run `etcdlift {record.resumed_by}` again to finish it."


def _stage(migration: Migration | None) -> tuple[str, str]:
    """Returns the migration's stage as a word for --json, and as a sentence."""
    if migration is None:
        return "none", "No migration to v3 by etcdlift is in effect."
    whose = f"The clients of wave {migration.number}" if migration.previous else "The clients"
    if not migration.cut_over_at:
        return "copying", f"{whose} are still on v2. The copy to v3 ({migration.strategy}) has begun."
    return "cut-over", f"{whose} are on v3 since {utc(migration.cut_over_at)} UTC ({migration.strategy})."
