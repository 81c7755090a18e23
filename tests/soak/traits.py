"""The traits of a site, which of them cannot go together, and how a seed draws them."""

import itertools
import os
from dataclasses import dataclass, fields, replace
from functools import cache

from etcdlift.lab.binaries import etcd_folder, release_in

FETCHED = ("3.1", "3.2", "3.3", "3.4", "3.5")  # the releases that the lab can fetch
NEIGHBOURS = ("fast v2 writer", "slow v2 writer", "v3 user with leases", "watcher", "compactor")
_WITHOUT_V2 = ("3.6", "3.7")
_SHARE_WITHOUT_V2 = 0.6  # of the sites that such a release can run
_API_SERVERS = ("openshift", "kubernetes")
_V3_AUTH = ("v3", "both")


@dataclass(frozen=True)
class Site:
    release: str = "3.2"
    members: int = 3
    spare: int = 0
    profile: str = "generic"  # "patroni" and "kubernetes" run the real application
    embedded: bool = False
    data: str = "v2"  # "v2 and v3": others have keys in v3. "v3": the application is there already
    waves: bool = False  # a second listed application, whose prefix has the policy `leave`
    keep_json: bool = False
    jump: bool = False
    tls: str = ""
    ca_file: bool = False  # the old `ca-file` demands certificates, and not `client-cert-auth`
    auth: str = ""  # "" for none, "v2", "v3" or "both"
    runtime: str = "supervisor"
    wal: str = ""
    snapshot_count: int = 500
    quota_mb: int = 0
    odd_keys: bool = False
    hooks: str = ""  # "" for none, "working", or "failing" now and then
    neighbours: tuple = ()  # each name in NEIGHBOURS is a trait of its own

    def __str__(self):
        return ", ".join(f"{f.name} {value}" for f in fields(self) if (value := getattr(self, f.name)))


def _percent(true):
    return {False: 100 - true, True: true}


# Each trait's values with their weights, in the order in which they are drawn.
_WEIGHTS = {
    "profile": {"generic": 44, "openshift": 31, "patroni": 20, "kubernetes": 5},
    "members": {1: 55, 3: 42, 5: 3},
    "embedded": _percent(20),
    "release": dict.fromkeys(FETCHED, 1),
    "data": {"v2": 66, "v2 and v3": 16, "v3": 18},
    "tls": {"": 40, "ordinary": 36, "expiring": 14, "no SAN": 10},
    "ca_file": _percent(50),
    "auth": {"": 60, "v2": 11, "v3": 12, "both": 17},
    "waves": _percent(20),
    "spare": {0: 85, 2: 15},
    "keep_json": _percent(50),
    "jump": _percent(25),
    "runtime": {"supervisor": 75, "commands": 25},
    "wal": {"": 64, "wal-dir": 9, "link": 9, "alias": 9, "mount point": 9},
    "snapshot_count": dict.fromkeys((20, 100, 500, 2000), 1),
    "quota_mb": {0: 50, 8: 25, 64: 25},
    "odd_keys": _percent(50),
    **dict.fromkeys(NEIGHBOURS, _percent(18)),
    "hooks": {"": 60, "working": 12, "failing": 28},
}

