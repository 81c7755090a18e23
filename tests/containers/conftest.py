"""Hosts with container engines and a registry, on a network of the test's own."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from etcdlift.lab.binaries import conda_prefix, etcd_folder
from tests.containers.engines import PAUSE, publish, start_registry
from tests.harness.killer import Killer
from tests.systemd.machines import relayed
from tests.systemd.rootfs import WITH_ENGINES, root_file_system
from tests.systemd.site import booted, require_tools


@pytest.fixture(scope="session")
def engines_root():
    require_tools()
    return root_file_system(WITH_ENGINES)


@pytest.fixture(scope="module")
def boot(engines_root, prefect_server, tmp_path_factory):
    """`with boot(3, "3.2", "3.3") as (site, lift)`. The registry has those releases; `lift` is a Killer."""

    @contextlib.contextmanager
    def with_images(count, *versions):
        folder = tmp_path_factory.mktemp("site")
        list(map(etcd_folder, versions))  # fetched while there is a way out
        shutil.copytree(conda_prefix("kubernetes-node==1.31.4") / "bin", folder / "mnt")
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, folder / "mnt")
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("XDG_STATE_HOME", str(folder / "state"))
            outside = stack.enter_context(ThreadPoolExecutor(1))
            outside.submit(int).result()  # starts its thread now, before this one changes network
            site = stack.enter_context(booted(count, engines_root, folder, engines=True))
            stack.enter_context(relayed(urlsplit(prefect_server).port, outside))
            lift = stack.enter_context(contextlib.closing(Killer(folder)))
            start_registry(site, versions)
            publish(site, PAUSE, {"bin/sleep": engines_root / "bin/busybox"}, ["/bin/sleep", "2147483647"])
            yield site, lift

    return with_images
