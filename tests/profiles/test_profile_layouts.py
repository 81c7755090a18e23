"""Profiles whose application is not run here: their key layout goes through a real upgrade."""

import base64

import pytest

from tests.harness.applications import add_client
from tests.harness.cluster_file import set_section
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow

VAULT = 'storage "etcd" {\n  address = "URL"\n  etcd_api = "v2"\n}\n'


def test_vault_finds_its_keyring_after_the_move(make_lab, lift):
    lab = make_lab(members=1, tls=False, profile="vault", keys=10)
    set_section(lab, migration={"quiet_period": 0.3})
    (config := lab.folder / "vault.hcl").write_text(text := VAULT.replace("URL", lab.hosts[0].client_url))
    add_client(lab, "vault", "exec sleep 9999", config)
    lift("upgrade", lab.cluster_file, "--yes")

    in_v2, in_v3 = {entry.key: entry.value for entry in lab.seeded()}, v3_store(lab)
    assert in_v3["/vault/core/keyring"]["value"] == base64.b64decode(in_v2["/vault/core/.keyring"])
    assert "/vault/logical/.dotted/.profile" in in_v3
    assert len(in_v3) == len(in_v2) - 1 and not any("_lock" in key for key in in_v3)
    assert config.read_text() == text.replace('"v2"', '"v3"')


@pytest.mark.parametrize("profile", ["flannel", "coredns"])
def test_records_keep_their_names_values_and_mortality(make_lab, lift, profile):
    lab = make_lab(members=1, tls=False, profile=profile, keys=15)
    set_section(lab, migration={"quiet_period": 0.3})
    lift("upgrade", lab.cluster_file, "--yes")
    assert {key: (kv["value"].decode(), bool(kv.get("lease", 0))) for key, kv in v3_store(lab).items()} == {
        entry.key: (entry.value, bool(entry.ttl)) for entry in lab.seeded()
    }


def test_an_expiring_dns_record_with_no_ttl_field_is_refused_until_that_is_waived(make_lab, lift):
    lab = make_lab(members=1, tls=False, profile="coredns", keys=0)
    V2(lab).put("/skydns/test/lasting", '{"host": "192.0.2.1"}')
    V2(lab).put("/skydns/test/expiring", '{"host": "192.0.2.2"}', ttl=600)
    findings = lift("preflight", lab.cluster_file, "--json", expect=2).json["findings"]
    (error,) = [finding for finding in findings if finding["level"] == "error"]
    assert error["check"] == "coredns-ttl"
    assert "/skydns/test/expiring" in error["message"] and "lasting" not in error["message"]
    set_section(lab, waive=["coredns-ttl"])
    lift("preflight", lab.cluster_file)
