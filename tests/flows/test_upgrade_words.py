"""The words in which an upgrade sums up."""

from types import SimpleNamespace

from etcdlift.operations.upgrade.words import add_conclusion
from etcdlift.report.outcome import Outcome


def test_releases_are_ordered_as_numbers():
    outcome = Outcome()
    add_conclusion(outcome, SimpleNamespace(recorded=True), ["3.5.16", "3.5.9"], set())
    assert outcome.data["release"] == "3.5.16"
    assert "etcd 3.5.9 and 3.5.16" in outcome.summary
