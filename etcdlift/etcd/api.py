"""Both of one etcd's APIs, over one tunnel."""

from etcdlift.etcd.route import Route
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3


class Api:
    def __init__(self, route: Route) -> None:
        self._route = route
        self.v2 = V2(route)
        self.v3 = V3(route)

    def close(self) -> None:
        self.v2.close()
        self.v3.close()
        self._route.tunnel.close()
