"""The closing sees what went wrong during a run, whatever the flow."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.damage import damage_v3

pytestmark = pytest.mark.slow


def frozen_after_restarts(killer, lab):
    return killer.freeze("restart", configure(lab), "--yes", at=["restart-etcd", len(lab.hosts), "after"])


def test_a_run_during_which_access_changed_does_not_succeed(make_lab, killer):
    lab = make_lab(keys=0, tls=False, members=1)
    lab.etcdctl("user", "add", "app:secret")
    frozen = frozen_after_restarts(killer, lab)
    lab.etcdctl("user", "delete", "app")
    assert "v3 users are removed: app" in frozen.go_on().wait(expect=1).err


def test_a_run_during_which_a_member_was_damaged_does_not_succeed(make_lab, killer):
    lab = make_lab(keys=0, tls=False)
    lab.etcdctl("put", "/key", "the-true-value")
    frozen = frozen_after_restarts(killer, lab)
    damage_v3(lab, lab.hosts[0], "the-true-value", "the-evil-value")
    assert f"replace-member CLUSTER {lab.hosts[0].name}" in frozen.go_on().wait(expect=1).err


def test_a_purge_is_no_excuse_for_a_change_of_access(make_lab, killer):
    lab = make_lab(keys=3, tls=False, members=1)
    lab.etcdctl("user", "add", "app:secret")
    cluster = configure(lab, waive=["polled"])
    killer.run("upgrade", cluster, "--yes")
    frozen = killer.freeze("purge-v2", cluster, "--yes", at=["purge-v2", 1, "after"])
    lab.etcdctl("user", "delete", "app")
    assert "v3 users are removed: app" in frozen.go_on().wait(expect=1).err
