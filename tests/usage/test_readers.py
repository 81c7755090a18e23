"""Clients that only read or watch v2, at the cut-over."""

import pytest

from etcdlift.base import Refused
from etcdlift.cluster import Findings
from etcdlift.cluster.v2_traffic import accepted
from etcdlift.operations.keyspace.policy import read_policies
from etcdlift.operations.migration.readers import check_watchers
from etcdlift.operations.migration.source import QuietPeriod, Source
from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure, leave_on_v2
from tests.harness.engine import open_cluster
from tests.harness.readers import repeating, watching_v2
from tests.harness.stores import V2, v3_store


def quiet_period(cluster):
    """Returns the refusal, or what was tolerated. Meanwhile it reads v2 in every way that a run does."""
    source = Source(cluster, read_policies(cluster))
    quiet = QuietPeriod(source)
    quiet.begin()
    source.mirror.refresh()
    for member in cluster.members:
        member.api.v2.index(), member.api.v2.get("/absent"), member.api.v2.has("/lab")
    try:
        quiet.wait_out()
    except Refused as error:
        return f"refused: {error.what}"
    return quiet.readers.tolerated and f"{quiet.readers.tolerated.level}: {quiet.readers.tolerated.message}"


@pytest.mark.parametrize(
    "etcd",
    [
        pytest.param("3.2", marks=pytest.mark.live),
        *(pytest.param(etcd, marks=pytest.mark.slow) for etcd in ("3.1", "3.5")),
    ],
)
def test_readers_and_watchers_are_named_and_our_own_requests_are_not(make_lab, etcd):
    lab = make_lab(members=1, etcd=etcd, tls=False, keys=5)
    with open_cluster(configure(lab, migration={"quiet_period": 0.8})) as cluster:
        assert quiet_period(cluster) is None
        with watching_v2(lab, "/lab"):
            check_watchers(cluster, findings := Findings())
            assert "127.0.0.9 (not listed)" in findings.all[0].message and not findings.errors
            found = quiet_period(cluster)
            assert found.startswith("refused")
            assert found.endswith("1 watch on etcd1; connected to etcd: 127.0.0.9 (not listed)")
        with repeating(lab, "GET", "/lab"):
            found = quiet_period(cluster)
            assert found.startswith("refused") and "reads on etcd1" in found and "127.0.0.1 (etcd1)" in found

    leave = {"prefixes": [{"prefix": "/calico", "policy": "leave"}]}
    configure(lab, migration=leave, waive=["v2-readers:127.0.0.9", "v2-readers:127.0.0.1"])
    with open_cluster(lab.cluster_file) as cluster, watching_v2(lab, "/calico"):
        with repeating(lab, "GET", "/calico/a", quorum="true"):
            found = quiet_period(cluster)
            assert found.startswith("warning") and "1 watch" in found and "/calico" not in found
        with repeating(lab, "GET", "/lab/a", quorum="true"):
            found = quiet_period(cluster)
            assert found.startswith("refused") and "reads of /lab/a" in found


@pytest.mark.slow
def test_a_watcher_on_any_member_keeps_the_masters_on_v2_until_it_is_waived(make_lab, lift):
    lab = make_lab(profile="openshift", keys=20)
    cluster = configure(lab)
    with watching_v2(lab, "/kubernetes.io", lab.hosts[2]):
        error = lift("upgrade", cluster, "--strategy", "online", "--yes", "--json", expect=1).json["error"]
        assert "1 watch on etcd3" in error and "127.0.0.9 (not listed)" in error
        assert {write.api for write in lab.writes()} == {2}
        configure(lab, waive=["v2-readers"])
        assert lift("upgrade", cluster, "--yes", "--json").json["v2_readers"]["level"] == "waived"


@pytest.mark.slow
def test_beside_a_prefix_that_stays_a_watcher_must_be_a_listed_client_or_waived_by_address(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    cluster, v2 = configure(lab), V2(lab)
    for name in ("moves", "stays"):
        add_client(lab, name, "exec sleep 9999", None)
        as_application(lab, name, prefixes=[f"/{name}"], switch={"to_v2": "true", "to_v3": "true"})
        v2.put(f"/{name}/key", "x")
    leave_on_v2(lab, "/stays")
    with watching_v2(lab, "/stays", source="127.0.0.1"):  # the listed clients' address
        with watching_v2(lab, "/moves"):
            assert '"v2-readers:127.0.0.9"' in lift("upgrade", cluster, "--yes", expect=2).err
            configure(lab, waive=["v2-readers:127.0.0.9"])
            lift("preflight", cluster)
            with watching_v2(lab, "/moves", source="127.0.0.8"):
                assert '"v2-readers:127.0.0.8"' in lift("upgrade", cluster, "--yes", expect=2).err
        assert v3_store(lab) == {}
        lift("upgrade", configure(lab, waive=[]), "--yes")
    assert list(v3_store(lab)) == ["/moves/key"]


def test_connections_are_counted_by_address_without_ours_or_the_gateways():
    def row(local, remote, inode):
        return f"  1: {local} {remote} 01 00000000:00000000 00:00000000 00000000  0  0 {inode} 1"

    etcd, elsewhere = "0100007F:094B", "0200000A:094B"
    lines = ["1", "etcd 11", "etcd 12", "etcd 13", "etcd 14", "ours 21"]
    lines += [row(etcd, "0500000A:C001", 11)] * 2  # both tables show it where etcd has the host's network
    lines += [row(etcd, "0100007F:C002", 12), row("0100007F:C002", etcd, 21)]
    lines += [row(etcd, "0100007F:C003", 13), row("0100007F:C003", etcd, 14)]
    lines += [row(elsewhere, "0600000A:C004", 31)]
    assert accepted("\n".join(lines), [2379]) == {"10.0.0.5": 1}
