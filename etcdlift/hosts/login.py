"""Opens an SSH connection through Fabric, with strict host keys on every hop."""

import errno
import io
import logging
import socket
from contextlib import suppress
from shlex import quote
from typing import Any

import paramiko
from fabric import Config, Connection

from etcdlift.base import LiftError, Refused, Unreachable
from etcdlift.hosts.known_hosts import trust_known_hosts
from etcdlift.hosts.ssh_config import NO_SSH, Hop, hops_to, local_file, ssh_program
from etcdlift.hosts.transport import has_exchanged_keys
from etcdlift.spec.credentials import SshSecrets, reveal
from etcdlift.spec.hosts import HostSpec

# paramiko logs a traceback for each dropped connection, which we report ourselves.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)  # no socket reports these


def log_in(spec: HostSpec, secrets: SshSecrets) -> list[Any]:
    """Returns open Fabric connections: to the jump hosts in order, then to the host itself."""
    connections: list[Any] = []
    try:
        hops = hops_to(spec)
        for hop in hops:
            connections.append(_connection(hop, connections[-1] if connections else None, spec, secrets))
        connections[-1].connect_kwargs["password"] = reveal(secrets.password)
        if command := hops[0].proxy_command:  # ssh runs it through a shell, and Fabric would not
            connections[0].connect_kwargs["sock"] = paramiko.ProxyCommand(f"sh -c {quote('exec ' + command)}")
    except (ValueError, OSError, paramiko.SSHException) as error:
        raise_if_own_disk(error)
        advice = "correct `ssh` in the cluster file, or this host's entry in ssh_config"
        raise Refused(f"the SSH settings cannot be used: {error}", host=spec.name, advice=advice) from None
    try:
        for connection in connections:
            _open(connection, spec.name)
    except BaseException as error:
        log_out(connections)
        if isinstance(error, LiftError) and not ssh_program():
            error.advice += f"; {NO_SSH}"
        raise
    return connections


def ways_to_name(spec: HostSpec) -> set[str]:
    """Returns where the host's sshd is: as written, as ssh_config has it, and by IP address."""
    names = {f"{spec.address or spec.name} {spec.ssh.port} {spec.ssh.jump} {spec.ssh.config_file}"}
    with suppress(ValueError, OSError):
        hops = hops_to(spec)
        names.add(" ".join(filter(None, (hops[0].proxy_command, *(f"{h.host}:{h.port}" for h in hops)))))
        if len(hops) == 1 and not hops[0].proxy_command:
            names.add(f"{socket.gethostbyname(hops[0].host)}:{hops[0].port}")
    if any(name.startswith("127.") and name.endswith(":22") for name in names):  # every machine has this one
        return {f"{socket.gethostname()} itself"}
    return names


def log_out(connections: list[Any]) -> None:
    for connection in reversed(connections):
        with suppress(Exception):  # it may be broken already
            connection.client.close()


def _connection(hop: Hop, gateway: Any, spec: HostSpec, secrets: SshSecrets) -> Any:
    """Returns a Fabric connection that is not yet open. Fabric itself is given no ssh_config."""
    ssh = spec.ssh
    config = Config(lazy=True, ssh_config=paramiko.SSHConfig())
    keys = [str(local_file(ssh.identity_file))] if ssh.identity_file else []
    keys += hop.identity_files
    connection = Connection(hop.host, hop.user, hop.port, config=config, gateway=gateway)
    connection.connect_timeout = ssh.connect_timeout
    connection.connect_kwargs = {
        "pkey": _parse_key(secrets) if secrets.private_key else None,
        "key_filename": keys,
        "passphrase": reveal(secrets.passphrase),
        "look_for_keys": not keys,
        "banner_timeout": ssh.connect_timeout,
        "auth_timeout": ssh.connect_timeout,
    }
    trust_known_hosts(connection, hop, spec)
    return connection


def _parse_key(secrets: SshSecrets) -> paramiko.PKey:
    kinds: list[type[paramiko.PKey]] = [paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey]
    for kind in kinds:
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(reveal(secrets.private_key)), reveal(secrets.passphrase))
    raise Refused(
        "the private key in the SSH credentials cannot be read", advice="check it and its passphrase"
    )


def _open(connection: Any, host: str) -> None:
    try:
        connection.open()
    except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
        raise _login_error(error, connection, host) from None
    connection.client.get_transport().tune_socket()


def _login_error(error: Exception, connection: Any, host: str) -> Refused | Unreachable:
    where = f"{connection.user}@{connection.host}:{connection.port}"
    too_old = "a host that offers only SHA-1 (ssh-rsa) needs an ECDSA or Ed25519 key"
    if "Incompatible" in str(error):
        return Refused(f"{where} shares no SSH algorithm with us: {error}", host=host, advice=too_old)
    # paramiko reports a rejected key as an invalid one, from the last key type that it tried.
    negotiated = has_exchanged_keys(connection.client.get_transport())
    if (negotiated or isinstance(error, paramiko.AuthenticationException)) and "timeout" not in str(error):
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


def raise_if_own_disk(error: Exception) -> None:
    """Raises an error that names the control machine's disk, if that failed. SSH also raises OSError."""
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        raise LiftError(
            f"could not write to the control machine's disk: {error.strerror}",
            advice="free some space in `state_dir`, the backup folder and TMPDIR, and run this again",
        ) from None
