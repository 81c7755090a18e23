"""`reattach-ttls` must not make a permanent OAuth token expire."""

import json
import math
import time
from datetime import UTC, datetime

import pytest

from tests.harness.cluster_file import configure
from tests.harness.stores import lease, v3_store


def token(created, **fields):
    stamp = datetime.fromtimestamp(created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return json.dumps({"kind": "OAuthAccessToken", "metadata": {"creationTimestamp": stamp}, **fields})


@pytest.mark.parametrize(
    ("value", "expiry"),
    [
        (token(1000, expiresIn=60), 1060),
        (token(1000, expiresIn=0), math.inf),
        (token(1000), math.inf),
        (token(1000, expiresIn=60, metadata=None), math.inf),
        (token(1000, expiresIn=60, kind="Secret"), None),
        ("k8s\0", None),
        ("[]", None),
    ],
)
def test_a_token_tells_its_own_expiry(value, expiry):
    from etcdlift.operations.repair.reattach import token_expiry

    assert token_expiry(value.encode()) == expiry


@pytest.mark.slow
def test_with_v2_emptied_only_a_token_that_says_so_expires(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    configure(lab, migration={"ttl_rules": [{"prefix": "/tokens", "ttl": 86400, "must_expire": False}]})
    created = int(time.time()) - 100
    lab.etcdctl("put", "/tokens/permanent", token(created))
    lab.etcdctl("put", "/tokens/mortal", token(created, expiresIn=290))
    lab.etcdctl("put", "/tokens/unreadable", stdin=b"k8s\0token")

    report = lift("reattach-ttls", lab.cluster_file, "--yes", "--json").json
    time.sleep(4)  # which the restart then adds to the lease
    lift("restart", lab.cluster_file, "--yes")

    store = v3_store(lab)
    assert [key for key, kv in store.items() if "lease" in kv] == ["/tokens/mortal"]
    _, earliest, latest = lease(lab, store["/tokens/mortal"]["lease"])
    assert earliest - 2 <= created + 290 <= latest
    assert report["unknown_life"] == ["/tokens/unreadable"]
