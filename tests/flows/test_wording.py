"""How results are laid out and worded, for a narrow terminal and for the UI."""

import io
import re
from pathlib import Path

import pytest
from rich.console import Console

from etcdlift.base import LiftError, Refused, counted
from etcdlift.cluster.state.journal import KINDS
from etcdlift.operations.catalog import OPERATIONS
from etcdlift.report.layout import grouped
from etcdlift.report.markdown import outcome_markdown
from etcdlift.report.outcome import Diff, Lines, Outcome, Table
from etcdlift.report.terminal import show
from etcdlift.tasks.command import Command
from etcdlift.tasks.summary import Period, message, summed_up
from etcdlift.tasks.ui_words import UiWords

BACKUP = "20300112T020000Z-ab12"
PATH = "/home/admin/.local/state/etcdlift/production-cluster/backups/with/a/long/path/" + BACKUP
COMMAND = f"etcdlift restore /etc/etcdlift/production.yaml {BACKUP}"


def narrow(*parts, summary="", verbose=False):
    console = Console(file=io.StringIO(), width=80)
    show(console, Outcome(summary, parts=list(parts)), verbose=verbose)
    return console.file.getvalue()


@pytest.mark.parametrize("padding", range(0, 80, 7))
def test_no_id_path_or_command_is_broken(padding):
    before = "x " * (padding // 2)
    table = Table("t", ("Why", "Backup", "In"), [(before, BACKUP, PATH)])
    text = narrow(table, Lines("l", [f"{before}run `{COMMAND}` now"]), summary=f"{before}Try: {COMMAND}")
    assert (text.count(COMMAND), text.count(PATH), text.count(BACKUP)) == (2, 1, 4)
    assert [line for line in text.split("\n") if len(line) > 80 and PATH not in line] == []


def test_a_table_that_is_too_wide_becomes_a_list_and_one_that_fits_does_not():
    fitting, wide = (Table("t", ("A", "Unfilled", "B"), [("a", None, "b " * count)]) for count in (1, 50))
    assert "  A  B\n  a  b\n" in narrow(fitting) and "| A | B |" in outcome_markdown(Outcome(parts=[fitting]))
    assert "  a  B: b b" in narrow(wide) and "|" not in outcome_markdown(Outcome(parts=[wide]))


def test_detail_is_named_and_left_to_verbose():
    part = Lines("Checks that passed", ["ssh"], "detail")
    assert narrow(part) == "--verbose adds: checks that passed.\n"
    assert "ssh" in narrow(part, verbose=True)


@pytest.mark.parametrize(
    ("diffs", "shown"),
    [
        ({"a": "+x", "b": "+x", "c": "+y"}, {"a, b": "+x", "c": "+y"}),
        ({"a": "+urls a,b", "b": "+urls a,b"}, {"a, b": "+urls a,b"}),
        ({"e1": "+/pki/e1.crt", "e2": "+/pki/e2.crt"}, {"e1, e2": "+/pki/<host>.crt"}),
        ({"e1": "+e11", "e2": "+e21"}, {"e1": "+e11", "e2": "+e21"}),
        ({f"etcd{n}": f"+etcd3 on etcd{n}" for n in (3, 1, 2)}, {"etcd1, etcd2, etcd3": "+etcd3 on <host>"}),
        ({"e1": "+e1"}, {"e1": "+e1"}),
        ({"a": "+<host> a", "b": "+b b"}, {"a": "+<host> a", "b": "+b b"}),
    ],
)
def test_equal_diffs_are_shown_once(diffs, shown):
    parts = grouped(Diff(host, "/f", f"--- /f\n+++ /f\n{text}") for host, text in diffs.items())
    assert {diff.hosts: diff.text for diff in parts} == shown


def test_grouped_diffs_keep_their_place_and_a_hosts_repeat_is_shown_again():
    hop = [Diff(host, "/f", "+x") for host in "ab"]
    first, second, both = Lines("1", []), Lines("2", []), Diff("a, b", "/f", "+x")
    assert grouped([first, *hop, second, *hop]) == [first, both, second, both]


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("run `etcdlift upgrade` again", "run the deployment `prod upgrade` again"),
        ("add --yes.", "add the parameter `approved`."),
        ("add --purge-v2 to delete it", "add the parameter `purge_v2` to delete it"),
        ("use `--strategy online`", "use `strategy` = online"),
        ("use --strategy online, or not", "use `strategy` = online, or not"),
        ("give `--to 3.5`, or leave --to out", "give `to` = 3.5, or leave the parameter `to` out"),
        ("go `--to` that", "go `to` that"),
        ("--from installs them", "the parameter `folder` installs them"),
        ("`etcdlift recover CLUSTER --from etcd2`", "the deployment `prod recover` with `host` = etcd2"),
        (
            "`etcdlift rollback --keep-writes --wave 2`",
            "the deployment `prod rollback` with `keep_writes` on and `wave` = 2",
        ),
        (
            f"`etcdlift restore /a.yaml {BACKUP} --prefix '/a b' --prefix=-c`",
            f"the deployment `prod restore` with `backup` = {BACKUP} and `prefix` = /a b and `prefix` = -c",
        ),
        ("`etcdlift backup CLUSTER --list`", "the deployment `prod backup` with `only_lists` on"),
        ("`restore --revision`", "the deployment `prod restore` with `revision`"),
        ("`etcdctl del --from-key --output x`, --name, --to=x and /a--to", None),
        ("`etcdlift serve FILE`, `etcdlift status --nothing`, `backup`, `it's` and a ` alone", None),
    ],
)
def test_advice_in_the_ui_names_deployments_and_parameters(advice, shown):
    assert UiWords("renew-certs", "prod").text(advice) == (shown or advice)


