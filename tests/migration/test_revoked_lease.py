"""After the cut-over a migrated key is its client's, and so is the end of its lease."""

import json

import pytest

from tests.harness.cluster_file import configure
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def end_lease_of(lab, key):
    (record,) = json.loads(lab.etcdctl("get", key, "-w", "json"))["kvs"]
    lab.etcdctl("lease", "revoke", f"{record['lease']:x}")


@pytest.fixture
def lab(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    configure(lab)
    V2(lab).put("/lasting", "x")
    return lab


def test_a_lease_that_a_client_has_revoked_is_no_mismatch(lab, lift):
    V2(lab).send("PUT", "/session", value="x", ttl=3600)
    lift("upgrade", lab.cluster_file, "--yes")
    end_lease_of(lab, "/session")
    lift("verify", lab.cluster_file)
    lift("purge-v2", lab.cluster_file, "--yes")


def test_keys_that_have_left_v3_while_v2_renews_their_directory_are_a_mismatch(lab, lift):
    V2(lab).send("PUT", "/folder", dir="true", ttl=3600)
    V2(lab).put("/folder/key", "x")
    lift("upgrade", lab.cluster_file, "--yes")
    V2(lab).send("PUT", "/folder", dir="true", ttl=7200, prevExist="true")
    end_lease_of(lab, "/folder/key")
    assert "/folder/key" in lift("verify", lab.cluster_file, "--json", expect=3).out
