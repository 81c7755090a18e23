"""A plugin that runs a commit's share of the slow tests and the fault matrix, and says what it left out."""

import time
from collections import defaultdict

import pytest

from tests.suite import durations
from tests.suite.turns import Batch, turn_of

_MARGIN = 1.5  # a test may take this much longer than the table says
_TOO_LATE = "there is no time left for it"


class Share:
    def __init__(self, commit, deadline):
        self._commit = commit
        self._deadline = deadline
        self._table = durations.read()
        self._slow = []
        self._taken = set()
        self._optional = {}  # by item: its batch
        self._begun = set()

    @pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
    def pytest_collection_modifyitems(self, config, items):
        slow = {item.nodeid: item for item in items if item.get_closest_marker("slow")}
        self._slow = list(slow)
        turn = turn_of(self._commit, self._batches(slow.values()))

        due = {test for batch in turn.required for test in batch.tests}
        required = durations.dearest_files_first([item for test, item in slow.items() if test in due])
        for item in required:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        for batch in turn.if_time_allows:
            for test in batch.tests:
                slow[test].add_marker(pytest.mark.xdist_group(f"optional-{slow[test].path.stem}"))
                self._optional[slow[test]] = batch

        faults = [item for item in items if item.get_closest_marker("faults")]
        chosen = [*faults, *required, *self._optional]
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen

    def _batches(self, items):
        together = defaultdict(list)
        for item in items:
            shares_a_lab = "make_module_lab" in item.fixturenames
            together[item.path if shares_a_lab else item].append(item.nodeid)
        return [
            Batch(tuple(tests), self._seconds(tests), all(test in self._table for test in tests))
            for tests in together.values()
        ]

    def _seconds(self, tests):
        return sum(self._table.get(test, durations.GUESS) for test in tests)

    @pytest.hookimpl(tryfirst=True)  # before any fixture
    def pytest_runtest_setup(self, item):
        batch = self._optional.get(item)
        if not (batch and self._deadline) or batch in self._begun:
            return
        if time.time() + _MARGIN * batch.seconds > self._deadline:
            pytest.skip(_TOO_LATE)
        self._begun.add(batch)

    def pytest_sessionfinish(self, session):
        if hasattr(session.config, "workeroutput"):  # only the workers collect
            session.config.workeroutput["slow"] = self._slow

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        self._slow = getattr(node, "workeroutput", {}).get("slow", self._slow)

    def pytest_runtest_logreport(self, report):
        if report.when == "setup" and _TOO_LATE not in report.longreprtext:
            self._taken.add(durations.name_of(report))

    def pytest_terminal_summary(self, terminalreporter):
        say = terminalreporter.write_line
        taken = [test for test in self._slow if test in self._taken]
        for test in self._slow:
            if test not in self._taken:
                say(f"Left to other commits and to make test-slow: {test}")
        if untimed := [test for test in self._slow if test not in self._table]:
            say(f"{len(untimed)} slow tests have a guessed time. `make test-slow RECORD=1` measures it.")
        if taken:
            of_count = len(taken) / len(self._slow)
            of_time = self._seconds(taken) / self._seconds(self._slow)
            say(f"Took {len(taken)} slow tests: {of_count:.0%} of them, and {of_time:.0%} of their time.")
