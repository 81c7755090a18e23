"""Requires that the hosts form one cluster of equal members, and reads its two stores."""

import time
from contextlib import suppress
from typing import NamedTuple

from tests.soak.judge_base import Guilty
from tests.soak.wire import NoAnswer


class Disagreement(NoAnswer):
    """The members differ in a way that may pass, as it does while one catches up."""


class View(NamedTuple):
    """What one running etcd says of its cluster."""

    cluster: int
    members: frozenset  # their ids
    has_quorum: bool


class Stores(NamedTuple):
    """Each key has a `value`. One that expires has `ends`, and in v3 `started`: when its lease last did."""

    keys: dict  # by API
    numbers: dict  # by API: the v2 index, which is 0 where v2 is off, and the v3 revision


def views(wire, urls):
    """Returns the view of each etcd that answers, by its URL."""
    found = {}
    for url in urls:
        with suppress(NoAnswer):
            listed = wire.call(url, "MemberList", timeout=3)
            members = frozenset(member.ID for member in listed.members)
            found[url] = View(listed.header.cluster_id, members, _has_quorum(wire, url))
    return found


def _has_quorum(wire, url):
    try:
        # Without a leader the read would only time out.
        return bool(wire.call(url, "Status", timeout=3).leader and wire.revision(url, timeout=3))
    except NoAnswer:
        return False


def require_one_cluster(seen, names):
    """`seen` has the views to compare, and `names` each URL's host."""
    groups = {}
    for url, view in seen.items():
        groups.setdefault((view.cluster, view.members), []).append(names[url])
    if len(groups) > 1:
        sides = [
            f"cluster {cluster:x} of {len(members)} runs on {', '.join(hosts)}"
            for (cluster, members), hosts in groups.items()
        ]
        raise Disagreement(f"the hosts are not one cluster: {'; '.join(sides)}")


def equal_stores(wire, urls, hidden, *, is_half_done):
    """Returns the stores of these members, which must be equal."""
    first, *others = urls
    v2, index = wire.v2_nodes(first, hidden)
    now = time.time()
    v3, revision = wire.v3_keys(first)
    for url in others:
        # A revision jump takes the members one by one, under an alarm.
        if not (is_half_done and has_alarm(wire, first)):
            _require_equal_v3(wire, url, first, v3, revision)
        own, own_index = wire.v2_nodes(url, hidden)
        if (index and own_index) or not is_half_done:  # v2 is turned on and off one by one too
            _require_equal_v2(f"{url} and {first}", own, v2, index)
    for node in v2.values():
        if "expiration" in node:  # `ttl` is left out once it is 0
            node["ends"] = now + node.get("ttl", 0)
    _add_lives(wire, first, v3)
    return Stores({2: v2, 3: v3}, {2: index, 3: revision})


def has_alarm(wire, url):
    return bool(wire.call(url, "Alarm").alarms)


def _require_equal_v3(wire, url, first, v3, revision):
    there = wire.revision(url)
    here = wire.revision(first)
    if not revision <= there <= here:
        raise Guilty(f"{url} and {first} differ in v3: their revisions are {there} and {here}")
    if wire.v3_keys(url, revision)[0] != v3:
        raise Guilty(f"{url} and {first} differ in v3 at revision {revision}")


def _require_equal_v2(pair, own, v2, index):
    """`own` was read after `v2`, so it may have later writes."""
    for key, node in own.items():
        if node["modifiedIndex"] <= index and node.get("value") != v2.get(key, {}).get("value"):
            raise Guilty(f"{pair} differ in v2 at {key!r}")
    for key, node in v2.items():
        if key not in own and "/items/" not in key and "expiration" not in node:  # those come and go
            raise Disagreement(f"{pair} differ in v2: the first lacks {key!r}")


def _add_lives(wire, url, v3):
    leased = [record for record in v3.values() if "lease" in record]
    lives = {lease: _life(wire, url, lease) for lease in {record["lease"] for record in leased}}
    for record in leased:
        record |= lives[record["lease"]]


def _life(wire, url, lease):
    asked = time.time()
    try:
        reply = wire.call(url, "LeaseTimeToLive", ID=lease)
    except NoAnswer as fault:
        if "lease not found" in str(fault):  # as 3.1 says of one that has ended
            return {"ends": time.time()}
        raise
    if reply.grantedTTL + 60 < reply.TTL:
        raise NoAnswer(f"{url}: no leader counts the leases down")
    # A slow answer must make no key seem early, and none seem late.
    started = time.time() + reply.TTL - reply.grantedTTL
    return {"ends": time.time() + reply.TTL, "lasts until": asked + reply.TTL, "started": started}
