"""The manual's walk-through for OpenShift 3, on a lab of three hosts."""

import pytest

from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.stores import V2
from tests.harness.walkthrough import Walkthrough

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_it_can_be_followed(make_lab, lift):
    lab = make_lab(profile="openshift", writer_rate=2)
    walk = Walkthrough("OpenShift 3", lift)
    (written,) = walk.files
    file = configure(lab, profile=written["profile"])

    assert "--keep-writes` returns to v2" in walk.next(file, "v2-usage", "plan").out
    assert "The clients are on v3 since" in walk.next(file, "rehearse", "upgrade", "verify", "status").out
    await_writes(lab, 3)

    walk.next(file, "rollback")
    await_writes(lab, 2)
    assert {write.key for write in lab.writes()} <= set(V2(lab).store())

    walk.next(file, "upgrade", "purge-v2")
    assert_writes_kept(lab)
    assert {value for value, _ in V2(lab).store().values()} == {FENCE} and not walk.left
