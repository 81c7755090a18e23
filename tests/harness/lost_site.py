"""Makes lab hosts as empty as a reinstall would, and the control machine as new."""

import shutil

import pyrage

from etcdlift.spec.credentials import IDENTITY_VARIABLE
from tests.harness.cluster_file import configure


def reinstall(host):
    """Leaves sshd and the service manager, whose service for etcd has nothing to run."""
    host.stop()
    for folder in (host.etcd_config.parent, host.data_dir, host.state_dir):
        shutil.rmtree(folder, ignore_errors=True)
    for name in ("etcd", "etcdctl", "etcdutl"):
        host.binary.with_name(name).unlink(missing_ok=True)


def lose_site(lab):
    """Leaves the cluster file and the backup store."""
    for host in lab.hosts:
        reinstall(host)
    shutil.rmtree(lab.folder / "state", ignore_errors=True)


def encrypt_backups(lab):
    """Sends encrypted backups to a store of their own. Returns the environment that opens them."""
    identity = pyrage.x25519.Identity.generate()
    (lab.folder / "identity").write_text(str(identity))
    configure(lab, backup={"url": str(lab.folder / "store"), "recipients": [str(identity.to_public())]})
    return {IDENTITY_VARIABLE: str(lab.folder / "identity")}
