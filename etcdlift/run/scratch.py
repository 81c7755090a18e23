"""A throwaway etcd on a member's host. Only this run can connect to it, and it ends with the run."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import join, quote

import paramiko

from etcdlift.base import LiftError, Transient, keep_trying
from etcdlift.cluster import Member
from etcdlift.etcd import snap
from etcdlift.etcd.api import Api
from etcdlift.etcd.route import Route, TlsFiles
from etcdlift.hosts import Host, files
from etcdlift.hosts.host import LINK_ERRORS
from etcdlift.hosts.runtime.interface import without_secrets
from etcdlift.hosts.transport import wait_for_exit
from etcdlift.run.etcdutl import restore_tool
from etcdlift.spec.formats.certificates import Authority
from etcdlift.spec.formats.etcd_log import LINES_TO_READ, cause_or_tail

# Within a copy of a data directory:
DB = "member/snap/db"
WAL = "member/wal/0000000000000000-0000000000000000.wal"
_START_LIMIT = 1800
_SILENCE_LIMIT = 60  # seconds after which the host takes the run for dead
# While a v2 key has a TTL, etcd adds two entries a second. With a lower count it would begin the next
# snapshot of a large store before the last is written, and never answer.
_DUMP_AFTER = 200
DUMPING = {"snapshot-count": str(_DUMP_AFTER)}
_QUICK = {"heartbeat-interval": "20", "election-timeout": "200"}


@dataclass(frozen=True)
class Scratch:
    api: Api
    snap_dir: str


@contextmanager
def scratch_etcd(
    member: Member, data: Path, settings: Mapping[str, str] | None = None, *, prepare: str = ""
) -> Iterator[Scratch]:
    """Starts on a copy of the local data directory `data`. The script `prepare` runs first, beside ./data."""
    host = member.host.for_scratch()
    parent = f"{member.spec.state_dir}/scratch"
    folder = f"{parent}/{secrets.token_hex(4)}"
    # What a killed run left behind is no longer locked.
    sweep = 'for d in */; do flock -n "$d" true && rm -rf "./$d"; done 2>/dev/null'
    if member.host.is_read_only:  # without the cluster's lock, another run may be filling its folder
        sweep = "true"
    host.change(f"mkdir -p -m 700 {quote(parent)} && cd {quote(parent)} && {{ {sweep}; true; }}", "make room")
    host.change(f"mkdir -m 700 {quote(folder)}", "make a scratch folder")
    with ExitStack() as stack:
        stack.callback(_remove, member, folder)
        for file in filter(Path.is_file, sorted(data.rglob("*"))):
            twin = f"{member.snap_dir}/{file.name}" if file.suffix == ".snap" else None
            files.write(host, f"{folder}/data/{file.relative_to(data)}", file, twin=twin)
        if not (prepare or (data / WAL).exists()):
            restore = f"{restore_tool(member)} snapshot restore db --data-dir data"
            prepare = f"mv data/{DB} db; rm -r data; {restore}"
        if prepare:
            script = f"set -e; cd {quote(folder)}; {prepare}"
            host.change(script, "prepare a scratch etcd", timeout=_START_LIMIT)
        tls = _issue_certificates(host, folder)
        port = _free_port_pair(member)
        api = Api(Route(host, f"https://127.0.0.1:{port}", tls, member.secrets))
        stack.callback(api.close)
        command = _command(member, port, _QUICK | dict(settings or {}))
        channel = stack.enter_context(host.open(_watchdog(folder, command), "run a scratch etcd", None))
        ended = threading.Event()
        threading.Thread(target=_keep_alive, args=[channel, ended], daemon=True).start()
        stack.callback(_end, channel, ended)
        keep_trying(lambda: _require_ready(member, api, channel), _START_LIMIT)
        yield Scratch(api, f"{folder}/data/member/snap")


def _issue_certificates(host: Host, folder: str) -> TlsFiles:
    authority = Authority.create("etcdlift scratch")
    server = authority.issue("scratch", ["127.0.0.1"])
    client = authority.issue("root")
    ca = authority.pair.cert
    script = f"cd {quote(folder)} && umask 077 && head -c {len(ca)} > ca.pem && cat > server.pem"
    host.change(script, "write scratch certificates", stdin=ca + server.cert + server.key)
    return TlsFiles(ca, client.cert, client.key)


def _free_port_pair(member: Member) -> int:
    """Returns the first of two free ports in a row, below the range that outgoing connections use."""
    sockets = member.host.run("cat /proc/net/tcp /proc/net/tcp6", "list ports in use", check=False).text
    ports = (7000 + 2 * secrets.randbelow(2400) for _ in range(100))
    return next(port for port in ports if all(f":{used:04X} " not in sockets for used in (port, port + 1)))


def _command(member: Member, port: int, settings: Mapping[str, str]) -> str:
    client = f"https://127.0.0.1:{port}"
    peer = f"https://127.0.0.1:{port + 1}"
    flags = {
        "data-dir": "data",
        "force-new-cluster": "true",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "quota-backend-bytes": str(8 << 30),
        "snapshot-count": str(10**8),
    }
    for side in ("", "peer-"):
        flags |= {f"{side}cert-file": "server.pem", f"{side}key-file": "server.pem"}
        flags |= {f"{side}trusted-ca-file": "ca.pem", f"{side}client-cert-auth": "true"}
    if (3, 4) <= member.launch.installed < (3, 6):
        flags["enable-v2"] = "true"
    words = (f"--{flag}={value}" for flag, value in (flags | dict(settings)).items())
    command = join([member.launch.binary, *words])
    return f"env -i ETCD_UNSUPPORTED_ARCH=$(uname -m | sed s/aarch/arm/) {command}"


def _watchdog(folder: str, command: str) -> str:
    """Returns a script that runs etcd until the heartbeat on stdin stops, and prints its log if it ends."""
    return f"""cd {quote(folder)} || exit 1; exec 8<.; flock -s 8
