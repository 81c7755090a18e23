import time

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import editing
from tests.harness.interruptions import kill_at, script_begins_with
from tests.harness.stores import content

pytestmark = pytest.mark.slow


def v2_keys(lab, host):
    return {key for key, *_ in content(lab, host)[0]}


def wait_for_a_write(lab):
    now = time.time()
    wait_for(lambda: lab.writes()[-1].time > now, "the master to write")


def test_an_embedded_etcd_moves_out_and_is_upgraded_with_no_key_lost(make_lab, lift):
    lab = make_lab(embedded=True, profile="openshift")
    master, host = lab.hosts[0], lab.spares[0]
    listing = lab.cluster_file.read_text()
    lab.cluster_file.write_text(listing.replace(host.client_url, master.client_url))
    assert "would point master1 at itself" in lift("externalize", lab.cluster_file, "--yes", expect=2).err
    lab.cluster_file.write_text(listing)
    with editing(lab) as document:
        login = {key: document["etcd"]["hosts"][0][key] for key in ("name", "address", "ssh", "state_dir")}
        document["applications"] = [{"name": "mail", "prefixes": ["/mail"], "hosts": [login]}]
    refusal = lift("externalize", lab.cluster_file, "--yes", "--json", expect=2).json
    assert "mail" in refusal["error"]
    assert "scale-up" not in refusal["next"]
    lab.cluster_file.write_text(listing)

    kill_at(host, "start", "externalize", lab.cluster_file)
    assert not master.pid()
    lift("externalize", lab.cluster_file, "--yes")
    config = master.master_config.read_text()
    assert "etcdConfig" not in config and host.client_url in config and master.client_url not in config
    assert host.peer_url in lab.etcdctl("member", "list", host=host) and not lab.healthy(master)
    wait_for_a_write(lab)
    assert lift("externalize", lab.cluster_file, "--yes", "--json").json["changed"] is False

    lift("upgrade", lab.cluster_file, "--yes")
    wait_for_a_write(lab)
    written = lab.writes()
    held = lab.etcdctl("get", "", "--prefix", "--keys-only", host=host).split()
    lasting = [e.key for e in lab.seeded() if e.value and "leases/" not in e.key]
    assert {write.api for write in written} == {2, 3}
    assert {*lasting, *(write.key for write in written)} <= set(held)


def test_a_failed_or_rolled_back_move_leaves_the_master_embedding_every_write(make_lab, lift):
    lab = make_lab(embedded=True, profile="openshift", tls=False, etcd="3.1")
    master, host = lab.hosts[0], lab.spares[0]
    config = master.master_config.read_text()
    with script_begins_with(host.launcher("etcd"), "exit 1"):
        assert (
            "runs on its embedded etcd again" in lift("externalize", lab.cluster_file, "--yes", expect=1).err
        )
    wait_for_a_write(lab)

    kill_at(master, "start", "externalize", lab.cluster_file)  # its config has been switched by then
    lift("externalize", lab.cluster_file, "--yes")
    assert (master.data_dir / "member").is_file()
    wait_for_a_write(lab)

    assert "etcd is down" in lift("rollback", lab.cluster_file, "--yes").err
    wait_for_a_write(lab)
    assert master.master_config.read_text() == config and not host.pid()
    assert {write.key for write in lab.writes()} <= v2_keys(lab, master)
    assert master.peer_url in lab.etcdctl("member", "list")
