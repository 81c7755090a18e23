"""Works out the hops to a host, from the cluster file and from what OpenSSH's `ssh -G` says."""

import glob
import hashlib
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from etcdlift.spec.hosts import HostSpec, Ssh

NO_SSH = "ssh_config is not read, since this machine cannot run `ssh`: install OpenSSH's client"
_MAX_HOPS = 16
_DESTINATION = re.compile(r"(?:(.+)@)?(?:\[(.+)\]|([^:]+)|(.*:.*:.*?))(?(4)|(?::(\d+))?)")
_SETTING = re.compile(r"\s*(\w+)[\s=]+(.*)")
# The keywords that are passed to ssh: those that we use, and those that decide which blocks match.
_USED = re.compile(
    r"host|match|tag|user|port|hostname|hostkeyalias|identityfile|revokedhostkeys"
    r"|proxy.*|canon.*|.*hostsfile"
)
_USUAL_CONFIGS = {"~/.ssh/config": "~/.ssh", "/etc/ssh/ssh_config": "/etc/ssh"}  # with their Includes' base


@dataclass(frozen=True)
class Hop:
    """The SSH settings of one login on the way to a host: to a jump host, or to the host itself."""

    host: str
    port: int
    user: str
    identity_files: list[str]
    known_hosts_files: list[str]
    host_key_alias: str | None
    proxy_jump: str | None
    proxy_command: str | None  # used only on the first hop
    revoked_keys_file: str | None


def local_file(path: str) -> Path:
    """Returns a file of the control machine, with ~ expanded. Raises ValueError if it is missing."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"there is no file {file}")
    return file


def ssh_program() -> str | None:
    """Returns the path of OpenSSH's client, or None if it cannot run here."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return None  # ssh does not run for a user with no account, as in some containers
    return shutil.which("ssh")


def hops_to(spec: HostSpec) -> list[Hop]:
    """Returns the jump hosts in order, then the host itself. Raises ValueError if the settings are wrong."""
    ssh = spec.ssh
    has_config = ssh.config_file and local_file(ssh.config_file).stat().st_size
    if has_config and not ssh_program() and not (ssh.user and ssh.port and ssh.known_hosts):
        raise ValueError(f"{NO_SSH}, or give ssh.user, ssh.port and ssh.known_hosts in the cluster file")
    name = spec.address or spec.name
    hops = [_resolve(name, ssh, ssh.user, ssh.port)]
    jump = ssh.jump or hops[0].proxy_jump
    while jump and jump != "none":
        names = list(filter(None, map(str.strip, jump.split(","))))
        if not ssh.jump or len(hops) > 1:
            # A ProxyJump under `Host *` matches the jump hosts too, and none is reached through itself.
            hosts = [_parse(each)[1] for each in names]
            names = names[: hosts.index(name)] if name in hosts else names
        if not names:
            break
        hops = [_resolve(each, ssh) for each in names] + hops
        if len(hops) > _MAX_HOPS:
            raise ValueError(f"ProxyJump leads round in a circle at {names[0]}")
        name = _parse(names[0])[1]
        jump = hops[0].proxy_jump  # as in ssh, only the first hop's own proxy counts
    return hops


def _parse(destination: str) -> tuple[str | None, str, int | None]:
    """Returns the user, host and port in [user@]host[:port], or in an ssh:// URI."""
    if destination.startswith("ssh://"):
        destination = unquote(destination.removeprefix("ssh://").rstrip("/"))
    match = _DESTINATION.fullmatch(destination)
    if not match or (host := match[2] or match[3] or match[4]).startswith("-"):
        raise ValueError(f"{destination!r} is not a host")
    return match[1], host, int(match[5]) if match[5] else None


