"""The words in which an upgrade sums up."""

from etcdlift.operations.upgrade.conclusion import UpgradeResult


def test_releases_are_ordered_as_numbers():
    result = UpgradeResult()
    result.conclude(["3.5.16", "3.5.9"], set(), changed=True)
    assert result.release == "3.5.16"
    assert "etcd 3.5.9 and 3.5.16" in result.summary
