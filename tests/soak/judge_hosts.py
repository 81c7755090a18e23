"""What the judge sees on the hosts, without asking etcd: their files, their services and their ports."""

import re
import socket
import threading
from contextlib import contextmanager

from tests.soak.clients import SECRET
from tests.soak.judge_base import Guilty


def secrets_of(lab):
    """Returns the planted secret, and a line of each private key."""
    return [SECRET, *(key.read_text().split("\n")[1] for key in lab.folder.rglob("*.key"))]


def require_no_secret(lab, secrets, output):
    files = [*lab.folder.glob("state/reports/*"), *lab.folder.glob("state/journal*")]
    files += [path for host in lab.all_hosts for path in host.state_dir.glob("journal*")]
    texts = {"the output": output} | {file: file.read_text(errors="replace") for file in files}
    for place, text in texts.items():
        if any(secret in text for secret in secrets):
            raise Guilty(f"a secret is in {place}")
    if "Traceback" in output:
        raise Guilty("the output has a traceback")


def files_and_services(lab, clients):
    """Returns something that differs once a config or a program is written, or a service starts or stops."""
    seen = {}
    for host in lab.all_hosts:
        for path in [*host.root.glob("etc/etcd/**/*"), *host.root.glob("etc/origin/**/*"), host.binary]:
            if path.is_file():
                seen[str(path)] = path.stat().st_ino, path.stat().st_mtime_ns
        log = host.log("supervisord")
        seen[f"the services of {host.name}"] = re.findall("spawned: .*|stopped: .*", log)
    for client in clients:
        for path in filter(None, (getattr(client, "flag", None), getattr(client, "config", None))):
            seen[str(path)] = path.exists() and path.stat().st_mtime_ns
    return seen


@contextmanager
def counting_members(lab):
    """Yields a list that gets the number of listening peer ports, ten times a second."""
    counts = []
    ending = threading.Event()

    def count():
        while not ending.wait(0.1):
            counts.append(len(running_members(lab)))

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield counts
    finally:
        ending.set()
        thread.join()


def running_members(lab):
    return [host for host in lab.all_hosts if _listens(host.peer_port)]


def _listens(port):
    """Binds the port for a moment. Only a listener prevents that, and it does not hinder etcd's start."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False
