"""A renewal of certificates: its plan, what was written, and what is served."""

from collections.abc import Sequence
from typing import Any

from etcdlift.base import some
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.operations.certificates.held import Port
from etcdlift.operations.certificates.plan import Renewal
from etcdlift.operations.certificates.successors import Replacement
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run.member_restart import restart_outage


def renewal_proposal(plan: Renewal, cluster_size: int) -> Outcome:
    steps = ["Back up" if plan.has_quorum else "Take no backup, since etcd cannot be asked for one"]
    if plan.replacements:
        steps.append("Replace these files, and keep the old ones beside them")
    if plan.starts:
        steps.append(f"Start etcd, which is stopped: {some([member.name for member in plan.starts])}")
    if plan.restarts:
        steps.append(f"Restart etcd, one at a time: {', '.join(member.name for member in plan.restarts)}")
        if plan.expired:
            steps.append("Writes may pause meanwhile, since a member cannot join peers that have expired")
    steps.append("See what each member serves, and restart one that has not taken up its new certificate")
    steps += restart_outage(cluster_size)
    parts = [*findings_outcome(plan.findings).parts, _table(plan.replacements), Lines("Steps", steps, "lead")]
    return Outcome("Renew the certificates.", parts=parts)


def nothing_yet(plan: Renewal) -> Outcome:
    """Returns the findings, and the fields of --json that the later steps add to."""
    outcome = findings_outcome(plan.findings)
    outcome.data |= {"renewed": [], "restarted": [], "served": []}
    return outcome


def add_renewed(outcome: Outcome, replacements: Sequence[Replacement]) -> None:
    outcome.data["renewed"] += map(_json, replacements)
    if replacements:
        outcome.parts.append(_table(replacements))


def add_served(outcome: Outcome, host: str, ports: Sequence[Port]) -> str:
    """Returns the step's note."""
    for port in ports:
        serial, until = f"{port.on_disk.serial_number:x}", port.on_disk.not_valid_after_utc.isoformat()
        outcome.data["served"].append({"host": host, "role": port.role, "serial": serial, "expires": until})
    notes = [f"{port.role} until {port.on_disk.not_valid_after_utc:%Y-%m-%d}" for port in ports]
    return ", ".join(notes) or "nothing is served"


def renewal_summary(outcome: Outcome) -> str:
    count, restarted = len(outcome.data["renewed"]), outcome.data["restarted"]
    if not outcome.data["served"] and not count:
        return "No certificate needs renewing."
    restarts = f"after a restart of {some(restarted)}" if restarted else "with no restart"
    return f"Certificates renewed: {count}. etcd serves those on its disks, {restarts}."


def _json(one: Replacement) -> dict[str, Any]:
    return {
        "host": one.old.host,
        "path": one.old.path,
        "roles": list(one.old.roles),
        "old_expiry": one.old.leaf.expiry.isoformat(),
        "expires": one.chain[0].expiry.isoformat(),
        "serial": one.chain[0].serial,
        "added": one.gained,
    }


def _table(replacements: Sequence[Replacement]) -> Table:
    def row(one: Replacement) -> tuple[str, ...]:
        dates = (f"{cert.expiry:%Y-%m-%d}" for cert in (one.old.leaf, one.chain[0]))
        return (
            one.old.host,
            one.old.path,
            *dates,
            ", ".join([*one.gained, "a new key"] if one.key else one.gained),
        )

    return Table(
        "Certificates", ("Host", "File", "Was until", "Until", "Gains"), list(map(row, replacements))
    )