def _resolve(destination: str, ssh: Ssh, user: str | None = None, port: int | None = None) -> Hop:
    own_user, name, own_port = _parse(destination)
    user = own_user or user
    port = own_port or port
    found = _ask_ssh(name, user, port, ssh.config_file)

    def value(keyword: str, default: str = "") -> str:
        return found.get(keyword, [default])[0]

    host = value("hostname", name)
    port = port or int(value("port", "22"))
    user = user or value("user") or _local_user()
    local = socket.gethostname()
    tokens = {"h": host, "n": name, "p": str(port), "r": user, "k": value("hostkeyalias", name), "%": "%"}
    tokens |= {"d": os.path.expanduser("~"), "u": _local_user(), "i": str(os.getuid())}
    tokens |= {"l": local, "L": local.split(".")[0], "j": value("proxyjump")}
    tokens["C"] = hashlib.sha1("".join(tokens[letter] for letter in "lhprj").encode()).hexdigest()

    def expand(text: str, quote: Callable[[str], str] = str) -> str:
        return re.sub("%(.)", lambda m: quote(tokens[m[1]]) if m[1] in tokens else m[0], text)

    def existing(paths: Sequence[str]) -> list[str]:
        """ssh prints some paths with their tokens expanded and some without, depending on its version."""
        forms = (form for path in paths for form in (path, os.path.expandvars(expand(path))))
        return [form for form in dict.fromkeys(map(os.path.expanduser, forms)) if os.path.isfile(form)]

    known = value("userknownhostsfile", "~/.ssh/known_hosts")
    known += " " + value("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
    # ssh prints a list of names and a name with a space in it alike.
    names = re.split(" (?=[/~%$]|none)", known)
    # ssh takes ~ for the account's home, which $HOME need not be.
    names += [each.replace(os.path.expanduser(f"~{tokens['u']}/"), "~/", 1) for each in names]
    candidates = [part for each in names for part in existing([each]) or existing(each.split())]
    revoked = value("revokedhostkeys", "none")
    return Hop(
        host=host,
        port=port,
        user=user,
        identity_files=existing([path for path in found.get("identityfile", []) if path != "none"]),
        known_hosts_files=list(dict.fromkeys([os.path.expanduser(names[0]), *candidates])),
        host_key_alias=value("hostkeyalias") or None,
        proxy_jump=expand(value("proxyjump")) or None,
        proxy_command=expand(value("proxycommand"), shlex.quote) or None,
        revoked_keys_file=None if revoked == "none" else os.path.expandvars(expand(revoked)),
    )


def _local_user() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return os.environ.get("USER", "")


def _ask_ssh(name: str, user: str | None, port: int | None, config_file: str | None) -> dict[str, list[str]]:
    """Returns the values that `ssh -G` prints, by keyword, or none without ssh. It connects to nothing."""
    if not (program := ssh_program()):
        return {}
    options = ["-oIdentityFile=none"]  # with any IdentityFile, ssh lists no default ones
    if user:
        options += ["-l", user]
    if port:
        options += ["-p", str(port)]
    configs = {str(local_file(config_file)): "~/.ssh"} if config_file else _USUAL_CONFIGS
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder, "top")
        top.write_text("\n".join(_include_copies([file], base, folder) for file, base in configs.items()))
        options += ["-F", str(top)]
        done = _run([program, "-G", *options, "--", name])
        if b"jumphost loop" in done.stderr:  # ssh refuses a host that is its own jump host
            done = _run([program, "-G", "-oProxyJump=none", *options, "--", name])
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().replace("\r", "").replace(f"{folder}/copy", "")
        raise ValueError(f"`ssh -G {name}` failed; check ssh_config and each Include in it: {said}")
    found: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        found.setdefault(keyword, []).append(value)
    return found


def _include_copies(files: Sequence[str], base: str, folder: str) -> str:
    """Copies config files, and those that they include, into `folder`. Returns a line that includes them.

    The copies keep only the settings that we use, on the same lines. ssh would refuse the originals for an
    option or cipher of another version, a byte order mark or their permissions, and it ignores $HOME.
    """
    copies = []
    for file in filter(os.path.isfile, map(os.path.expanduser, files)):
        copy = Path(f"{folder}/copy{os.path.abspath(file)}")
        copies.append(f'"{glob.escape(str(copy))}"')
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.touch(0o600)
            lines = Path(file).read_text("utf-8-sig", "replace").splitlines()
            copy.write_text("\n".join(_copied_line(line, base, folder) for line in lines), "utf-8")
    return " ".join(["Include", *copies]) if copies else ""


def _copied_line(line: str, base: str, folder: str) -> str:
    if not (setting := _SETTING.match(line)):
        return ""
    keyword = setting[1].lower()
    value = setting[2].strip()
    if keyword == "include":
        patterns = [Path(base, os.path.expanduser(word)) for word in shlex.split(value, comments=True)]
        files = [file for pattern in patterns for file in sorted(glob.glob(os.path.expanduser(pattern)))]
        return _include_copies(files, base, folder)
    if keyword in ("user", "identityfile") and not re.search("[\"'#]", value):
        return f'{keyword} "{value}"'  # it may have spaces
    return line if _USED.fullmatch(keyword) else ""


def _run(command: list[str]) -> subprocess.CompletedProcess[bytes]:
    try:  # in a session of its own, so that Ctrl-C does not end it
        return subprocess.run(command, input=b"", capture_output=True, timeout=60, start_new_session=True)
    except subprocess.TimeoutExpired:
        raise ValueError("`ssh -G` did not end within 60 s: check `Match exec` in ssh_config") from None
