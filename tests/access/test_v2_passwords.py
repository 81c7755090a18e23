"""v2 hashes the password of every request, so one is given only where it is needed, and by few at once."""

import pytest

from etcdlift.base import each
from etcdlift.etcd import v2 as v2_api
from etcdlift.etcd.route import Denied
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster

pytestmark = pytest.mark.slow


class Logins:
    """Counts the requests that carry a password, and the most that waited for their answer at once."""

    def __init__(self, monkeypatch):
        self.waiting = set()
        self.counts = []
        send = v2_api._Connection.request
        receive = v2_api._Connection.getresponse

        def request(connection, method, target, body, headers):
            if "Authorization" in headers:
                self.waiting.add(connection)
                self.counts.append(len(self.waiting))
            send(connection, method, target, body, headers)

        def getresponse(connection):
            response = receive(connection)
            self.waiting.discard(connection)
            return response

        monkeypatch.setattr(v2_api._Connection, "request", request)
        monkeypatch.setattr(v2_api._Connection, "getresponse", getresponse)


def test_a_password_is_given_only_for_keys_that_the_guest_may_not_touch(make_lab, monkeypatch):
    lab = make_lab(members=1, keys=0, tls=False)
    lab.etcdctl("user", "add", ROOT, api=2)
    lab.etcdctl("auth", "enable", api=2)
    lab.etcdctl("--username", ROOT, "role", "revoke", "guest", "--path", "/*", "--rw", api=2)
    lab.etcdctl("--username", ROOT, "role", "grant", "guest", "--path", "/open/*", "--rw", api=2)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    with open_cluster(configure(lab)) as cluster:
        v2 = cluster.members[0].api.v2
        assert v2.auth_enabled()
        logins = Logins(monkeypatch)
        index = v2.index()
        logins.counts.clear()

        v2.put("/open/key", value="x")
        assert v2.get("/open/key").value == "x"
        assert v2.delete("/open/key", prevValue="x")
        assert not logins.counts

        each(lambda number: v2.put(f"/closed/{number}", value="x"), range(20), 32)
        assert len(logins.counts) == 20
        assert max(logins.counts) <= 8
        assert v2.index() == index + 22  # a request that the guest was denied has written nothing

        reads = v2.reads
        assert v2.get("/closed/0").value == "x"
        assert v2.reads == reads + 1

    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "wrong")
    with open_cluster(lab.cluster_file) as cluster:
        v2 = cluster.members[0].api.v2
        assert v2.auth_enabled()
        with pytest.raises(Denied):
            v2.get("/open/key")
