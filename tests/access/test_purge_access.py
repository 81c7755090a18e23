"""After a purge, v2's access must be as before, apart from the users that the purge was asked to remove."""

import pytest

from etcdlift.operations.repair.purge import Purge
from tests.harness.cluster_file import configure

pytestmark = pytest.mark.slow


def test_a_purge_excuses_only_the_users_that_it_has_removed(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=0, tls=False)
    cluster = configure(lab)
    lab.etcdctl("mkdir", "/empty", api=2)
    lab.etcdctl("user", "add", "app:secret", api=2)
    purge = Purge.run

    def purge_while_someone_removes_the_user(*arguments, **options):
        lab.etcdctl("user", "remove", "app", api=2)
        return purge(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Purge, "run", purge_while_someone_removes_the_user)
        assert "these v2 users are removed: app" in lift("purge-v2", cluster, "--yes", expect=1).err

    lab.etcdctl("user", "add", "app:secret", api=2)
    lift("purge-v2", cluster, "--yes", "--users")
    assert not lab.get_json("/v2/auth/users")["users"]


def test_a_rebuild_and_its_purge_keep_the_users_of_v2(make_lab, lift):
    lab = make_lab(members=1, keys=3, tls=False)
    cluster = configure(lab)
    lab.etcdctl("user", "add", "app:secret", api=2)
    lift("upgrade", cluster, "--yes", "--strategy", "rebuild", "--purge-v2")
    assert [user["user"] for user in lab.get_json("/v2/auth/users")["users"]] == ["app"]
