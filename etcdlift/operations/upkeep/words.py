"""The plans and results of upkeep."""

from collections.abc import Sequence

from etcdlift.cluster import Member
from etcdlift.cluster.topology import VALID_COUNTS
from etcdlift.etcd.limits import format_size, roomy_quota
from etcdlift.operations.drift.words import diff_of
from etcdlift.operations.membership.removal import RemovalPlan
from etcdlift.operations.upkeep.defrag import DefragPlan
from etcdlift.operations.upkeep.restart import restart_costs, warnings_of
from etcdlift.operations.upkeep.space import Space
from etcdlift.report.outcome import Lines, Outcome, Part, Table

_CROWDED = 0.8  # of the quota


def defrag_proposal(plan: DefragPlan) -> Outcome:
    steps = ["take a backup"]
    if plan.compact:
        steps.append("discard v3's history: a client that watches from an old revision must list again")
    steps += [_defrag_step(plan, member) for member in plan.members]
    steps += [
        f"{m.name}: raise the quota to {format_size(plan.quota)}, and restart" for m in plan.quota_edits
    ]
    if plan.offline or plan.quota_edits:
        steps += restart_costs(len(plan.spaces))
    steps.append("clear the NOSPACE alarm if it is raised, and prove a write")
    rows = [
        (
            m.name,
            format_size(s.size),
            "not known" if s.free is None else format_size(s.free),
            format_size(s.quota),
        )
        for m, s in plan.spaces.items()
    ]
    parts: list[Part] = [
        Table("Databases", ("Host", "Size", "Free within", "Quota"), rows),
        Lines("Plan", steps, "lead"),
    ]
    diffs = [diff_of(edit) for edits in plan.quota_edits.values() for edit in edits]
    summary = "Make room in the databases, one member at a time and the leader last."
    return Outcome(summary, parts=[*parts, *warnings_of(plan.findings), *diffs])


def _defrag_step(plan: DefragPlan, member: Member) -> str:
    if member in plan.offline:
        return f"{member.name}: stop it, defragment offline, and start it"
    step = f"{member.name}: defragment while it runs; its clients wait meanwhile"
    if why := plan.not_offline.get(member):
        step += f". Its release is safer offline, but {why}, so the known defects are guarded against"
    return step


def defrag_outcome(plan: DefragPlan, after: Sequence[Space], disarmed: bool) -> Outcome:
    entries, rows, notes = [], [], []
    for (member, old), new in zip(plan.spaces.items(), after, strict=True):
        route = "offline" if member in plan.offline else "online" if member in plan.members else None
        entries.append(
            {"name": member.name, "route": route, "before": old.size, "after": new.size, "quota": new.quota}
        )
        rows.append((member.name, route or "left alone", *map(format_size, (old.size, new.size, new.quota))))
        if new.in_use >= _CROWDED * new.quota:
            notes.append(
                f"{member.name} still fills {new.in_use / new.quota:.0%} of its quota: "
                f"raise it with `etcdlift defrag CLUSTER --quota {roomy_quota(new.size)}`"
            )
    freed = max(0, sum(space.size for space in plan.spaces.values()) - sum(space.size for space in after))
    summary = f"Gave back {format_size(freed)} in all." if plan.members else "Nothing is worth defragmenting."
    summary += f" The quota is {format_size(plan.quota)}." if plan.quota else ""
    summary += " The NOSPACE alarm is cleared, and etcd takes writes." if disarmed else " etcd takes writes."
    data = plan.findings.to_json() | {"members": entries, "alarm_cleared": disarmed}
    outcome = Outcome(
        summary, data=data, parts=[Table("Databases", ("Host", "Route", "Before", "After", "Quota"), rows)]
    )
    outcome.absorb(_left_to_you(notes))
    return outcome


def removal_proposal(plan: RemovalPlan) -> Outcome:
    changed = [planned for planned in plan.url_edits if planned.edit.new != planned.edit.old]
    steps = ["take a backup"]
    for planned in changed:
        restart = "and restart" if planned.restarts(plan.takes_no_writes) else "for its next start"
        steps.append(f"{planned.client.name}: take the member's URL out of {planned.edit.path}, {restart}")
    if entry := plan.entry:
        steps.append(f"remove the member {entry.id:x} at {', '.join(entry.peer_urls)}; this cannot be undone")
    if plan.can_be_stopped:
        steps.append(f"stop and disable etcd on {plan.name}; its data stays there")
    if plan.host:
        steps.append(f"take {plan.name} out of `etcd.hosts` in the cluster file")
    spare = plan.size - len(plan.down) - (plan.size // 2 + 1)
    summary = f"Remove {plan.name}. That leaves a cluster of {plan.size}, of which {spare} more may fail."
    diffs = [diff_of(planned.edit) for planned in changed]
    return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *warnings_of(plan.findings), *diffs])


def removal_outcome(plan: RemovalPlan, unlisted: bool) -> Outcome:
    todo = [] if unlisted else [f"take {plan.name} out of `etcd.hosts`, which could not be edited"]
    if plan.by_hand or not plan.url_edits:
        urls = ", ".join(plan.entry.client_urls if plan.entry else ()) or plan.name
        todo.append(f"take {urls} out of the etcd endpoints of {', '.join(plan.by_hand) or 'its clients'}")
    todo += [f"{found.host}: {found.advice}" for found in plan.findings.all if found.check == "clients"]
    if plan.host and not plan.can_be_stopped:
        todo.append(f"if {plan.name} comes back, disable its etcd")
    todo += [
        f"{name} is down too: bring it back, or run `etcdlift remove-member CLUSTER {name}`"
        for name in plan.down
    ]
    if plan.size not in VALID_COUNTS and not plan.down:
        todo.append(
            "for an odd number of members, list a host under `etcd.new_hosts` and run `etcdlift scale-up`"
        )
    outcome = _left_to_you(todo)
    outcome.data |= plan.findings.to_json()
    return outcome


def _left_to_you(todo: list[str]) -> Outcome:
    return Outcome(data={"left_to_you": todo}, parts=[Lines("Left to you", todo, "lead")] if todo else [])
