"""An upgrade's plan as the operator gets it: its `--json` fields, and the words that show them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import Field

from etcdlift.base import counted, some
from etcdlift.cluster import Findings
from etcdlift.cluster.client import Client, ConfigFile
from etcdlift.etcd import gates
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.operations.migration.auth import AUTH_GUEST
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.migration.estimate import Rest
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.migration.words import Estimate, MigrationPlan
from etcdlift.operations.repair.protobuf import protobuf_restarts
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.result import ConfigChange
from etcdlift.operations.upgrade.plan import Plan, PlannedPurge
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.preview import HopPreview
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.report.result import Fields
from etcdlift.run.member_restart import restart_outage
from etcdlift.run.run import Change
from etcdlift.run.served import most_writes

_PASSED: dict[type[Change], str] = {
    CutOver: "cut its clients over to v3",
    UpgradeEtcd: "begun to upgrade etcd",
    PurgeV2: "begun to purge v2",
}
_ONLY_UNTIL_THE_PURGE = (
    "`etcdlift rollback --keep-writes` works only until this run's purge. After that the API servers store "
    "protobuf, and the way back is `etcdlift restore`, which loses all later writes. To keep a way back "
    "without loss, set `migration.keep_json: true`."
)


class PlannedHop(Fields):
    source: str = Field(serialization_alias="from")
    to: str
    hosts: list[str]
    reason: str
    raises_cluster_version: bool
    warnings: list[str]
    edits: list[ConfigChange]


@dataclass(frozen=True)
class StoppedService:
    host: str
    service: str


@dataclass(frozen=True)
class PointOfNoReturn:
    action: str
    after: str  # what can no longer be done


class PlanResult(MigrationPlan):
    """The result of `plan`, which is also what `upgrade` asks the operator to approve."""

    config_drift: list[ConfigChange] | None = None
    hops: list[PlannedHop] | None = None
    can_keep_writes: bool | None = None  # whether `rollback --keep-writes` will be able to return to v2
    stops: list[StoppedService] | None = None
    actions: list[str] | None = None
    hooks: list[str] | None = None
    points_of_no_return: list[PointOfNoReturn] | None = None
    saved: str | None = None  # the file of `--out`
    plan_id: str | None = None  # that file's
    stakes: str = Field(default="", exclude=True)

    @property
    def has_work(self) -> bool:
        return bool(self.actions)

    @property
    def proposal(self) -> Outcome:
        """What the operator is asked to approve."""
        return Outcome(self.summary, parts=self.parts, stakes=self.stakes)

    def add_plan(self, plan: Plan) -> None:
        """Fills in every field. Of a plan that was refused, it gives only the findings and the actions."""
        actions = _actions(plan)
        self.actions = [action for action, _ in actions]
        self.points_of_no_return = [PointOfNoReturn(action, after) for action, after in actions if after]
        self.add_findings(plan.findings)
        if not self.ok:
            self.summary = plan.findings.summary
            return
        if plan.move:
            self.add_move(plan.move)
        elif plan.migration.reason:
            self.parts.append(Lines("Migration", [f"nothing to do: {plan.migration.reason}"]))
        self.config_drift = [ConfigChange.of(edit) for edit in plan.drift.edits]
        self.parts += [change.words for change in self.config_drift]
        self._add_hops(plan.previews)
        self.summary = "Nothing to do."
        if actions:
            self._add_estimate(plan)
            steps = list(enumerate([("Back up", ""), *actions], 1))
            ahead = [f"After step {number}, {after}." for number, (_, after) in steps if after]
            listed = Lines("Steps", [f"{number}. {action}" for number, (action, _) in steps], "lead")
            self.parts = [self._what_stops(plan), self._no_return(plan, ahead), listed, *self.parts]
            self.summary = f"The plan has {counted(len(steps), 'step')}."

    def _add_estimate(self, plan: Plan) -> None:
        """Adds all that follows the move to its estimate."""
        move = self.estimate or Estimate(downtime_seconds=0, total_seconds=0)
        purges = 1 if plan.purge else 0
        rest = Rest(
            backups=len(plan.hops) + purges + (0 if plan.move else 1),  # a move's estimate has the first
            restarts=len(plan.converging) + sum(len(hop.hosts) for hop in plan.hops) + plan.node_batches,
            hops=len(plan.hops),
            purges=purges,
        )
        size = max(status.db_size for status in plan.statuses.values()) + (plan.move.size if plan.move else 0)
        seconds = rest.seconds(plan.move.source.keys if plan.move else 0, size)
        self.estimate = Estimate(move.downtime_seconds, move.total_seconds + seconds)

    def _add_hops(self, previews: Sequence[HopPreview]) -> None:
        if hops := [preview.hop for preview in previews]:
            columns = ("Hop", "Members", "v2", "Why")
            self.parts.append(Table("Version hops", columns, list(map(_hop_row, hops)), "detail"))
            self.parts.append(Lines("The way back from each hop", list(map(_hop_rollback, hops)), "detail"))
        self.hops = list(map(_planned_hop, previews))
        for hop, planned in zip(hops, self.hops, strict=True):
            if hop.warnings:
                self.parts.append(Lines(f"Hop {hop}", hop.warnings))
            self.parts += [change.words for change in planned.edits]

    def _what_stops(self, plan: Plan) -> Lines:
        """Says what stops and for how long, and sets `stops` and `stakes`."""
        moving = _services(plan.move.wave.clients) if plan.move else []
        restarted = _services(plan.restarted)
        to_protobuf = plan.purge.to_protobuf if plan.purge else ()
        services = [*moving, *(service for service in restarted if service not in moving)]
        self.stops = [StoppedService(service.host.name, service.name) for service in services]
        lines = []
        if plan.move and self.estimate:
            self.stakes = f"The clients will be down for about {self.estimate.downtime_seconds} s."
            lines += _downtime(plan.move, self.estimate.downtime_seconds)
        elif restarted:
            self.stakes = "Patroni will restart, while it is paused."
        elif to_protobuf:
            self.stakes = "Each API server will restart once."
        else:
            self.stakes = "No client will be stopped."
        if restarts := _restarts(plan):
            most = max(restarts.values())
            times = "once" if most == 1 else f"{most} times"
            if outage := restart_outage(len(plan.statuses)):
                lines += [f"etcd restarts {times}.", *outage]
                self.stakes += " etcd will be down while it restarts."
            else:
                lines.append(f"etcd restarts {times} on {some(restarts)}, in turn. It keeps its quorum.")
        lines += [f"{where} restarts before etcd 3.4, while it is paused." for where in _by_name(restarted)]
        lines += [f"{where} restarts." for where in _by_name(node.service for node in plan.drift.nodes)]
        if to_protobuf:
            lines.append(protobuf_restarts(to_protobuf))
        if self.estimate:
            lines.append(
                f"The whole run takes about {self.estimate.total_seconds} s, on hosts like the benchmark's."
            )
        return Lines("What stops", lines or ["Nothing."], "lead")

    def _no_return(self, plan: Plan, ahead: list[str]) -> Lines:
        """Lists the points of no return that are passed and `ahead`, and sets `can_keep_writes`."""
        lines = []
        if passed := [words for kind, words in _PASSED.items() if plan.resumes and plan.resumes.all_of(kind)]:
            lines.append(f"This run has already {' and '.join(passed)}.")
            lines.append("`etcdlift rollback` says what going back would cost, before it changes anything.")
        elif plan.resumes and plan.resumes.target.get("purge_v2") and not plan.purge:
            lines.append("v2 is purged, so `etcdlift rollback` goes back only as far as the purge.")
        if plan.move:
            self.can_keep_writes, words = _return_to_v2(plan.move, plan.findings)
            if self.can_keep_writes and plan.purge and plan.purge.to_protobuf:
                self.can_keep_writes = False
                words = [_ONLY_UNTIL_THE_PURGE]
            lines += words
        lines += ahead
        return Lines(
            "The point of no return", lines or ["There is none: `etcdlift rollback` undoes all."], "lead"
        )


def _actions(plan: Plan) -> list[tuple[str, str]]:
    """Returns each action, with what can no longer be done after it, or else ""."""
    undoable = _move_actions(plan.move) if plan.move else []
    actions = [(action, "") for action in (*undoable, *plan.drift.actions)]
    actions += map(_hop_action, plan.hops_with_v2)
    if plan.purge:
        actions.append((purge_action(plan.purge), "`etcdlift rollback` undoes nothing without --keep-writes"))
    return [*actions, *map(_hop_action, plan.hops_without_v2)]


def _move_actions(move: PlannedMove) -> list[str]:
    actions = []
    if move.jumps:
        actions.append("Raise the v3 revision above the v2 index, restarting one member at a time")
    elif move.raising and move.raising.gap:
        actions.append(f"Raise the v3 revision above the v2 index, by about {move.raising.gap:,} writes")
    how: str = move.strategy
    stops = "the clients and, briefly, all members" if move.strategy == "rebuild" else "the clients"
    if move.wave.migration.previous:
        how = f"wave {move.wave.migration.number}, {how}"
        stops = "this wave's clients"
    return [*actions, f"Move {counted(move.source.keys, 'key')} to v3 ({how}), stopping {stops}"]


def _hop_action(hop: Hop) -> tuple[str, str]:
    after = f"{gates.name_of(hop.source.series)} no longer starts on this data"
    return f"Upgrade etcd {hop}, one member at a time", after if hop.raises_cluster_version else ""


def purge_action(purge: PlannedPurge) -> str:
    if purge.only_fences:
        return "Back up, and take the fences out of v2, since etcd 3.6 does not start on them"
    users = ", with v2's users and roles" if purge.users else ""
    return f"Pass the gates of purge-v2, back up, and delete the migrated data from v2{users}"


def _planned_hop(preview: HopPreview) -> PlannedHop:
    hop = preview.hop
    return PlannedHop(
        source=str(hop.source),
        to=str(hop.release),
        hosts=list(hop.hosts),
        reason=hop.reason,
        raises_cluster_version=hop.raises_cluster_version,
        warnings=list(hop.warnings),
        edits=[ConfigChange.of(edit) for edit in preview.edits],
    )


def _hop_row(hop: Hop) -> tuple[str, ...]:
    otherwise = "gone" if hop.release >= gates.V2_GONE else "as configured"
    return str(hop), ", ".join(hop.hosts), "on" if hop.keep_v2 else otherwise, hop.reason


def _hop_rollback(hop: Hop) -> str:
    if not hop.raises_cluster_version:
        return f"{hop.source} can be put back at any time."
    return (
        f"Once the last member runs {hop.release}, {gates.name_of(hop.source.series)} binaries no longer "
        f"start. The way back is then to {gates.downgrade_advice(hop.release.series)}."
    )


def _return_to_v2(move: PlannedMove, findings: Findings) -> tuple[bool, list[str]]:
    """Returns whether `rollback --keep-writes` will be able to return to v2, and that in words."""
    servers = [client for client in move.wave.clients if client.profile.to_json]
    if protobuf := [client.name for client in servers if not _will_store_json(client)]:
        return False, [
            f"After the cut-over, the API servers on {some(protobuf)} store protobuf, which their v2 backend "
            "cannot read. The way back is then `etcdlift rollback --discard-writes`, which loses all later "
            "writes. To keep a way back without loss, set `migration.keep_json: true`."
        ]
    lines = ["After the cut-over, `etcdlift rollback --keep-writes` returns to v2 and loses no write."]
    if any(finding.check == AUTH_GUEST for finding in findings.all):
        lines = [
            "After the cut-over, `etcdlift rollback --keep-writes` can take these keys back only once v2 "
            "demands a user for them, as v3 does, or if you waive `auth`."
        ]
    if servers:
        limit = most_writes(move.source.cluster.members, "v2")
        lines.append(
            "That holds while the API servers store JSON, which is larger and slower than protobuf. After "
            f"{limit:,} writes, it is refused until you agree to restart every watcher."
        )
    return True, lines


def _will_store_json(client: Client) -> bool:
    config = client.config()
    edits = client.v3_edits()
    if not (config and client.profile.to_json):
        return True
    text = edits[0].new if edits else config.text
    return client.profile.to_json(ConfigFile(text, config.source)) == text


def _downtime(move: PlannedMove, seconds: int) -> list[str]:
    lines = [f"No client is listed. Stop yours for the cut-over, which takes about {seconds} s."]
    if services := _services(move.wave.clients):
        lines = [f"For about {seconds} s, plus the time that they take to stop and to become ready:"]
        lines += [f"  {where}" for where in _by_name(services)]
    profiles = [application.profile for application in move.wave.applications if application.clients]
    lines += dict.fromkeys(profile.pause_note for profile in profiles if profile.pause_note)
    if move.strategy == "rebuild":
        lines.append("All members stop at once within that time, so etcd is down for every client.")
    return lines


def _restarts(plan: Plan) -> Counter[str]:
    """Counts how often each member restarts on its own."""
    jumping = plan.statuses if plan.move and plan.move.jumps else ()
    converging = [member.name for member in plan.converging]
    return Counter([*jumping, *converging, *(host for hop in plan.hops for host in hop.hosts)])


def _services(clients: Iterable[Client]) -> list[Runtime]:
    return [service for client in clients for service in client.services]


def _by_name(services: Iterable[Runtime]) -> list[str]:
    hosts = defaultdict[str, set[str]](set)
    for service in services:
        hosts[service.name].add(service.host.name)
    return [f"{name} on {some(own)}" for name, own in hosts.items()]
