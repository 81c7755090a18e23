"""A restart after etcd's client URL has been edited."""

import pytest

from tests.harness.certificates import install, issue, make_ca, set_setting
from tests.harness.cluster_file import configure, editing
from tests.harness.interruptions import script_begins_with
from tests.harness.members import pids

pytestmark = pytest.mark.slow


def serve_clients_at(host, url):
    set_setting(host, "listen-client-urls", url)
    set_setting(host, "advertise-client-urls", url)


def test_a_restart_follows_a_new_address_and_a_new_scheme(make_lab, lift):
    lab = make_lab(keys=0, tls=False)
    configure(lab, health={"nodeStartupTimeout": "15s"})
    for host in lab.hosts:
        serve_clients_at(host, f"http://127.0.0.2:{host.client_port}")
    assert len(lift("restart", lab.cluster_file, "--yes", "--json").json["restarted"]) == 3

    ca = make_ca()
    for host in lab.hosts:
        folder = host.etcd_config.parent
        install(host, "server", issue(ca, host.name, ["127.0.0.2"]))
        (folder / "ca.crt").write_bytes(ca.cert)
        for flag, name in (("cert-file", "server.crt"), ("key-file", "server.key"), ("ca-file", "ca.crt")):
            set_setting(host, flag, str(folder / name))
        serve_clients_at(host, f"https://127.0.0.2:{host.client_port}")
    assert len(lift("restart", lab.cluster_file, "--yes", "--json").json["restarted"]) == 3
    lift("health", lab.cluster_file)


def test_a_restart_is_refused_if_the_cluster_file_names_the_url_that_goes(make_lab, lift):
    lab = make_lab(members=1, keys=0, tls=False)
    host, before = lab.hosts[0], pids(lab)
    configure(lab, health={"nodeStartupTimeout": "5s"})
    with editing(lab) as document:
        document["etcd"]["hosts"][0]["client_url"] = host.client_url
    serve_clients_at(host, f"http://127.0.0.2:{host.client_port}")
    assert "[client-url]" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert pids(lab) == before

    with editing(lab) as document:
        del document["etcd"]["hosts"][0]["client_url"]
    lift("restart", lab.cluster_file, "--yes")


def test_a_long_wait_for_a_member_says_what_it_waits_for(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=0, tls=False)
    monkeypatch.setattr("etcdlift.run.members._LONG_WAIT", 0.5)
    with script_begins_with(lab.hosts[0].launcher("etcd"), "sleep 3"):
        said = lift("restart", lab.cluster_file, "--yes", "--json").err
    assert f"Waiting for etcd on etcd1 at {lab.hosts[0].client_url}" in " ".join(said.split())
