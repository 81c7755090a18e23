"""A real Patroni with PostgreSQL, one primary and one replica."""

import json

import pytest

from etcdlift.lab.host import wait_for
from etcdlift.spec.migration import FENCE
from tests.harness import auth, certificates
from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure, leave_on_v2
from tests.harness.patroni import Database, inserting, v2_value, v3_value
from tests.harness.readers import watching_v2
from tests.harness.stores import V2, v3_store
from tests.harness.walkthrough import Walkthrough

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_patroni_moves_to_v3_and_back_with_no_failover(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=0, tls=False)
    primary = Database(lab, "pg1")
    only_one_listed = lab.cluster_file.read_text()
    replica = Database(lab, "pg2")
    partial = lab.folder / "partial.yaml"
    partial.write_text(only_one_listed)
    assert "pg2 would stay on v2" in lift("preflight", partial, "--json", expect=2).out

    dynamic = json.loads(v2_value(lab, "config")) | {"maximum_lag_on_failover": 12345}
    lab.etcdctl("set", "/service/orders/config", json.dumps(dynamic), api=2)
    before = [primary.identity(), replica.identity()]
    texts = [primary.config.read_text(), replica.config.read_text()]

    with inserting(primary) as rows:
        result = lift("upgrade", lab.cluster_file, "--yes", "--json").json
        assert "endpoints" in result["checks"] and not result["downtime"]["without_readiness"]
        assert "endpoints" not in [finding["check"] for finding in result["findings"]]
        assert [db.config.read_text() for db in (primary, replica)] == [
            t.replace("etcd:", "etcd3:") for t in texts
        ]
        assert json.loads(v3_value(lab, "config")) == dynamic
        assert v3_value(lab, "leader") == "pg1"
        assert v3_value(lab, "initialize") == v2_value(lab, "initialize")
        assert "pause" not in json.loads(v3_value(lab, "members/pg2"))

        lift("rollback", lab.cluster_file, "--yes", "--discard-writes")
        assert [db.config.read_text() for db in (primary, replica)] == texts
        assert json.loads(v2_value(lab, "config")) == dynamic
        assert v2_value(lab, "leader") == "pg1"

        paused = dynamic | {"pause": True}  # the operator's own, which must stay
        lab.etcdctl("set", "/service/orders/config", json.dumps(paused), api=2)
        lift("upgrade", lab.cluster_file, "--yes")
        assert json.loads(v3_value(lab, "config")) == paused

    assert [primary.identity(), replica.identity()] == before
    wait_for(lambda: replica.ask("select count(*) from orders") == (len(rows),), "the replica to catch up")
    assert rows


@pytest.mark.timeout(900)
def test_patroni_comes_back_past_a_hop_and_to_v2_with_its_changes_and_no_failover(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=0, tls=False)
    lab.offer("3.5")
    databases = primary, replica = Database(lab, "pg1"), Database(lab, "pg2")
    before = [(db.identity(), db.config.read_text()) for db in databases]
    with inserting(primary) as rows:
        lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes")
        dynamic = json.loads(v3_value(lab, "config")) | {"maximum_lag_on_failover": 12345}
        lab.etcdctl("put", "/service/orders/config", json.dumps(dynamic))
        result = lift("rollback", lab.cluster_file, "--keep-writes", "--yes", "--json").json
        assert result["downgrade"] and result["downtime"] and not result["findings"]
        assert json.loads(v2_value(lab, "config")) == dynamic and v2_value(lab, "leader") == "pg1"
        assert v3_store(lab) == {}
        lift("upgrade", lab.cluster_file, "--yes")
        assert json.loads(v3_value(lab, "config")) == dynamic and v3_value(lab, "leader") == "pg1"
        lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
    assert [(db.identity(), db.config.read_text()) for db in databases] == before
    wait_for(lambda: replica.ask("select count(*) from orders") == (len(rows),), "the replica to catch up")
    assert rows


@pytest.mark.timeout(900)
def test_patroni_is_paused_while_a_backup_replaces_its_store(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=0, tls=False)
    lab.offer("3.5")
    primary = Database(lab, "pg1")
    lift("upgrade", lab.cluster_file, "--yes")
    before = primary.identity()
    with inserting(primary) as rows:
        backup = lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes", "--json").json["backup"]["id"]
        lift("rollback", lab.cluster_file, "--yes", "--discard-writes")
        assert primary.identity() == before
        lift("restore", lab.cluster_file, backup, "--yes")
    assert rows and primary.identity() == before
    assert v3_value(lab, "leader") == "pg1" and "pause" not in json.loads(v3_value(lab, "config"))


