"""Edits of config files, as diffs that show no secret, and the drift that calls for them."""

from typing import Any

from etcdlift.base import some
from etcdlift.cluster import FileEdit
from etcdlift.cluster.drift import Drift
from etcdlift.etcd.config.diff import config_diff
from etcdlift.report.outcome import Diff, Outcome


def drift_actions(drift: Drift) -> list[str]:
    """Returns a sentence for each kind of change that removes the drift."""
    return drift.actions


def drift_diffs(drift: Drift) -> Outcome:
    edits = drift.edits
    return Outcome(data={"config_drift": [edit_json(e) for e in edits]}, parts=[diff_of(e) for e in edits])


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
