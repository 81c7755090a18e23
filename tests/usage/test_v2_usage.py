"""The v2-usage command."""

import pytest

from etcdlift.base import Refused
from etcdlift.operations.usage.census import PrefixUse
from etcdlift.operations.usage.survey import Usage, V2UsageOperation, survey_usage, with_words
from tests.harness.certificates import set_setting
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster
from tests.harness.readers import repeating, watching_v2
from tests.harness.stores import V2


def usage(lab, seconds=0):
    with open_cluster(lab.cluster_file) as cluster:
        return with_words(survey_usage(cluster, seconds)).to_json()


@pytest.mark.live
def test_it_shows_each_prefix_with_its_writes_and_who_reads_watches_and_is_connected(make_lab):
    lab = make_lab(members=1, keys=0, tls=False)
    assert usage(lab)["summary"].startswith("v2 can be switched off")
    v2 = V2(lab)
    v2.put("/service/b/config", "stored-value")
    v2.put("/service/b/leader", "pg1", ttl=900)
    v2.send("PUT", "/_fleet/jobs", dir="true", ttl=900)
    v2.put("/_fleet/jobs/a", "12345")
    index = v2.send("GET", "/")["index"]
    v2.connection.close()

    quiet = usage(lab)
    assert v2.send("GET", "/")["index"] == index and "stored-value" not in str(quiet)
    assert quiet["members"] == [
        {"host": "etcd1", "v2": "on", "reads": 0, "writes": 0, "watches_begun": 0, "watches": 0}
    ]
    assert quiet["connections"] == [] and not quiet["can_switch_off"]
    fleet = next(use for use in quiet["prefixes"] if use["prefix"] == "/_fleet")
    assert [fleet[name] for name in ("keys", "bytes", "expiring", "hidden")] == [1, 19, 1, 1]

    refresh = {"ttl": 900, "refresh": "true", "prevExist": "true"}
    with (
        watching_v2(lab, "/service"),
        repeating(lab, "PUT", "/service/b/leader", **refresh),
        repeating(lab, "GET", "/service/b/config"),
        repeating(lab, "GET", "/_fleet/jobs", quorum="true"),
    ):
        busy = usage(lab, 1)
    by_prefix = {use["prefix"]: use for use in busy["prefixes"]}
    patroni, fleet = by_prefix["/service/b"], by_prefix["/_fleet"]
    assert (patroni["application"], patroni["keys"], patroni["kept_alive"]) == ("Patroni", 2, 1)
    assert patroni["watched_writes"] > 1 and patroni["last_write_age"][0] < 5
    assert fleet["quorum_reads"] > 1 and not fleet["watched_writes"]
    assert busy["members"][0]["watches"] == 1 and busy["members"][0]["reads"] > 1
    assert {c["address"]: c["hosts"] for c in busy["connections"]} == {
        "127.0.0.1": ["etcd1"],
        "127.0.0.9": [],
    }
    assert busy["summary"].startswith("v2 cannot be switched off") and "1 open watch" in busy["summary"]


@pytest.mark.slow
def test_its_last_line_turns_once_the_masters_have_moved(make_lab, lift):
    lab = make_lab(profile="openshift", etcd="3.4", keys=30)
    cluster = configure(lab)
    before = lift("v2-usage", cluster, "--watch", "1s", expect=3).out
    assert before.splitlines()[-1].startswith("v2 cannot be switched off: clients use /kubernetes.io")
    lift("upgrade", cluster, "--strategy", "online", "--yes")
    assert lift("v2-usage", cluster).out.splitlines()[-1].startswith("v2 can be switched off")
    lab.hosts[2].stop()
    assert "1 member not watched" in lift("v2-usage", cluster, "--json", expect=3).json["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "value", "api"), [("enable-v2", "false", "off"), ("experimental-enable-v2v3", "/v2", "view")]
)
def test_it_tells_a_v2_that_is_off_or_a_view_of_v3(make_lab, flag, value, api):
    lab = make_lab(members=1, etcd="3.4", keys=0, tls=False)
    (host,) = lab.hosts
    host.stop()
    set_setting(host, flag, value)
    host.start()
    lab.etcdctl("endpoint", "health")  # under a view, /health says false
    found = usage(lab)
    assert ([member["v2"] for member in found["members"]], found["can_switch_off"]) == ([api], True)


@pytest.mark.parametrize("watch", ["soon", "-5s", "1e999"])
def test_a_bad_duration_is_refused(watch):
    with pytest.raises(Refused, match="--watch"):
        V2UsageOperation("lab", watch).check()


@pytest.mark.parametrize(
    ("count", "shown", "details", "last"),
    [
        (20, 20, [], ["/p19", 2, "30"]),
        (21, 21, [1], ["(1 other)", 2, "30"]),
        (400, 21, [180], ["(380 others)", 760, "11,400"]),
    ],
)
def test_many_prefixes_are_rolled_up_and_the_rest_is_a_detail(count, shown, details, last):
    found = Usage()
    prefixes = (PrefixUse(f"/p{number}", 0, 2, 30, *[0] * 12) for number in range(count))
    found.prefixes = list(found.totals.adding(prefixes))[:200]
    parts = with_words(found).parts
    assert len(parts[0].rows) == shown
    assert parts[0].rows[-1][:3] == last
    assert [len(part.rows) for part in parts if part.weight == "detail"] == details
