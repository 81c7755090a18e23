"""`replace-member --with`, on real members."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
from ruamel.yaml import YAML

from etcdlift.lab.host import wait_for
from etcdlift.spec.load import load_cluster
from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure, editing, set_section
from tests.harness.interruptions import script_begins_with
from tests.harness.masters import await_writes
from tests.harness.members import convert_offline, member_ids
from tests.harness.patroni import Database, inserting, v2_value
from tests.harness.stores import V2, content
from tests.harness.writers import writing_to_v2

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def words(lab, old, new):
    return ["replace-member", lab.cluster_file, old.name, "--with", new.name, "--yes"]


def listed(lab):
    return [host.name for host in load_cluster(lab.cluster_file).etcd_hosts]


def require_retired(host):
    """Its data is set aside, and its etcd ends at once if someone starts it."""
    assert not host.pid() and list(host.data_dir.glob("member.etcdlift-*/wal/*.wal"))
    subprocess.run([host.supervisorctl, "start", "etcd"], capture_output=True)
    wait_for(lambda: not host.pid(), "the old etcd to end", 60)
    assert not list(host.data_dir.glob("member/wal/*.wal"))


def test_a_whole_cluster_moves_under_writers_and_an_older_backup_is_restored_there(make_lab, lift):
    lab = make_lab(profile="openshift", spare=3, writer_rate=3, keys=30, heartbeat_ms=100, election_ms=1000)
    first_file = shutil.copy(lab.cluster_file, lab.folder / "first.yaml")
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    everywhere = type("Hosts", (), {"hosts": lab.all_hosts, "connect": lab.connect})
    with writing_to_v2(everywhere) as writer:
        for old, new in zip(lab.hosts, lab.spares, strict=True):
            todo = lift(*words(lab, old, new), "--json").json["left_to_you"]
            assert any("key of etcd's CA" in line for line in todo) == (old.name == "etcd1")
    await_writes(lab, 2)

    assert listed(lab) == sorted(member_ids(lab, lab.spares[0])) == ["etcd4", "etcd5", "etcd6"]
    written = [*writer.acknowledged, *(write.key for write in lab.writes())]
    for host in lab.spares:
        assert set(written) <= V2(lab, host).store().keys()
    assert len(writer.acknowledged) > 100 and writer.longest_stall < 10
    for host in lab.hosts:
        urls = [own.client_url for own in lab.all_hosts if own.client_url in host.master_config.read_text()]
        assert urls == [new.client_url for new in lab.spares]
        require_retired(host)

    assert lift(*words(lab, lab.hosts[2], lab.spares[2]), "--json").json["changed"] is False
    assert "etcd6 --with etcd3" in lift("rollback", lab.cluster_file, "--yes", expect=2).err
    assert "has moved to etcd4" in lift("restore", first_file, backup, "--yes", expect=2).err
    lift("status", lab.cluster_file)

    configure(lab, migration={"prefixes": [{"prefix": "/stranger", "policy": "skip"}]})
    lift("upgrade", lab.cluster_file, "--yes")
    assert "another cluster" not in lift("restore", lab.cluster_file, backup, "--yes").err
    await_writes(lab, 2)


@pytest.mark.parametrize("etcd", ["3.2", "3.5"])
def test_a_lone_member_moves_although_the_run_is_killed_again_and_again(make_lab, lift, killer, etcd):
    lab = make_lab(members=1, spare=1, etcd=etcd, tls=False)
    old, new = lab.all_hosts
    lab.etcdctl("put", "in-v3", "yes")
    before = content(lab, old)
    command = words(lab, old, new)

    killer.kill(*command, at=["join-member", 1, "during"])
    assert "--with etcd2" in lift("replace-member", lab.cluster_file, "etcd1", "--yes", expect=None).err
    killer.kill(*command, at=["drop-member", 1, "after"])
    killer.kill(*command, at=["move-member", 1, "after"])
    old.power_off()
    shutil.rmtree(lab.folder / "state")  # the new host alone has the journal
    lift(*command)
    assert listed(lab) == list(member_ids(lab, new)) == ["etcd2"] and content(lab, new) == before
    old.power_on()
    wait_for(lambda: not old.pid(), "the old etcd to end", 60)
    require_retired(old)

    entry = YAML().load(next(lab.folder.glob("cluster.yaml.before-*")))["etcd"]["hosts"][0]
    own = {"data_dir": str(old.data_dir), "peer_url": old.peer_url, "client_url": old.client_url}
    configure(lab, etcd={"new_hosts": [dict(entry) | own]})
    shutil.rmtree(old.data_dir / "member")  # which its failed start has made
    lift(*words(lab, new, old))  # and back again
    assert listed(lab) == list(member_ids(lab)) == ["etcd1"] and content(lab, old) == before


def test_a_move_that_cannot_go_on_costs_no_member_and_can_be_rolled_back(make_lab, lift, killer):
    lab = make_lab(spare=1, etcd="3.4", tls=False)
    old, new, ids = lab.hosts[1], lab.spares[0], member_ids(lab)
    command = words(lab, old, new)
    for host, other, cause in (("etcd2", "etcd3", "new_hosts"), ("nobody", "etcd4", "no etcd host")):
        assert cause in lift("replace-member", lab.cluster_file, host, "--with", other, "--yes", expect=2).err
    with closing(lab.connect(old)) as stranger:
        stranger.request("GET", "/v2/keys/absent?wait=true")
        assert "connected-clients:127.0.0.1" in lift(*command, expect=2).err
    with script_begins_with(new.launcher("etcd"), "exit 1"):
        assert "etcd4 is out of the cluster again" in lift(*command, expect=1).err
    assert member_ids(lab) == ids

    killer.kill(*command, at=["join-member", 1, "after"])
    assert "half done" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    lift("rollback", lab.cluster_file, "--yes")
    assert member_ids(lab) == ids and listed(lab) == sorted(ids) and not new.pid()


def test_a_client_that_is_connected_to_the_new_member_too_does_not_hold_up_the_move(make_lab, lift, killer):
    lab = make_lab(members=1, spare=1, etcd="3.4", tls=False)
    old, new = lab.all_hosts
    killer.kill(*words(lab, old, new), at=["join-member", 1, "after"])
    with closing(lab.connect(old)) as to_old, closing(lab.connect(new)) as to_new:
        for stranger in (to_old, to_new):
            stranger.request("GET", "/v2/keys/absent?wait=true")
        lift(*words(lab, old, new))
    assert listed(lab) == list(member_ids(lab, new)) == ["etcd2"]


def test_a_damaged_a_dead_and_an_unreachable_member_each_leave_first(make_lab, lift, killer):
    lab = make_lab(spare=3, etcd="3.3", tls=False)
    (damaged, dead, hidden), spares = lab.hosts, lab.spares
    before = content(lab, dead)

    convert_offline(lab, damaged)
    assert "members differ" in lift(*words(lab, dead, spares[1]), expect=2).err
    lift(*words(lab, damaged, spares[0]))

    dead.power_off()
    assert "another member is unhealthy" in lift(*words(lab, hidden, spares[2]), expect=2).err
    killer.kill(*words(lab, dead, spares[1]), at=["join-member", 1, "during"])
    assert "if etcd2 comes back" in lift(*words(lab, dead, spares[1])).out
    dead.power_on()
    wait_for(lambda: not dead.pid(), "the old etcd to be turned away", 60)

    hidden.stop("sshd")
    assert "add connected-clients to `waive`" in " ".join(
        lift(*words(lab, hidden, spares[2]), expect=2).err.split()
    )
    set_section(lab, waive=["connected-clients"])
    lift(*words(lab, hidden, spares[2]))
    wait_for(lambda: not hidden.pid(), "the removed etcd to end", 60)
    assert listed(lab) == sorted(member_ids(lab, spares[0])) == ["etcd4", "etcd5", "etcd6"]
    assert [content(lab, host) for host in spares] == [before] * 3


def test_patroni_follows_in_its_yaml_and_in_its_variables_with_no_demotion(make_lab, lift):
    lab = make_lab(members=1, spare=2, etcd="3.4", profile="patroni", keys=0, tls=False)
    first, second, third = lab.all_hosts
    primary = Database(lab, "pg1", use_proxies=True)  # so it finds no member by itself
    replica = Database(lab, "pg2", use_proxies=True)
    variables = lab.folder / "patroni.env"
    variables.write_text(f'export PATRONI_ETCD_URL="{first.client_url}"\n')
    launcher = first.launcher("pg2")
    launcher.write_text(f". {variables}\n{launcher.read_text()}")
    first.stop("pg2")
    first.start("pg2")
    wait_for(lambda: '"running"' in str(v2_value(lab, "members/pg2")), "the replica", 150)
    before = primary.identity()

    with inserting(primary) as rows:
        assert "[last-endpoint] pg2" in lift(*words(lab, first, second), expect=1).err
        assert len(member_ids(lab)) == 2
        with editing(lab) as document:
            document["clients"]["hosts"][1]["env_file"] = str(variables)
        lift(*words(lab, first, second))
        lift(*words(lab, second, third))
        cycles = first.log("pg1").count("the leader with the lock")
        wait_for(
            lambda: first.log("pg1").count("the leader with the lock") > cycles + 2, "the primary to lead"
        )
    assert rows and primary.identity() == before and replica.identity()[1]
    assert f":{third.client_port}" in primary.config.read_text() and third.client_url in variables.read_text()
    keys = V2(lab, third).nodes()
    assert keys["/service/orders/leader"]["value"] == "pg1" and "/service/orders/members/pg2" in keys
    assert "pause" not in json.loads(keys["/service/orders/config"]["value"])
    assert "demot" not in first.log("pg1").lower()


def test_patroni_on_v3_follows_and_a_rollback_to_v2_keeps_its_new_address(make_lab, lift):
    lab = make_lab(members=1, spare=1, etcd="3.4", profile="patroni", keys=0, tls=False)
    old, new = lab.all_hosts
    primary = Database(lab, "pg1", use_proxies=True)
    before = primary.identity()
    with inserting(primary) as rows:
        lift("upgrade", lab.cluster_file, "--yes")
        lift(*words(lab, old, new))
        assert "etcd3:" in primary.config.read_text()
        lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
    assert rows and primary.identity() == before
    assert "etcd3:" not in primary.config.read_text() and f":{new.client_port}" in primary.config.read_text()
    assert V2(lab, new).nodes()["/service/orders/leader"]["value"] == "pg1"


def test_a_client_that_cannot_be_edited_is_not_left_with_hosts_that_have_gone(make_lab, lift):
    lab = make_lab(members=2, spare=1, etcd="3.4", keys=0, tls=False)
    config = lab.folder / "vault.hcl"
    config.write_text(f'storage "etcd" {{\n  address = "http://127.0.0.1:1,{lab.hosts[0].client_url}"\n}}\n')
    add_client(lab, "vault", "exec sleep 9999", config)
    as_application(lab, "secrets", profile="vault")
    assert "[last-endpoint] vault" in lift(*words(lab, lab.hosts[0], lab.spares[0]), expect=2).err
