"""purge-v2 on an etcd that another application still uses."""

import threading
import time

import pytest

from etcdlift.cluster import Findings
from etcdlift.operations.repair.purge import Purge
from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("short_watch")
def test_a_purge_spares_a_second_patroni_cluster_however_slowly_it_writes(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    v2, skip = V2(lab), [{"prefix": "/service/*/leader", "policy": "skip"}]
    skip += [{"prefix": prefix, "policy": "skip"} for prefix in ("/service/*/members", "/cache")]
    cluster = configure(lab, migration={"prefixes": skip})
    for scope in ("a", "b"):
        v2.put(f"/service/{scope}/config", "{}")
    v2.put("/service/b/leader", "pg1", ttl=900)
    v2.put("/service/b/members/pg1", "{}", ttl=900)
    v2.send("PUT", "/service/b/members/pg1", ttl=900, refresh="true", prevExist="true")
    v2.send("PUT", "/cache/session", dir="true", ttl=900)
    v2.put("/cache/idle", "x", ttl=900)
    v2.put("/cache/permanent", "x")
    lift("upgrade", cluster, "--yes")

    def refusals():
        findings = lift("purge-v2", cluster, "--yes", "--json", expect=2).json["findings"]
        return {
            check: " ".join(f["message"] for f in findings if (f["check"], f["level"]) == (check, "error"))
            for check in ("in-use", "idle", "watched")
        }

    # The other cluster has not written since the cut-over, but it was renewing its key before.
    assert "/service/b/members/pg1" in refusals()["idle"]

    v2.send("PUT", "/service/b/leader", ttl=900, refresh="true", prevExist="true")
    v2.send("PUT", "/cache/session", dir="true", ttl=900, prevExist="true")  # leaves its index as it was
    v2.put("/cache/permanent", "y")
    watcher = lab.connect()
    watcher.request("GET", "/v2/keys/service/b/config?wait=true")
    watcher.getresponse()
    found = refusals()
    assert "/cache/session, /service/b/leader" in found["in-use"]
    assert "/cache/permanent" in found["idle"] and "1 v2 watch" in found["watched"]
    assert "/cache/idle" not in str(found)

    configure(lab, waive=["verify", "idle", "watched", "in-use"])
    assert "/service/b/leader" in refusals()["in-use"]

    v2.send("DELETE", "/cache/session", dir="true")
    leave = {"prefix": "/service/b", "policy": "leave"}
    configure(lab, migration={"prefixes": [skip[-1], leave]}, waive=["idle"])
    assert "v2-readers:127.0.0.1" in lift("purge-v2", cluster, "--yes", expect=2).err
    lift("purge-v2", configure(lab, waive=["idle", "v2-readers:127.0.0.1"]), "--yes")
    kept = {key for key, (value, _) in v2.store().items() if value != FENCE}
    assert kept == {"/service/b/config", "/service/b/leader", "/service/b/members/pg1"}
    watcher.close()


def test_a_purge_straight_after_the_cut_over_waits_for_a_moved_keys_next_renewal(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    v2, cluster = V2(lab), configure(lab)
    for _ in range(2):
        v2.put("/locks/job", "worker", ttl=900)
    lift("upgrade", cluster, "--yes")
    with open_run(cluster) as run:
        run.journal.migration.cut_over_at = time.time() - 6
        purge, findings = Purge(run, fence=False, users=False), Findings(["verify"])
        (renewal := threading.Timer(4, v2.put, ["/locks/job", "worker"], {"ttl": 900})).start()
        purge.check(findings)
        renewal.join()
    assert [(error.check, "/locks/job" in error.message) for error in findings.errors] == [("in-use", True)]
