"""`restore` onto hosts that have no etcd, and the certificates and keys that a backup holds for them."""

import io
import shutil
import socket
import stat
import tarfile

import pyrage
import pytest
from cryptography import x509

from etcdlift.base import Release
from etcdlift.lab.binaries import etcd_folder
from etcdlift.lab.provision import install_programs
from etcdlift.operations.restore.programs import closest
from tests.harness.cluster_file import editing
from tests.harness.lost_site import encrypt_backups, lose_site, reinstall
from tests.harness.members import running
from tests.harness.stores import V2, content, equal_v3, revision


@pytest.mark.parametrize(
    ("wanted", "offered", "chosen"),
    [
        ("3.4.16", "3.4.16 3.4.30", "3.4.16"),
        ("3.4.16", "3.4.3 3.4.30 3.5.9", "3.4.30"),
        ("3.5.1", "3.5.1 3.5.9", "3.5.9"),
        ("3.5.1", "3.5.1", None),
        ("3.4.16", "3.3.25 3.5.9", None),
    ],
)
def test_the_release_for_empty_hosts(wanted, offered, chosen):
    found = closest(Release.parse(wanted), set(map(Release.parse, offered.split())))
    assert (found and str(found)) == chosen


def tls_files(host):
    found = host.etcd_config.parent.rglob("*")
    return {path: path.read_bytes() for path in found if path.suffix in (".crt", ".key")}


def files_with_keys(*folders):
    found = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in found if b"PRIVATE KEY" in path.read_bytes()]


def encrypting(lab, monkeypatch):
    for name, value in encrypt_backups(lab).items():
        monkeypatch.setenv(name, value)


def stores(lab):
    return V2(lab).store(), {key: kv["value"] for key, kv in equal_v3(lab).items()}


@pytest.mark.slow
def test_a_lost_site_comes_back_from_an_encrypted_backup_alone(make_lab, killer):
    lab = make_lab(keys=20)
    env = encrypt_backups(lab)
    lab.etcdctl("put", "/in/v3", "x")
    backup = killer.run("backup", lab.cluster_file).json["backup"]["id"]
    before, keys, last = stores(lab), [tls_files(host) for host in lab.hosts], revision(lab)
    identity = pyrage.x25519.Identity.from_str((lab.folder / "identity").read_text())
    sealed = (lab.folder / "store/lab" / backup / "keys.tar.age").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(sealed, [identity]))) as archive:
        assert f"etcd1{lab.hosts[0].etcd_config.parent}/ca/ca.key" in archive.getnames()
    lose_site(lab)

    restore = ("restore", lab.cluster_file, "latest", "--yes")
    assert "[programs]" in killer.run(*restore, env=env, expect=2).err
    assert not any(host.etcd_config.parent.exists() for host in lab.hosts)
    lab.offer("3.2")
    killer.kill(*restore, env=env, at=("install-etcd", 2, "during"))
    assert files_with_keys(lab.folder / "state", lab.folder / "store") == []
    killer.kill(*restore, env=env, at=("swap-data", 1, "after"))
    done = killer.run(*restore, env=env)
    assert "PRIVATE KEY" not in done.err and files_with_keys(lab.folder / "state") == []
    assert stores(lab) == before and revision(lab) > last
    assert len({repr(content(lab, host)) for host in lab.hosts}) == 1
    for host, then in zip(lab.hosts, keys, strict=True):
        assert tls_files(host) == {
            path: pem for path, pem in then.items() if path.match("*/etcd/*.*") or path.suffix == ".key"
        }
        assert {stat.S_IMODE(path.stat().st_mode) for path in tls_files(host) if path.suffix == ".key"} == {
            0o600
        }
    killer.run("health", lab.cluster_file)
    assert [entry["owner"] for entry in killer.run("backup", lab.cluster_file, "--list").json["backups"]] == [
        "this"
    ]
    assert "no earlier data" in killer.run("rollback", lab.cluster_file, "--yes", env=env, expect=2).err


@pytest.mark.slow
def test_a_host_with_a_new_name_and_address_gets_new_certificates(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, spare=1, etcd="3.5", keys=20)
    encrypting(lab, monkeypatch)
    lab.offer("3.5")
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    before = V2(lab).store()
    lose_site(lab)
    (new,) = lab.spares
    with editing(lab) as document:
        document["etcd"]["hosts"] = document["etcd"].pop("new_hosts")
        document["etcd"]["hosts"][0]["peer_url"] = f"https://127.0.0.2:{new.peer_port}"
    assert backup in lift("restore", lab.cluster_file, "latest", "--yes", expect=2).err

    lift("restore", lab.cluster_file, backup, "--yes")
    assert V2(lab, new).store() == before
    assert f"https://127.0.0.2:{new.peer_port}" in lab.etcdctl("member", "list", host=new)
    peer = x509.load_pem_x509_certificate((new.etcd_config.parent / "peer.crt").read_bytes())
    names = peer.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert "127.0.0.2" in map(str, names.get_values_for_type(x509.IPAddress))
    assert (new.etcd_config.parent / "ca/ca.key").exists() and not lab.hosts[0].etcd_config.parent.exists()


