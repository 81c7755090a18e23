"""After the cut-over a migrated key is its client's, and so is the end of its lease."""

import json

import pytest

from tests.harness.cluster_file import configure
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def test_a_lease_that_a_client_has_revoked_is_no_mismatch(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    configure(lab)
    V2(lab).put("/lasting", "x")
    V2(lab).send("PUT", "/session", value="x", ttl=3600)
    lift("upgrade", lab.cluster_file, "--yes")
    (session,) = json.loads(lab.etcdctl("get", "/session", "-w", "json"))["kvs"]
    lab.etcdctl("lease", "revoke", f"{session['lease']:x}")
    lift("verify", lab.cluster_file)
    lift("purge-v2", lab.cluster_file, "--yes")
