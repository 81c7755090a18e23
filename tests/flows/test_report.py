import html
import io
import re
import stat

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from etcdlift.base import LiftError, Refused, Stopped
from etcdlift.cluster.state.journal import JournalEntry, RunRecord
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.rehearsal.result import RehearseResult
from etcdlift.operations.result import ClientDowntime, RunResult
from etcdlift.report.markdown import MOST_LINES, outcome_markdown
from etcdlift.report.outcome import Diff, Lines, Outcome, Step, Table
from etcdlift.report.terminal import show
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.tasks.html import Attempt, render_report, write_report
from etcdlift.tasks.summary import downtime
from tests.harness.prefect_api import HOSTILE

MARKUP = [HOSTILE, "```\\", "![x](y) *a* _b_ &amp; [/red]", "{{ 7 * 7 }}", "# a | b \\| c"]


def everywhere(text):
    parts = [Table(text, [text, "b"], [[text, "c"]]), Lines(text, [text]), Diff("host", text, f"+{text}")]
    return Outcome(text, parts=parts)


def attempt_of(outcome=None, steps=(), tmp_path=None, downtime=None, **run):
    spec = ClusterSpec(name="prod", state_dir=tmp_path and str(tmp_path))
    shown = outcome or Outcome()
    return Attempt(
        spec,
        RunRecord(flow="upgrade", **run),
        RunResult(summary=shown.summary, parts=shown.parts, downtime=downtime),
        steps,
    )


def report(attempt, result=None, cluster="prod"):
    return render_report(attempt, cluster, result or attempt.so_far.words, 100, 200)


def visible(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def as_terminal(outcome):
    console = Console(file=io.StringIO(), width=400)
    show(console, outcome)
    return console.file.getvalue()


def as_artifact(outcome):
    return visible(MarkdownIt("commonmark").enable("table").render(outcome_markdown(outcome)))


def as_report(outcome):
    return visible(report(attempt_of(outcome)))


@pytest.mark.parametrize("shown", [as_terminal, as_artifact, as_report])
class TestText:
    @pytest.mark.parametrize("text", MARKUP)
    def test_markup_is_shown_as_typed(self, shown, text):
        assert shown(everywhere(text)).count(text) == 8

    def test_control_characters_are_spelled_out(self, shown):
        text = shown(Outcome(parts=[Table("t", ["c"], [["a\x1b[2J\n\u202eb"]])]))
        assert r"a\x1b[2J\n\u202eb" in text


def test_an_address_in_a_key_becomes_no_link_in_an_artifact():
    text = outcome_markdown(Outcome(parts=[Lines("Keys", ["see http://a.example/x or a@b.example"])]))
    assert "see `http://a.example/x` or `a@b.example`" in text


def test_an_artifact_says_how_much_it_leaves_out():
    text = outcome_markdown(Outcome(parts=[Lines("Keys", [f"k{n}" for n in range(MOST_LINES + 7)])]))
    assert "7 more lines" in text and f"k{MOST_LINES}" not in text


def test_the_timeline_places_steps_hosts_and_downtime():
    attempt = attempt_of(
        downtime=ClientDowntime(began=150, ended=175, seconds=25),
        steps=[Step("Copy", 110, 130, note=HOSTILE)],
        changes=[
            JournalEntry(kind="earlier", host="etcd1", started=10, ended=20, state="done"),
            JournalEntry(kind="configure-etcd", host="etcd2", started=180),
        ],
    )
    page = report(attempt)
    assert 'class="bar" style="left:10.00%;width:20.00%" title="Copy"' in page
    assert 'class="down" style="left:50.00%;width:25.00%"' in page
    assert (
        'class="bar bad" style="left:80.00%;width:20.00%" title="the change of etcd&#39;s config on etcd2"'
        in page
    )
    assert 'title="earlier' not in page and "earlier" in visible(page)
    assert HOSTILE in visible(page) and "25.0 s" in page


def test_a_run_that_failed_with_the_clients_stopped_shows_that():
    attempt = attempt_of(changes=[MigrationOutage(started=150, stopped_at=160)])
    assert "40.0 s so far" in report(attempt, half_done())


def test_the_way_back_is_given_only_after_a_change():
    changed = attempt_of(changes=[JournalEntry(kind="copy")], backups=["b1"])
    text = visible(report(changed, cluster="/my dir/c.yaml"))
    assert "etcdlift rollback '/my dir/c.yaml'" in text and "etcdlift restore '/my dir/c.yaml' b1" in text
    assert "rollback" not in report(attempt_of(changes=[JournalEntry(kind="backup")], backups=["b1"]))


def half_done():
    error = LiftError("it broke", host="etcd2", advice="run it again")
    error.changed = True
    return error


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (Outcome("fine"), "Done"),
        (Outcome("not fine", ok=False), "Failed"),
        (half_done(), "Failed"),
        (Refused("no", advice="say yes"), "Refused"),
        (Stopped("asked"), "Stopped"),
    ],
)
def test_the_verdict_comes_first(result, verdict):
    assert f"<h1>{verdict}: upgrade of prod</h1>" in report(attempt_of(), result)


def test_the_report_is_one_private_file_that_loads_nothing(tmp_path):
    path = write_report(attempt_of(tmp_path=tmp_path), "prod", half_done(), 100)
    assert path.parent == tmp_path / "reports" and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "etcd2: it broke" in path.read_text() and "Next: run it again" in path.read_text()
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", path.read_text())


def test_the_downtime_of_a_rehearsals_copy_is_not_the_clients():
    period = ClientDowntime(began=150, ended=175, seconds=25)
    assert downtime(RunResult(downtime=period), RunRecord(flow="upgrade"), 200).note == "25.0 s"
    assert downtime(RehearseResult(downtime=period), RunRecord(flow="rehearse"), 200) is None
