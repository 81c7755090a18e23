"""Hops that break the links between members, and members that cannot be read from."""

import shutil

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.certificates import (
    use_cn_only_peer_certificates,
    use_peer_certificates_without_source_address,
)
from tests.harness.cluster_file import configure
from tests.harness.members import running
from tests.harness.releases import release, replace_program
from tests.harness.writers import writing_to_v2

pytestmark = pytest.mark.slow

PATIENT = {"nodeStartupTimeout": "45s"}  # so that a fault shows as a stall, and not as the test's timeout


@pytest.mark.parametrize(
    ("old", "new", "spoil", "waived"),
    [
        ("3.4", "3.5", use_cn_only_peer_certificates, ["peer-certificates"]),
        ("3.4", "3.5", use_cn_only_peer_certificates, ["peer-certificates", "peer-links"]),
        (
            "3.1",
            "3.2",
            use_peer_certificates_without_source_address,
            ["peer-certificates", "target-corrupts"],
        ),
    ],
    ids=["no SAN", "no SAN, and links not checked", "no source address"],
)
def test_a_hop_that_breaks_peer_links_is_undone_in_seconds(make_lab, lift, old, new, spoil, waived):
    lab = make_lab(etcd=old, keys=0, heartbeat_ms=100, election_ms=1000)
    spoil(lab)
    lab.offer(new)
    left = {"prefixes": [{"prefix": "/stranger", "policy": "leave"}]}
    cluster = configure(lab, waive=waived, migration=left, health=PATIENT)
    with writing_to_v2(lab) as writer:
        failed = lift("upgrade", cluster, "--to", new, "--yes", "--json", expect=1).json
    print(f"The longest stall was {writer.longest_stall:.1f} s. {failed['error']}")
    assert writer.longest_stall < 15
    assert "has its old files back" in failed["state"]
    if "peer-links" in waived:  # the two on 3.5 cannot reach each other, so one may be cut off from a leader
        wait_for(lambda: sum(map(lab.healthy, lab.hosts)) >= 2, "quorum")
    else:
        lab.wait_healthy()
        assert "cannot connect to" in failed["error"] and running(lab) == [release(old)] * 3


def test_preflight_and_health_name_a_link_that_works_one_way_only(make_lab, lift):
    lab = make_lab(etcd="3.4", keys=0)
    use_cn_only_peer_certificates(lab)
    lift("preflight", lab.cluster_file)
    lab.hosts[2].stop()
    replace_program(lab.hosts[2], "3.5")
    assert lab.start_member(lab.hosts[2])
    findings = lift("preflight", lab.cluster_file, "--json", expect=2).json["findings"]
    assert {finding["host"] for finding in findings if finding["check"] == "peer-links"} == {"etcd3"}
    assert "cannot connect to" in str(lift("health", lab.cluster_file, "--json", expect=3).json["problems"])


def test_a_learner_is_never_chosen_for_reading(make_lab, lift):
    lab = make_lab(etcd="3.4", keys=5, tls=False)
    learner, voter = lab.hosts[:2]
    listed = lab.etcdctl("member", "list").splitlines()
    learner.stop()
    lab.wait_healthy(voter)

    def ask(*words):
        wait_for(lambda: lab.etcdctl("member", *words, host=voter, check=False), f"member {words[0]}")

    ask("remove", next(line for line in listed if learner.name in line).split(",")[0])
    ask("add", learner.name, "--learner", f"--peer-urls={learner.peer_url}")
    shutil.rmtree(learner.data_dir)
    learner.etcd_config.write_text(learner.etcd_config.read_text().replace("STATE=new", "STATE=existing"))
    assert lab.start_member(learner)
    lift("backup", lab.cluster_file)
    assert "it is a learner" in lift("preflight", lab.cluster_file, expect=2).out
