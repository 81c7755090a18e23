"""Hosts that boot a real systemd, on a network that exists only inside the test process's own namespace.

Mounts, links and processes belong to namespaces that end with this process, even if it is killed.
Only the cgroup folders need removing, and a later run removes those that a killed one left.
"""

import contextlib
import ctypes
import os
import re
import select
import socket
import socketserver
import subprocess
from pathlib import Path

from etcdlift.base import LiftError
from etcdlift.lab.host import wait_for

CLONE_NEWNET = 0x40000000
BRIDGE = "lan"
CGROUP_PREFIX = "etcdlift-test"

# $1 is the shared root, $2 the host's folder and $3 its name. The rest are options for systemd-nspawn.
_BOOT = f"""
set -e
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" "$2/root"
folder=$2; name=$3; shift 3
exec systemd-nspawn --register=no --keep-unit --link-journal=no --resolv-conf=off --timezone=off \
    --console=pipe --network-bridge={BRIDGE} --machine="$name" --directory="$folder/root" "$@" --boot
"""
_ENGINE_UNITS = ("containerd.service", "docker.service", "docker.socket", "docker-registry.service")


@contextlib.contextmanager
def private_network(address):
    """Moves this thread, and whatever it starts, into a new network with a bridge at `address`."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            commands = (
                f"link set lo up\nlink add {BRIDGE} address 02:00:00:00:00:01 type bridge\n"
                f"address add {address}/24 dev {BRIDGE}\nlink set {BRIDGE} up\n"
            )
            subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
            yield
        finally:
            if libc.setns(outside.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot leave the network namespace")


@contextlib.contextmanager
def relayed(port, outside):
    """Leads a loopback port of this thread's network to the same port where the executor `outside` runs."""

    def relay(near, *_):
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(ConnectionError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), relay) as server:
        outside.submit(server.serve_forever)
        try:
            yield
        finally:
            server.shutdown()


def _own_cgroups():
    """This process's folder in each hierarchy that systemd uses, on a hybrid or a unified kernel."""
    base = Path("/sys/fs/cgroup")
    mounts = (
        {"": base}
        if (base / "cgroup.procs").exists()
        else {"": base / "unified", "name=systemd": base / "systemd"}
    )
    own = (line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [mounts[kind] / path[1:] for kind, path in own if kind in mounts and mounts[kind].is_dir()]


def _remove_cgroup(folder):
    with contextlib.suppress(OSError):  # busy until the last process has gone
        for path, _, _ in os.walk(folder, topdown=False):
            os.rmdir(path)
    return not folder.exists()


def remove_abandoned_cgroups():
    for parent in _own_cgroups():
        for folder in parent.glob(f"{CGROUP_PREFIX}.*"):
            if not Path("/proc", folder.name.split(".")[1]).exists():
                _remove_cgroup(folder)


def _is_init(pid):
    return re.search(r"^NSpid:.*\t1$", Path("/proc", pid, "status").read_text(), re.MULTILINE)


class Machine:
    def __init__(self, name, address, shared_root, folder, engines=False):
        """With `engines`, the host can run containers, and the folder beside its own is its /mnt."""
        self.name, self.address, self._log = name, address, folder / "console.log"
        for part in ("upper", "work", "root"):
            (folder / part).mkdir(parents=True)
        units = folder / "upper/etc/systemd/system"
        units.mkdir(parents=True)
        (units / "etcd.service").symlink_to("/dev/null")  # the package's etcd waits until a test wants it
        options, environment = [], dict(os.environ)
        if engines:
            for unit in _ENGINE_UNITS:
                (units / unit).symlink_to("/dev/null")
            options = ["--system-call-filter=@keyring bpf", f"--bind-ro={folder.parent / 'mnt'}:/mnt"]
            for store in ("containers", "containerd", "docker"):  # their overlays cannot lie on ours
                (folder / store).mkdir()
                options.append(f"--bind={folder / store}:/var/lib/{store}")
            environment["SYSTEMD_NSPAWN_UNIFIED_HIERARCHY"] = "1"  # so the host sees no cgroup but its own
        (folder / "upper/etc/hostname").write_text(f"{name}\n")
        (folder / "upper/etc/hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        self._cgroups = [parent / f"{CGROUP_PREFIX}.{os.getpid()}.{name}" for parent in _own_cgroups()]
        for cgroup in self._cgroups:
            cgroup.mkdir()
        join = "".join(f"echo $$ > '{cgroup}/cgroup.procs' && " for cgroup in self._cgroups)
        contain = "setpriv --pdeathsig KILL unshare --mount --pid --fork --kill-child --mount-proc"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    "sh",
                    "-c",
                    f'{join} exec {contain} sh -c "$@"',
                    "sh",
                    _BOOT,
                    "sh",
                    shared_root,
                    folder,
                    name,
                    *options,
                ],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_for_boot(self):
        self._init = wait_for(self._find_init, f"the start of {self.name}")
        try:
            wait_for(lambda: self.ok("systemctl is-active multi-user.target"), f"the boot of {self.name}")
        except LiftError as error:
            error.add_note(f"{self._enter('systemctl list-jobs')}\n{self._log.read_text()}")
            raise
        self.run(f"ip address add {self.address}/24 dev host0; ip link set host0 up")

    def _find_init(self):
        assert self._process.poll() is None, self._log.read_text()
        # Init's children begin in its scope too, and are listed before it once process ids wrap around.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a child or its cgroup has ended
            for listing in (one for own in self._cgroups for one in own.glob("**/init.scope/cgroup.procs")):
                return next(filter(_is_init, listing.read_text().split()), None)
        return None

    def _enter(self, script, stdin=b""):
        command = ["nsenter", f"--target={self._init}", "--all", "--root", "--wd", "sh", "-ec", script]
        environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        return subprocess.run(command, input=stdin, capture_output=True, env=environment, timeout=120)

    def ok(self, script):
        return self._enter(script).returncode == 0

    def run(self, script, stdin=b""):
        """Runs as root from the console, as it were: not through SSH, and not through the product."""
        done = self._enter(script, stdin)
        assert done.returncode == 0, f"{self.name}: {script}\n{done.stdout.decode()}{done.stderr.decode()}"
        return done.stdout.decode().strip()

    def put(self, path, content, owner="root:root", mode="644"):
        user, group = owner.split(":")
        data = content.encode() if isinstance(content, str) else content
        self.run(f"install -D -o {user} -g {group} -m {mode} /dev/stdin '{path}'", data)

    def destroy(self):
        self._process.kill()
        self._process.wait()
        for cgroup in self._cgroups:
            wait_for(lambda cgroup=cgroup: _remove_cgroup(cgroup), f"the end of {self.name}")
