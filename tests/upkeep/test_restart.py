"""The rolling restart."""

import pytest

from tests.harness.certificates import set_setting
from tests.harness.members import pids
from tests.harness.upkeep import SMALL_QUOTA, fill, leader, losing_nothing

pytestmark = pytest.mark.slow


def test_a_killed_restart_resumes_and_loses_no_write(make_lab, killer, lift):
    lab = make_lab(keys=10, tls=False)
    before, first_leader = pids(lab), leader(lab)
    with losing_nothing(lab):
        killer.kill("restart", lab.cluster_file, "--yes", at=["restart-etcd", 2, "during"])
        between = pids(lab)
        assert between.count(None) == 1 and first_leader.pid() in before
        assert "restart that began" in lift("config", lab.cluster_file, "--apply", "--yes", expect=2).err
        resumed = lift("restart", lab.cluster_file, "--yes", "--json").json
    assert len(resumed["restarted"]) == 2
    assert not set(pids(lab)) & {None, *before}
    assert len(set(pids(lab)) & set(between)) == 1  # the first was not restarted again


def test_a_full_cluster_is_restarted_unless_a_member_would_lose_its_data(make_lab, lift):
    lab = make_lab(members=1, keys=0, tls=False, etcd_settings=SMALL_QUOTA)
    fill(lab)
    host, before = lab.hosts[0], pids(lab)
    config = host.etcd_config.read_text()
    set_setting(host, "name", "another")
    assert "could lose the member" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert pids(lab) == before

    host.etcd_config.write_text(config)
    ran = lift("restart", lab.cluster_file, "--yes", "--json")
    assert ran.json["out_of_space"] and "ETCD IS DOWN" in ran.err
    assert pids(lab) != before and "NOSPACE" in lab.etcdctl("alarm", "list")


def test_each_plan_that_restarts_the_only_member_says_that_etcd_is_down(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    for command, *flags in (("config", "--apply"), ("rollback",), ("renew-certs",), ("upgrade",)):
        assert "ETCD IS DOWN" in lift(command, lab.cluster_file, *flags, "--yes", "--json").err, command
    assert "ETCD IS DOWN" in lift("rollback", lab.cluster_file, "--keep-writes", "--yes", "--json").err
