import json
import os
import shutil
import sys
import tempfile
from typing import NamedTuple

import pytest

from etcdlift.cli.main import main
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.lab import LabOptions
from etcdlift.lab.binaries import NoDebianMirror, openssh_program
from etcdlift.operations import catalog  # noqa: F401  (journals are read as a command reads them)
from tests.suite import durations
from tests.suite.share import Share

pytest.register_assert_rewrite("tests.harness")

QUICK = {"keys": 100, "heartbeat_ms": 50, "election_ms": 500, "tied_to_parent": True}


def _labs(tmp_path_factory):
    from tests.harness.lab import Lab  # after the harness is registered for assert rewriting

    labs = []

    def make(folder=None, **options):
        labs.append(Lab.up(folder or tmp_path_factory.mktemp("lab"), LabOptions(**QUICK | options)))
        return labs[-1]

    yield make
    for lab in labs:
        lab.down()
        for log in list(lab.folder.rglob("wal")):  # 128 MB each, which would add up to tens of gigabytes
            shutil.rmtree(log, ignore_errors=True)


@pytest.fixture
def make_lab(tmp_path_factory):
    """Starts labs from LabOptions' fields, and ends them after the test."""
    yield from _labs(tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_lab(tmp_path_factory):
    """The same, for labs that a whole module shares."""
    yield from _labs(tmp_path_factory)


def _is_worker(config):
    return hasattr(config, "workerinput")


def _has_workers(config):
    return bool(config.getoption("numprocesses", None))


def pytest_addoption(parser):
    parser.addoption("--share", type=int, metavar="COMMIT", help="run that commit's share of the slow tests")
    parser.addoption("--deadline", type=int, metavar="EPOCH", help="when the share's optional tests must end")
    parser.addoption("--record", action="store_true", help="write the tests' times into durations.txt")


def pytest_configure(config):
    if config.getoption("share") is not None:
        config.pluginmanager.register(Share(config.getoption("share"), config.getoption("deadline")))
    os.environ.pop("COLUMNS", None)  # no output is wrapped then; readline sets it again for the workers
    if _is_worker(config):  # it inherits the rest
        return
    if config.getoption("record"):
        config.pluginmanager.register(durations.Recording())
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process spends two seconds compiling etcdlift
    sys.dont_write_bytecode = False
    os.environ.setdefault("GOMAXPROCS", "1")  # these two spare each etcd a fifth of its CPU time
    os.environ.setdefault("GOGC", "400")
    _set_up_prefect(config)


def _set_up_prefect(config):
    """Keeps the developer's own Prefect server and database out of it, before Prefect is imported."""
    for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING", "PREFECT_PROFILE"):
        os.environ.pop(name, None)
    home = tempfile.TemporaryDirectory(prefix="prefect-")
    config.add_cleanup(home.cleanup)
    os.environ["PREFECT_HOME"] = home.name
    if _has_workers(config):
        from tests.harness import shared_prefect

        shared_prefect.start(config)


@pytest.hookimpl(trylast=True)  # once the marks have chosen
def pytest_collection_modifyitems(config, items):
    if config.getoption("share") is None:
        items[:] = durations.dearest_files_first(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips a test that needs etcd 3.5 on a machine that cannot fetch it. In CI such a test fails."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(NoDebianMirror) and not os.environ.get("CI"):
        report.outcome, report.longrepr = (
            "skipped",
            (str(item.path), item.location[1], call.excinfo.value.what),
        )
    return report


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    """One real server for all tests and all workers. Child processes find it in their environment."""
    from tests.harness import shared_prefect

    if not os.environ.get("PREFECT_API_URL"):
        if not _is_worker(pytestconfig):
            shared_prefect.start(pytestconfig)
        shared_prefect.join()
    with prefect_api():
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture
def api(prefect_server):
    from tests.harness.prefect_api import Api

    return Api(prefect_server, os.environ.get("PREFECT_API_AUTH_STRING"))


@pytest.fixture
def start_worker(api, tmp_path):
    """Starts workers of the pool `etcdlift`, which has every flow."""
    from tests.harness.work_pool import work_pool

    with work_pool(api, tmp_path) as start:
        yield start


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def lift(prefect_server, capsys, monkeypatch):
    """Runs a command in this process, and checks its exit status unless `expect` is None."""
    from tests.harness.flow_failures import FlowFailures

    failures = FlowFailures(monkeypatch)

    def run(*words, expect=0):
        capsys.readouterr()
        failures.forget()
        ran = Ran(main([str(word) for word in words]), *capsys.readouterr())
        assert expect in (None, ran.status), f"exit status {ran.status}\n{ran.err}\n{ran.out}"
        failures.require_none_hidden(ran.status)
        return ran

    return run


@pytest.fixture(scope="session")
def killer(prefect_server, tmp_path_factory):
    """Runs commands as processes of their own, to be killed or frozen at a chosen change."""
    from tests.harness.killer import Killer  # after the harness is registered for assert rewriting

    killer = Killer(tmp_path_factory.mktemp("runs"))
    yield killer
    killer.close()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The built wheel and the examples' packages, installed outside the checkout. For slow tests."""
    from tests.harness.wheel import Installed  # after the harness is registered for assert rewriting

    return Installed(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def ssh_on_path(monkeypatch, tmp_path_factory):
    """Gives a machine without OpenSSH the program that reads ssh_config."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "ssh").symlink_to(openssh_program("ssh"))
    monkeypatch.setenv("PATH", str(folder), prepend=":")


@pytest.fixture
def short_watch():
    """A purge in this process watches for polling readers for half a second, in place of twelve."""
    with pytest.MonkeyPatch.context() as patch:  # its own, since some tests undo theirs half way
        patch.setattr("etcdlift.operations.usage.rules.time_to_watch", lambda *_: 0.5)
        yield
