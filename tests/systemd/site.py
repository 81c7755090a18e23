"""A group of booted hosts, and how the product is told to reach them."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from etcdlift.lab.binaries import openssh_program
from tests.systemd.machines import Machine, private_network, remove_abandoned_cgroups

PASSWORD = 'it\'s $HOME \\ "and" ü'
TOOLS = {"debootstrap": "debootstrap", "systemd-nspawn": "systemd-container", "ip": "iproute2"}


@dataclass
class Site:
    folder: Path
    machines: list[Machine]

    def ssh(self, user):
        files = {"identity_file": "id", "known_hosts": "known_hosts", "config_file": "ssh_config"}
        return {"user": user} | {setting: str(self.folder / name) for setting, name in files.items()}


def require_tools():
    missing = [package for tool, package in TOOLS.items() if not shutil.which(tool)]
    if os.geteuid() or missing:
        pytest.fail(f"these tests need root and the packages {', '.join(TOOLS.values())}", pytrace=False)
    remove_abandoned_cgroups()


@contextlib.contextmanager
def booted(count, shared_root, folder, engines=False):
    subprocess.run(
        [openssh_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / "id"], check=True
    )
    with private_network("192.0.2.1"), contextlib.ExitStack() as stack:
        machines = []
        for number in range(1, count + 1):
            name = f"etcd{number}"
            stack.callback(shutil.rmtree, folder / name)
            machines.append(Machine(name, f"192.0.2.{10 + number}", shared_root, folder / name, engines))
            stack.callback(machines[-1].destroy)
        known_hosts = ""
        for machine in machines:
            machine.wait_for_boot()
            _add_accounts(machine, (folder / "id.pub").read_text())
            known_hosts += f"{machine.address} {machine.run('cat /etc/ssh/ssh_host_ed25519_key.pub')}\n"
        (folder / "known_hosts").write_text(known_hosts)
        (folder / "ssh_config").write_text("")
        yield Site(folder, machines)


def _add_accounts(machine, public_key):
    """All three have a password. `admin` needs it for sudo, `trusted` does not, and `guest` may not sudo."""
    machine.put("/etc/sudoers.d/test", "admin ALL=(ALL) ALL\ntrusted ALL=(ALL) NOPASSWD: ALL\n", mode="440")
    for user in ("admin", "trusted", "guest"):
        machine.run(f"useradd --create-home {user}; chpasswd -c SHA512", f"{user}:{PASSWORD}\n".encode())
        machine.put(f"/home/{user}/.ssh/authorized_keys", public_key)
