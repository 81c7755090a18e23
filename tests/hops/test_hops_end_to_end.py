"""Whole upgrades of three members: under a writer, killed, and rolled back."""

import subprocess
import sys

import pytest

from benchmarks.retrying_writer import RetryingWriter
from etcdlift.lab.host import wait_for
from tests.harness.members import cluster_version, configs, pids, running
from tests.harness.processes import kill_with_watchdog
from tests.harness.releases import later_releases, offer_script, release

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_one_command_goes_from_3_1_with_v2_data_to_3_5_with_v3_data_and_loses_no_write(make_lab, lift):
    lab = make_lab(etcd="3.1", ttl_share=0)
    way = ["3.2", "3.3", "3.4", "3.5"]
    lab.offer(*way)
    with RetryingWriter(lab, pause=0.05) as writer:
        hops = lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes", "--json").json["hops"]

    assert [hop["to"] for hop in hops] == list(map(release, way))
    assert (running(lab), cluster_version(lab)) == ([release("3.5")] * 3, {"3.5.0"})
    assert len(writer.acknowledged) > 100
    for host in lab.hosts:
        assert writer.lost_on(host) == []
        stored = lab.etcdctl("get", "--prefix", "/", "--consistency=s", host=host)
        assert all(f"{entry.key}\n{entry.value}\n" in stored for entry in lab.seeded() if entry.value)
    with pytest.raises(subprocess.CalledProcessError):  # a client with no certificate is still turned away
        command = [lab.folder / "bin/etcdctl", f"--cacert={lab.tls['ca']}", "--endpoints", host.client_url]
        subprocess.run([*command, "get", "/"], env={"ETCDCTL_API": "3"}, check=True, capture_output=True)

    before = pids(lab), configs(lab)
    lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes")
    assert (pids(lab), configs(lab)) == before


@pytest.mark.timeout(900)
def test_after_a_purge_of_its_own_the_way_goes_on_to_the_newest_release(make_lab, lift):
    later = later_releases()
    lab = make_lab(members=1, etcd="3.5", keys=10, ttl_share=0)
    lab.offer(*later)
    for words in (["upgrade"], ["purge-v2"], ["upgrade", "--to", release(later[-1])]):
        lift(words[0], lab.cluster_file, *words[1:], "--yes")
    stored = lab.etcdctl("get", "--prefix", "/")
    assert running(lab) == [release(later[-1])]
    assert all(f"{entry.key}\n{entry.value}\n" in stored for entry in lab.seeded() if entry.value)


def kill_upgrade_when(lab, moment, *words):
    command = [sys.executable, "-m", "etcdlift", "upgrade", lab.cluster_file, "--yes", *words]
    with (
        open(lab.folder / "killed.log", "w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as run,
    ):
        try:
            wait_for(lambda: run.poll() is not None or moment(), "the moment to kill", 200)
            assert run.poll() is None, (lab.folder / "killed.log").read_text()
        finally:
            if run.poll() is None:
                kill_with_watchdog(run.pid)


@pytest.mark.timeout(900)
def test_a_hop_killed_midway_rolls_back_without_loss_or_resumes(make_lab, lift, tmp_path):
    lab = make_lab(etcd="3.3", keys=0)
    lift("upgrade", lab.cluster_file, "--yes")
    before, old, new = configs(lab), release("3.3"), release("3.4")
    # Each start of the new release is counted, and waits for as long as `hold-N` exists.
    script = f"""cd {tmp_path}; echo >> starts; n=$(wc -l < starts)
while test -e hold-$n; do touch held-$n; sleep 0.1; done; exec "$real\""""
    offer_script(lab, "3.4", script)

    def kill_at_start(number, *words):
        (tmp_path / f"hold-{number}").touch()
        kill_upgrade_when(lab, (tmp_path / f"held-{number}").exists, *words)

    kill_at_start(2, "--to", "3.4")
    (tmp_path / "hold-2").unlink()
    lab.wait_healthy()
    assert sorted(running(lab)) == [old, new, new]
    lab.etcdctl("put", "/while-mixed", "1")
    lift("rollback", lab.cluster_file, "--yes")
    assert (running(lab), configs(lab)) == ([old] * 3, before)

    kill_at_start(4, "--to", "3.4")
    lab.hosts[running(lab).index(None)].stop()  # as if the kill had come between stop and start
    kill_at_start(6)  # the last member's; the target comes from the journal
    (tmp_path / "hold-6").unlink()
    hops = lift("upgrade", lab.cluster_file, "--yes", "--json").json["hops"]
    assert hops == [{"from": old, "to": new}]
    assert (running(lab), cluster_version(lab)) == ([new] * 3, {"3.4.0"})
    assert lab.etcdctl("get", "/while-mixed").split() == ["/while-mixed", "1"]
    assert (tmp_path / "starts").read_text().count("\n") == 6  # no member was restarted twice
