"""Gives back the space in the members' databases, and lets a full cluster take writes again."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from etcdlift.base import LiftError, Refused, each
from etcdlift.cluster import FileEdit, Findings, Member, pick
from etcdlift.cluster.converge import etcd_edits
from etcdlift.cluster.healthy import (
    FINISH_JUMP,
    NEARLY_FULL,
    OutOfSpace,
    is_held_for_jump,
    is_out_of_space,
    quota_of,
)
from etcdlift.cluster.quorum import followers_first, require_ready
from etcdlift.etcd.gates import defragments_safely
from etcdlift.etcd.limits import ADVISED_QUOTA, format_size, roomy_quota
from etcdlift.etcd.v3 import Compacted, rpc
from etcdlift.operations.result import diff_of
from etcdlift.operations.upkeep.checks import (
    check_for_upkeep,
    require_restartable,
    require_valid_certificates,
)
from etcdlift.operations.upkeep.defrag_member import (
    Defragment,
    Space,
    measure,
    parse_size,
    require_room_for_copy,
)
from etcdlift.operations.upkeep.restart import not_done, restart_costs, warnings_of
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run.all_members import clear_stale_alarms
from etcdlift.run.database_file import LONGEST
from etcdlift.run.etcdutl import restore_tool
from etcdlift.run.member_restart import ConfigureEtcd, restart_member
from etcdlift.run.run import Change, Run

_LITTLE = 1 << 20  # free bytes that even a new file may have


class CompactHistory(Change):
    KIND = "compact-history"
    WORDS = "the compaction of v3"

    revision: int


@dataclass
class DefragPlan:
    spaces: dict[Member, Space]
    findings: Findings
    compact: bool = False
    members: list[Member] = field(default_factory=list)  # those to defragment
    offline: set[Member] = field(default_factory=set)
    not_offline: dict[Member, str] = field(default_factory=dict)  # why, though their release calls for it
    quota: int = 0
    quota_edits: dict[Member, list[FileEdit]] = field(default_factory=dict)

    def route(self, member: Member) -> Literal["offline", "online"] | None:
        """Returns how the member is defragmented, or None if it is left alone."""
        if member not in self.members:
            return None
        return "offline" if member in self.offline else "online"

    @property
    def words(self) -> Outcome:
        steps = ["take a backup"]
        if self.compact:
            steps.append("discard v3's history: a client that watches from an old revision must list again")
        steps += map(self._step_for, self.members)
        for member in self.quota_edits:
            steps.append(f"{member.name}: raise the quota to {format_size(self.quota)}, and restart")
        if self.offline or self.quota_edits:
            steps += restart_costs(len(self.spaces))
        steps.append("clear the NOSPACE alarm if it is raised, and prove a write")
        rows = []
        for member, space in self.spaces.items():
            free = "not known" if space.free is None else format_size(space.free)
            rows.append((member.name, format_size(space.size), free, format_size(space.quota)))
        table = Table("Databases", ("Host", "Size", "Free within", "Quota"), rows)
        diffs = [diff_of(edit) for edits in self.quota_edits.values() for edit in edits]
        summary = "Make room in the databases, one member at a time and the leader last."
        return Outcome(
            summary, parts=[table, Lines("Plan", steps, "lead"), *warnings_of(self.findings), *diffs]
        )

    def _step_for(self, member: Member) -> str:
        if member in self.offline:
            return f"{member.name}: stop it, defragment offline, and start it"
        step = f"{member.name}: defragment while it runs; its clients wait meanwhile"
        if why := self.not_offline.get(member):
            step += f". Its release is safer offline, but {why}, so the known defects are guarded against"
        return step


def read_request(compact: bool, quota: str | None, above: int | None) -> int | None:
    """Returns the quota in bytes. Raises Refused for a request that makes no sense."""
    if above is not None and not 1 <= above <= 99:
        raise Refused(f"--above is {above}", advice="give a percentage from 1 to 99")
    if above and (compact or quota):
        raise Refused("--above goes with neither --compact nor --quota", advice="leave it out")
    return parse_size(quota) if quota else None


def plan_defrag(run: Run, above: int | None) -> DefragPlan:
    """With `above`, takes only the members that waste that percentage of their file."""
    if above:
        _require_no_other_run(run)
    findings = check_for_upkeep(run)
    if is_held_for_jump(run.members[0].api.v3):
        what = "a revision jump holds v3's writes back, so making room would not help"
        raise Refused(what, advice=FINISH_JUMP)
    plan = DefragPlan(dict(zip(run.members, each(measure, run.members), strict=True)), findings)
    compacted = any(change.state == "done" for change in run.record.all_of(CompactHistory))
    plan.compact = bool(run.record.target.get("compact")) and not compacted
    plan.members = followers_first(run.members if plan.compact else not_done(run, Defragment))
    if above and not run.recorded:
        plan.members = [member for member in plan.members if _is_worth_it(member, plan, above)]
    elif _just_done(run, plan):
        plan.compact = False
        plan.members = []
    findings.attempt_each("disk", require_room_for_copy, plan.members)
    each(lambda member: _choose_route(run, member, plan), plan.members)
    if quota := run.record.target.get("quota"):
        _plan_quota(run, plan, quota)
    findings.require_none()
    return plan


def _require_no_other_run(run: Run) -> None:
    """A schedule must not go on with what an operator began, and may have stopped on purpose."""
    if run.record.target.get("compact") or run.record.target.get("quota"):
        what = f"run {run.record.id}, which compacts or sets the quota, is half done"
        raise Refused(what, advice="finish it with `etcdlift defrag`, without --above")
    for record in run.journal.open_runs:
        if record is not run.record and any(change.changes_cluster for change in record.standing):
            advice = f"finish it with `etcdlift {record.resumed_by}`, or defragment without --above"
            raise Refused(f"run {record.id} is half done", advice=advice)


def _is_worth_it(member: Member, plan: DefragPlan, above: int) -> bool:
    space = plan.spaces[member]
    if space.free is None:
        what = "its release does not tell how much of its database is free"
        plan.findings.warn("waste", what, member.name, "defragment without --above")
    return space.wastes(above) or space.is_full_of_waste


def _just_done(run: Run, plan: DefragPlan) -> bool:
    """Returns whether the last run did all this, and nothing has been written or freed since."""
    last = next(reversed(run.journal.runs), None)
    if not last or last.state != "done" or (plan.compact and not last.find(CompactHistory)):
        return False
    revision = run.members[0].api.v3.revision()
    done = {change.host for change in last.all_of(Defragment) if change.revision == revision}
    return all(m.name in done and s.free is not None and s.free < _LITTLE for m, s in plan.spaces.items())


def _choose_route(run: Run, member: Member, plan: DefragPlan) -> None:
    if defragments_safely(member.api.v3.status().release):
        return
    if why := _why_not_offline(run, member):
        plan.not_offline[member] = why
    else:
        plan.offline.add(member)


def _why_not_offline(run: Run, member: Member) -> str | None:
    if len(run.members) < 3:
        return "stopping it would cost quorum"
    findings = Findings()
    findings.attempt("restart", lambda: require_restartable(member, len(run.members), findings))
    findings.attempt_each("certificates", require_valid_certificates, run.members)
    if findings.all:
        return f"a restart is not harmless now ({findings.all[0].message})"
    if member.launch.binary.startswith("/proc/"):
        return "its tools exist only while its container runs"
    usage = member.host.run(f"{restore_tool(member)} defrag --help", "look for offline defrag", check=False)
    return None if "--data-dir" in usage.text else "it has no tool for that, which came with etcd 3.3"


def _plan_quota(run: Run, plan: DefragPlan, quota: int) -> None:
    findings = plan.findings

    def edits(member: Member) -> list[FileEdit]:
        if (present := plan.spaces[member].quota) > quota:
            what = f"its quota is {format_size(present)} already"
            raise Refused(what, host=member.name, advice="give a larger one, or leave --quota out")
        require_restartable(member, len(run.members), findings)
        return etcd_edits(member, member.launch.installed, False, {"quota-backend-bytes": str(quota)})

    due = [m for m in run.members if plan.spaces[m].quota != quota or run.unfinished(ConfigureEtcd, m.name)]
    plan.quota = quota
    plan.quota_edits = findings.attempt_each("quota", edits, due)
    findings.attempt_each("certificates", require_valid_certificates, run.members if due else [])
    if quota > ADVISED_QUOTA:
        findings.warn("quota", f"etcd's makers advise at most {format_size(ADVISED_QUOTA)}")


def compact(run: Run) -> int:
    """Discards v3's history on every member, and returns the one revision that is left."""
    v3 = pick(run.members, leader=True).api.v3
    with run.change(CompactHistory(revision=v3.revision())) as change:
        for earlier in run.record.all_of(Defragment):  # they have more to give back now
            run.mark_undone(earlier)
        # A member answers, even with a refusal, only when it has carried the compaction out itself.
        request = rpc.CompactionRequest(revision=change.revision, physical=True)
        for member in run.members:
            with suppress(Compacted):
                member.api.v3.call("Compact", request, LONGEST)
    return change.revision


