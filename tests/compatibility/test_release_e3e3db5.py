"""Today's code ends the runs that release e3e3db5 was killed in, and uses its waves, backups and blocks.

Each kind of outage is killed once before its commit point and once after it.
"""

import os
import subprocess
import sys
from functools import partial
from uuid import uuid4

import pyrage
import pytest

from tests.harness.cluster_file import configure, leave_on_v2
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.scenarios import SCENARIOS, releases, resume, roll_back, set_up
from tests.harness.stores import V2, equal_v3

pytestmark = pytest.mark.slow

RELEASE = "e3e3db5"
SAVE_BLOCKS = """
import sys
from etcdlift import blocks

name, cluster_file, url, identity = sys.argv[1:]
blocks.BackupStore(url=url, identity=identity).save(name)
blocks.EtcdCluster.from_file(cluster_file).save(name)
print(blocks.__file__)
"""


def point(text):
    """Returns the killer's point for a text such as "copy last after"."""
    change, phase = text.rsplit(" ", 1)
    return change, 1, phase


def assert_no_run_is_open(killer, lab):
    states = {run["state"] for run in killer.run("status", lab.cluster_file).json["runs"]}
    assert states.isdisjoint(["open", "rolling-back"])


def assert_writes_in_v2(lab, host):
    writes = lab.writes()
    store = V2(lab, host).store()
    assert writes
    assert [write.key for write in writes if write.key not in store] == []


@pytest.fixture
def small_lab(make_lab):
    """Starts a lab of one member, with a master that writes, for one of the SCENARIOS."""
    return partial(set_up, partial(make_lab, members=1))


@pytest.mark.parametrize(
    ("scenario", "at", "ending"),
    [
        ("online", "copy last after", "resume"),
        ("online", "client-config after", "rollback"),
        ("online", "downtime after", "resume"),
        ("online", "cut-over after", "rollback"),
        ("rebuild", "stop-etcd after", "resume"),
        ("rebuild", "swap-data after", "rollback"),
        ("rebuild", "start-etcd before", "resume"),
    ],
)
def test_a_killed_migration_is_ended(small_lab, old, killer, scenario, at, ending):
    lab = small_lab(scenario)
    before = config_files(lab)
    old.kill("upgrade", lab.cluster_file, "--yes", *SCENARIOS[scenario], at=point(at))
    if ending == "resume":
        resume(killer, lab, scenario, discarded=set())
    else:
        roll_back(killer, lab, scenario, before)
    assert_no_run_is_open(killer, lab)


@pytest.mark.parametrize("at", ["turn-back after", "point-back before"])
def test_a_killed_return_to_v2_is_resumed(small_lab, old, killer, at):
    lab = small_lab("online")
    before = config_files(lab)
    old.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS["online"])
    await_writes(lab, 3)
    old.kill("rollback", lab.cluster_file, "--yes", "--keep-writes", at=point(at))

    killer.run("rollback", lab.cluster_file, "--yes")
    await_writes(lab, 2)
    assert_writes_in_v2(lab, lab.hosts[0])
    assert equal_v3(lab) == {}
    assert config_files(lab) == before
    assert_no_run_is_open(killer, lab)


@pytest.mark.parametrize("at", ["stop-etcd after", "put-programs-back before"])
def test_a_killed_downgrade_is_resumed(small_lab, old, killer, at):
    lab = small_lab("hop")
    before = config_files(lab)
    old.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS["hop"])
    await_writes(lab, 3)
    old.kill("rollback", lab.cluster_file, "--yes", "--keep-writes", at=point(at))

    killer.run("rollback", lab.cluster_file, "--yes")
    await_writes(lab, 3)
    assert_writes_kept(lab, [write for write in lab.writes() if write.api == 3])
    assert releases(lab) == {"3.2.21"}
    assert config_files(lab) == before
    assert_no_run_is_open(killer, lab)


@pytest.mark.parametrize("at", ["stage-data after", "stop-etcd after", "swap-data after"])
def test_a_killed_rollback_to_the_backup_before_a_hop_is_resumed(small_lab, old, killer, at):
    lab = small_lab("hop")
    before = config_files(lab)
    old.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS["hop"])
    await_writes(lab, 3)
    old.kill("rollback", lab.cluster_file, "--yes", "--discard-writes", at=point(at))

    assert roll_back(killer, lab, "hop", before)
    assert_no_run_is_open(killer, lab)


