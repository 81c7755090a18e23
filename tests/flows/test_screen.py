"""What a screen says once, in whole lines, and only where it applies."""

import pytest

from etcdlift.cluster import Findings
from etcdlift.cluster.check_details import UnownedPrefix
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.operations.result import RunResult
from etcdlift.operations.rollback.operation import RollbackResult
from etcdlift.operations.upgrade.status import PrefixStatus, prefix_table
from etcdlift.report.layout import cells
from etcdlift.report.markdown import outcome_markdown
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.report.page import render_page
from etcdlift.report.terminal import as_text
from etcdlift.tasks.summary import message


def as_page(outcome):
    return render_page("Done: upgrade", "Done", outcome)


def test_a_page_says_done_once():
    assert "<p>all is well.</p>" in as_page(Outcome("Done: all is well."))


def test_a_check_with_several_parts_is_named_once():
    findings = Findings()
    findings.attempt("auth", lambda: findings.checked.append("auth"))
    result = RunResult()
    result.add_findings(findings)
    assert result.checks == findings.to_json()["checks"] == ["auth"]
    assert result.parts == [Lines("Checks that passed", ["auth"], "detail")]


@pytest.mark.parametrize("shown", [as_text, outcome_markdown, as_page, message])
def test_a_finding_of_several_lines_shows_no_escape(shown):
    findings = Findings()
    findings.fail("etcd", "its log ends\nlast words", advice="start it")
    text = shown(Outcome("Refused", ok=False, parts=findings.parts))
    assert "last words" in text
    assert "\\n" not in text


def test_a_line_break_in_a_key_stays_spelled_out():
    assert "/a\\nb" in as_text(Outcome(parts=[Lines("Keys", ["/a\nb"], verbatim=True)]))


@pytest.mark.parametrize(("count", "rows"), [(8, []), (9, [9])])
def test_unowned_prefixes_that_a_finding_leaves_out_are_a_detail(count, rows):
    findings = Findings()
    findings.details.unowned_prefixes = [UnownedPrefix(f"/{n}", 1, None, "copy", False) for n in range(count)]
    assert [len(part.rows) for part in findings.parts if part.weight == "detail"] == rows


@pytest.mark.parametrize(("waves", "named"), [([1, 1], False), ([1, None], True), ([1, 2], True)])
def test_status_names_waves_only_where_there_is_more_than_one_to_move(waves, named):
    table = prefix_table([PrefixStatus("/a", "moved", wave) for wave in waves])
    assert ("Wave" in cells(table)[0]) == named


@pytest.mark.parametrize(("count", "start"), [(1, "what was migrated earlier is"), (2, "wave 1 is")])
def test_a_rollback_numbers_what_stays_on_v3_only_if_that_is_several_waves(count, start):
    wave = None
    for _ in range(count):
        wave = Migration(strategy="online", tokens=[], previous=wave, cut_over_at=1)
    result = RollbackResult()
    result.add_waves_on_v3(Journal(migration=wave))
    assert result.parts[0].lines[0].startswith(start)


@pytest.mark.parametrize(
    ("periods", "said"),
    [
        ([], "Restored."),
        ([(10, 12.5)], "Restored. The clients were down for 2.5 s."),
        ([(10, 12), (20, 23)], "Restored. The clients were down for 5.0 s, in 2 stops."),
    ],
)
def test_the_downtime_is_the_sum_of_the_stops(periods, said):
    result = RunResult(summary="Restored.")
    result.add_downtime(periods)
    assert result.summary == said
    assert ("downtime" in result.to_json()) == bool(periods)
