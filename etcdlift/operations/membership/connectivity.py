"""Checks that hosts can talk to each other, with the certificates that they will use."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from shlex import join, quote

import paramiko

from etcdlift.base import Refused, Transient, Unreachable, keep_trying
from etcdlift.cluster import Member
from etcdlift.cluster.lost import peer_tls
from etcdlift.etcd.api import Api
from etcdlift.etcd.route import Route, TlsFiles
from etcdlift.etcd.urls import host_of, port_of, urls_in
from etcdlift.hosts import Host
from etcdlift.hosts.runtime.interface import without_secrets
from etcdlift.operations.membership.template import with_host_paths
from etcdlift.spec.credentials import EtcdSecrets
from etcdlift.spec.formats.spelling import variable_name

_TRIAL_LIMIT = 300
_START_LIMIT = 60


def require_reachable(host: Host, urls: Sequence[str], tls: TlsFiles | None) -> None:
    """Raises Refused unless etcd at each URL answers `host`. For https without `tls`, it only connects."""
    for url in urls:
        try:
            _try_url(host, url, tls)
        except Unreachable:
            raise
        except (Transient, paramiko.SSHException) as error:
            what = f"it cannot reach {url}: {getattr(error, 'what', error)}"
            advice = "check the address, the firewall, and that the certificates are for that address and CA"
            raise Refused(what, host=host.name, advice=advice) from None


def _try_url(host: Host, url: str, tls: TlsFiles | None) -> None:
    is_secure = url.startswith("https")
    if is_secure and not tls:
        host.dial(host_of(url), port_of(url) or 443).close()
        return
    with closing(Api(Route(host, url, tls if is_secure else None, EtcdSecrets()))) as api:
        keep_trying(lambda: api.v2.get_json("/version"), 2)


def peer_urls(member: Member) -> list[str]:
    """Returns the peer URLs in the member's config, or else etcd's default."""
    return urls_in(member.launch.configured, "initial-advertise-peer-urls") or ["http://localhost:2380"]


def require_peers_reachable(member: Member, urls: Sequence[str]) -> None:
    """Raises Refused unless the member reaches those peer URLs, with its peer certificate."""
    require_reachable(member.host, urls, peer_tls(member))


@contextmanager
def trial_etcd(member: Member, *, serve_clients: bool) -> Iterator[None]:
    """Runs the host's etcd, as its user and with its settings, as an empty cluster of its own.

    It ends with the SSH channel. Unless `serve_clients`, it leaves the real client port closed, so that
    no client finds an empty etcd there.
    """
    launch = member.launch
    settings = _trial_settings(with_host_paths(launch, launch.configured), peer_urls(member), serve_clients)
    command = join(["env", *(f"{variable_name(flag)}={value}" for flag, value in settings.items())])
    user = "" if launch.user == "root" else quote(launch.user)
    script = f"""dir=$(mktemp -d) || exit
trap 'kill -9 $etcd; wait $etcd; rm -rf "$dir"' EXIT; trap exit TERM PIPE
{f'chown {user} "$dir"; chroot --userspec={user}:$(id -g {user}) /' if user else ""} {command} \
  ETCD_DATA_DIR="$dir/data" {quote(launch.binary)} </dev/null >"$dir/log" 2>&1 &
etcd=$!; tries={_START_LIMIT * 10}
until grep -q 'published' "$dir/log" && sleep 0.1 && kill -0 $etcd; do
  kill -0 $etcd && test $((tries -= 1)) -gt 0 || {{ tail -n 5 "$dir/log"; exit 1; }}; sleep 0.1
done; echo up; cat >/dev/null"""
    with member.host.open(f"exec 2>/dev/null; {script}", "try etcd out", _TRIAL_LIMIT) as channel:
        output = channel.makefile("rb")
        if (said := output.readline()) != b"up\n":
            log = without_secrets((said + output.read()).decode(errors="replace"))
            raise Refused(
                f"its etcd does not start with its new config:\n{log}",
                host=member.name,
                advice="correct the setting or the file that this log names, and run this again",
            )
        try:
            yield
        finally:
            with suppress(OSError):
                channel.shutdown_write()
                output.read()  # the ports are free once the script has ended


def _trial_settings(settings: Mapping[str, str], urls: Sequence[str], serve_clients: bool) -> dict[str, str]:
    dropped = ("log", "data-dir", "wal-dir", "config-file", "listen-metrics-urls")
    alone = {flag: value for flag, value in settings.items() if not flag.startswith(dropped)} | {
        "initial-cluster": ",".join(f"{settings['name']}={url}" for url in urls),
        "initial-cluster-state": "new",
        "initial-cluster-token": f"rehearsal-{time.time_ns()}",
        "heartbeat-interval": "20",
        "election-timeout": "200",
    }
    if not serve_clients:
        scheme = "https" if "cert-file" in settings else "http"
        alone["listen-client-urls"] = alone["advertise-client-urls"] = f"{scheme}://127.0.0.1:0"
    return alone
