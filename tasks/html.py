"""One attempt at a run as a single HTML file, which needs no script and no network."""

import os
import shlex
import time
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from etcdlift import __version__
from etcdlift.base import LiftError
from etcdlift.cluster.state.journal import RunRecord, in_words, new_id
from etcdlift.report import layout
from etcdlift.report.outcome import Diff, Outcome, Step, cell_text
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
    page = render_report(attempt, cluster, result, began, time.time())
    for folder in (attempt.spec.local_dir, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(page)
    return path


def render_report(
    attempt: Attempt, cluster: str, result: Outcome | LiftError, began: float, ended: float
) -> str:
    outcome = result if isinstance(result, Outcome) else attempt.so_far.words
    record = attempt.record
    parts = layout.grouped(layout.by_weight(outcome.parts))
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

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else cell_text(value),
    )
    environment.filters |= {"place": place, "utc": layout.utc, "quoted": shlex.quote, "in_words": in_words}
    template = resources.files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        version=__version__,
        spec=attempt.spec,
        cluster=cluster,
        run=record,
        verdict=verdict(result),
        message=result.summary.removeprefix("Done: ") if isinstance(result, Outcome) else str(result),
        began=began,
        ended=ended,
        steps=[Span(s.title, s.note, s.started, s.ended or ended, s.ok) for s in attempt.steps],
        hosts=dict(sorted(hosts.items())),
        downtime=down and Span("Clients down", down.note, down.began, down.ended),
        parts=[(type(part).__name__, part) for part in parts if not isinstance(part, Diff)],
        diffs=[part for part in parts if isinstance(part, Diff)],
        undoable=not (record.policy.undoes_runs or record.policy.is_routine)
        and any(c.changes_cluster for c in record.standing),
    )
