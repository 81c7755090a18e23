"""v2 hashes the password of every request, so its index is raised without one wherever that is allowed."""

from pathlib import Path

import pytest

from etcdlift.etcd.access import Access, Auth
from etcdlift.run import served
from etcdlift.run.raise_by_writes import guest_may_raise_index, raise_index
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster


def with_guest(*permissions):
    return Access(v2=Auth(enabled=True, roles={"guest": list(permissions)}))


@pytest.mark.parametrize(
    ("access", "may"),
    [
        (Access(v2=Auth()), True),
        (with_guest("readwrite /*"), True),
        (with_guest("read /*", "write /_etcdlift-index"), True),
        (with_guest("read /*", "write /_etcdlift", "write /app*"), False),
        (Access(v2=Auth(enabled=True, users=None, roles=None)), False),
        (Access(), False),
    ],
)
def test_which_guests_may_raise_the_index(access, may):
    assert guest_may_raise_index(access) == may


def cpu_ticks(host):
    fields = Path(f"/proc/{host.pid()}/stat").read_text().rpartition(") ")[2].split()
    return int(fields[11])


@pytest.mark.slow
def test_the_guest_raises_the_index_and_far_fewer_writes_are_accepted_if_it_may_not(make_lab, monkeypatch):
    lab = make_lab(members=1, keys=0, tls=False)
    lab.etcdctl("user", "add", ROOT, api=2)
    lab.etcdctl("auth", "enable", api=2)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    with open_cluster(configure(lab)) as cluster:
        v2 = cluster.members[0].api.v2

        def cost_of(writes):
            before = cpu_ticks(lab.hosts[0])
            wanted = v2.index() + writes
            raise_index(v2, wanted, cluster.tick)
            assert v2.index() >= wanted
            return cpu_ticks(lab.hosts[0]) - before

        as_guest = cost_of(100)
        assert served.most_writes(cluster.members, "v2") == served.MOST_WRITES

        lab.etcdctl("--username", ROOT, "role", "revoke", "guest", "--path", "/*", "--write", api=2)
        assert cost_of(30) > as_guest
        assert served.most_writes(cluster.members, "v2") == served.MOST_WRITES_WITH_PASSWORD
        assert served.most_writes(cluster.members, "v3") == served.MOST_WRITES

        earlier = with_guest("readwrite /*")
        assert served.most_writes(cluster.members, "v2", earlier) == served.MOST_WRITES_WITH_PASSWORD
        assert served.most_writes(cluster.members, "v2", earlier, is_data_replaced=True) == served.MOST_WRITES
        lab.hosts[0].stop()
        assert served.most_writes(cluster.members, "v2", earlier) == served.MOST_WRITES
        assert served.most_writes(cluster.members, "v2") == served.MOST_WRITES_WITH_PASSWORD


@pytest.mark.slow
def test_the_index_is_raised_although_our_certificate_names_a_user_who_may_not_write(make_lab, monkeypatch):
    lab = make_lab(etcd="3.4", members=1, keys=0, tls=True, etcd_settings={"enable-v2": "true"})
    for name in ("lab-client", lab.hosts[0].name):
        lab.etcdctl("user", "add", f"{name}:unused", api=2)
    lab.etcdctl("user", "add", ROOT, api=2)
    lab.etcdctl("auth", "enable", api=2)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    with open_cluster(configure(lab)) as cluster:
        v2 = cluster.members[0].api.v2
        wanted = v2.index() + 10
        raise_index(v2, wanted, cluster.tick)
        assert v2.index() >= wanted
