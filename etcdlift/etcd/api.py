"""The v2 and v3 APIs of one etcd, through SSH."""

from etcdlift.etcd.route import Route
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3


class Api:
    def __init__(self, route: Route, http_route: Route | None = None) -> None:
        """`http_route` is for an etcd that serves HTTP on another URL than gRPC."""
        self._routes = {route, http_route or route}
        self.url = route.url
        self.v2 = V2(http_route or route)
        self.v3 = V3(route)

    def close(self) -> None:
        self.v2.close()
        self.v3.close()
        for route in self._routes:
            route.tunnel.close()
