"""The public tasks do nothing but what the present plan shows."""

import pytest

from etcdlift import open_cluster
from etcdlift.errors import Refused
from etcdlift.tasks import preflight, reattach_ttls, rewrite_config
from tests.harness.cluster_file import configure

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(make_lab, prefect_server):
    lab = make_lab(members=1, tls=False, keys=10, ttl_share=0)
    configure(lab)
    return lab


def test_a_purge_can_be_taken_back(lab):
    def purges(plan):
        return any("purge-v2" in action for action in plan.actions)

    with open_cluster(lab.cluster_file) as cluster:
        assert purges(preflight(cluster, purge_v2=True))
        assert purges(preflight(cluster))
        assert not purges(preflight(cluster, purge_v2=False))
        assert not purges(preflight(cluster))


def test_a_ttl_rule_that_came_after_the_review_leases_no_key(lab, lift):
    lift("upgrade", lab.cluster_file, "--yes")
    lift("plan", lab.cluster_file, "--out", saved := lab.folder / "plan")
    configure(lab, migration={"ttl_rules": [{"prefix": "/lab/settings", "ttl": 5, "must_expire": True}]})
    with (
        pytest.raises(Refused, match="not the one that was reviewed"),
        open_cluster(lab.cluster_file, approved=True, plan=saved) as cluster,
    ):
        reattach_ttls(cluster)


def test_a_config_that_drifts_after_the_plan_restarts_nothing(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    (host,) = lab.hosts
    old = host.etcd_config.read_text()
    lift("config", lab.cluster_file, "--apply", "--yes")
    pid = host.pid()
    with pytest.raises(Refused, match="since the plan was made"), open_cluster(lab.cluster_file) as cluster:
        assert not preflight(cluster).has_work
        host.etcd_config.write_text(old)
        rewrite_config(cluster)
    assert (host.pid(), host.etcd_config.read_text()) == (pid, old)
