"""`upgrade --to` on real etcd."""

import hashlib
import tarfile

import pytest

from benchmarks.retrying_writer import PREFIX, RetryingWriter
from etcdlift.lab.binaries import etcd_folder
from tests.harness.cluster_file import set_section
from tests.harness.members import configs, pids, running
from tests.harness.releases import offer_script, release, replace_program

pytestmark = pytest.mark.live


@pytest.mark.slow
def test_a_broken_new_binary_leaves_the_cluster_healthy_on_the_old_one(make_lab, lift):
    lab = make_lab(etcd="3.3", keys=0)
    lift("upgrade", lab.cluster_file, "--yes")
    before, old_program = configs(lab), lab.hosts[0].binary.read_bytes()
    lab.etcdctl("put", "/kept", "yes")
    offer_script(lab, "3.4", "echo 'panic: this build is broken'; seq -f 'stack frame %g' 40; exit 2")

    said = lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", expect=1).err
    assert "this build is broken" in said and "old files back and is healthy" in said
    assert "stack frame" not in said
    assert running(lab) == [release("3.3")] * 3 and all(map(lab.healthy, lab.hosts))
    assert configs(lab) == before
    assert all(host.binary.read_bytes() == old_program for host in lab.hosts)

    set_section(lab, health={"nodeStartupTimeout": "6s"})
    offer_script(lab, "3.4", "exec sleep 600")
    said = lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", expect=1).err
    assert "nodeStartupTimeout" in said
    assert running(lab) == [release("3.3")] * 3 and lab.etcdctl("get", "/kept").split() == ["/kept", "yes"]


def test_a_bad_release_anywhere_on_the_way_is_found_before_any_member_stops(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    before = pids(lab), configs(lab)

    def refusal():
        said = lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes", expect=2).err
        assert (pids(lab), configs(lab)) == before
        return " ".join(said.split())

    assert "the way needs etcd 3.5" in refusal()
    folder = offer_script(lab, "3.4", "", name="3.5.99")
    assert f"is etcd {release('3.4')}, not 3.5.99" in refusal()
    (folder / "etcd").write_bytes(b"\x7fELF for another processor")
    assert "etcd1: etcd 3.5.99 does not run here" in refusal()


def test_a_new_binary_on_disk_is_judged_by_the_running_version(make_lab, lift):
    lab = make_lab(members=1, etcd="3.2", keys=0)
    host = lab.hosts[0]
    replace_program(host, "3.4")
    lab.offer("3.3", "3.4")
    assert "installed-version" in lift("preflight", lab.cluster_file).out

    hops = lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes", "--json").json["hops"]
    assert [(hop["from"], hop["to"]) for hop in hops] == [(release("3.2"), release("3.3"))]
    assert running(lab) == [release("3.3")] and release("3.4") not in host.log()


def test_a_tarball_is_checked_and_installed_and_a_lost_write_would_be_seen(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", keys=0, tls=False)
    tarball = lab.folder / "binaries" / f"etcd-v{release('3.5')}-linux-amd64.tar"
    with tarfile.open(tarball, "w") as archive:
        archive.add(etcd_folder("3.5"), "etcd-release")
    source = {"folder": str(tarball.parent), "sha256": {release("3.5"): "0" * 64}}
    set_section(lab, binaries=source)
    assert "SHA-256" in lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes", expect=2).err

    source["sha256"][release("3.5")] = hashlib.sha256(tarball.read_bytes()).hexdigest()
    set_section(lab, binaries=source)
    with RetryingWriter(lab, pause=0.1) as writer:
        lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes")
    assert running(lab) == [release("3.5")] and writer.lost_on(lab.hosts[0]) == []
    lab.etcdctl("del", f"{PREFIX}0")
    assert writer.lost_on(lab.hosts[0]) == [0]


def test_v2_stays_on_past_3_4_while_a_prefix_stays_and_3_6_is_refused(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=5, tls=False)
    lab.offer("3.4")
    lab.etcdctl("set", "/calico/a", "1", api=2)
    set_section(lab, migration={"prefixes": [{"prefix": "/calico", "policy": "leave"}]})
    plan = lift("plan", lab.cluster_file, "--to", "3.4", "--verbose", expect=None).out
    assert "+ETCD_ENABLE_V2=true" in plan and "3.3 binaries no longer" in " ".join(plan.split())

    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    assert running(lab) == [release("3.4")]
    assert lab.etcdctl("get", "/calico/a", api=2) == "1\n"
    assert "3.6 has no v2 API" in lift("upgrade", lab.cluster_file, "--to", "3.6", "--yes", expect=2).err
