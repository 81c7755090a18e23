"""The lab's OpenSSH servers, and the keys with which to reach them. They add nothing to this machine.

Started by root, sshd insists on an `sshd` account and a privilege separation directory. Other users need
neither. So where they are missing, root starts it under another user id that keeps root's capabilities.
nss_wrapper shows it a passwd file in which the login name has that id, and whose shell becomes root again.
This takes no namespace, so it works in an ordinary container, and sessions see the machine's own mounts.
"""

import os
import pwd
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from etcdlift.base import Refused
from etcdlift.lab.binaries import conda_prefix, openssh_program
from etcdlift.lab.host import ADDRESS, LabHost
from etcdlift.lab.provision import write

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NOBODY = 65534
_CAP_SYS_CHROOT = 18


def install_ssh(folder: Path, hosts: Sequence[LabHost]) -> None:
    """Writes the client's files into `folder` and each server's onto its host."""
    user = own_account().pw_name
    client_key = _new_key(folder / "id_ed25519")
    known_hosts = config = ""
    for host in hosts:
        known_hosts += f"[{ADDRESS}]:{host.ssh_port} {_new_key(host.root / 'etc/ssh/host_key')}\n"
        write(host.root / "etc/ssh/authorized_keys", client_key + "\n")
        write(host.root / "etc/ssh/sshd_config", _sshd_config(host, user))
        config += f"Host {host.name}\n  HostName {ADDRESS}\n  Port {host.ssh_port}\n\n"
    config += (
        f"Host *\n  User {user}\n  IdentitiesOnly yes\n  IdentityFile {_path(folder / 'id_ed25519')}\n"
        f"  UserKnownHostsFile {_path(folder / 'known_hosts')}\n"
    )
    write(folder / "known_hosts", known_hosts)
    write(folder / "config", config)


def _new_key(path: Path) -> str:
    key = Ed25519PrivateKey.generate()
    form = serialization.PrivateFormat.OpenSSH
    write(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()), 0o600)
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return public.decode()


def _sshd_config(host: LabHost, user: str) -> str:
    # conda-forge's sshd brings openssl, which signs certificates on a machine that has neither.
    path = f"{host.root}/bin:{_SYSTEM_PATH}:{openssh_program('sshd').parent}"
    # A home of its own keeps the user's shell start-up files out of every command.
    environment = (f"HOME={host.root}/home", f"PATH={path}")
    return f"""\
ListenAddress {ADDRESS}:{host.ssh_port}
HostKey {_quoted(str(host.root / "etc/ssh/host_key"))}
PidFile none
AllowUsers {user}
AuthorizedKeysFile {_path(host.root / "etc/ssh/authorized_keys")}
AuthenticationMethods publickey
StrictModes no
PermitUserRC no
MaxStartups 200
SetEnv {" ".join(map(_quoted, environment))}
Subsystem sftp internal-sftp
"""


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _path(path: Path) -> str:
    return _quoted(str(path).replace("%", "%%"))


def own_account() -> pwd.struct_passwd:
    """Returns this user's passwd entry. Raises Refused if there is none."""
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        raise Refused(
            f"user id {os.getuid()} has no account, so the lab's sshd cannot admit it",
            advice="run it as root, or as any user in /etc/passwd",
        ) from None


def install_launcher(host: LabHost) -> str:
    """Returns the script that starts sshd for a host that has its sshd_config, and writes what that needs.

    Raises Refused if this user cannot run an sshd here.
    """
    account = own_account()
    program = openssh_program("sshd")
    command = [str(program), "-D", "-e", "-f", "etc/ssh/sshd_config"]
    if _release(program) >= (9, 8):  # every client is 127.0.0.1, so one failed login would shut out all
        command += ["-o", "PerSourcePenalties=no"]
    if account.pw_uid == 0 and not _admits_root(host, command, account):
        command = _under_another_id(host, command, account)
    elif not _has_shell(account):
        command = _with_own_passwd(host, command, account.pw_name, account.pw_uid, "/bin/sh")
    return f"exec {shlex.join(command)}"