# What etcd or the application itself cannot run: a site that has one of the values of each trait named.
IMPOSSIBLE = (
    ({"embedded": [True], "profile": ["generic", "patroni", "kubernetes"]}, "only OpenShift embeds etcd"),
    ({"embedded": [True], "members": [3, 5]}, "an embedded etcd takes no peers"),
    ({"embedded": [True], "release": [*FETCHED[2:], *_WITHOUT_V2]}, "no OpenShift embeds 3.3 or later"),
    ({"embedded": [True], "ca_file": [True]}, "a master's config has one way to name etcd's CA"),
    ({"embedded": [True], "wal": ["wal-dir", "alias"]}, "a master's config cannot name a WAL folder"),
    ({"ca_file": [True], "tls": [""]}, "`ca-file` is a setting of TLS"),
    ({"ca_file": [True], "release": ["3.4", "3.5", *_WITHOUT_V2]}, "3.4 has dropped `ca-file`"),
    (
        {"tls": ["no SAN"], "members": [3, 5], "release": ["3.5", *_WITHOUT_V2]},
        "from 3.5, a member refuses a peer whose certificate has no SAN",
    ),
    (
        {"profile": _API_SERVERS, "auth": _V3_AUTH, "tls": [""]},
        "an API server has no password, so it logs in to v3 by its certificate alone",
    ),
    (
        {"profile": _API_SERVERS, "auth": _V3_AUTH, "ca_file": [True]},
        "an API server logs in to v3 by its certificate, which takes `client-cert-auth`",
    ),
    (
        {"profile": _API_SERVERS, "auth": _V3_AUTH, "release": ["3.1"]},
        "an API server logs in to v3 by its certificate, which takes 3.2",
    ),
    (
        {"profile": ["patroni"], "auth": _V3_AUTH, "data": ["v3"], "release": ["3.1", "3.2"]},
        "Patroni cannot log in to v3 before 3.3",
    ),
    ({"release": _WITHOUT_V2, "data": ["v2", "v2 and v3"]}, "3.6 holds no v2 data"),
    ({"release": _WITHOUT_V2, "auth": ["v2", "both"]}, "3.6 has no v2 users"),
    *(
        ({"release": _WITHOUT_V2, client: [True]}, "3.6 serves no v2 client")
        for client in ("waves", "fast v2 writer", "slow v2 writer", "watcher")
    ),
)


@cache
def _later_folders():
    """Returns the folders that ETCDLIFT_TEST_LATER_ETCD names, by their minor."""
    named = filter(None, os.environ.get("ETCDLIFT_TEST_LATER_ETCD", "").split(":"))
    return {"{}.{}".format(*release_in(etcd_folder(folder)).series): folder for folder in named}


def releases():
    """Returns the minors on offer, ascending."""
    return tuple(sorted({*FETCHED, *_later_folders()}))


def source_of(release):
    """Returns what the lab takes for a minor. A named 3.5 is preferred, since only a late one reaches 3.6."""
    return _later_folders().get(release, release)


TRAITS = {name: tuple(weights) for name, weights in _WEIGHTS.items()} | {"release": releases()}


def values_of(site):
    return {name: name in site.neighbours if name in NEIGHBOURS else getattr(site, name) for name in TRAITS}


def site_with(values):
    """The reverse of `values_of`. A trait that is left out has its default."""
    own = {name: value for name, value in values.items() if name not in NEIGHBOURS}
    return Site(**own, neighbours=tuple(name for name in NEIGHBOURS if values.get(name)))


def _objection(values):
    """Returns why no site has these values, which may be those of some traits only."""
    for rule, reason in IMPOSSIBLE:
        if all(name in values and values[name] in ruled_out for name, ruled_out in rule.items()):
            return reason
    return ""


def why_impossible(site):
    return _objection(values_of(site))


def _can_be_completed(values, open_traits):
    if _objection(values):
        return False
    if not open_traits:
        return True
    name, *rest = open_traits
    return any(_can_be_completed(values | {name: value}, rest) for value in TRAITS[name])


def pairs_of(site):
    """Returns the site's pairs, each as ((trait, value), (trait, value)) in the order of TRAITS."""
    return set(itertools.combinations(values_of(site).items(), 2))


@cache
def possible_pairs():
    """Returns each pair that some possible site has."""
    ruled = [name for name in TRAITS if any(name in rule for rule, _ in IMPOSSIBLE)]
    found = set()
    for names in itertools.combinations(TRAITS, 2):
        open_traits = [name for name in ruled if name not in names]
        for values in itertools.product(*(TRAITS[name] for name in names)):
            pair = tuple(zip(names, values, strict=True))
            if _can_be_completed(dict(pair), open_traits):
                found.add(pair)
    return frozenset(found)


def draw(random):
    """Returns a possible site. Whether 3.6 and 3.7 are on offer changes nothing but its release."""
    values = {}
    for name, weights in _WEIGHTS.items():
        allowed = [value for value in weights if not _objection(values | {name: value})]
        values[name] = random.choices(allowed, [weights[value] for value in allowed])[0]
    site = site_with(values)
    later = replace(site, release=random.choice(_WITHOUT_V2))
    if random.random() < _SHARE_WITHOUT_V2 and later.release in releases() and not why_impossible(later):
        return later
    return site
