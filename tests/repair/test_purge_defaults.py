"""What `purge-v2` does with no option: it fences, looks for readers, and has the masters store protobuf."""

import pytest

from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import configure, editing
from tests.harness.masters import await_writes
from tests.harness.readers import repeating
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def stores_json(lab):
    return ["- application/json" in host.master_config.read_text() for host in lab.hosts]


def test_masters_store_json_until_the_purge_which_switches_one_at_a_time(make_lab, lift, killer):
    lab = make_lab(profile="openshift", keys=10, tls=False, writer_rate=2)
    on_v2 = [host.master_config.read_text() for host in lab.hosts]
    cluster = configure(lab)
    lift("upgrade", cluster, "--yes")
    assert stores_json(lab) == [True, True, True]

    with editing(lab) as document:  # the second master is ready only while it stores JSON
        ready = {"command": f"grep -q application/json {lab.hosts[1].master_config}", "timeout": 2}
        document["masters"]["hosts"][1]["ready"] = ready
    failed = lift("purge-v2", cluster, "--yes", expect=1).err
    assert "etcd2 runs on its old config again" in failed
    assert stores_json(lab) == [False, True, True]
    await_writes(lab, 3)

    with editing(lab) as document:
        del document["masters"]["hosts"][1]["ready"]
    killer.kill("purge-v2", cluster, "--yes", at=["store-protobuf", 1, "after"])
    killer.run("purge-v2", cluster, "--yes")
    assert stores_json(lab) == [False, False, False]
    await_writes(lab, 3)

    killer.run("rollback", cluster, "--keep-writes", "--yes")
    assert [host.master_config.read_text() for host in lab.hosts] == on_v2


@pytest.mark.parametrize("keep_json", [True, False])
@pytest.mark.usefixtures("short_watch")
def test_a_purge_restarts_no_master_where_the_cluster_file_chooses_the_format(make_lab, lift, keep_json):
    lab = make_lab(members=1, profile="openshift", keys=10, tls=False, writer_rate=0)
    cluster = configure(lab, migration={"keep_json": keep_json})
    lift("upgrade", cluster, "--yes")
    before = lab.hosts[0].pid("origin-master")
    lift("purge-v2", cluster, "--yes")
    assert stores_json(lab) == [keep_json]
    assert lab.hosts[0].pid("origin-master") == before


def test_a_purge_refuses_a_polling_reader_and_leaves_fences_once_it_has_gone(make_lab, lift):
    lab = make_lab(members=1, keys=5, tls=False)
    cluster, v2 = configure(lab, waive=["v2-readers"]), V2(lab)
    lift("upgrade", cluster, "--yes")
    before = v2.store()
    with repeating(lab, "GET", "/lab", period=8):
        assert "[polled]" in lift("purge-v2", cluster, "--yes", expect=2).err
    assert v2.store() == before

    assert lift("purge-v2", cluster, "--yes", "--json").json["purge"]["fenced"] == ["/lab"]
    assert V2(lab).nodes()["/lab"]["value"] == FENCE
    assert lift("purge-v2", cluster, "--yes", "--json").json["summary"] == "Nothing to purge."
    lift("purge-v2", cluster, "--users", "--yes")
    assert V2(lab).store() == {}
