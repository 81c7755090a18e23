"""Host certificates on a real sshd. OpenSSH's own client must come to the same verdict."""

import base64
import subprocess
from contextlib import closing

import paramiko
import pytest

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.hosts.known_hosts import certificate_fault
from etcdlift.lab.binaries import openssh_program
from etcdlift.lab.lab import await_service
from etcdlift.spec.hosts import HostSpec

pytestmark = pytest.mark.slow
TRUSTED = "@cert-authority 127.0.0.* {ca}"
NAMED = "-h -n other,127.0.0.1"


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(members=1, keys=0, tls=False)


def keygen(*words):
    subprocess.run([openssh_program("ssh-keygen"), "-q", *words], check=True, capture_output=True)


def new_key(path, kind):
    keygen("-t", kind, "-N", "", "-C", "", "-f", path, *(["-b", "2048"] if kind == "rsa" else []))
    return path.with_suffix(".pub").read_text().strip()


def serve(host, key, certificate):
    """Restarts the host's sshd with this key and certificate."""
    config = host.root / "etc/ssh/sshd_config"
    usual, starts = config.read_text(), host.log("sshd").count("Server listening")
    own = [line for line in usual.splitlines() if not line.startswith(("HostKey", "HostCertificate"))]
    config.write_text("\n".join([*own, f"HostKey {key}", f"HostCertificate {certificate}", ""]))
    host.stop("sshd")
    host.start("sshd")
    await_service(host, "sshd", lambda host: host.log("sshd").count("Server listening") > starts)


@pytest.mark.parametrize(
    ("kind", "signing", "known", "refusal"),
    [
        ("ed25519", NAMED, TRUSTED, None),
        ("ecdsa", NAMED, "@cert-authority [127.0.0.1]:* {ca}", None),
        ("rsa", NAMED, TRUSTED, None),
        ("ed25519", NAMED, "[127.0.0.1]:* {other}\n@cert-authority * {ca}", None),
        ("ed25519", "-h -n other", "@cert-authority * {ca}\n[127.0.0.1]:* {key}", None),
        ("ed25519", "-h -n other", TRUSTED, "does not name 127.0.0.1"),
        ("ed25519", f"{NAMED} -V -2d:-1d", TRUSTED, "has expired"),
        ("ed25519", f"{NAMED} -V +1d:+2d", TRUSTED, "not yet valid"),
        ("ed25519", "-n 127.0.0.1", TRUSTED, "is a user's"),
        ("ed25519", f"{NAMED} -O critical:a=b", TRUSTED, "critical options"),
        ("rsa", f"{NAMED} -t ssh-rsa", TRUSTED, "SHA-1"),
        ("ed25519", NAMED, "@cert-authority * {other}", "another authority"),
        ("ed25519", NAMED, "@cert-authority *.example.com {ca}", "unknown host key"),
        ("ed25519", NAMED, "* {ca}", "has changed"),
        ("ed25519", NAMED, TRUSTED + "\n@revoked * {ca}", "unknown host key"),
        ("ed25519", NAMED, TRUSTED + "\n@revoked * {key}", "unknown host key"),
    ],
)
def test_a_certificate_is_trusted_where_ssh_trusts_it(
    lab, ssh_on_path, tmp_path, kind, signing, known, refusal
):
    keys = {name: new_key(tmp_path / name, kind) for name in ("ca", "key", "other")}
    keygen("-s", tmp_path / "ca", "-I", "test", *signing.split(), tmp_path / "key.pub")
    serve(lab.hosts[0], tmp_path / "key", tmp_path / "key-cert.pub")
    (file := tmp_path / "known").write_text(known.format(**keys) + "\n")

    config = str(lab.folder / "ssh/config")
    strict = ["-oStrictHostKeyChecking=yes", "-oBatchMode=yes", f"-oUserKnownHostsFile={file}"]
    ssh = subprocess.run(
        [openssh_program("ssh"), "-F", config, *strict, "etcd1", "true"], capture_output=True
    )
    assert (ssh.returncode == 0) == (refusal is None), ssh.stderr
    spec = HostSpec(name="etcd1", ssh={"config_file": config, "sudo": False, "known_hosts": str(file)})
    with closing(Host(spec, None)) as host:
        if refusal:
            with pytest.raises(Refused, match=refusal):
                host.run("true", "look")
        else:
            assert host.run("echo reached", "look").text == "reached"


@pytest.mark.parametrize(
    ("signing", "old", "new", "fault"),
    [
        (NAMED, b"", b"", None),
        ("-h", b"", b"", None),  # it names no host, so it is valid for all
        ("-h -n 127.0.0.2", b"127.0.0.2", b"127.0.0.1", "its certificate is damaged"),
    ],
)
def test_a_certificate_that_was_altered_is_not_trusted(tmp_path, signing, old, new, fault):
    authority = new_key(tmp_path / "ca", "ed25519").split()[1]
    new_key(tmp_path / "key", "ed25519")
    keygen("-s", tmp_path / "ca", "-I", "test", *signing.split(), tmp_path / "key.pub")
    blob = base64.b64decode((tmp_path / "key-cert.pub").read_text().split()[1]).replace(old, new)
    found = certificate_fault(paramiko.Ed25519Key(data=blob), "127.0.0.1", {authority})
    assert (found and found.partition(",")[0]) == fault