def raise_quota(run: Run, member: Member, plan: DefragPlan) -> None:
    """Restarts the member with the plan's quota. Raises if it does not run with that afterwards."""
    restart_member(run, ConfigureEtcd(host=member.name), plan.quota_edits[member], member.launch.installed)
    if quota_of(member) != plan.quota:
        source = member.launch.sources.get("quota-backend-bytes", "whatever starts it")
        advice = f"set quota-backend-bytes to {plan.quota} in {source}"
        raise LiftError("it has started with its old quota", host=member.name, advice=advice)


def reopen(run: Run) -> bool:
    """Disarms NOSPACE, proves a write, and returns whether there was an alarm.

    Raises OutOfSpace if the data itself fills the quota. The run has then ended, so it stands in no way.
    """
    require_ready(run.members)
    disarmed = clear_stale_alarms(run.members, NEARLY_FULL)
    if not is_out_of_space(run.members):
        return disarmed
    spaces = dict(zip(run.members, each(measure, run.members), strict=True))
    member, space = max(spaces.items(), key=lambda pair: pair[1].size / pair[1].quota)
    data = "live data"
    advice = f"raise it with `etcdlift defrag CLUSTER --quota {roomy_quota(space.size)}`, or delete keys"
    if not run.record.target.get("compact"):
        data = "data and history"
        advice = f"discard the history with `etcdlift defrag CLUSTER --compact`; to keep it, {advice}"
    run.finish()
    raise OutOfSpace(
        f"etcd still takes no v3 writes: its {data} would take {format_size(space.in_use)} "
        f"of a quota of {format_size(space.quota)}",
        host=member.name,
        advice=advice,
    )