@pytest.mark.timeout(900)
def test_two_clusters_move_in_two_waves_with_a_purge_between_and_a_watcher_is_named(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", profile="generic", keys=0, tls=False)
    host, file = lab.hosts[0], configure(lab)
    orders = Database(lab, "pg1")
    as_application(lab, "orders", profile="patroni")
    billing, replica = (Database(lab, name, "billing") for name in ("pg2", "pg3"))
    as_application(lab, "billing", profile="patroni")
    walk = Walkthrough("Patroni", lift)
    configure(lab, migration=walk.files[0]["migration"])
    databases = (orders, billing, replica)
    before, waiting = [db.identity() for db in databases], [host.pid("pg2"), host.pid("pg3")]

    def states():
        return {entry["prefix"]: entry["state"] for entry in lift("status", file, "--json").json["prefixes"]}

    with inserting(orders) as order_rows, inserting(billing) as billing_rows:
        with watching_v2(lab, "/service/billing/leader"):  # as vip-manager 1.x does
            assert "v2-readers:127.0.0.9" in lift("plan", file, expect=2).out
            configure(lab, waive=["v2-readers:127.0.0.9"])
            plan = walk.next(file, "v2-usage", "plan").out
            assert "pg1 on pg1" in plan and "pg2 on" not in plan and "Patroni is paused" in plan
            walk.next(file, "upgrade", "status")
            assert v3_value(lab, "leader") == "pg1" and not v3_value(lab, "config", "billing")
            assert states() == {"/service/orders": "moved", "/service/billing": "on v2"}
            walk.next(file, "purge-v2")
            assert states() == {"/service/orders": "purged", "/service/billing": "on v2"}
            assert v2_value(lab, "config") is None and v2_value(lab, "leader", "billing") == "pg2"
            assert [host.pid("pg2"), host.pid("pg3")] == waiting
            moved = host.pid("pg1"), v3_store(lab)["/service/orders/config"]

            leave_on_v2(lab)
            configure(lab, waive=[])
            error = lift("upgrade", file, "--yes", "--json", expect=None).json["error"]
            assert "v2-readers" in error and "127.0.0.9 (not listed)" in error
            assert "etcd3" not in billing.config.read_text()

        assert "wave 2" in walk.next(file, "upgrade").err
        assert v3_value(lab, "leader", "billing") == "pg2"
        assert "pause" not in json.loads(v3_value(lab, "config", "billing"))
        walk.next(file, "verify", "purge-v2")
        assert {value for value, _ in V2(lab).store().values()} == {FENCE} and not walk.left

    assert (host.pid("pg1"), v3_store(lab)["/service/orders/config"]) == moved
    assert [db.identity() for db in databases] == before
    assert orders.ask("select count(*) from orders") == (len(order_rows),)
    wait_for(lambda: replica.ask("select count(*) from orders") == (len(billing_rows),), "the replica")
    assert order_rows and billing_rows


@pytest.mark.parametrize(
    ("etcd", "settings", "refused"),
    [("3.2", {}, False), ("3.3", {}, False), ("3.4", {"enable-grpc-gateway": "false"}, True)],
)
def test_preflight_asks_the_gateway_that_patroni_will_need(make_lab, lift, etcd, settings, refused):
    lab = make_lab(members=1, etcd=etcd, profile="patroni", keys=6, etcd_settings=settings)
    (config := lab.folder / "patroni.yml").write_text(
        f"scope: main\nname: pg1\netcd: {{url: '{lab.hosts[0].client_url}'}}\n"
    )
    add_client(lab, "pg1", "exec sleep 9999", config)
    result = lift("preflight", lab.cluster_file, "--json", expect=None).json
    assert "patroni-gateway" in result["checks"]
    assert any(finding["check"] == "patroni-gateway" for finding in result["findings"]) == refused, result


def list_patroni_under_auth(lab, section, monkeypatch):
    """Returns a function that gives this Patroni a certificate with that CN, or with none."""
    stem = lab.folder / "patroni"
    files = f"cacert: {lab.tls['ca']}, cert: {stem}.crt, key: {stem}.key"
    config = lab.folder / "patroni.yml"
    config.write_text(f"scope: main\nname: pg1\n{section}: {{url: '{lab.hosts[0].client_url}', {files}}}\n")
    add_client(lab, "pg1", "exec sleep 9999", config)
    auth.turn_v3_auth_on(lab)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", auth.PASSWORD)
    return lambda name: certificates.save(certificates.issue(certificates.lab_ca(lab), name), stem)


def test_with_auth_on_the_gateway_is_judged_by_patronis_own_certificate(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=6)
    use_certificate = list_patroni_under_auth(lab, "etcd", monkeypatch)

    def advice_with(common_name):
        use_certificate(common_name)
        findings = lift("preflight", lab.cluster_file, "--json", expect=None).json["findings"]
        return [found["advice"] for found in findings if found["check"] in ("endpoints", "patroni-gateway")]

    assert advice_with(None) == []
    (advice,) = advice_with("pg1")
    assert "has no CN" in advice


def test_a_hop_to_3_4_is_refused_while_patronis_certificate_has_a_cn(make_lab, lift, monkeypatch):
    settings = {"client-cert-auth": "true"}
    lab = make_lab(members=1, etcd="3.3", profile="patroni", keys=0, etcd_settings=settings)
    lab.offer("3.4")
    use_certificate = list_patroni_under_auth(lab, "etcd3", monkeypatch)

    def checks_with(common_name):
        use_certificate(common_name)
        plan = lift("plan", lab.cluster_file, "--to", "3.4", "--json", expect=None).json
        return [found["check"] for found in plan["findings"]]

    assert "patroni-certificate" in checks_with("pg1")
    assert "patroni-certificate" not in checks_with(None)


def test_a_patroni_that_stays_on_v2_may_have_a_cn(make_lab, lift, monkeypatch):
    settings = {"client-cert-auth": "true"}
    lab = make_lab(members=1, etcd="3.3", profile="patroni", keys=0, etcd_settings=settings)
    lab.offer("3.4")
    list_patroni_under_auth(lab, "etcd", monkeypatch)("pg1")
    configure(lab)
    leave_on_v2(lab, "/service")
    plan = lift("plan", lab.cluster_file, "--to", "3.4", "--json", expect=None).json
    assert plan["hops"]
    assert "patroni-certificate" not in [found["check"] for found in plan["findings"]]