def test_on_a_work_pool_advice_names_the_flow():
    assert UiWords("upgrade").text("run `etcdlift rollback`") == "run the flow `etcdlift-rollback`"
    assert UiWords().text("`etcdlift rollback c2`") == "the flow `etcdlift-rollback` with `cluster` = c2"


def test_a_command_on_a_line_of_its_own_is_a_deployment_too_and_a_key_stays():
    lines = Lines("Then run", ["etcdlift scale-up prod", "/a --yes"], verbatim=True)
    (shown,) = UiWords("recover", "prod").outcome(Outcome(parts=[lines])).parts
    assert shown.lines == ["the deployment `prod scale-up`", "/a --yes"]


def test_every_operations_command_that_the_source_quotes_can_be_parsed():
    quoted = set()
    for folder in ("etcdlift/operations", "etcdlift/run", "etcdlift/cluster", "flows", "tasks"):
        for file in (Path(__file__).parents[2] / folder).rglob("*.py"):
            text = re.sub(r"\{[^{}\n]*\}", "X", file.read_text())
            quoted |= set(re.findall(r"`etcdlift ([^`\n]+)`", text))
    commands = [f"etcdlift {line}" for line in quoted if line.split()[0] in OPERATIONS]
    assert len(commands) > 40 and [line for line in commands if not Command.parse(line)] == []


def test_a_table_that_a_phone_would_break_keeps_its_columns_in_a_code_block():
    table = Table("t", ("Backup", "Keys", "Why"), [(BACKUP, 1234567, "before an upgrade")])
    assert f"```text\nBackup{' ' * 17}Keys     Why\n{BACKUP}  1234567  " in outcome_markdown(
        Outcome(parts=[table])
    )


def test_a_refusal_says_first_that_it_is_one():
    refusal = Refused("preflight failed:\n  [a] b", advice="mend it")
    assert message(summed_up(refusal, Outcome(), None)).startswith("Refused: preflight failed. Cause: [a] b.")


def test_a_failed_runs_message_is_one_line_with_cause_downtime_and_next_step():
    error = LiftError("preflight failed:\n  [a] " + "b" * 5000, host="e1", state="c; d", advice="mend it")
    said = message(summed_up(error, Outcome(), Period(0, 3, "3.0 s")))
    assert said.startswith("e1: preflight failed: Cause: [a] bbb") and len(said) < 1600
    assert said.endswith("... State: c; d. The clients' downtime: 3.0 s. Next: mend it.")


def test_every_kind_of_change_has_plain_words():
    ours = [kind for kind in KINDS.values() if kind.__module__.startswith("etcdlift.")]
    assert ours and [kind for kind in ours if not vars(kind).get("WORDS")] == []


def test_one_is_singular():
    assert [counted(n, "key") for n in (0, 1, 2)] == ["0 keys", "1 key", "2 keys"]
