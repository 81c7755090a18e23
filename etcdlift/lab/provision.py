"""Writes the files of each lab host: programs, certificates, configs and service definitions."""

import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from etcdlift.base import Refused, Release
from etcdlift.lab.binaries import NEEDS_EXTRA
from etcdlift.lab.host import ADDRESS, LabHost
from etcdlift.lab.options import LabOptions
from etcdlift.spec.formats.certificates import Authority

# Paths are relative to the host's folder: supervisord cannot quote them, and a socket's must be short.
_SUPERVISORD = """\
[supervisord]
nodaemon=true
silent=true
logfile=var/log/supervisord.log
pidfile=run/supervisord.pid
nocleanup=true
minfds=256

[unix_http_server]
file=/proc/self/cwd/run/supervisor.sock

[supervisorctl]
serverurl=unix:///proc/self/cwd/run/supervisor.sock

[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
"""
_PROGRAM = """
[program:{name}]
command=/bin/sh etc/services/{name}
autostart={autostart}
startsecs=0
autorestart=false
stopwaitsecs=30
killasgroup=true
redirect_stderr=true
stdout_logfile=var/log/{name}.log
"""
# The commonest question is answered from the files of host_init.py, which takes no further process.
_SUPERVISORCTL = """\
#!/bin/sh
cd {root} || exit
if test "$# $1" = "2 status" && read -r state since detail 2>/dev/null <"run/states/$2"; then
    printf '%-32s %-10s' "$2" "$state"
    test "$state" = RUNNING || {{ echo "$detail"; exit 3; }}
    IFS=. read -r now _ </proc/uptime
    up=$((now - since))
    printf 'pid %d, uptime %d:%02d:%02d\\n' "$detail" $((up / 3600)) $((up / 60 % 60)) $((up % 60))
    exit
fi
exec {client} "$@"
"""


@dataclass(frozen=True)
class Site:
    """What all hosts of one lab share."""

    options: LabOptions
    hosts: Sequence[LabHost]
    binaries: Path
    release: Release
    authority: Authority = field(default_factory=lambda: Authority.create("lab CA"))
    token: str = field(default_factory=lambda: f"etcd-cluster-{os.urandom(4).hex()}")

    @property
    def members(self) -> list[LabHost]:
        return [host for host in self.hosts if host.role in ("member", "embedded")]

    @property
    def tuning(self) -> dict[str, str]:
        heartbeat, election = self.options.timing
        settings = {"heartbeat-interval": str(heartbeat), "election-timeout": str(election)}
        if (3, 4) <= self.release < (3, 6):
            settings["enable-v2"] = "true"
        return settings | dict(self.options.etcd_settings)


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(os.fsencode(content))


def write_certificate(stem: Path, authority: Authority, name: str) -> None:
    pair = authority.issue(name, [ADDRESS, "localhost", name])
    write(Path(f"{stem}.crt"), pair.cert)
    write(Path(f"{stem}.key"), pair.key, 0o600)


def install_certificates(host: LabHost, authority: Authority, name: str) -> None:
    """Writes the files that `tls_settings` refers to."""
    folder = host.etcd_config.parent
    write(folder / "ca.crt", authority.pair.cert)
    write_certificate(folder / "server", authority, name)
    write_certificate(folder / "peer", authority, name)


def install_programs(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("etcd", "etcdctl", "etcdutl"):
        if (source / name).exists():
            try:
                os.link((source / name).resolve(), folder / name)
            except OSError:  # another file system, or another user's file
                shutil.copy(source / name, folder / name)


def install_etcd(site: Site, host: LabHost) -> dict[str, str]:
    """Returns the host's service. An empty host has the service too, with nothing for it to run."""
    if host.role != "spare":
        install_programs(site.binaries, host.binary.parent)
    if host.role == "member":
        write(host.etcd_config, _etcd_config(site, host))
        if site.options.tls:
            install_certificates(host, site.authority, host.name)
            if host == site.hosts[0]:  # where OpenShift's installer keeps the CA
                write(host.etcd_config.parent / "ca/ca.crt", site.authority.pair.cert)
                write(host.etcd_config.parent / "ca/ca.key", site.authority.pair.key, 0o600)
    return etcd_service(host)


def etcd_service(host: LabHost) -> dict[str, str]:
    """Returns the script that starts etcd, by the service's name."""
    return {"etcd": f"set -a\n. {shlex.quote(str(host.etcd_config))}\nexec {shlex.quote(str(host.binary))}"}


def install_supervisor(host: LabHost, services: dict[str, str], *, start_etcd: bool = True) -> None:
    """Writes a lab host's supervisor config, with one program for each service."""
    package = importlib.util.find_spec("supervisor")
    if not package or not package.origin:
        raise Refused("the lab needs supervisor", advice=NEEDS_EXTRA)
    for folder in ("run", "var/log", "var/lib", "home"):
        (host.root / folder).mkdir(parents=True, exist_ok=True)
    config = _SUPERVISORD
    for name, script in services.items():
        write(host.launcher(name), script + "\n")
        autostart = name != "etcd" or (start_etcd and host.role == "member")
        config += _PROGRAM.format(name=name, autostart=autostart)
    write(host.root / "etc/supervisord.conf", config)
    client = Path(__file__).with_name("supervisorctl.py")
    command = [sys.executable, "-IS", str(client), str(Path(package.origin).parents[1])]
    script = _SUPERVISORCTL.format(root=shlex.quote(str(host.root)), client=shlex.join(command))
    write(host.supervisorctl, script, 0o755)


def _etcd_config(site: Site, host: LabHost) -> str:
    old_ca_files = ("ca-file", "peer-ca-file") if site.release < (3, 4) else ()
    sections = {
        "member": {
            "name": host.name,
            "listen-peer-urls": host.peer_url,
            "data-dir": f"{host.data_dir}/",
            "listen-client-urls": host.client_url,
        },
        "cluster": {
            "initial-advertise-peer-urls": host.peer_url,
            "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in site.members),
            "initial-cluster-state": "new",
            "initial-cluster-token": site.token,
            "advertise-client-urls": host.client_url,
        },
        "security": tls_settings(host, old_ca_files) if site.options.tls else {},
    }
    for flag, value in site.tuning.items():
        section = next((settings for settings in sections.values() if flag in settings), sections["member"])
        section[flag] = value
    return "\n".join(
        f"#[{title}]\n"
        + "".join(f"ETCD_{flag.upper().replace('-', '_')}={shlex.quote(v)}\n" for flag, v in settings.items())
        + ("#ETCD_MAX_SNAPSHOTS=5\n" if title == "member" else "")
        for title, settings in sections.items()
        if settings
    )


def tls_settings(host: LabHost, old_ca_files: Collection[str]) -> dict[str, str]:
    """Returns settings by which both ports demand a certificate.

    A port uses the deprecated `ca-file` or `peer-ca-file` for that if `old_ca_files` has it.
    """
    folder = host.etcd_config.parent
    settings = {}
    for side, stem in (("", "server"), ("peer-", "peer")):
        if f"{side}ca-file" in old_ca_files:
            settings[f"{side}ca-file"] = f"{folder}/ca.crt"
        else:
            settings[f"{side}trusted-ca-file"] = f"{folder}/ca.crt"
            settings[f"{side}client-cert-auth"] = "true"
        settings[f"{side}cert-file"] = f"{folder}/{stem}.crt"
        settings[f"{side}key-file"] = f"{folder}/{stem}.key"
    return settings
