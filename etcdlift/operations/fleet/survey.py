"""The `survey` command: one row for each cluster."""

import time
from collections.abc import Sequence
from pathlib import Path

from etcdlift.base import Refused, counted, each
from etcdlift.operations.fleet.naming import Named, Unread
from etcdlift.operations.fleet.row import ClusterRow, read_row
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.page import render_page
from etcdlift.report.result import Heading, Result

AT_ONCE = 8  # clusters
_COLUMNS = (
    "Cluster",
    "etcd",
    "Members",
    "Health",
    "v2 keys",
    "v2 in use",
    "Certificate",
    "Backup",
    "Run",
    "Next",
)


class SurveyResult(Result):
    """It is `ok` if every cluster is healthy, and all its facts could be read."""

    clusters: list[ClusterRow] | None = None


def survey(clusters: Sequence[Named | Unread], html: str | None = None) -> SurveyResult:
    """`html` is a file to write the page to."""
    rows = each(read_row, clusters, AT_ONCE)
    result = SurveyResult(clusters=rows, heading=Heading(cluster=counted(len(rows), "cluster"), hosts=[]))
    result.ok = all(row.healthy and not row.problems for row in rows)
    result.summary = _summary(rows)
    result.parts.append(Table("Clusters", _COLUMNS, list(map(_cells, rows))))
    if problems := [f"{row.name}: {problem}" for row in rows for problem in row.problems]:
        result.parts.append(Lines("Problems", problems))
    named = [(row.name, row.source, " ".join(map("=".join, row.labels.items()))) for row in rows]
    result.parts.append(Table("Files and labels", ("Cluster", "From", "Labels"), named, "detail"))
    if html is not None:
        _write(result, Path(html).expanduser().absolute())
    return result


def check_page(html: str | None) -> None:
    if html is not None and not html.lower().endswith((".html", ".htm")):
        raise Refused(f"--html: {html!r} does not end in .html", advice="give a file such as survey.html")


def _write(result: SurveyResult, path: Path) -> None:
    page = render_page("Survey", "Done" if result.ok else "Failed", result.words)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        advice = "give a file in a folder that exists, and that this user can write to"
        raise Refused(f"could not write {path}: {error.strerror}", advice=advice) from None
    result.report = str(path)


def _summary(rows: Sequence[ClusterRow]) -> str:
    counts = {
        "not reached": sum(not row.reachable for row in rows),
        "not healthy": sum(row.reachable and not row.healthy for row in rows),
        "read only in part": sum(row.healthy and bool(row.problems) for row in rows),
        "with v2 keys that have not moved": sum(bool(row.v2_keys_not_moved) for row in rows),
        "with nothing to do": sum(row.next == "none" for row in rows),
    }
    found = "; ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"{counted(len(rows), 'cluster')}: {found or 'all healthy'}."


def _cells(row: ClusterRow) -> list[object]:
    health = "healthy" if row.healthy else "NOT HEALTHY"
    no_certificate = "none" if row.healthy and not row.problems else "?"
    return [
        row.name,
        ", ".join(row.releases) or "?",
        "?" if row.healthy_members is None else f"{row.healthy_members} of {row.members}",
        health if row.reachable else "NOT REACHED",
        "?" if row.v2_keys_not_moved is None else row.v2_keys_not_moved,
        {True: "yes", False: "not seen", None: "?"}[row.v2_in_use],
        _day(row.certificate_expires) if row.certificate_expires else no_certificate,
        "?" if row.newest_backup is None else _age(row.newest_backup),
        "running" if row.lock else row.open_run,
        row.next,
    ]


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def _age(taken: float) -> str:
    hours = int(time.time() - taken) // 3600
    if not taken:
        return "none"
    return f"{hours} h ago" if hours < 48 else f"{hours // 24} days ago"
