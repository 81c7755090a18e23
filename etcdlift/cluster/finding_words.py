"""The findings of a preflight."""

from typing import Any

from etcdlift.cluster import Findings
from etcdlift.cluster.access import Grant
from etcdlift.report.outcome import Lines, Outcome, Part, Table


def findings_outcome(findings: Findings) -> Outcome:
    failed = {finding.check for finding in findings.errors}
    lesser = [f"{f}{' This is waived.' * (f.level == 'waived')}" for f in findings.all if f.level != "error"]
    passed = [check for check in findings.checked if check not in failed]
    listings = (
        Lines("Refused", list(map(str, findings.errors)), "lead"),
        Lines("Warnings", lesser),
        Lines("Checks that passed", [", ".join(passed)] if passed else [], "detail"),
    )
    parts: list[Part] = [listing for listing in listings if listing.lines]
    if auth := findings.details.get("auth"):
        parts += _v2_users(auth)
    if answers := findings.details.get("readiness"):
        rows = list(map(_readiness, answers))
        parts.append(Table("Readiness checks", ("Host", "Check", "Now", "Afterwards"), rows, "detail"))
    summary = f"Preflight failed: {', '.join(sorted(failed))}." if failed else "Preflight passed."
    return Outcome(summary, ok=not failed, data=findings.to_json(), parts=parts, failure_status=2)


def _readiness(answer: dict[str, Any]) -> list[object]:
    afterwards = "waited for" if answer["waited_for"] else "not waited for"
    if not answer["check"]:
        afterwards = "its services must run"
    return [answer["host"], answer["check"] or "none", answer["problem"] or "ready", afterwards]


def _v2_users(auth: dict[str, Any]) -> list[Part]:
    """Returns v2's users and roles, and the commands that make their match in v3."""
    rows = [["user", user, ", ".join(roles)] for user, roles in sorted(auth["users"].items())]
    for role, grants in sorted(auth["roles"].items()):
        rows.append(["role", role, ", ".join(str(Grant(**grant)) for grant in grants)])
    if not rows:
        return []
    return [
        Table("v2 users and roles", ("Kind", "Name", "Has"), rows),
        Lines("Their match in v3 (each `user add` asks for a password)", auth["v3_commands"], verbatim=True),
    ]