chmod 700 data data/member data/member/* 2>/dev/null  # some releases insist on it
({command} </dev/null >log 2>&1 & echo $! >pid; wait; : >pid
 grep -v '^\\s' log | tail -n {LINES_TO_READ}; echo; echo ended) &
finish() {{
  trap '' HUP TERM PIPE; test -e pid || sleep 1; kill -9 "$(cat pid)"; wait; rm -rf {quote(folder)}
}}
trap 'finish 2>/dev/null' EXIT; trap exit HUP TERM PIPE
while test -n "$(timeout --foreground {_SILENCE_LIMIT} dd bs=1 count=1 2>/dev/null)"; do :; done"""


def _require_ready(member: Member, api: Api, channel: paramiko.Channel) -> None:
    if channel.closed:
        raise LiftError("the connection to the scratch etcd was cut", host=member.name)
    if channel.recv_ready():
        output = b""
        while not output.endswith(b"ended\n") and (more := channel.recv(65536)):
            output += more
        log = without_secrets(output.decode(errors="replace").removesuffix("ended\n").strip())
        what = f"a scratch etcd did not start on the copied data:\n{cause_or_tail(log)}"
        raise LiftError(what, host=member.name)
    if api.v3.status().leader_id == 0 or api.v2.get_json("/version")["etcdcluster"] == "not_decided":
        raise Transient("the scratch etcd is not ready", host=member.name)
    api.v3.alarms(2)


def _keep_alive(channel: paramiko.Channel, ended: threading.Event) -> None:
    with suppress(*LINK_ERRORS):
        while not ended.wait(_SILENCE_LIMIT / 6):
            channel.send(b".")


def _end(channel: paramiko.Channel, ended: threading.Event) -> None:
    ended.set()
    with suppress(*LINK_ERRORS):
        channel.shutdown_write()
        wait_for_exit(channel, 15)


def _remove(member: Member, folder: str) -> None:
    with suppress(LiftError):
        member.host.run(f"rm -rf {quote(folder)}", "remove a scratch folder")


def dump_v2(member: Member, data: Path, raft_index: int, into: Path, prepare: str = "") -> None:
    """Writes the whole v2 store in `data` as JSON, which takes an etcd that has replayed the log."""
    with scratch_etcd(member, data, DUMPING, prepare=prepare) as scratch:
        write_v2_store(member, scratch, raft_index, into)


def write_v2_store(member: Member, scratch: Scratch, raft_index: int, into: Path) -> None:
    """Does the same with a scratch etcd that runs already, with the settings DUMPING."""
    scratch.api.v3.add_log_entries(_DUMP_AFTER + 1)  # which sets a snapshot off

    def write() -> None:
        newest = snap.newest_snap(member.host, scratch.snap_dir)
        if not newest or newest.index < raft_index:
            raise Transient("the scratch etcd wrote no snapshot", host=member.name)
        with into.open("wb") as file:
            file.writelines(snap.store_in(newest.read(member.host)))

    keep_trying(write, _START_LIMIT)
