"""A v2 path that is deeper than Python's stack."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster
from tests.harness.stores import V2, v3_store
from tests.harness.writers import write_until_snapshot

pytestmark = pytest.mark.slow

MOVES, STAYS = "/moves" + "/d" * 600, "/stays" + "/d" * 300 + "/_hidden" + "/d" * 300


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
@pytest.mark.usefixtures("short_watch")
def test_a_path_of_600_segments_is_backed_up_moved_purged_and_restored(make_lab, lift, strategy):
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings={"snapshot-count": "30"})
    cluster = configure(lab, migration={"prefixes": [{"prefix": "/stays", "policy": "leave"}]})

    def in_v2():
        return [V2(lab).send("GET", path).get("node", {}).get("value") for path in (MOVES, STAYS)]

    V2(lab).put(MOVES, "moved")
    V2(lab).put(STAYS, "left")
    write_until_snapshot(lab)

    lift("upgrade", cluster, "--yes", "--strategy", strategy)
    (before,) = (lab.folder / "state/backups").glob("[!.]*")
    lift("verify", cluster)
    lift("purge-v2", cluster, "--yes")
    assert {key: kv["value"] for key, kv in v3_store(lab).items()} == {MOVES: b"moved", "/filler": b"x"}
    assert in_v2() == [None, "left"]

    lift("restore", cluster, before.name, "--yes")
    assert in_v2() == ["moved", "left"]


def test_a_path_longer_than_etcd_takes_in_a_first_request_is_read(make_lab):
    lab, path = make_lab(members=1, tls=False, keys=0), "/segment" * 600
    v2 = V2(lab)
    v2.send("GET", "/")
    v2.put(path, "x")
    with open_cluster(lab.cluster_file) as cluster:
        assert [node.value for node in cluster.members[0].api.v2.walk(path.encode())] == ["x"]