@pytest.mark.parametrize("ending", ["resume", "rollback"])
@pytest.mark.parametrize("at", ["client-config after", "start-etcd before"])
def test_a_killed_restore_of_a_backup_on_v2_is_ended(small_lab, old, killer, at, ending):
    lab = small_lab("online")
    master_config = lab.hosts[0].master_config
    on_v2 = master_config.read_text()
    backup = old.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS["online"]).json["backup"]["id"]
    on_v3 = master_config.read_text()
    old.kill("restore", lab.cluster_file, backup, "--yes", at=point(at))

    if ending == "resume":
        killer.run("restore", lab.cluster_file, backup, "--yes")
        await_writes(lab, 2)
        assert master_config.read_text() == on_v2
        assert equal_v3(lab) == {}
        assert "/kubernetes.io/namespaces/default" in V2(lab).store()
    else:
        killer.run("rollback", lab.cluster_file, "--yes", "--discard-writes")
        await_writes(lab, 3)
        assert master_config.read_text() == on_v3
        assert_writes_kept(lab)
    assert_no_run_is_open(killer, lab)


@pytest.mark.parametrize("ending", ["resume", "rollback"])
@pytest.mark.parametrize("at", ["move-etcd during", "move-etcd after"])
def test_a_killed_externalize_is_ended(make_lab, old, killer, at, ending):
    lab = make_lab(embedded=True, profile="openshift", keys=10, writer_rate=3)
    master = lab.hosts[0]
    external = lab.spares[0]
    embedding = master.master_config.read_text()
    old.kill("externalize", lab.cluster_file, "--yes", at=point(at))

    killer.run("externalize" if ending == "resume" else "rollback", lab.cluster_file, "--yes")
    await_writes(lab, 2)
    if ending == "resume":
        assert "etcdConfig" not in master.master_config.read_text()
        assert_writes_in_v2(lab, external)
    else:
        assert master.master_config.read_text() == embedding
        assert not external.pid()
        assert_writes_in_v2(lab, master)


def test_its_two_waves_are_followed_by_a_third_which_is_rolled_back_alone(make_lab, old, lift):
    lab = make_lab(members=1, keys=10, tls=False)
    V2(lab).put("/second/key", "x")
    V2(lab).put("/third/_hidden", "x", ttl=5000)
    cluster = configure(lab)
    leave_on_v2(lab, "/second", "/third")
    old.run("upgrade", cluster, "--yes")
    leave_on_v2(lab, "/third")
    old.run("upgrade", cluster, "--yes")
    lab.etcdctl("put", "/second/key", "newer than v2")
    two_waves = equal_v3(lab)

    leave_on_v2(lab)
    assert lift("upgrade", cluster, "--yes", "--json").json["migration"]["wave"] == 3
    three_waves = equal_v3(lab)
    assert three_waves.pop("/third/_hidden")["lease"]
    assert three_waves == two_waves
    lift("verify", cluster)
    lift("rollback", cluster, "--yes")
    assert equal_v3(lab) == two_waves


def test_its_encrypted_backup_is_restored_through_blocks_that_it_saved(make_lab, release, old, lift):
    lab = make_lab(members=1, keys=10, ttl_share=0)
    block = f"t-{uuid4().hex[:8]}"
    key = pyrage.x25519.Identity.generate()
    store = lab.folder / "store"
    configure(lab, backup={"store": block, "recipients": [str(key.to_public())]})
    command = [sys.executable, "-c", SAVE_BLOCKS, block, lab.cluster_file, store, str(key)]
    env = os.environ | {"PYTHONPATH": str(release)}
    assert subprocess.check_output(command, cwd=release, env=env, text=True).startswith(str(release))
    lab.etcdctl("put", "/native", "backed up")
    V2(lab).put("/_hidden", "backed up")
    before = V2(lab).store(["/_hidden"]), equal_v3(lab)
    backup = old.run("backup", block).json["backup"]["id"]
    files = [path for path in store.rglob("*") if path.is_file()]
    assert files
    assert not any(b"backed up" in path.read_bytes() for path in files)

    lab.etcdctl("put", "/native", "later")
    V2(lab).put("/_hidden", "later")
    assert backup in lift("backup", block, "--list", "--json").out
    lift("restore", block, backup, "--yes")
    assert (V2(lab).store(["/_hidden"]), equal_v3(lab)) == before
