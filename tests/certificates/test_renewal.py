"""`renew-certs` on real members: under a writer, after a kill, and once the certificates have expired."""

import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.lab.host import wait_for
from etcdlift.operations.certificates.plan import plan_renewal
from tests.harness.certificates import (
    CLIENT,
    certificate_of,
    install,
    issue,
    lab_ca,
    make_ca,
    restart_members,
    served_by,
)
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.interruptions import die
from tests.harness.members import pids
from tests.harness.stores import V2
from tests.harness.writers import writing_to_v2

STEMS = ("peer", "server")
NAMES = ["127.0.0.1", "localhost"]


def on_disk(lab):
    return [certificate_of(host, stem) for host in lab.hosts for stem in STEMS]


def served(lab):
    return [cert for host in lab.hosts for cert in served_by(lab, host)]


def tls_files(lab, suffix):
    paths = [host.etcd_config.parent / f"{stem}.{suffix}" for host in lab.hosts for stem in STEMS]
    return {path: path.read_bytes() for path in paths}


def owner_and_mode(path):
    return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode


def give_certificates(lab, days, ca=None):
    for host in lab.hosts:
        for stem in STEMS:
            install(host, stem, issue(ca or lab_ca(lab), host.name, NAMES, days=days))


@contextmanager
def losing_nothing(lab):
    """Requires that a majority always answers, and that every member ends with every acknowledged write."""
    fewest, done = [len(lab.hosts)], threading.Event()

    def watch():
        while not done.wait(0.05):
            down = [host for host in lab.hosts if not lab.get_json("/version", host)]
            still_down = [host for host in down if not lab.get_json("/version", host)]
            fewest.append(len(lab.hosts) - len(still_down))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with writing_to_v2(lab) as writer:
            yield
    finally:
        done.set()
        watcher.join()
    assert min(fewest) >= 2 and len(writer.acknowledged) > 10 and writer.longest_stall < 5
    for host in lab.hosts:
        nodes = V2(lab, host).send("GET", "/stranger", quorum="true")["node"]["nodes"]
        assert {node["key"] for node in nodes} >= {*writer.acknowledged}


@pytest.mark.live
def test_certificates_from_elsewhere_are_installed_with_their_keys_and_can_be_taken_back(
    make_lab, lift, tmp_path, monkeypatch
):
    lab = make_lab(members=1, keys=0)
    host, before = lab.hosts[0], (tls_files(lab, "crt"), tls_files(lab, "key"), served(lab), pids(lab))
    (folder := tmp_path / "made" / host.name).mkdir(parents=True)
    pair = issue(lab_ca(lab), host.name, [*NAMES, host.name, "new.example"])
    (folder / "peer.crt").write_bytes(pair.cert)
    (folder / "peer.key").write_bytes(pair.key)

    with monkeypatch.context() as patch:
        patch.setattr("etcdlift.operations.certificates.install.apply_edit", die)  # after the key
        lift("renew-certs", lab.cluster_file, "--from", folder.parent, "--yes", expect=1)
    assert tls_files(lab, "key") != before[1]
    lift("rollback", lab.cluster_file, "--yes")
    assert (tls_files(lab, "crt"), tls_files(lab, "key"), served(lab), pids(lab)) == before

    ran = lift("renew-certs", lab.cluster_file, "--from", folder.parent, "--yes", "--json")
    assert [(one["roles"], one["added"]) for one in ran.json["renewed"]] == [(["peer"], ["DNS:new.example"])]
    key = host.etcd_config.parent / "peer.key"
    assert (key.read_bytes(), key.stat().st_mode & 0o777) == (pair.key, 0o600)
    assert served(lab) == on_disk(lab) != before[2]
    secret = pair.key.decode().split("\n")[1]
    kept = [
        path.read_bytes()
        for top in (lab.folder / "state", host.state_dir)
        for path in top.rglob("*")
        if path.is_file()
    ]
    assert secret not in ran.out + ran.err and not any(secret.encode() in content for content in kept)


