"""Sums up a soak. It fails if most commands did not succeed, since a refusal proves little."""

from collections import Counter

import pytest

from tests.soak import pairs

_ENOUGH = 10  # histories; fewer say nothing of a majority
_counts = Counter()


def pytest_runtest_logreport(report):
    if report.when == "call" and (counts := dict(report.user_properties).get("counts")) is not None:
        _counts.update(counts | {f"histories: {report.outcome}": 1})


def _total(group):
    return sum(count for name, count in _counts.items() if name.startswith(f"{group}: "))


def pytest_sessionfinish(session):
    if _total("histories") >= _ENOUGH and 2 * _counts["commands: succeeded"] <= _total("commands"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for group in (
        ("histories", "commands", "attempts", "mishap", "change", "plans", "succeeded") if _counts else ()
    ):
        own = [
            f"{name.partition(': ')[2]} {n}" for name, n in _counts.most_common() if name.startswith(group)
        ]
        terminalreporter.write_line(f"{group}: {_total(group)} ({', '.join(own)})")
    for heading, _ in pairs.summary(pairs.have_run()) if _counts else ():
        terminalreporter.write_line(f"{heading}. `python -m tests.soak.pairs` lists them.")
