"""A lab on 3.6 or later."""

import pytest

from etcdlift.base import Refused
from tests.harness.releases import later_releases
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("keys", "size"), [(400, 128), (5, 1 << 20)])
def test_a_lab_on_the_newest_release_has_its_keys_in_v3(make_lab, keys, size):
    lab = make_lab(members=1, etcd=later_releases()[-1], keys=keys, value_size=size)
    stored = v3_store(lab).values()
    seeded = [entry for entry in lab.seeded() if entry.value is not None]
    assert len(stored) == len(seeded) >= keys
    assert sum("lease" in key for key in stored) == sum(bool(entry.ttl) for entry in seeded)


def test_openshift_is_refused_on_the_newest_release(make_lab):
    with pytest.raises(Refused, match="begin on v2"):
        make_lab(members=1, etcd=later_releases()[-1], profile="openshift")
