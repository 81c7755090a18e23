"""The Debian 12 root file systems that the test hosts share. Each is built once and cached."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

_BASE = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps"
PACKAGES = f"{_BASE},etcd-server,etcd-client"
# These hosts have no etcd outside their images.
WITH_ENGINES = f"{_BASE},runc,containerd,podman,netavark,docker.io,docker-registry,busybox-static,openssl"


def root_file_system(packages=PACKAGES):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "etcdlift"
    root = cache / f"bookworm-{hashlib.sha256(packages.encode()).hexdigest()[:8]}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(root.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            _build(root, packages)
    return root


def _build(root, packages):
    partial = root.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    command = ["debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", str(partial)]
    mirror = os.environ.get("ETCDLIFT_TEST_MIRROR")
    # In a mount namespace of its own, so that a killed build leaves no /proc mounted in the cache.
    done = subprocess.run(
        ["unshare", "--mount", *command, *([mirror] if mirror else [])], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"debootstrap failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    partial.rename(root)


if __name__ == "__main__":
    root_file_system()
    root_file_system(WITH_ENGINES)