@cache
def _release(sshd: Path) -> tuple[int, ...]:
    said = subprocess.run([sshd, "-V"], capture_output=True, text=True)  # older ones say it in their usage
    found = re.search(r"OpenSSH_(\d+)\.(\d+)", said.stdout + said.stderr)
    return tuple(map(int, found.groups())) if found else ()


def _has_shell(account: pwd.struct_passwd) -> bool:
    shell = account.pw_shell or "/bin/sh"
    return os.access(shell, os.X_OK) and not shell.endswith(("/nologin", "/false"))


def _admits_root(host: LabHost, command: list[str], root: pwd.struct_passwd) -> bool:
    """Returns whether sshd would start as root on this machine as it is, and let root log in."""
    return (
        _has_shell(root)
        and not _is_locked(root)
        and _CAP_SYS_CHROOT in _capabilities()
        and subprocess.run([*command, "-t"], cwd=host.root, capture_output=True).returncode == 0
    )


def _is_locked(account: pwd.struct_passwd) -> bool:
    try:
        with open("/etc/shadow", errors="replace") as shadow:
            return any(line.startswith(f"{account.pw_name}:!") for line in shadow)
    except OSError:
        return account.pw_passwd.startswith("!")


def _capabilities() -> list[int]:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    held = int(status["CapEff"], 16) & int(status["CapBnd"], 16)
    return [number for number in range(held.bit_length()) if held >> number & 1]


def _under_another_id(host: LabHost, command: list[str], root: pwd.struct_passwd) -> list[str]:
    if not (setpriv := shutil.which("setpriv")):
        raise Refused(
            "as root, the lab needs util-linux's setpriv to start sshd",
            advice="install util-linux, or run it as a normal user",
        )
    # All of them, since under no_new_privs a session could not get back any that sshd gave up.
    kept = ",".join(f"+cap_{number}" for number in _capabilities())
    leave_root = [setpriv, f"--reuid={_NOBODY}", f"--inh-caps={kept}", f"--ambient-caps={kept}"]
    become_root = [setpriv, "--reuid=0", f"--inh-caps={kept.replace('+', '-')}"]
    shell = host.root / "etc/ssh/root_shell"
    real_shell = root.pw_shell if root.pw_shell and _has_shell(root) else "/bin/sh"
    write(shell, f'#!/bin/sh\nexec {shlex.join([*become_root, real_shell])} "$@"\n', 0o700)
    tried = subprocess.run([*leave_root, shell, "-c", ":"], capture_output=True, text=True)
    if tried.returncode:
        raise Refused(
            f"the lab's sshd cannot run as root here, nor under another user id: {tried.stderr.strip()}",
            advice="run it as a normal user, or let root keep the capabilities SETUID and DAC_OVERRIDE",
        )
    return [*leave_root, *_with_own_passwd(host, command, root.pw_name, _NOBODY, str(shell))]


def _with_own_passwd(host: LabHost, command: list[str], name: str, uid: int, shell: str) -> list[str]:
    """Returns `command` so that it sees this one account. Sessions see the machine's own accounts."""
    folder = host.root / "etc/ssh"
    advice = "connect to the network once, or run it as a normal user that has a login shell"
    library = conda_prefix("nss_wrapper", advice) / "lib/libnss_wrapper.so"  # shows another passwd file
    for path in (folder, library):
        if ":" in str(path):
            raise Refused(
                f"the lab's sshd cannot use {path}, which has a colon in it",
                advice="choose another folder for the lab, or another XDG_CACHE_HOME",
            )
    write(folder / "passwd", f"{name}:*:{uid}:{os.getgid()}::{host.root}/home:{shell}\n")
    write(folder / "group", f"{name}:*:{os.getgid()}:\n")
    environment = [
        f"LD_LIBRARY_PATH={library.parent}",  # LD_PRELOAD cannot hold a path with a space
        f"LD_PRELOAD={library.name}",
        f"NSS_WRAPPER_PASSWD={folder / 'passwd'}",
        f"NSS_WRAPPER_GROUP={folder / 'group'}",
    ]
    return ["env", *environment, *command]
