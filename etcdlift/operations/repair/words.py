"""The plans and results of `purge-v2` and `reattach-ttls`."""

import shlex
from collections.abc import Mapping, Sequence

from etcdlift.base import counted, some
from etcdlift.cluster import Client, FileEdit
from etcdlift.names import spelled_out
from etcdlift.operations.drift.words import diff_of
from etcdlift.operations.keyspace.policy import clamp
from etcdlift.operations.repair.purge import PurgePlan
from etcdlift.operations.repair.reattach import Repair
from etcdlift.report.outcome import Lines, Outcome, Table


def purge_outcome(plan: PurgePlan) -> Outcome:
    auth = plan.auth
    users, roles = (sorted(auth.users), sorted(auth.roles)) if plan.removes_users else ([], [])
    kept = [] if plan.removes_users else [*auth.users, *auth.roles]
    listed = {
        f"Delete, with all under them ({counted(plan.keys, 'moved key')})": plan.delete,
        "Fence": plan.fence,
        "Leave on v2": plan.left,
        "Remove v2 users": users,
        "Remove v2 roles": roles,
        "Keep v2 users and roles, which etcd 3.6 refuses (see --users)": kept,
    }
    deleted, fenced = (list(map(spelled_out, paths)) for paths in (plan.delete, plan.fence))
    fields = {"keys": plan.keys, "deleted": deleted, "fenced": fenced, "left": plan.left}
    fields["waves"] = [wave.number for wave in plan.waves]
    summary = "Delete the migrated data from v2. Only a restore brings it back, which takes v3 back too."
    return Outcome(
        summary if plan.due else "Nothing to purge.",
        data={"purge": fields | {"users": users, "roles": roles}},
        parts=[Lines(title, [some(names)]) for title, names in listed.items() if names],
    )


def protobuf_outcome(edits: Mapping[Client, FileEdit]) -> Outcome:
    """Says which API servers restart after the purge, and how their configs change."""
    hosts = [client.name for client in edits]
    stops = Lines("What stops", [protobuf_restarts(hosts)], "lead")
    return Outcome(data={"to_protobuf": hosts}, parts=[stops, *map(diff_of, edits.values())])


def protobuf_restarts(hosts: Sequence[str]) -> str:
    return (
        f"After the purge, the API servers on {some(hosts)} restart one at a time, to store protobuf. "
        "v2 cannot hold that, so set `migration.keep_json: true` if you may yet go back."
    )


def undo_outcome(cluster: str, backup: str, plan: PurgePlan, *, leaves_3_5: bool = False) -> Outcome:
    """Gives the commands that undo a purge. `cluster` is as the operator named it."""

    def restore(name: str) -> str:
        return shlex.join(["etcdlift", "restore", cluster, name])

    first = plan.waves[0] if plan.waves else None
    undo = {
        "restore_v2": restore(backup),
        "return_to_v2": restore(first.backup) if first and first.backup else None,
    }
    lines = [
        "`etcdlift rollback` can undo neither this purge nor, without --keep-writes, a wave before it.",
        f"To get the v2 keys back, with the clients staying on v3: `{undo['restore_v2']}`",
    ]
    if first and first.backup:
        whose = f"the clients of wave {first.number} and later" if first.previous else "the clients"
        lines.append(f"To put {whose} on v2 again, as before their move: `{undo['return_to_v2']}`")
    lines.append(
        "A restore restarts etcd and every listed client, and loses every application's writes since its "
        "backup, in v3 too."
    )
    if leaves_3_5:
        lines.append("Either needs etcd 3.5, to which `etcdlift rollback` goes back first.")
    return Outcome(data={"undo": undo}, parts=[Lines("Undo", lines)])


def reattach_outcome(repair: Repair, *, done: bool) -> Outcome:
    counts, rules = repair.counts, {rule.spec.prefix: rule for rule in repair.policies.rules}
    entries = [
        {"prefix": prefix or None, "configured": rule and rule.configured, "source": rule and rule.source}
        | {"clamped": rule and clamp(rule.spec)}
        | {"granted": rule and max(clamp(rule.spec), repair.limits.shortest_lease)}
        | {name: getattr(counts, name)[prefix] for name in ("matched", "had_lease", "by_v2", "by_rule")}
        for prefix, rule in (*rules.items(), ("", None))
    ]
    columns = [name.replace("_", " ").capitalize() for name in entries[0]]
    rows = [[entry["prefix"] or "(no rule)", *list(entry.values())[1:]] for entry in entries]
    summary = (
        f"Leased {counted(repair.leased, 'key')}."
        if done
        else f"Lease {counted(counts.due, 'key')}, which will then expire."
    )
    outcome = Outcome(
        summary if counts.due else "Nothing to do: no key lacks a lease.",
        data={"leases": entries, "leased": repair.leased},
        parts=[Table("Leases (TTLs in seconds)", columns, rows)],
    )
    notes = []
    if not repair.v2_served:
        notes.append("the v2 API is off, so no remaining life is known and only rules apply")
    for name, keys, what in (
        ("gone_from_v2", counts.gone_from_v2, "gone from v2, and permanent in v3 unless you add a rule"),
        ("dropped", counts.dropped, "hidden keys that v2 has and v3 lacks"),
        ("unknown_life", counts.unknown_life, "left without a lease, since they may be meant to last"),
    ):
        outcome.data[name] = [key.decode(errors="backslashreplace") for key in keys[:100]]
        if keys:
            notes.append(f"{what}: {some(keys)}")
    if notes:
        outcome.parts.append(Lines("Notes", notes))
    return outcome
