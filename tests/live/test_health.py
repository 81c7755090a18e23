import shutil
import time
from datetime import datetime

import pytest

from etcdlift.cluster.session import Session
from etcdlift.lab.host import wait_for
from etcdlift.spec.load import load_cluster
from tests.members import content, member_ids, ruin, script_begins_with


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(profile="openshift", writer_rate=0, tls=False, etcd="3.3")


@pytest.fixture
def health(lab, lift, tmp_path):
    """One pass under a manifest. Returns its JSON, with each target under a name such as member/etcd2."""

    def run(*words, down="0s", startup="2m", most="40%", expect=3):
        policy = tmp_path / "policy.yaml"
        policy.write_text(
            f"kind: MachineHealthCheck\nspec:\n  nodeStartupTimeout: {startup}\n  maxUnhealthy: {most}\n"
            f"  unhealthyConditions: [{{type: Ready, status: 'False', timeout: {down}}}]\n"
        )
        found = lift("health", lab.cluster_file, "--policy", policy, "--json", *words, expect=expect).json
        return found | {f"{each['group']}/{each['name']}": each for each in found["targets"]}

    lab.wait_healthy()
    run(expect=0)
    return run


REMEDIATE = ("--remediate", "--yes")


def test_a_stopped_member_is_left_alone_inside_its_timeout_and_restarted_after_it(lab, health):
    ids, host = member_ids(lab), lab.hosts[1]
    host.stop()
    first = health(*REMEDIATE, down="1h")["member/etcd2"]
    waited = datetime.fromisoformat(first["unhealthy_at"]) - datetime.fromisoformat(first["since"])
    assert (first["ready"], first["unhealthy"], waited.total_seconds()) == ("False", False, 3600)

    shutil.rmtree(lab.folder / "state")  # as on another machine
    time.sleep(1)
    second = health(down="1s")["member/etcd2"]
    assert (second["since"], second["unhealthy"]) == (first["since"], True)
    with Session(load_cluster(lab.cluster_file)) as other:
        other.begin("upgrade")
        assert "locked" in health(*REMEDIATE, down="1s")["member/etcd2"]["held"]
    assert not host.pid()

    assert health(*REMEDIATE, down="1s", expect=0)["actions"] == ["member etcd2: restarted"]
    assert member_ids(lab) == ids


def test_a_master_is_restarted_and_an_unreachable_host_is_unknown(lab, health):
    lab.hosts[0].stop("origin-master-controllers")
    assert health(*REMEDIATE, expect=0)["actions"] == ["master etcd1: restarted"]
    lab.hosts[2].power_off()
    try:
        seen = health()
    finally:
        lab.hosts[2].power_on()
    assert [seen[f"{group}/etcd3"]["ready"] for group in ("member", "master", "node")] == ["Unknown"] * 3


def test_with_two_of_three_down_nothing_is_removed(lab, health, lift):
    ids, (second, third) = member_ids(lab), lab.hosts[1:]
    second.stop()
    third.stop()
    seen = health(*REMEDIATE)
    assert "There is no quorum, so no member can be removed" in seen["member/etcd2"]["held"]
    assert not (seen["actions"] or second.pid() or third.pid())
    with script_begins_with(second.launcher("etcd"), "exit 1"):
        assert "not replaced: will not remove etcd2" in health(*REMEDIATE, most="100%")["actions"][0]
    second.start()
    third.start()
    lab.wait_healthy()
    assert member_ids(lab) == ids


def test_a_member_with_a_ruined_data_directory_is_replaced(lab, health):
    ids, host = member_ids(lab), lab.hosts[2]
    host.stop()
    ruin(host)
    assert health(*REMEDIATE, expect=0)["actions"][0].endswith("; replaced")
    assert member_ids(lab)["etcd3"] != ids["etcd3"] and content(lab, host) == content(lab, lab.hosts[0])


def test_a_start_slower_than_the_timeout_is_remediated_up_to_the_limit_and_not_once_that_is_raised(
    lab, health
):
    ids, host, gate = member_ids(lab), lab.hosts[1], lab.folder / "may-start"
    listing = lab.cluster_file.read_text()
    lab.cluster_file.write_text(listing + "health: {maxAttempts: 2}\n")
    host.stop()
    with script_begins_with(host.launcher("etcd"), f"until test -e {gate}; do sleep 0.2; done"):
        host.start()
        pid = host.pid()
        assert health(*REMEDIATE, startup="10m")["member/etcd2"]["rule"] == "nodeStartupTimeout"
        assert host.pid() == pid

        wait_for(lambda: "limit" in health(*REMEDIATE, startup="1s")["member/etcd2"]["held"], "the limit")
        pid, seen = host.pid(), health(*REMEDIATE, startup="1s")["member/etcd2"]
        assert seen["attempts"] == 2 and "nodeStartupTimeout (1s) may be too short" in seen["held"]
        lab.cluster_file.write_text(listing)
        assert health(*REMEDIATE, startup="10m")["actions"] == []
        gate.touch()
        lab.wait_healthy()
    assert host.pid() == pid and member_ids(lab) == ids


def test_an_alarm_and_a_full_quota_are_reported(make_lab, lift):
    lab = make_lab(members=1, keys=0, etcd_settings={"quota-backend-bytes": "1048576"})
    for number in range(20):
        lab.etcdctl("put", f"key-{number}", stdin=b"x" * 100_000, check=False)
    said = lift("health", lab.cluster_file, expect=3).out
    assert "etcd has raised NOSPACE" in said and "of the quota" in said and "1 of 1 targets are Ready" in said
