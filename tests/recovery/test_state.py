"""The lock and the journal, across processes and machines."""

import base64
import json
import os
import shutil
import signal
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from ruamel.yaml import YAML

from etcdlift.cluster.state.envelope import encode
from etcdlift.cluster.state.journal import Journal
from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure
from tests.harness.killer import Killer
from tests.harness.masters import await_writes
from tests.harness.members import config_files
from tests.harness.processes import kill_with_watchdog
from tests.harness.shared_prefect import full_server
from tests.harness.stores import V2, assert_migrated, v3_store

pytestmark = pytest.mark.live


def command_lines():
    """Returns the command line of every process, as `ps` would show it."""
    lines = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            lines.append(file.read_text(errors="replace").replace("\0", " "))
    assert any("bin/etcd" in line for line in lines)
    return lines


def as_if_from_another_machine(lab):
    """Returns a cluster file for a machine that has no journal, and cannot see the holder's process."""
    for lock in lab.folder.glob("hosts/*/var/lib/etcdlift/lock"):
        times = lock.stat().st_atime, lock.stat().st_mtime
        lock.write_text(json.dumps(json.loads(lock.read_text()) | {"machine": "another"}) + "\n")
        os.utime(lock, times)
    return configure(lab, lab.folder / "elsewhere.yaml", state_dir=str(lab.folder / "elsewhere"))


@pytest.mark.slow
def test_of_two_runs_one_proceeds_and_a_frozen_holder_stops_when_it_wakes(make_lab, lift, killer):
    lab = make_lab(tls=False, keys=30)
    cluster = configure(lab, lock_timeout=8)
    lift("status", cluster)
    runs = [
        killer.start("upgrade", cluster, "--yes", at=("copy first", 1, "before"), send=signal.SIGSTOP)
        for _ in range(2)
    ]
    wait_for(
        lambda: any((run.folder / "status").exists() for run in runs), "one run to be refused", timeout=60
    )
    (loser,) = [run for run in runs if (run.folder / "status").exists()]
    (holder,) = [run.reached() for run in runs if run is not loser]
    assert f"(process {holder.pid})" in loser.wait(2).json["error"]

    elsewhere = as_if_from_another_machine(lab)
    assert "locked" in lift("upgrade", elsewhere, "--yes", expect=2).err
    wait_for(lambda: not lift("status", elsewhere, "--json").json["lock"], "the heartbeat to go stale")
    lift("upgrade", elsewhere, "--yes")
    key = next(lab.seeded()).key
    lab.etcdctl("del", key)
    before = v3_store(lab), (lab.hosts[0].state_dir / "journal.json").read_bytes()
    assert "another run has taken" in holder.go_on().wait(1).json["error"]
    assert (v3_store(lab), (lab.hosts[0].state_dir / "journal.json").read_bytes()) == before


def test_a_command_that_a_killed_run_left_running_ends_before_the_next_run_begins(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5)
    log, host = lab.folder / "order", YAML().load(lab.cluster_file)["etcd"]["hosts"][0]
    commands = {"kind": "commands", "status": "true", "start": f"echo start >> {log}"}
    commands["stop"] = f"test -e {log} && exit; echo stopping >> {log}; sleep 3; echo stopped >> {log}"
    client = {name: host[name] for name in ("name", "address", "ssh", "state_dir")}
    client |= {"service_manager": commands, "services": ["app"], "switch": {"to_v3": "true", "to_v2": "true"}}
    cluster = configure(lab, clients={"hosts": [client]})
    run = killer.start("upgrade", cluster, "--yes")
    wait_for(log.exists, "the slow stop", timeout=60)
    kill_with_watchdog(run.pid)
    run.wait()
    assert log.read_text().split() == ["stopping"]
    second = killer.freeze("rollback", cluster, "--yes", at=("undo", 1, "before"))
    assert log.read_text().split() == ["stopping", "stopped"]
    second.go_on().wait(0)


def test_bad_journals_are_repaired_from_the_copies_or_refused(make_lab, lift, killer):
    lab = make_lab(tls=False, keys=30)
    cluster = configure(lab)
    killer.kill("upgrade", cluster, "--yes", at=("downtime", 1, "before"))
    copies = [lab.folder / "state/journal.json", *(host.state_dir / "journal.json" for host in lab.hosts)]
    sound = copies[0].read_bytes()
    foreign = encode(Journal(cluster_ids=["abc"], sequence=10_000))
    for content, said in (
        (sound[:-40], "every copy of the journal is damaged"),
        (foreign, "belongs to cluster abc"),
        (sound.replace(b'"format": 3', b'"format": 4', 1), "has format 4"),
    ):
        for copy in copies:
            copy.write_bytes(content)
        assert said in lift("upgrade", cluster, "--yes", expect=2).err
        assert {copy.read_bytes() for copy in copies} == {content}

    for copy, content in zip(copies, (foreign, sound[:-40], foreign, sound), strict=True):
        copy.write_bytes(content)
    lift("upgrade", cluster, "--yes")
    assert_migrated(lab, V2(lab).store())
    assert {Journal.from_bytes(c.read_bytes(), "").id for c in copies} == {Journal.from_bytes(sound, "").id}
    assert [path.read_bytes() for path in lab.hosts[1].state_dir.glob("journal.json.*")] == [foreign]


