"""Divides v2 into the prefixes that applications are likely to own, and guesses those from their layout."""

from collections.abc import Iterable, Mapping

from etcdlift.names import ancestors, outermost

# A directory that holds two of an application's names is taken for its root.
_LAYOUTS = {
    "Patroni": {"config", "initialize", "leader", "members", "optime"},
    "Kubernetes": {"masterleases", "minions", "namespaces", "pods", "ranges", "serviceaccounts"},
    "OpenShift": {"buildconfigs", "deploymentconfigs", "imagestreams", "oauth", "routes", "useridentities"},
    "flannel": {"config", "subnets"},
    "Vault": {"core", "logical", "sys"},
    "Stolon": {"clusterdata", "keepers", "sentinel-leader", "sentinels"},
}
_USUAL_PREFIXES = {
    "/registry": "Kubernetes",
    "/kubernetes.io": "Kubernetes",
    "/openshift.io": "OpenShift",
    "/coreos.com/network": "flannel",
    "/coreos.com/updateengine": "locksmith",
    "/_coreos.com/fleet": "fleet",
    "/skydns": "SkyDNS or CoreDNS",
    "/vault": "Vault",
    "/calico": "Calico",
    "/docker": "Docker",
    "/traefik": "Traefik",
    "/vulcand": "vulcand",
}
_NAMESPACES = {"/service", "/coreos.com", "/_coreos.com"}  # each name in one is another client's
_MOST_DIRECTORIES = 50_000  # beyond these, prefixes are divided less finely
_TELLING = frozenset[str]().union(*_LAYOUTS.values())


def telling_names(paths: Iterable[str]) -> dict[str, set[str]]:
    """Returns, by directory, the names in it that may tell of an application."""
    found: dict[str, set[str]] = {}
    for path in paths:
        directory, _, name = path.rpartition("/")
        if name in _TELLING and directory and (directory in found or len(found) < _MOST_DIRECTORIES):
            found.setdefault(directory, set()).add(name)
    return found


class Prefixes:
    def __init__(self, directories: Mapping[str, set[str]], given: Iterable[str]) -> None:
        """`directories` comes from `telling_names`. `given` are the prefixes that the operator knows."""
        found: dict[str, str] = {}
        for path, names in directories.items():
            application, own = max(_LAYOUTS.items(), key=lambda layout: len(layout[1] & names))
            if len(own & names) > 1:
                found[path] = application
        roots = outermost(set(found))
        self._applications = _USUAL_PREFIXES | {path: found[path] for path in roots}
        self._roots = roots | {prefix for prefix in given if prefix != "/" and "*" not in prefix}
        self._divided = {above for root in self._roots for above in ancestors(root)} | _NAMESPACES | {"/"}

    def is_divided(self, path: str) -> bool:
        """Returns whether this is a directory above other prefixes."""
        return path in self._divided

    def of(self, path: str) -> str:
        """Returns the innermost known root at or above the path, or else the outermost part that has none."""
        root = None
        end = 0
        while end >= 0:
            end = path.find("/", end + 1)
            part = path if end < 0 else path[:end]
            root = part if part in self._roots else root
            if part not in self._divided:
                break
        return root or part

    def application(self, prefix: str) -> str | None:
        return next(filter(None, map(self._applications.get, [prefix, *reversed(ancestors(prefix))])), None)
