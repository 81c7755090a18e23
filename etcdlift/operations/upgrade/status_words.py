"""What `status` and `verify` show."""

from dataclasses import asdict, astuple, replace

from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.state.journal import Migration, RunRecord, in_words
from etcdlift.names import spelled_out
from etcdlift.operations.upgrade.status import ClusterStatus, MemberStatus
from etcdlift.operations.verification.audit import Audit
from etcdlift.report.layout import utc
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.run.run import clients_are_down

_COLUMNS = ("Host", "Health", "etcd", "Role", "v2 API", "v3 revision", "v3 MB", "Raft index")
_RESULTS = {
    "open": "not finished",
    "done": "finished",
    "rolling-back": "half rolled back",
    "rolled-back": "rolled back",
    "superseded": "given up",
}
_LISTED = 100


def status_outcome(status: ClusterStatus) -> Outcome:
    journal, holder = status.journal, status.lock_holder
    stage, description = _stage(journal.migration)
    lines = [
        description,
        f"The cluster is in use by {holder}." if holder else "No run is in progress.",
    ]
    lines += [] if holder else map(_interrupted, journal.open_runs)
    lines += [f"{member.host}: {member.problem}" for member in status.members if member.problem]
    lines += status.mismatches
    parts: list[Part] = [
        Lines("State", lines, "lead"),
        Table("Members", _COLUMNS, [*map(_row, status.members)]),
    ]
    prefixes = [replace(entry, prefix=spelled_out(entry.prefix)) for entry in status.prefixes]
    if prefixes:
        shown = [astuple(entry) for entry in prefixes[:_LISTED]]
        more = [(f"and {len(prefixes) - _LISTED} more", None, None)] if len(prefixes) > _LISTED else []
        parts.append(Table("Prefixes", ("Prefix", "State", "Wave"), [*shown, *more]))
    if rows := [[utc(r.started), r.flow, _RESULTS[r.state], r.id] for r in journal.runs]:
        parts.append(Table("Last runs", ("Began (UTC)", "Command", "Result", "Run"), rows))
    runs = [
        {"id": record.id, "flow": record.flow, "state": record.state, "backups": record.backups}
        | {"unfinished": [str(change) for change in record.unfinished]}
        for record in journal.runs
    ]
    members = [asdict(member) for member in status.members]
    data: dict[str, object] = {"members": members, "migration": stage, "lock": holder and str(holder)}
    data |= {"runs": runs, "mismatches": status.mismatches}
    data["prefixes"] = list(map(asdict, prefixes))
    unhealthy = [member.host for member in status.members if not member.healthy]
    summary = f"Unhealthy: {', '.join(unhealthy)}." if unhealthy else "All members are healthy."
    if status.mismatches and not unhealthy:
        summary = "The cluster file's etcd hosts are not the cluster's members."
    return Outcome(summary, ok=not (unhealthy or status.mismatches), data=data, parts=parts)


def _row(member: MemberStatus) -> list[object]:
    if not member.release:
        return [member.host, "down", *[None] * (len(_COLUMNS) - 2)]
    role, v2 = "leader" if member.leader else "follower", "on" if member.v2 else "off"
    numbers = member.revision, f"{(member.db_bytes or 0) / 1e6:.1f}", member.raft_index
    return [member.host, "healthy" if member.healthy else "alarm", member.release, role, v2, *numbers]


def _interrupted(record: RunRecord) -> str:
    during = " and ".join(dict.fromkeys(map(in_words, record.unfinished)))
    stopped = f"The {record.resumed_by} was interrupted" + (f" during {during}" if during else "")
    if clients_are_down(record):
        stopped += ", so THE CLIENTS MAY BE STOPPED"
    return f"{stopped}. Run `etcdlift {record.resumed_by}` again to finish it."


def _stage(migration: Migration | None) -> tuple[str, str]:
    """Returns the migration's stage as a word for --json, and as a sentence."""
    if migration is None:
        return "none", "etcdlift has moved no data to v3."
    whose = f"The clients of wave {migration.number}" if migration.previous else "The clients"
    if not migration.cut_over_at:
        return "copying", f"{whose} are still on v2. The copy to v3 ({migration.strategy}) has begun."
    return "cut-over", f"{whose} are on v3 since {utc(migration.cut_over_at)} UTC ({migration.strategy})."


def audit_outcome(audit: Audit) -> Outcome:
    summary = f"{audit.failure or 'Verified'}."
    if findings := audit.blocked_by:
        outcome = findings_outcome(findings)
        outcome.summary = summary
        outcome.failure_status = 3 if {error.check for error in findings.errors} == {"health"} else 2
        return outcome
    listed = audit.mismatches[:_LISTED]
    outcome = Outcome(summary, ok=not audit.count, parts=[Lines("Verification", audit.notes)])
    outcome.data = {"mismatch_count": audit.count, "problems": audit.problems, "notes": audit.notes}
    outcome.data["mismatches"] = [mismatch.to_json() for mismatch in listed]
    if audit.count:
        outcome.parts.append(Lines("Mismatches", [*audit.problems, *map(str, listed)], "lead"))
    return outcome
