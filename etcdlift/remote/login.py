"""Opens an SSH connection through Fabric, with strict host keys on every hop."""

import io
import logging
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from fabric import Config, Connection
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from etcdlift.credentials import SshSecrets, reveal
from etcdlift.errors import Refused, Unreachable
from etcdlift.spec.hosts import HostSpec, Ssh

# paramiko logs a traceback for each dropped connection, which we report ourselves.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)

_SILENCE_LIMIT_MS = 30_000


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):
    def __init__(self, host: str, files: list[str]) -> None:
        self._host, self._files = host, files

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise Refused(
            f"unknown host key for {hostname} ({key.get_name()} {key.fingerprint})",
            host=self._host,
            advice=f"check that fingerprint on the host, then add the key to {self._files[0]}",
        )


def log_in(spec: HostSpec, secrets: SshSecrets) -> list[Any]:
    """Open Fabric connections: the jump hosts in order, then the host itself."""
    hops = _route(spec, secrets)
    try:
        for hop in hops:
            _open(hop, spec)
    except BaseException:
        log_out(hops)
        raise
    return hops


def log_out(hops: list[Any]) -> None:
    for hop in reversed(hops):
        with suppress(Exception):  # a connection that is already broken
            hop.client.close()


def _route(spec: HostSpec, secrets: SshSecrets) -> list[Any]:
    ssh = spec.ssh
    try:
        config = Config(lazy=True, runtime_ssh_path=ssh.config_file and str(_local_file(ssh.config_file)))
        config.load_ssh_config()
        gateway = None
        for jump in filter(None, (ssh.jump or "").split(",")):
            gateway = Connection(jump.strip(), config=config, gateway=gateway)
        hops = [Connection(spec.address or spec.name, ssh.user, ssh.port, config=config, gateway=gateway)]
        while isinstance(hops[0].gateway, Connection):
            hops.insert(0, hops[0].gateway)
        for hop in hops:
            _set_identity(hop, ssh, secrets)
            _trust_known_hosts(hop, spec)
    except (ValueError, OSError, paramiko.SSHException) as error:
        raise Refused(f"the SSH settings cannot be used: {error}", host=spec.name) from None
    if secrets.password:
        hops[-1].connect_kwargs["password"] = reveal(secrets.password)
    return hops


def _local_file(path: str) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"there is no file {file}")
    return file


def _set_identity(hop: Any, ssh: Ssh, secrets: SshSecrets) -> None:
    # OpenSSH passes over an IdentityFile that is missing; paramiko would stop at it.
    keys = [key for key in hop.ssh_config.get("identityfile", []) if Path(key).is_file()]
    if ssh.identity_file:
        keys.insert(0, str(_local_file(ssh.identity_file)))
    hop.connect_timeout = ssh.connect_timeout
    hop.connect_kwargs = {
        "key_filename": keys,
        "passphrase": reveal(secrets.passphrase),
        "look_for_keys": not keys,
        "banner_timeout": ssh.connect_timeout,
        "auth_timeout": ssh.connect_timeout,
    }
    if secrets.private_key:
        hop.connect_kwargs["pkey"] = _parse_key(secrets)


def _parse_key(secrets: SshSecrets) -> paramiko.PKey:
    kinds: list[type[paramiko.PKey]] = [paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey]
    for kind in kinds:
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(reveal(secrets.private_key)), reveal(secrets.passphrase))
    raise Refused("the private key in the SSH credentials cannot be read: check it and its passphrase")


def _trust_known_hosts(hop: Any, spec: HostSpec) -> None:
    files = [spec.ssh.known_hosts] if spec.ssh.known_hosts else []
    files = files or [
        *hop.ssh_config.get("userknownhostsfile", "~/.ssh/known_hosts").split(),
        *hop.ssh_config.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts").split(),
    ]
    lines: list[str] = []
    for file in files:
        with suppress(OSError):
            lines += Path(file).expanduser().read_text("utf-8-sig", "replace").splitlines()
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()}
    name = hop.host if hop.port == 22 else f"[{hop.host}]:{hop.port}"
    listed_as = hop.ssh_config.get("hostkeyalias", name)
    for line in lines:
        key = _key_for(listed_as, line)
        if key and key.get_base64() not in revoked:
            hop.client.get_host_keys().add(name, key.get_name(), key)
    hop.client.set_missing_host_key_policy(_RefuseUnknown(spec.name, files))


def _key_for(name: str, line: str) -> paramiko.PKey | None:
    names = line.split()[0] if line.strip() else ""
    with suppress(InvalidHostKey, paramiko.SSHException, ValueError, AssertionError, IndexError):
        hashed = names.startswith("|1|") and paramiko.HostKeys.hash_host(name, names) == names
        if hashed or name in names.split(","):
            entry = HostKeyEntry.from_line(" ".join(line.split()))
            return entry.key if entry else None
    return None


def _open(hop: Any, spec: HostSpec) -> None:
    where = f"{hop.user}@{hop.host}:{hop.port}"
    try:
        hop.open()
    except paramiko.BadHostKeyException as error:
        raise Refused(
            f"the host key of {where} has changed (it is now {error.key.fingerprint})",
            host=spec.name,
            advice="find out why before you trust it, then correct known_hosts",
        ) from None
    except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
        raise _login_error(error, where, spec.name, hop.client.get_transport()) from None
    hop.transport.set_keepalive(10)
    if isinstance(sock := hop.transport.sock, socket.socket):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_LIMIT_MS)


def _login_error(
    error: Exception, where: str, host: str, transport: paramiko.Transport | None
) -> Refused | Unreachable:
    too_old = "a host that offers only SHA-1 (ssh-rsa) needs an ECDSA or Ed25519 key"
    if "Incompatible" in str(error):
        return Refused(f"{where} shares no SSH algorithm with us: {error}", host=host, advice=too_old)
    # paramiko reports a rejected key as an invalid one, from the last key type that it tried.
    if isinstance(error, paramiko.AuthenticationException) or (transport and transport.is_active()):
        return Refused(
            f"SSH login as {where} was refused",
            host=host,
            advice=f"check ssh.user and ssh.identity_file, or set ETCDLIFT_SSH_PASSPHRASE; {too_old}",
        )
    return Unreachable(
        f"unreachable over SSH at {where}: {error or 'the connection closed'}",
        host=host,
        advice="check the host, its sshd and the address, then run the command again",
    )