@pytest.mark.slow
def test_a_lost_site_gets_the_increments_too(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=0)
    encrypting(lab, monkeypatch)
    lab.offer("3.2")
    lab.etcdctl("put", "/first", "x")
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    lab.etcdctl("put", "/second", "x")
    lift("backup", lab.cluster_file, "--incremental")
    lose_site(lab)
    assert lift("restore", lab.cluster_file, "latest", "--yes", "--json").json["restored"] == f"{backup}@3"
    assert set(equal_v3(lab)) == {"/first", "/second"}


@pytest.mark.slow
def test_an_empty_host_takes_programs_and_certificates_from_the_others(make_lab, killer):
    lab = make_lab(keys=20)
    killer.run("backup", lab.cluster_file)
    assert files_with_keys(lab.folder / "state") == [] and not list(lab.folder.glob("state/**/keys.tar*"))
    before, releases = stores(lab), running(lab)
    lab.etcdctl("put", "/later", "x")
    reinstall(lab.hosts[1])
    restore = ("restore", lab.cluster_file, "latest", "--yes")
    killer.kill(*restore, at=("stage-data", 1, "after"))
    killer.run("rollback", lab.cluster_file, "--yes", expect=None)  # it cannot end with a healthy etcd2
    assert not lab.hosts[1].etcd_config.exists() and lab.etcdctl("get", "/later") == "/later\nx\n"

    killer.kill(*restore, at=("stage-data", 1, "before"))
    installed = lab.hosts[1].etcd_config.read_text()
    corrected = installed + "ETCD_QUOTA_BACKEND_BYTES=900000000\n"
    lab.hosts[1].etcd_config.write_text(corrected)
    assert "replace-member" in killer.run(*restore).err
    assert lab.hosts[1].etcd_config.read_text() == corrected
    assert (stores(lab), running(lab)) == (before, releases)
    lab.hosts[1].etcd_config.write_text(installed)
    assert "earlier data" in killer.run("rollback", lab.cluster_file, "--yes", expect=2).err


@pytest.mark.slow
def test_hosts_that_are_not_fit_to_be_installed(make_lab, lift, tmp_path):
    def refusal(backup="latest"):
        said = lift("restore", lab.cluster_file, backup, "--yes", expect=2).err
        assert not host.binary.exists() and not host.etcd_config.exists()
        return " ".join(said.split())

    lab = make_lab(members=1, keys=20)
    (host,) = lab.hosts
    lab.offer("3.2")
    lift("backup", lab.cluster_file)
    lab.etcdctl("snapshot", "save", str(tmp_path / "plain.db"))
    before, keys = stores(lab), tls_files(host)
    host.stop()
    shutil.move(host.data_dir, tmp_path / "data")
    reinstall(host)
    assert "only an encrypted one has certificates" in refusal()
    assert "only a backup with a member's settings" in refusal(tmp_path / "plain.db")
    for path, pem in keys.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pem)
    with socket.create_server(("127.0.0.1", host.peer_port)):
        assert "something listens" in refusal()
    shutil.move(tmp_path / "data", host.data_dir)
    assert "not empty either" in refusal()
    shutil.move(host.data_dir, tmp_path / "data")

    host.etcd_config.write_text("ETCD_NAME=default\nETCD_LISTEN_CLIENT_URLS=" + host.client_url + "\n")
    install_programs(etcd_folder("3.2"), host.binary.parent)  # as a package does, with that config
    lift("restore", lab.cluster_file, "latest", "--yes")
    assert stores(lab) == before and tls_files(host) == keys


@pytest.mark.slow
def test_a_rollback_starts_the_clients_although_one_host_was_empty_before_the_restore(make_lab, killer):
    lab = make_lab(keys=5, tls=False, profile="openshift", writer_rate=2)
    killer.run("backup", lab.cluster_file)
    reinstall(lab.hosts[1])
    killer.kill("restore", lab.cluster_file, "latest", "--yes", at=("stop-etcd", 1, "after"))
    said = killer.run("rollback", lab.cluster_file, "--yes", expect=1).err
    assert all(host.pid("origin-master-api") for host in lab.hosts), said
    assert not lab.hosts[1].etcd_config.exists(), said
    assert "replace-member" in said


@pytest.mark.slow
def test_a_rollback_leaves_the_config_of_a_host_that_has_its_old_disk_again(make_lab, killer, tmp_path):
    lab = make_lab(keys=5, tls=False)
    host = lab.hosts[1]
    killer.run("backup", lab.cluster_file)
    host.stop()
    config = host.etcd_config.read_text()
    shutil.copytree(host.data_dir, tmp_path / "data")
    reinstall(host)
    killer.kill("restore", lab.cluster_file, "latest", "--yes", at=("stage-data", 1, "after"))
    shutil.copytree(tmp_path / "data", host.data_dir, dirs_exist_ok=True)
    host.etcd_config.write_text(config)
    host.start()
    lab.wait_healthy()
    killer.run("rollback", lab.cluster_file, "--yes")
    assert host.etcd_config.read_text() == config and host.pid()
