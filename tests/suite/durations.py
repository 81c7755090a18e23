"""The table of how long each lab test takes, in seconds, with four workers on two cores."""

import re
from collections import Counter
from pathlib import Path

TABLE = Path(__file__).with_name("durations.txt")
_TIMED = ("live", "slow", "systemd", "containers")
GUESS = 40  # seconds, for a lab test that the table lacks


def read():
    rows = [line.split(" ", 1) for line in TABLE.read_text().splitlines()]
    return {test: int(seconds) for seconds, test in rows}


def write(table):
    TABLE.write_text("".join(f"{seconds} {test}\n" for test, seconds in sorted(table.items())))


def name_of(report):
    """Returns the test's name in the table, without the group that xdist may have appended."""
    return re.sub(r"@[\w-]+$", "", report.nodeid)


def dearest_files_first(items):
    """Returns the tests with the quick files last, where they fill the time that a worker would wait."""
    table = read()
    seconds = Counter()
    for item in items:
        if any(item.get_closest_marker(mark) for mark in _TIMED):
            seconds[item.path] += table.get(item.nodeid, GUESS)
    return sorted(items, key=lambda item: (-seconds[item.path], item.path))


class Recording:
    """A plugin that writes the times of the lab tests that passed into the table."""

    def __init__(self):
        self._seconds = Counter()
        self._passed = set()

    def pytest_runtest_logreport(self, report):
        if any(mark in report.keywords for mark in _TIMED):
            self._seconds[name_of(report)] += report.duration
            if report.when == "call" and report.passed:
                self._passed.add(name_of(report))

    def pytest_sessionfinish(self):
        write(read() | {test: round(self._seconds[test]) for test in self._passed})
