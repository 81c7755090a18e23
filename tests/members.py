"""Shared by the tests of membership and health."""

import json
import subprocess
import sys
from contextlib import contextmanager

from etcdlift.lab.host import wait_for


def content(lab, host):
    """Both stores as one member has them, read with etcdctl and plain HTTP."""

    def flat(node):
        children = [pair for child in node.get("nodes", []) for pair in flat(child)]
        return [(node.get("key", "/"), node.get("value"), node.get("expiration")), *children]

    v3 = json.loads(lab.etcdctl("get", "", "--prefix", "-w", "json", host=host)).get("kvs", [])
    return sorted(flat(lab.get_json("/v2/keys/?recursive=true&quorum=true", host)["node"])), v3


def member_ids(lab, host=None):
    """By name. One that has never started has none."""
    listed = json.loads(lab.etcdctl("member", "list", "-w", "json", host=host))["members"]
    return {member.get("name"): member["ID"] for member in listed}


@contextmanager
def script_begins_with(path, line):
    whole = path.read_text()
    first, rest = whole.split("\n", 1)
    path.write_text(f"{first}\n{line}\n{rest}")
    try:
        yield
    finally:
        path.write_text(whole)


def kill_at(host, verb, *words):
    """Runs etcdlift, and kills it as it asks the host's supervisor to `verb`, which is then not done."""
    mark = host.root / "reached"
    hold = f'test "$1" != {verb} || {{ touch {mark}; while test -e {mark}; do sleep 0.1; done; exit 1; }}'
    with script_begins_with(host.supervisorctl, hold):
        run = subprocess.Popen([sys.executable, "-m", "etcdlift", *map(str, words), "--yes"])
        try:
            wait_for(lambda: mark.exists() or run.poll() is not None, f"a {verb} on {host.name}", 240)
        finally:
            run.kill()
            run.wait()
        mark.unlink()


def ruin(host):
    for segment in host.data_dir.glob("member/wal/*.wal"):
        segment.write_bytes(b"\x10" + bytes(7) + b"not a raft log" * 100)


def convert_offline(lab, host):
    """Writes the v2 keys into this one member's v3 store, past raft."""
    host.stop()
    lab.etcdctl("migrate", f"--data-dir={host.data_dir}")
    host.start()
    lab.wait_healthy(host)
