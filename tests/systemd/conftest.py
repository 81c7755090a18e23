"""Fresh systemd hosts for each test, reached over SSH from a network namespace of the test's own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.systemd.machines import relayed
from tests.systemd.rootfs import root_file_system
from tests.systemd.site import booted, require_tools


@pytest.fixture(scope="session")
def shared_root():
    require_tools()
    return root_file_system()


@pytest.fixture(scope="module")
def boot(shared_root, tmp_path_factory):
    """`with boot(3) as site`. Whatever needs the outside network must be fetched before."""
    return lambda count: booted(count, shared_root, tmp_path_factory.mktemp("site"))


@pytest.fixture
def lift_inside(prefect_server):
    """Runs a command on the hosts' network, and returns all that it printed.

    In a process of its own, since threads that Prefect started there would stay there.
    """
    with ThreadPoolExecutor(1) as outside:
        outside.submit(int).result()  # starts its thread now, before the test changes network

        def run(*words, expect=0):
            with relayed(urlsplit(prefect_server).port, outside):
                command = [sys.executable, "-m", "etcdlift", *words]
                done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert done.returncode == expect, done.stdout
            return done.stdout

        yield run
