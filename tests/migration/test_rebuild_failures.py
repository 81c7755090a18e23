"""A rebuild that meets a stranger's write, or fails once the members have stopped."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.interruptions import script_begins_with
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.stores import V2, v3_store
from tests.harness.writers import writing_to_v2

pytestmark = pytest.mark.slow

LEFT = {"prefixes": [{"prefix": "/stranger", "policy": "leave"}]}


def openshift(make_lab, members=1, **migration):
    lab = make_lab(profile="openshift", members=members, tls=False, keys=20)
    configure(lab, nodes={"hosts": []}, migration={"strategy": "rebuild", **migration})
    return lab


def test_a_v3_write_while_the_members_stop_sends_the_rebuild_back(make_lab, killer):
    lab = openshift(make_lab)
    run = killer.freeze("upgrade", lab.cluster_file, "--yes", at=("stop-etcd", 1, "before"))
    lab.etcdctl("put", "/stranger/key", "acknowledged")
    assert "v3 client" in run.go_on().wait(1).json["error"]
    assert v3_store(lab)["/stranger/key"]["value"] == b"acknowledged"
    await_writes(lab, 2)


def test_a_config_that_cannot_be_written_leaves_the_masters_on_v2_and_loses_no_write(make_lab, killer):
    lab = openshift(make_lab, **LEFT)
    before = config_files(lab)
    lab.hosts[0].master_config.with_suffix(".yaml.etcdlift-new").mkdir()
    with writing_to_v2(lab) as stranger:
        failed = killer.run("upgrade", lab.cluster_file, "--yes", expect=1).json
    assert "the clients are on v2" in failed["state"]
    await_writes(lab, 2)
    assert config_files(lab) == before
    assert set(stranger.acknowledged) <= set(V2(lab).store())


def test_with_one_member_down_and_writes_on_the_new_data_the_masters_start_on_v3(make_lab, killer):
    lab = openshift(make_lab, members=3, **LEFT)
    with writing_to_v2(lab) as stranger:
        run = killer.freeze("upgrade", lab.cluster_file, "--yes", at=("swap-data", 1, "after"))
        with script_begins_with(lab.hosts[2].launcher("etcd"), "sleep 4; exit 1"):
            failed = run.go_on().wait(1).json
    assert failed["host"] == "etcd3" and "etcd does not answer on etcd3" in failed["state"]
    await_writes(lab, 3)
    assert set(stranger.acknowledged) <= set(V2(lab).store())
    assert lab.start_member(lab.hosts[2])
    killer.run("upgrade", lab.cluster_file, "--yes")
    assert_writes_kept(lab)


def test_an_error_states_what_the_hosts_show(make_lab, killer):
    lab = openshift(make_lab)
    host = lab.hosts[0]
    launcher = host.launcher("origin-master")
    launcher.write_text(f"grep -q etcd3 {host.master_config} && exit 1\n{launcher.read_text()}")
    failed = killer.run("upgrade", lab.cluster_file, "--yes", expect=1).json
    assert "CLIENTS ARE STOPPED: origin-master on etcd1" in failed["state"]
    host.stop()
    refused = killer.run("upgrade", lab.cluster_file, "--yes", expect=2).json
    assert "etcd does not answer on etcd1" in refused["state"]
