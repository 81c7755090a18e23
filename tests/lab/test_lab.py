import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from etcdlift.cli.main import main
from etcdlift.hosts import Host
from etcdlift.lab.host import wait_for
from etcdlift.spec.load import load_cluster
from tests.harness.lab import Lab

pytestmark = pytest.mark.live


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if Path(os.readlink(entry / "cwd")).is_relative_to(folder):
                found.append(entry.name)
        except OSError:
            continue
    return found


def test_a_lab_comes_up_beside_another_stops_starts_and_leaves_no_process(tmp_path, make_lab, capsys):
    other = make_lab(members=1, tls=False, keys=0)
    folder = tmp_path / "a lab's 100% folder"
    assert main(["lab", "up", str(folder), "--members", "1", "--profile", "openshift", "--keys", "30"]) == 0
    with Lab.open(folder) as lab:
        summary = json.loads((folder / "lab.json").read_text())
        (host,) = summary["hosts"]
        assert set(host) == {"name", "client_url", "etcd_config", "data_dir", "master_config", "node_config"}
        paths = [summary["cluster_file"], summary["etcdctl"], *summary["tls"].values()]
        assert all(map(os.path.exists, paths + list(host.values())[2:]))
        assert lab.get_json("/v2/keys/openshift.io/_schema")["node"]["value"] == "7"
        assert lab.get_json(f"/v2/keys{lab.writes()[0].key}")["node"]["value"] == lab.writes()[0].value

        remote = Host(load_cluster(lab.cluster_file).etcd_hosts[0])
        daemon = remote.run("cd; setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!", "daemonize").text
        remote.close()

        assert main(["lab", "stop", str(folder), "etcd1"]) == 0
        assert not lab.healthy(lab.hosts[0])
        assert main(["lab", "start", str(folder), "etcd1"]) == 0
        assert lab.healthy(lab.hosts[0])
        assert main(["lab", "up", str(folder)]) == 2
        assert "already up" in capsys.readouterr().err

        assert daemon in processes_in(folder)
        assert main(["lab", "down", str(folder)]) == 0
        assert processes_in(folder) == []

    summary = other.summary()
    assert (
        summary["tls"] is summary["hosts"][0]["master_config"] is summary["hosts"][0]["node_config"] is None
    )
    assert other.get_json("/v2/keys/")["node"] == {"dir": True}


def test_the_quick_supervisorctl_says_what_the_real_one_says(make_lab):
    lab = make_lab(members=1, tls=False, keys=0, spare=1)
    member, spare = lab.all_hosts

    def ask(host, *words):
        done = subprocess.run([host.supervisorctl, *words], capture_output=True, text=True)
        return done.returncode, done.stdout.partition("uptime")[0]

    real = ("-u", "")  # any option goes to the real program
    for name in ("etcd", "sshd", "absent"):
        assert ask(spare, "status", name) == ask(spare, *real, "status", name)
    assert not spare.binary.exists() and not spare.etcd_config.exists()
    verbs = ("start", "stop", "stop", "start")
    assert [ask(member, v, "etcd") for v in verbs] == [ask(member, *real, v, "etcd") for v in verbs]
    for verb in ("status", "stop", "remove", "add"):
        ask(member, verb, "etcd")
        if verb == "add":
            wait_for(member.pid, "etcd to start")
        assert ask(member, "status", "etcd") == ask(member, *real, "status", "etcd")
    os.kill(member.pid(), signal.SIGKILL)
    wait_for(lambda: "EXITED" in ask(member, "status", "etcd")[1], "etcd's end to show")
    lab.down()
    assert ask(spare, "status", "sshd") == ask(spare, *real, "status", "sshd")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--members", "0"], "members must be from 1 to 9"),
        (["--etcd", "2.3"], "3.1 to 3.5"),
        (["--profile", "mesos"], "no profile 'mesos'"),
        (["--embedded", "--members", "3"], "one member"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_made(tmp_path, capsys, words, cause):
    assert main(["lab", "up", str(tmp_path), *words]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_folder_with_the_users_own_cluster_file_is_left_alone(tmp_path):
    (tmp_path / "cluster.yaml").write_text("mine")
    assert main(["lab", "up", str(tmp_path)]) == 2
    assert (tmp_path / "cluster.yaml").read_text() == "mine"
