import pytest

from etcdlift.cluster.access import read_access, require_login
from etcdlift.etcd.access import Access, Auth, access_changes, opens_cluster
from etcdlift.etcd.route import Denied
from tests.harness.engine import open_cluster

OFF = Auth()
ON = Auth(enabled=True, users={"root": ["root"], "app": ["app"]}, roles={"app": ["read /app/*"]})
UNLISTED = Auth(enabled=True, users=None, roles=None)
TURNED_OFF = "auth is turned off, which opens every key to clients that give no user"


def with_guest(*permissions):
    return Access(v2=Auth(enabled=True, roles={"guest": list(permissions)}))


@pytest.mark.parametrize(
    ("before", "after", "changes", "opens"),
    [
        (Access(v3=ON, v2=ON), Access(v3=ON, v2=ON), [], False),
        (Access(v3=ON, v2=ON), Access(v3=UNLISTED), [], False),
        (Access(v3=UNLISTED), Access(), [f"v3 {TURNED_OFF}"], True),
        (Access(v2=UNLISTED), Access(v2=OFF), [f"v2 {TURNED_OFF}"], True),
        (
            Access(),
            Access(v3=ON),
            ["v3 auth is turned on", "these v3 users are added: app, root", "these v3 roles are added: app"],
            False,
        ),
        (
            Access(v3=ON),
            Access(v3=Auth(enabled=True, users={"app": ["root"]}, roles=ON.roles)),
            [
                "these v3 users are removed: root",
                "the v3 user app loses the roles: app",
                "the v3 user app gains the roles: root",
            ],
            False,
        ),
        (with_guest(), with_guest("read /*"), ["the v2 role guest gains the permissions: read /*"], True),
        (with_guest("read /*"), with_guest(), ["the v2 role guest loses the permissions: read /*"], False),
    ],
)
def test_each_change_of_access_is_put_in_words(before, after, changes, opens):
    assert access_changes(before, after) == changes
    assert opens_cluster(before, after) == opens


@pytest.mark.slow
@pytest.mark.parametrize("etcd", ["3.1", "3.2", "3.5"])
def test_users_and_roles_are_read_as_far_as_the_login_may(make_lab, monkeypatch, etcd):
    lab = make_lab(etcd=etcd, members=1, tls=False, keys=0)

    def look(read):
        with open_cluster(lab.cluster_file) as cluster:
            return read(cluster.members[0])

    assert look(read_access) == Access(v3=OFF, v2=OFF)
    for line in (
        "user add root:secret",
        "role add root",
        "user grant-role root root",
        "user add app:other",
        "role add app",
        "role grant-permission app read /app/ /app0",
        "user grant-role app app",
        "auth enable",
    ):
        lab.etcdctl(*line.split())
    assert look(read_access) == Access(v3=UNLISTED, v2=OFF)
    with pytest.raises(Denied):
        look(require_login)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    assert look(read_access) == Access(v3=ON, v2=OFF)
    look(require_login)
