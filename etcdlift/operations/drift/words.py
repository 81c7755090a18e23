"""Edits of config files, as diffs that show no secret, and the drift that calls for them."""

from typing import Any

from etcdlift.base import some
from etcdlift.cluster import FileEdit, Findings
from etcdlift.cluster.drift import Drift
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.etcd.config.diff import config_diff
from etcdlift.report.outcome import Diff, Lines, Outcome, Table
from etcdlift.run.member_restart import restart_outage


def drift_actions(drift: Drift) -> list[str]:
    """Returns a sentence for each kind of change that removes the drift."""
    tidied = [member.name for member in drift.etcd if member in drift.tidied]
    restarted = [member.name for member in drift.etcd if member not in drift.tidied]
    hosts_by_action = {
        "Lay out etcd's config as on a fresh host, with no restart": tidied,
        "Rewrite etcd's config and restart it, one at a time": restarted,
        "Rewrite the node config and restart the node": [node.edit.host.name for node in drift.nodes],
    }
    return [f"{action}: {some(hosts)}" for action, hosts in hosts_by_action.items() if hosts]


def drift_diffs(drift: Drift) -> Outcome:
    edits = drift.edits
    return Outcome(data={"config_drift": [edit_json(e) for e in edits]}, parts=[diff_of(e) for e in edits])


def drift_proposal(drift: Drift, cluster_size: int) -> Outcome:
    outage = restart_outage(cluster_size) if set(drift.etcd) - drift.tidied else []
    steps = Lines("Steps", [*drift_actions(drift), *outage], "lead")
    return Outcome("Converge the configs.", parts=[steps, *drift_diffs(drift).parts])


def drift_outcome(drift: Drift, findings: Findings) -> Outcome:
    """Returns what `etcdlift config` shows without --apply."""
    outcome = drift_diffs(drift)
    hosts = {edit.host.name for edit in drift.edits}
    outcome.ok = not hosts
    outcome.summary = (
        f"Configs have drifted on {some(hosts)}. Add --apply to converge them." if hosts else "No drift."
    )
    outcome.data["versions"] = [vars(found) | {"version": str(found.version)} for found in drift.versions]
    rows = [list(version.values()) for version in outcome.data["versions"]]
    outcome.parts.insert(0, Table("Versions", ("Host", "Program", "Version", "Source"), rows))
    shown = findings_outcome(findings)
    outcome.absorb(shown if findings.all else Outcome(data=shown.data))
    return outcome


def changed_note(hosts: list[str]) -> str:
    return f"changed {some(hosts)}" if hosts else "nothing to change"


def diff_of(edit: FileEdit) -> Diff:
    lines = [config_diff(edit.path, edit.old or "", edit.new), *(f"# {note}" for note in edit.notes)]
    return Diff(edit.host.name, edit.path, "\n".join(lines))


def edit_json(edit: FileEdit) -> dict[str, Any]:
    text = config_diff(edit.path, edit.old or "", edit.new)
    return {"host": edit.host.name, "path": edit.path, "diff": text, "notes": list(edit.notes)}


def add_edits(outcome: Outcome, edits: list[FileEdit]) -> None:
    outcome.data.setdefault("config_changes", []).extend(map(edit_json, edits))
    outcome.parts += map(diff_of, edits)
