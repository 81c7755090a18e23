"""Labs as root and as others, where the machine has no sshd account and no privilege separation directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BARE = ROOT / ".ci/bare"
# Docker's default capabilities, which allow no namespace, with no-new-privileges.
CAPABILITIES = "chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service sys_chroot"
CONTAINER = ["setpriv", "--no-new-privs", "--bounding-set=-all,+" + CAPABILITIES.replace(" ", ",+")]
SESSION = """
import subprocess, sys
from etcdlift.lab import Lab, LabOptions
from etcdlift.hosts.host import Host
from etcdlift.spec.load import load_cluster

folder, afterwards, script = sys.argv[1:]
with Lab.up(folder, LabOptions(members=1, tls=False, keys=0, tied_to_parent=True)) as lab:
    subprocess.run(["sh", "-ec", afterwards], cwd=folder, check=True)
    host = Host(load_cluster(lab.cluster_file).etcd_hosts[0])
    print(host.run(f'cd "$HOME/../../.."; etcd={lab.hosts[0].pid()}; {script}', "look").text)
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0, reason="hiding the machine's OpenSSH needs root"),
]


def in_a_session(wrapper, folder, script, afterwards=":"):
    """Runs `script` over SSH in a new lab's folder, once `afterwards` has run there on this side."""
    command = [*wrapper, sys.executable, "-c", SESSION, folder, afterwards, script]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def with_file(path, replacement):
    return ["unshare", "--mount", "sh", "-ec", f'mount --bind "$0" {path}; exec "$@"', replacement]


def test_sessions_are_root_in_a_container_that_allows_no_namespace(tmp_path):
    script = "id -u; touch made; chown 7 made; stat -c %u made; grep -zc ^ETCD_NAME= /proc/$etcd/environ"
    done = in_a_session([BARE, *CONTAINER], tmp_path / "a lab's 100% folder", script)
    assert done.stdout.split() == ["0", "7", "1"], done.stderr


def test_sessions_see_a_mount_that_is_made_after_the_lab_is_up(tmp_path):
    mount = "mkdir disk; mount -t tmpfs tmpfs disk; echo mounted > disk/file"
    done = in_a_session([BARE], tmp_path, "cat disk/file; echo ${LD_PRELOAD-unset}", mount)
    assert done.stdout.split() == ["mounted", "unset"], done.stderr


def test_a_locked_root_password_does_not_keep_root_out(tmp_path):
    (tmp_path / "shadow").write_text("root:!:19000:0:99999:7:::\n")
    done = in_a_session(with_file("/etc/shadow", tmp_path / "shadow"), tmp_path, "id -u")
    assert done.stdout.split() == ["0"], done.stderr


def test_a_root_that_cannot_change_its_user_id_is_refused_with_a_remedy(tmp_path):
    command = [BARE, "setpriv", "--bounding-set=-setuid", sys.executable, "-m", "etcdlift", "lab", "up"]
    done = subprocess.run([*command, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2 and "run it as a normal user" in done.stderr
