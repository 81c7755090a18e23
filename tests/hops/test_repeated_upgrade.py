import pytest

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd


@pytest.mark.parametrize("state", ["started", "done"])
@pytest.mark.parametrize("recorded", [{}, {"new_release": "3.3.10"}])
def test_a_repeat_keeps_the_way_back_and_installs_the_release_now_chosen(state, recorded):
    data = {"backup": "first", "old_release": "3.2.21", "files": {"a": {"/conf": False}}} | recorded
    stored = {"kind": "upgrade-etcd", "host": "a", "key": "3.3", "state": state, "data": data}
    change = RunRecord(flow="upgrade", changes=[stored]).find(UpgradeEtcd, "a", "3.3")
    files = {"a": {"/conf": True, "/unit": True}}

    change.complete_from(UpgradeEtcd(backup="later", old_release="3.3.10", new_release="3.3.15", files=files))

    assert (change.backup, change.old_release, change.new_release) == ("first", "3.2.21", "3.3.15")
    assert change.files == {"a": {"/conf": False, "/unit": True}}
