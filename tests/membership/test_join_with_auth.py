"""An etcd that learns from a snapshot that auth is on takes no token until its next start."""

import threading
from contextlib import contextmanager

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.auth import PASSWORD, ROOT, turn_v3_auth_on

pytestmark = pytest.mark.slow


@contextmanager
def logging_in(lab):
    """A client logs in again and again, at which such a 3.1 panics."""
    over = threading.Event()

    def log_in():
        while not over.wait(0.2):
            lab.etcdctl("--user", ROOT, "get", "/written", check=False)

    client = threading.Thread(target=log_in)
    client.start()
    try:
        yield
    finally:
        over.set()
        client.join()


@pytest.mark.parametrize("etcd", ["3.1", "3.2", "3.4"])
def test_a_member_that_joins_by_a_snapshot_takes_passwords(make_lab, lift, monkeypatch, etcd):
    lab = make_lab(members=1, spare=2, keys=30, tls=False, etcd=etcd, etcd_settings={"snapshot-count": "10"})
    turn_v3_auth_on(lab)
    for number in range(12):
        lab.etcdctl("--user", ROOT, "put", "/written", str(number))
    lab.hosts[0].stop()  # it forgets the entries before its snapshot
    lab.hosts[0].start()
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    wait_for(lambda: "OK" in lab.etcdctl("--user", ROOT, "put", "/written", "last", check=False), "a write")

    with logging_in(lab):
        lift("scale-up", lab.cluster_file, "--yes")

    for host in lab.spares:
        assert "database snapshot" in host.log()
        lab.etcdctl("--user", ROOT, "put", "/by-password", "x", host=host)
