"""One attempt at a run as an HTML report."""

import shlex
import time
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from etcdlift.base import LiftError
from etcdlift.cluster.state.journal import RunRecord, in_words, new_id
from etcdlift.cluster.state.starts import Start
from etcdlift.report import layout
from etcdlift.report.outcome import Outcome, Step
from etcdlift.report.page import render_page, write_private
from etcdlift.report.result import Result
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.tasks.summary import downtime, verdict


@dataclass(frozen=True)
class Attempt:
    """What one start of a flow did."""

    spec: ClusterSpec
    record: RunRecord
    so_far: Result
    steps: list[Step]
    start: Start | None = None


@dataclass(frozen=True)
class Span:
    """A bar on the timeline."""

    label: str
    note: str
    started: float
    ended: float
    ok: bool = True


def write_report(attempt: Attempt, cluster: str, result: Outcome | LiftError, began: float) -> Path:
    path = attempt.spec.local_dir / "reports" / f"{new_id()}-{attempt.record.flow}.html"
    write_private(path, render_report(attempt, cluster, result, began, time.time()))
    return path


def render_report(
    attempt: Attempt, cluster: str, result: Outcome | LiftError, began: float, ended: float
) -> str:
    outcome = result if isinstance(result, Outcome) else replace(attempt.so_far.words, summary=str(result))
    record = attempt.record
    down = downtime(attempt.so_far, record, ended)
    hosts: dict[str, list[Span]] = {}
    for change in record.changes:
        if change.started >= began or (change.ended or 0) >= began:
            span = Span(
                in_words(change), change.state, change.started, change.ended or ended, change.state == "done"
            )
            for host in [change.host] if change.host else getattr(change, "files", None) or ["whole cluster"]:
                hosts.setdefault(host, []).append(span)

    def place(span: Span) -> str:
        left, right = (
            100 * min(max((moment - began) / max(ended - began, 1e-3), 0), 1)
            for moment in (span.started, span.ended)
        )
        return f"left:{left:.2f}%;width:{right - left:.2f}%"

    return render_page(
        f"{verdict(result)}: {record.flow} of {attempt.spec.name}",
        verdict(result),
        outcome,
        resources.files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"),
        place=place,
        utc=layout.utc,
        quoted=shlex.quote,
        in_words=in_words,
        spec=attempt.spec,
        cluster=cluster,
        run=record,
        starts=dict.fromkeys(map(str, filter(None, [*record.starts, attempt.start]))),
        began=began,
        ended=ended,
        steps=[Span(s.title, s.note, s.started, s.ended or ended, s.ok) for s in attempt.steps],
        hosts=dict(sorted(hosts.items())),
        downtime=down and Span("Clients down", down.note, down.began, down.ended),
        undoable=not (record.policy.undoes_runs or record.policy.is_routine)
        and any(c.changes_cluster for c in record.standing),
    )
