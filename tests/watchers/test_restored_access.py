"""A restore treats users, roles and the auth switch as data."""

import pytest

from etcdlift.cluster import Findings
from etcdlift.etcd.access import Access, Auth
from etcdlift.operations.restore.access import compare, locked_api
from tests.harness.cluster_file import set_section
from tests.harness.members import pids

OPEN = Access(v2=Auth())
CLOSED = Access(v3=Auth(enabled=True, users={"root": ["root"], "app": ["app"]}), v2=Auth())
V2_CLOSED = Access(v2=Auth(enabled=True, users={"root": ["root"]}, roles={"guest": []}))


@pytest.mark.parametrize(
    ("access", "user", "locked"),
    [
        (OPEN, None, None),
        (CLOSED, "root", None),
        (CLOSED, "app", "v3"),
        (CLOSED, None, "v3"),
        (V2_CLOSED, "root", None),
        (V2_CLOSED, None, "v2"),
    ],
)
def test_which_api_shuts_us_out(access, user, locked):
    assert locked_api(access, user) == locked


@pytest.mark.parametrize(
    ("today", "then", "seemed_closed", "refused"),
    [
        (CLOSED, OPEN, True, True),
        (V2_CLOSED, OPEN, True, True),
        (OPEN, CLOSED, True, False),
        (OPEN, OPEN, True, False),
        (None, OPEN, False, False),
        (None, OPEN, True, True),
        (None, CLOSED, True, False),
    ],
)
def test_which_restores_are_refused_as_opening_the_cluster(today, then, seemed_closed, refused):
    findings = Findings()
    compare(today, then, findings, seemed_closed=seemed_closed)
    assert bool(findings.errors) == refused


@pytest.mark.slow
def test_a_restore_neither_opens_a_closed_cluster_unasked_nor_locks_us_out(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)

    def said(*words):
        ran = lift("restore", lab.cluster_file, *words, expect=2)
        return " ".join((ran.out + ran.err).split())

    def back_up():
        return lift("backup", lab.cluster_file, "--json").json["backup"]["id"]

    is_open = back_up()
    for words in ("user add root:secret", "role add root", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split())
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    closed = back_up()
    lab.etcdctl("--user", "root:secret", "user", "add", "later:pw")
    before = pids(lab)

    assert "v3 auth is turned off" in said(is_open, "--yes") and pids(lab) == before
    assert "these v3 users are removed: later" in said(closed)
    lab.hosts[0].stop()
    assert "v3 auth is turned off" in said(is_open, "--yes")  # the member's files tell

    set_section(lab, waive=["auth-off"])
    lift("restore", lab.cluster_file, is_open, "--yes")
    lab.etcdctl("put", "open", "again")

    before = pids(lab)
    monkeypatch.delenv("ETCDLIFT_ETCD_PASSWORD")
    assert "could not log in" in said(closed, "--yes")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "wrong")
    assert "could not log in" in said(closed, "--yes") and pids(lab) == before
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    lift("restore", lab.cluster_file, closed, "--yes")
    assert lab.etcdctl("--user", "root:secret", "user", "list").split() == ["root"]

    lab.etcdctl("--user", "root:secret", "user", "passwd", "root", "--interactive=false", stdin=b"new\n")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "new")
    assert "its password of then" in said(closed, "--yes")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    lift("restore", lab.cluster_file, closed, "--yes")
    lab.etcdctl("--user", "root:secret", "put", "old", "password")
