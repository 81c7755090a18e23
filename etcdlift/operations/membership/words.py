"""The plans and results of scale-up, replace-member and externalize."""

import posixpath
from collections.abc import Sequence

from etcdlift.cluster.topology import VALID_COUNTS
from etcdlift.etcd.gates import name_of
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.drift.words import diff_of
from etcdlift.operations.membership.externalize import ExternalizePlan
from etcdlift.operations.membership.install import InstallPlan
from etcdlift.operations.membership.removal import RemovalPlan
from etcdlift.operations.membership.replace import ReplacementPlan
from etcdlift.operations.membership.scale_up import ScaleUpPlan
from etcdlift.operations.upkeep.restart import warnings_of
from etcdlift.report.outcome import Lines, Outcome, Table


def scale_up_proposal(plan: ScaleUpPlan) -> Outcome:
    steps = ["take a backup"] if plan.installs else []
    role = "learner" if plan.as_learners else "voter"
    for new in plan.installs:
        steps += [
            _install_step(new),
            f"{new.member.name}: join as a {role} at {new.place.peer_url}, and verify",
        ]
    if plan.present_size == 1 and not plan.as_learners:
        steps.append("etcd takes no writes for the seconds between adding the second member and its start")
    steps += [f"{edit.host.name}: add the new URLs to {edit.path}, and restart" for edit in plan.client_edits]
    steps.append("move the new hosts to `etcd.hosts` in the cluster file")
    summary = f"Grow the cluster from {plan.present_size} to {plan.size} members."
    return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *map(diff_of, plan.client_edits)])


def replacement_proposal(plan: ReplacementPlan) -> Outcome:
    steps = ["take a backup"]
    if plan.install:
        steps.append(_install_step(plan.install))
    steps.append(f"stop {plan.member.name}, remove it from the cluster, and set its data aside")
    steps.append("add it again, start it, and compare its content with the cluster's")
    summary = f"Replace the member on {plan.member.name}."
    return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *map(diff_of, plan.edits)])


def externalize_proposal(plan: ExternalizePlan) -> Outcome:
    master, host = plan.embedded.master.name, plan.install.member.name
    steps = [
        _install_step(plan.install),
        f"test {plan.install.place.client_url} from {master}, and take a backup",
        f"stop {master}, copy {plan.embedded.data_dir} to {host}, and start etcd there",
        f"point {master} at it, set the old data aside, and start {master}",
    ]
    summary = f"Move etcd from {master} to {host}. The master is down meanwhile."
    return Outcome(summary, parts=[Lines("Plan", steps, "lead"), diff_of(plan.edit)])


def _install_step(plan: InstallPlan) -> str:
    parts = [] if plan.present else [f"etcd {name_of(plan.template.release.series)}"]
    parts += ["a unit", plan.config] if plan.definition else [plan.config]
    if plan.model:
        parts = [f"{plan.model.image} to run as on {plan.model.host_name}"]
    elif plan.template.model:
        parts[-1] += (
            f" (not in a container, since {plan.template.model.host_name}'s cannot be repeated there)"
        )
    if names := sorted(map(posixpath.basename, plan.tls_files)):
        parts.append(f"and in {plan.place.tls_folder}: {', '.join(names)}")
    return f"{plan.member.name}: install {', '.join(parts)}"


def urls_to_add_by_hand(plan: ScaleUpPlan) -> Outcome:
    whom = ", ".join(plan.by_hand) or "etcd's clients"
    todo = f"add {', '.join(plan.client_urls)} to the etcd endpoints of {whom}"
    return Outcome(data={"left_to_you": [todo]}, parts=[Lines("Left to you", [todo], "lead")])


def members_outcome(listed: Sequence[ListedMember], changed: bool) -> Outcome:
    members = sorted(listed, key=lambda member: member.name)
    entries = [
        {"name": m.name, "id": f"{m.id:x}", "peer_urls": m.peer_urls, "client_urls": m.client_urls}
        for m in members
    ]
    rows = [(m.name, f"{m.id:x}", ", ".join(m.peer_urls), ", ".join(m.client_urls)) for m in members]
    table = Table("Members", ("Name", "ID", "Peer URLs", "Client URLs"), rows)
    return Outcome(data={"members": entries, "changed": changed}, parts=[table])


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
