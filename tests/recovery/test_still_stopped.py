"""Something else starts etcd while its files are replaced, as a unit with `Wants=` does."""

from pathlib import Path

import pytest

from etcdlift.operations.upkeep import defrag_member
from etcdlift.run import data_moves
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow


def start_etcd(host):
    """Returns a line of shell that starts etcd, and gives it time to open its files."""
    return f"{host.supervisorctl} start etcd >/dev/null; sleep 3\n"


def has_its_database_open(host):
    opened = [str(link.readlink()) for link in Path(f"/proc/{host.pid()}/fd").iterdir() if link.exists()]
    return str(host.data_dir / "member/snap/db") in opened


def test_a_restore_does_not_end_with_etcd_on_the_data_that_it_set_aside(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=0, tls=False)
    host, swap = lab.hosts[0], data_moves.swap
    lab.etcdctl("put", "/kept", "x")
    lift("backup", lab.cluster_file)
    lab.etcdctl("del", "/kept")
    with monkeypatch.context() as patch:
        patch.setattr(data_moves, "swap", lambda *given: start_etcd(host) + swap(*given))
        said = lift("restore", lab.cluster_file, "latest", "--yes", expect=1).err
    assert "something else started etcd" in said and not host.pid()
    lift("restore", lab.cluster_file, "latest", "--yes")
    assert "/kept" in v3_store(lab) and has_its_database_open(host)


def test_a_defrag_does_not_end_with_etcd_on_a_deleted_database(make_lab, lift, monkeypatch):
    lab = make_lab(members=3, etcd="3.3", keys=0, tls=False)
    lab.etcdctl("put", "/kept", "x")
    for _ in range(10):
        lab.etcdctl("put", "/large", stdin=b"x" * 1_000_000)
    own_host = "".join(f"case $PWD in {host.root}/*) {start_etcd(host)};; esac\n" for host in lab.hosts)
    *early, last = defrag_member._OFFLINE.splitlines(keepends=True)
    monkeypatch.setattr(defrag_member, "_OFFLINE", "".join([*early, own_host, last]))
    said = lift("defrag", lab.cluster_file, "--compact", "--yes", expect=1).err
    assert "something else started etcd" in said
    assert "/kept" in v3_store(lab) and all(map(has_its_database_open, lab.hosts))