def test_a_signal_stops_at_a_safe_point_with_the_clients_running(make_lab, killer):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=20)
    cluster, before = configure(lab, migration={"strategy": "online"}), config_files(lab)
    for number, point in (
        (signal.SIGINT, ("copy first", 1, "before")),
        (signal.SIGTERM, ("copy last", 1, "before")),
    ):
        stopped = killer.run("upgrade", cluster, "--yes", at=point, send=number, expect=1).json
        assert "safe point" in stopped["error"] and "run `etcdlift upgrade` again" in stopped["next"]
        assert not (lab.hosts[0].state_dir / "lock").exists()
        await_writes(lab, 2)
        assert config_files(lab) == before
    killer.run("upgrade", cluster, "--yes")


@pytest.fixture
def recorded(prefect_server, tmp_path):
    """The URL of a server that keeps task runs, and a Killer whose commands use it."""
    with full_server() as url, closing(Killer(tmp_path)) as killer:
        yield url, killer


def test_no_secret_reaches_a_log_a_journal_a_report_or_prefect(make_lab, recorded):
    prefect_server, killer = recorded
    lab = make_lab(profile="openshift", members=1, keys=20)
    planted, host = "planted-5ecret", lab.hosts[0]
    key_file = lab.folder / "ssh/id_ed25519"
    key = serialization.load_ssh_private_key(key_file.read_bytes(), None)
    form, lock = (
        serialization.PrivateFormat.OpenSSH,
        serialization.BestAvailableEncryption(f"{planted}-key".encode()),
    )
    key_file.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, lock))
    V2(lab).put("/kubernetes.io/secrets/one", f"{planted}-value")
    with host.master_config.open("a") as config:
        config.write(f"  clientSecret: {planted}-config\n")
    env = {f"ETCDLIFT_{name}": f"{planted}-password" for name in ("SUDO_PASSWORD", "ETCD_PASSWORD")}
    env["ETCDLIFT_SSH_PASSPHRASE"] = f"{planted}-key"
    keys = [key_file, host.etcd_config.parent / "peer.key"]
    secrets = [
        planted,
        base64.b64encode(planted.encode())[:16].decode(),
        *(k.read_text().split("\n")[2] for k in keys),
    ]
    cluster = configure(lab, name="secretive")

    failing = killer.freeze(
        "upgrade", cluster, "--yes", "--strategy", "online", at=("copy last", 1, "after"), env=env
    )
    seen = command_lines()
    lab.etcdctl("put", "/kubernetes.io/secrets/one", stdin=f"{planted}-other".encode())
    assert "/kubernetes.io/secrets/one" in failing.go_on().wait(1).err
    lab.etcdctl("del", "/kubernetes.io/secrets/one")
    runs = [failing, killer.run("upgrade", cluster, "--yes", env=env), killer.run("verify", cluster, env=env)]
    assert v3_store(lab)["/kubernetes.io/secrets/one"]["value"] == f"{planted}-value".encode()

    seen += [run.out + run.err for run in runs]
    written = [
        *lab.folder.glob("state/reports/*"),
        *lab.folder.rglob("journal.json"),
        *lab.folder.rglob("manifest.json"),
    ]
    assert len(written) == 5
    seen += [path.read_text() for path in written] + [host.log("sshd")]
    password = os.environ.get("PREFECT_API_AUTH_STRING")
    with httpx.Client(
        base_url=prefect_server, auth=password and tuple(password.split(":")), trust_env=False
    ) as api:
        flows = api.post("/flow_runs/filter", json={"flow_runs": {"name": {"like_": "secretive"}}}).json()
        ours = {"any_": [flow["id"] for flow in flows]}
        records = [flows, api.post("/task_runs/filter", json={"flow_runs": {"id": ours}}).json()]
        records += [
            api.post(f"/{n}/filter", json={n: {"flow_run_id": ours}}).json() for n in ("logs", "artifacts")
        ]
    assert all(isinstance(found, list) and found for found in records)
    seen += map(json.dumps, records)
    assert [secret for secret in secrets for text in seen if secret in text] == []


def test_a_journal_that_is_ahead_of_reverted_hosts_is_refused(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5)
    host = lab.hosts[0]
    lift("upgrade", configure(lab), "--yes")
    host.stop()
    for folder in (host.data_dir, host.state_dir):
        shutil.rmtree(folder)
    lab.start_member(host)
    assert "records a cut-over at v3 revision" in lift("upgrade", lab.cluster_file, "--yes", expect=2).err
