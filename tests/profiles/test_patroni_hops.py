"""A real Patroni, from etcd 3.2 upwards and back."""

import json
import re

import pytest

from etcdlift.base import LiftError
from etcdlift.lab.host import wait_for
from etcdlift.operations.rollback.copy_back import CopyBack
from tests.harness.interruptions import kill_at
from tests.harness.patroni import Database, inserting, v2_value, v3_value

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def lab_on_3_2(make_lab, *offered):
    lab = make_lab(members=1, etcd="3.2", profile="patroni", keys=0, tls=False)
    for release in offered:
        lab.offer(release)
    return lab


def require_steady_leader(lab, read):
    """Waits for two more of the primary's cycles, in which it must lead with no pause."""
    log = lab.hosts[0].log
    leading = "no action. I am (pg1), the leader with the lock"
    cycles = log("pg1").count(f"INFO: {leading}")
    wait_for(lambda: log("pg1").count(f"INFO: {leading}") >= cycles + 2, "the primary to lead")
    assert read(lab, "leader") == "pg1" and "pause" not in json.loads(read(lab, "config"))
    assert not re.search("demot(ing|ed) self", log("pg1"), re.IGNORECASE)


def test_the_primary_stays_through_a_downgrade_to_3_2(make_lab, lift):
    lab = lab_on_3_2(make_lab, "3.3")
    primary = Database(lab, "pg1")
    lift("upgrade", lab.cluster_file, "--yes")
    before = primary.identity()
    with inserting(primary) as rows:
        lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
        lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
        require_steady_leader(lab, v3_value)
    assert rows and primary.identity() == before


def test_patroni_behind_a_proxy_leaves_v3alpha_although_an_earlier_run_reached_3_3(make_lab, lift):
    lab = lab_on_3_2(make_lab, "3.3", "3.4")
    primary = Database(lab, "pg1", use_proxies=True)
    before = primary.identity()
    with inserting(primary) as rows:
        lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
        lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
        require_steady_leader(lab, v3_value)
    assert rows and primary.identity() == before


@pytest.mark.parametrize("use_proxies", [False, True])
def test_patroni_goes_from_3_2_to_3_5_and_back_with_no_demotion(make_lab, lift, use_proxies):
    lab = lab_on_3_2(make_lab, "3.3", "3.4", "3.5")
    primary = Database(lab, "pg1", use_proxies=use_proxies)
    replica = Database(lab, "pg2", use_proxies=use_proxies)
    before = [(db.identity(), db.config.read_text()) for db in (primary, replica)]
    with inserting(primary) as rows:
        lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes")
        require_steady_leader(lab, v3_value)
        dynamic = json.loads(v3_value(lab, "config")) | {"maximum_lag_on_failover": 12345}
        lab.etcdctl("put", "/service/orders/config", json.dumps(dynamic))
        lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
        require_steady_leader(lab, v2_value)
    assert lab.get_json("/version")["etcdserver"].startswith("3.2.")
    assert json.loads(v2_value(lab, "config")) == dynamic
    assert [(db.identity(), db.config.read_text()) for db in (primary, replica)] == before
    wait_for(lambda: replica.ask("select count(*) from orders") == (len(rows),), "the replica to catch up")
    assert rows


def test_the_primary_stays_through_a_slow_restart_of_a_single_member(make_lab, lift):
    lab = lab_on_3_2(make_lab)
    primary = Database(lab, "pg1")
    before = primary.identity()
    launcher = lab.hosts[0].launcher("etcd")
    launcher.write_text("sleep 15  # longer than Patroni's retry_timeout\n" + launcher.read_text())
    with inserting(primary) as rows:
        lift("restart", lab.cluster_file, "--yes")
        require_steady_leader(lab, v2_value)
    assert rows and primary.identity() == before


def test_the_primary_stays_when_a_way_back_on_3_2_is_called_off(make_lab, lift, monkeypatch):
    def fail(_):
        raise LiftError("as if v2 differed")

    lab = lab_on_3_2(make_lab)
    primary = Database(lab, "pg1")
    lift("upgrade", lab.cluster_file, "--yes")
    before = primary.identity()
    monkeypatch.setattr(CopyBack, "verify_rest", fail)
    with inserting(primary) as rows:
        assert "as if v2" in lift("rollback", lab.cluster_file, "--keep-writes", "--yes", expect=1).err
        require_steady_leader(lab, v3_value)
    assert rows and primary.identity() == before


def test_a_restart_before_3_4_that_was_killed_with_patroni_stopped_is_finished(make_lab, lift):
    lab = lab_on_3_2(make_lab, "3.3", "3.4")
    primary = Database(lab, "pg1", use_proxies=True)
    lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
    before = primary.identity()
    with inserting(primary) as rows:
        kill_at(lab.hosts[0], "start", "upgrade", lab.cluster_file, "--to", "3.4")
        assert not lab.hosts[0].pid("pg1")
        lift("upgrade", lab.cluster_file, "--yes")
        require_steady_leader(lab, v3_value)
    assert lab.get_json("/version")["etcdserver"].startswith("3.4.")
    assert rows and primary.identity() == before