@pytest.mark.slow
def test_a_release_that_reloads_is_renewed_under_a_writer_with_no_restart(make_lab, killer, lift):
    lab = make_lab(etcd="3.2", keys=0)
    ours = lab.folder / "ours.crt", lab.folder / "ours.key"  # one file, which all hosts share
    pair = issue(lab_ca(lab), "root", usages=[CLIENT], days=0.5)
    for path, content in zip(ours, (pair.cert, pair.key), strict=True):
        path.write_bytes(content)
    configure(lab, etcd={"tls": {"cert": str(ours[0]), "key": str(ours[1])}})
    assert "`etcdlift renew-certs CLUSTER`" in lift("preflight", lab.cluster_file, "--json", expect=2).out
    odd = lab.hosts[1].etcd_config.parent / "server.crt"
    odd.chmod(0o640)
    if os.getuid() == 0:
        os.chown(odd, 1234, 5678)
    old, keys, running, owner = on_disk(lab), tls_files(lab, "key"), pids(lab), owner_and_mode(odd)

    with losing_nothing(lab):
        killer.kill(
            "renew-certs", lab.cluster_file, "--days", 400, "--yes", at=("replace-certificates", 2, "during")
        )
        result = lift("renew-certs", lab.cluster_file, "--yes", "--json").json
    assert (len(result["renewed"]), len(result["served"]), result["restarted"]) == (4, 6, [])
    assert (tls_files(lab, "key"), pids(lab), owner_and_mode(odd)) == (keys, running, owner)
    assert served(lab) == on_disk(lab)
    for was, now in zip(old, on_disk(lab), strict=True):
        assert now.subject == was.subject
        assert {e.oid: e for e in now.extensions} == {e.oid: e for e in was.extensions}
        assert (now.not_valid_after_utc - datetime.now(UTC)).days == 399
    assert ours[0].read_bytes() != pair.cert
    lift("preflight", lab.cluster_file)

    assert lift("renew-certs", lab.cluster_file, "--yes", "--json").json["renewed"] == []
    restart_members(lab)  # only new connections show that the peers accept each other


@pytest.mark.slow
def test_3_1_is_restarted_one_member_at_a_time_and_resumes_after_a_kill(make_lab, killer, lift):
    lab = make_lab(etcd="3.1", keys=0)
    old = on_disk(lab)
    with losing_nothing(lab):
        killer.kill("renew-certs", lab.cluster_file, "--yes", at=("replace-certificates", 2, "before"))
        assert served(lab) != old
        lift("rollback", lab.cluster_file, "--yes")
        assert served(lab) == on_disk(lab) == old
        killer.kill("renew-certs", lab.cluster_file, "--yes", at=("restart-for-certificates", 2, "during"))
        assert pids(lab).count(None) == 1
        lift("renew-certs", lab.cluster_file, "--yes")
    assert served(lab) == on_disk(lab)
    assert {*old}.isdisjoint(on_disk(lab))


def let_expire(lab):
    """Leaves members that run on expired certificates, and so have no quorum."""
    V2(lab).put("/kept", "x")
    give_certificates(lab, days=-1)
    for host in lab.hosts:
        host.stop()
    for host in lab.hosts:
        host.start()
    wait_for(
        lambda: all("certificate" in host.log().rpartition("etcd Version")[2] for host in lab.hosts),
        "rejections",
    )


@pytest.mark.slow
def test_expired_certificates_are_renewed_on_3_1_across_a_kill(make_lab, killer, lift):
    lab = make_lab(etcd="3.1", keys=0)
    let_expire(lab)
    killer.kill("renew-certs", lab.cluster_file, "--yes", at=("restart-after-expiry", 2, "during"))
    assert "old certificates have expired" in lift("rollback", lab.cluster_file, "--yes", expect=None).err
    lift("renew-certs", lab.cluster_file, "--yes")
    assert served(lab) == on_disk(lab)
    assert V2(lab).send("GET", "/kept", quorum="true")["node"]["value"] == "x"


@pytest.mark.slow
def test_expired_certificates_are_renewed_with_one_member_stopped_and_one_host_off(make_lab, lift):
    lab = make_lab(etcd="3.4", keys=0)
    first, stopped, off = lab.hosts
    let_expire(lab)
    stopped.stop()
    off.power_off()
    said = lift("preflight", lab.cluster_file, "--json", expect=2).json["findings"]
    assert all("`etcdlift renew-certs CLUSTER`" in one["advice"] for one in said if one["host"] == first.name)

    running = first.pid()
    failed = lift("renew-certs", lab.cluster_file, "--yes", "--json", expect=1).json
    assert failed["host"] == off.name and "the cluster has quorum" in failed["state"]
    assert first.pid() == running and lab.healthy(stopped)

    off.power_on()
    result = lift("renew-certs", lab.cluster_file, "--yes", "--json").json
    assert {one["host"] for one in result["renewed"]} == {off.name}
    assert served(lab) == on_disk(lab)


