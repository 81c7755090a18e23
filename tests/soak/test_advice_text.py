"""How the soak's operator reads advice."""

import pytest

from tests.soak import advice_text
from tests.soak.advice_text import Complaint


@pytest.mark.parametrize(
    ("advice", "expected"),
    [
        ("check the firewall", []),
        ("run `etcdlift defrag CLUSTER --compact`, which discards", ["defrag --compact"]),
        ("finish it with `etcdlift upgrade`, or undo it with `etcdlift rollback`", ["upgrade", "rollback"]),
        (
            "run `etcdlift replace-member CLUSTER a` and `etcdlift replace-member CLUSTER b`",
            ["replace-member a", "replace-member b"],
        ),
        (
            "run `etcdlift rollback` with --keep-writes to carry them back, or with --discard-writes to lose",
            ["rollback --keep-writes", "rollback --discard-writes"],
        ),
        ("use `etcdlift restore` with 20270102T160000Z-ab12, which", ["restore 20270102T160000Z-ab12"]),
        ("use `etcdlift restore` with a backup from before", ["restore"]),
    ],
)
def test_the_commands_that_are_offered(advice, expected):
    assert [" ".join(words) for words in advice_text.commands(advice)] == expected


@pytest.mark.parametrize(
    ("command", "why", "is_complete"),
    [
        ("replace-member etcd2", "", True),
        ("replace-member", "", False),
        ("remove-member HOST", "", False),
        ("upgrade --to", "", False),
        ("repair", "there is no such command", True),
        ("restart --force", "it has no --force", True),
    ],
)
def test_whether_a_command_can_be_run(command, why, is_complete):
    assert advice_text.why_unusable(command.split()) == why
    assert advice_text.is_complete(command.split()) == is_complete


@pytest.mark.parametrize(
    ("command", "advice", "expected"),
    [
        ("upgrade --strategy rebuild", "rename them, or use --strategy online", "upgrade --strategy online"),
        ("upgrade --to 3.5", "go `--to 3.4`; shut out untrusted clients", "upgrade --to 3.4"),
        ("upgrade --to 3.6", "add --purge-v2 to delete it", "upgrade --to 3.6 --purge-v2"),
        ("purge-v2 --users", "leave out --users", "purge-v2"),
        ("restart", "use --strategy online", ""),
    ],
)
def test_a_command_is_amended(command, advice, expected):
    assert (advice_text.amended(command.split(), advice) or []) == expected.split()


@pytest.mark.parametrize(
    ("read", "advice", "expected"),
    [
        (advice_text.etcdctl_commands, "mend it; then run `etcdctl alarm disarm`", [["alarm", "disarm"]]),
        (advice_text.etcdctl_commands, "if none differs, run `etcdctl alarm disarm`", []),
        (advice_text.harmless_waivers, "to accept this, add auth-guest to `waive`", ["auth-guest"]),
        (advice_text.harmless_waivers, "to accept this, add moved-before to `waive`", []),
        (advice_text.prefixes_to_decide, "`- {prefix: /a, policy: leave}` if", ["/a"]),
        (advice_text.etcd_settings, "set enable-v2 to true on every member", {"enable-v2": "true"}),
    ],
)
def test_what_is_to_be_done_by_hand(read, advice, expected):
    assert read(advice) == expected


def test_error_findings_stand_for_the_error_and_may_hold_their_remedy():
    error = {"check": "members", "level": "error", "host": None, "message": "a is missing: list it"}
    findings = [error | {"advice": "do that, and run this again"}, error | {"level": "warning"}]
    output = {"error": "preflight failed", "next": "do what each finding says", "findings": findings}
    assert advice_text.complaints(output) == [Complaint("members", None, error["message"], error["message"])]
    assert advice_text.complaints({"error": "no", "next": "wait"}) == [Complaint("", None, "no", "wait")]
    assert advice_text.complaints({"summary": "There are problems."}) == []
