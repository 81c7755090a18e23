"""Whatever is wrong is found before anything changes, all at once and by name."""

import pytest

from etcdlift.lab.provision import write_certificate
from etcdlift.spec.formats import certificates
from tests.harness.certificates import lab_authority
from tests.harness.cluster_file import configure
from tests.harness.members import config_files
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(keys=10)


@pytest.fixture
def refused(lab, lift):
    def run(cluster):
        before = config_files(lab)
        ran = lift("upgrade", cluster, "--yes", expect=2)
        assert "Traceback" not in ran.err
        assert (config_files(lab), v3_store(lab)) == (before, {})
        assert not [*lab.folder.rglob("journal.json"), *lab.folder.rglob("etcdlift/lock")]
        return ran.err

    return run


def test_a_bad_cluster_file_is_refused(lab, refused):
    assert "did you mean 'strategy'" in refused(
        configure(lab, lab.folder / "bad.yaml", migration={"stratgy": "x"})
    )


def test_an_unknown_host_key_is_refused(lab, refused):
    known = lab.folder / "two-known"
    known.write_text("".join((lab.folder / "ssh/known_hosts").read_text().splitlines(True)[:2]))
    assert "etcd3: unknown host key" in refused(
        configure(lab, lab.folder / "c.yaml", ssh={"known_hosts": str(known)})
    )


def test_an_unhealthy_member_and_an_unreachable_host_are_refused(lab, lift, refused):
    host = lab.hosts[2]
    host.stop()
    assert "[health] etcd3: the member is unhealthy: its service etcd is not running" in refused(
        lab.cluster_file
    )
    assert [m["healthy"] for m in lift("status", lab.cluster_file, "--json", expect=3).json["members"]] == [
        True,
        True,
        False,
    ]
    host.power_off()
    assert "[ssh] etcd3: unreachable" in refused(lab.cluster_file)
    host.power_on()
    lab.wait_healthy()


def test_with_no_terminal_and_no_yes_the_plan_is_shown_and_refused(lab, lift):
    ran = lift("upgrade", lab.cluster_file, expect=2)
    assert "Move 10 keys to v3" in ran.err and "--yes" in ran.err
    assert v3_store(lab) == {}


def test_all_findings_come_at_once_and_only_some_can_be_waived(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=10, etcd_settings={"quota-backend-bytes": "2000000"})
    v2, tls = V2(lab), lab.hosts[0].etcd_config.parent
    v2.put("/large", "x" * 1_600_000)
    v2.put("/taken", "v2's")
    v2.put("/vault/.bad", "not base64!")
    lab.etcdctl("put", "/taken", "v3's")
    monkeypatch.setattr(certificates, "DEFAULT_DAYS", 2 / 24)
    authority = lab_authority(lab)
    write_certificate(tls / "peer", authority, "etcd1")
    prefixes = [{"prefix": "/vault", "policy": "transform", "transform": "vault"}]
    configure(lab, migration={"strategy": "rebuild", "prefixes": prefixes})

    def errors():
        findings = lift("preflight", lab.cluster_file, "--json", expect=2).json["findings"]
        return {finding["check"]: finding["message"] for finding in findings if finding["level"] == "error"}

    found = errors()
    assert set(found) == {"certificates", "quota", "value-size", "v3-conflicts", "transform", "strategy"}
    assert (
        "/large" in found["value-size"]
        and "/taken" in found["v3-conflicts"]
        and "/vault/.bad" in found["transform"]
    )
    configure(lab, waive=list(found))
    assert set(errors()) == set(found) - {"certificates", "quota"}