@pytest.mark.slow
def test_what_is_planned_depends_on_the_ca_and_its_key(make_lab):
    lab = make_lab(members=1, keys=0)
    folder = lab.hosts[0].etcd_config.parent

    def plan(**target):
        with open_run(lab.cluster_file) as run:
            run.record.target |= target
            return plan_renewal(run)

    def use(ca, days):
        (folder / "ca.crt").write_bytes(lab_ca(lab).cert + ca.cert)
        (lab.folder / "named.key").write_bytes(ca.key)
        give_certificates(lab, days, ca)

    assert not plan(if_due=True).members
    give_certificates(lab, days=20)
    assert len(plan(if_due=True).replacements) == 2

    use(make_ca("other"), days=20)
    with pytest.raises(Refused, match=r"key of the CA 'other' was found.*etcd\.ca_key.*--from FOLDER"):
        plan()
    configure(lab, etcd={"ca_key": str(lab.folder / "named.key")})
    assert len(plan().replacements) == 2

    use(make_ca("ending", days=10), days=2)
    renewal = plan()
    assert all(one.chain[0].expiry < datetime.now(UTC) + timedelta(days=10) for one in renewal.replacements)
    assert ["'ending' itself expires" in finding.message for finding in renewal.findings.all] == [True]
    for days, tense in ((10, "expires"), (-1, "expired")):
        use(make_ca("ending", days=days), days=20)
        with pytest.raises(Refused, match=f"the CA 'ending' itself {tense}.*does not rotate a CA"):
            plan()


@pytest.mark.slow
def test_a_renewal_is_repeated_only_for_another_life(make_lab, lift):
    lab = make_lab(members=1, keys=0)

    def renewed(*flags):
        return len(lift("renew-certs", lab.cluster_file, *flags, "--yes", "--json").json["renewed"])

    assert [renewed("--days", 1), renewed("--days", 1), renewed(), renewed()] == [2, 0, 2, 0]
    assert renewed("--days", 400) == 2


@pytest.mark.slow
def test_a_ca_near_its_end_fails_the_run_once_the_rest_is_renewed(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    folder = lab.hosts[0].etcd_config.parent
    ending = make_ca("ending", days=25)
    (folder / "ca.crt").write_bytes(lab_ca(lab).cert + ending.cert)
    (folder / "ca.key").write_bytes(ending.key)
    restart_members(lab)
    give_certificates(lab, 365, ending)
    said = lift("renew-certs", lab.cluster_file, "--if-due", "--yes", expect=2).err
    assert "the CA 'ending' itself expires" in said

    give_certificates(lab, 2, ending)
    said = lift("renew-certs", lab.cluster_file, "--if-due", "--yes", "--json", expect=1).json["error"]
    assert "the CA 'ending' itself expires" in said
    assert {(cert.not_valid_after_utc - datetime.now(UTC)).days for cert in on_disk(lab)} == {24}


@pytest.mark.slow
def test_a_file_from_elsewhere_that_fits_no_certificate_is_refused(make_lab, lift, tmp_path):
    lab = make_lab(members=1, keys=0)
    (folder := tmp_path / lab.hosts[0].name).mkdir()
    for name in ("peer", "sever", "ca"):
        pair = issue(lab_ca(lab), lab.hosts[0].name, [*NAMES, lab.hosts[0].name])
        (folder / f"{name}.crt").write_bytes(pair.cert)
        (folder / f"{name}.key").write_bytes(pair.key)
    said = lift("renew-certs", lab.cluster_file, "--from", tmp_path, "--yes", expect=2).err
    assert "[unused-certificates]" in said and "sever.crt" in said and "ca.crt" not in said


@pytest.mark.slow
def test_a_new_member_s_certificates_are_signed_where_the_ca_s_key_is(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, spare=2, keys=0)
    secret, seen, run = lab_ca(lab).key.splitlines()[1], [], Host.run

    def listening(*args, **options):
        seen.append(run(*args, **options))
        return seen[-1]

    monkeypatch.setattr(Host, "run", listening)
    lift("scale-up", lab.cluster_file, "--yes")
    assert any(b"BEGIN CERTIFICATE" in result.stdout for result in seen)
    assert not any(secret in result.stdout for result in seen)
    ca = x509.load_pem_x509_certificate(lab_ca(lab).cert)
    assert [cert.issuer for cert in served_by(lab, lab.spares[0])] == [ca.subject] * 2


@pytest.mark.slow
def test_another_cn_is_refused_only_where_it_could_name_a_user(make_lab, lift, tmp_path):
    lab = make_lab(members=1, etcd="3.4", keys=0)
    (folder := tmp_path / lab.hosts[0].name).mkdir()
    pair = issue(lab_ca(lab), "another", [*NAMES, lab.hosts[0].name])
    (folder / "peer.crt").write_bytes(pair.cert)
    (folder / "peer.key").write_bytes(pair.key)
    lab.etcdctl("user", "add", "someone:secret")
    command = ("renew-certs", lab.cluster_file, "--from", tmp_path, "--yes")
    assert "[certificate-users]" in lift(*command, expect=2).err
    lab.etcdctl("user", "delete", "someone")
    lift(*command)
