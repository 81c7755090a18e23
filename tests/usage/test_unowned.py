"""The plan's word on prefixes that no listed client owns."""

import pytest

from etcdlift.cluster import Findings
from etcdlift.operations.migration.survey import survey
from tests.harness.applications import add_client
from tests.harness.cluster_file import configure, editing
from tests.harness.engine import open_cluster
from tests.harness.readers import repeating
from tests.harness.stores import V2

FLANNEL = "/openshift.com/network"
SUBNET = f"{FLANNEL}/subnets/10.1.0.0-24"


def found(cluster_file):
    with open_cluster(cluster_file) as cluster:
        findings = Findings(["unowned"])
        assert survey(cluster, findings, "online").move, findings.all
    return {finding.level: str(finding) for finding in findings.all if finding.check == "unowned"}


@pytest.mark.live
def test_flannel_beside_openshift_needs_a_decision_even_while_it_is_quiet(make_lab):
    lab = make_lab(members=1, profile="openshift", keys=10, tls=False)
    v2, cluster = V2(lab), configure(lab)
    v2.put(f"{FLANNEL}/config", "{}")
    v2.put(SUBNET, "{}", ttl=86400)
    named = f"{FLANNEL} (likely flannel, 2 keys, copy)"
    error = found(cluster)["error"]
    assert f"{named} has no policy" in error and f"- {{prefix: {FLANNEL}, policy: leave}}" in error

    with repeating(lab, "PUT", SUBNET, ttl=86400, refresh="true", prevExist="true"):
        error = found(cluster)["error"]
        assert f"{named} is being written" in error and f"- {{prefix: {FLANNEL}, policy: leave}}" in error
        with editing(lab, unlisted := lab.folder / "unlisted.yaml") as document:
            del document["masters"]
        assert list(found(unlisted)) == ["warning"]
        configure(lab, migration={"prefixes": [{"prefix": FLANNEL, "policy": "copy"}]})
        assert list(found(cluster)) == ["warning"]


@pytest.mark.slow
def test_a_stranger_that_writes_every_ten_seconds_needs_a_decision_where_ownership_is_known(make_lab):
    lab = make_lab(members=1, profile="flannel", keys=0, tls=False)
    add_client(lab, "flanneld", "exec sleep 9999", "")
    with editing(lab) as document:
        del document["clients"]["hosts"][0]["config"]
    v2, cluster = V2(lab), configure(lab)
    v2.put("/atomic.io/network/config", "{}")
    with repeating(lab, "PUT", "/atomic.io/network/subnets/a", value="{}", ttl=86400):
        assert list(found(cluster)) == ["warning"]  # this may be the listed flannel, with another prefix

    v2.send("DELETE", "/atomic.io", recursive="true")
    v2.put("/coreos.com/network/config", "{}")
    with repeating(lab, "PUT", "/service/b/_leader", period=10, value="pg1", ttl=30):
        assert "/service/b (1 key, copy) is being written" in found(cluster)["error"]


@pytest.mark.slow
def test_many_prefixes_without_a_policy_are_rolled_up_and_one_line_decides_for_all(make_lab):
    lab = make_lab(members=1, profile="openshift", keys=10, tls=False, writer_rate=0)
    v2, cluster = V2(lab), configure(lab)
    for number in range(30):
        v2.put(f"/team-{number:02}/key", "x")
    assert "/team-15 (1 key, copy), and others with 14 keys" in found(cluster)["error"]
    configure(lab, migration={"prefixes": [{"prefix": "/", "policy": "copy"}]})
    assert list(found(cluster)) == ["warning"]
