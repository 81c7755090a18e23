"""Clients that are restarted for a new list of etcd addresses."""

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client
from tests.harness.cluster_file import configure
from tests.harness.members import member_ids
from tests.harness.stand_in_vault import StandInVault

pytestmark = pytest.mark.slow


def add_crash_looping_client(lab, script, config):
    """Its manager waits between starts, so it is seldom seen running."""
    add_client(lab, "api", script, config)
    host = lab.hosts[0]
    settings = host.root / "etc/supervisord.conf"
    patient = "startsecs=1\nstartretries=999\nautorestart=true\n"
    before, _, after = settings.read_text().rpartition("startsecs=0\nautorestart=false\n")
    settings.write_text(before + patient + after)
    host._supervise("update", "api")


def test_a_client_that_keeps_ending_on_a_dead_member_is_started_and_waited_for(make_lab, lift):
    lab = make_lab(profile="kubernetes", keys=5, tls=False)
    host, dead = lab.hosts[0], lab.hosts[2]
    config, ready = lab.folder / "flags", lab.folder / "ready"
    config.write_text(f"--etcd-servers={dead.client_url}\n")
    dead.stop()
    script = f"grep -q :{dead.client_port} {config} && exit 1; sleep 3; touch {ready}; exec sleep 9999"
    add_crash_looping_client(lab, script, config)
    cluster = configure(lab, clients={"ready": {"command": f"test -e {ready}"}})

    lift("remove-member", cluster, dead.name, "--yes")
    assert host.pid("api") and ready.exists()


def test_a_client_that_was_broken_before_stops_no_removal_and_fails_its_end(make_lab, lift):
    lab = make_lab(profile="kubernetes", keys=5, tls=False)
    config, ready = lab.folder / "flags", lab.folder / "ready"
    config.write_text(f"--etcd-servers={','.join(host.client_url for host in lab.hosts)}\n")
    add_client(lab, "api", "exec sleep 9999", config)
    wait_for(lambda: lab.hosts[0].pid("api"), "the client")
    cluster = configure(lab, clients={"ready": {"command": f"test -e {ready}", "timeout": 1}})

    assert "not ready" in lift("remove-member", cluster, "etcd3", "--yes", "--json", expect=1).json["error"]
    assert sorted(member_ids(lab)) == ["etcd1", "etcd2"]
    assert lab.hosts[2].client_url not in config.read_text()
    ready.touch()
    lift("remove-member", cluster, "etcd3", "--yes")


def test_the_only_member_that_a_client_knows_is_not_removed(make_lab, lift):
    lab = make_lab(profile="vault", keys=5, tls=False)
    vault = StandInVault(lab)
    error = lift("remove-member", lab.cluster_file, "etcd1", "--yes", "--json", expect=2).json["error"]
    assert "[last-endpoint] vault" in error and lab.hosts[1].client_url in error

    vault.config.write_text(
        vault.config.read_text().replace(lab.hosts[0].client_url, lab.hosts[1].client_url)
    )
    lift("remove-member", lab.cluster_file, "etcd1", "--yes")
