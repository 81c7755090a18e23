"""Which host has which member, and which members a majority outvotes."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.cluster.difference import key_differences
from etcdlift.cluster.topology import HostFacts, match_hosts, stray_problems, unlisted_problem
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.v2_listing import node_fingerprints, path_from_json

MEMBERS = [ListedMember(n, f"m{n}", (f"https://m{n}.example:2380",)) for n in (1, 2)]
A = HostFacts("a", member_id=1)


@pytest.mark.parametrize(
    ("hosts", "causes"),
    [
        ([A, HostFacts("b", member_id=2)], []),
        ([A], ["the member m2 (2, https://m2.example:2380) is on no listed host"]),
        (
            [A, HostFacts("b", member_id=2), HostFacts("c", member_id=255)],
            ["c is no member of this cluster (its etcd has the id ff)"],
        ),
        ([A, HostFacts("b", member_id=1)], ["a and b are the same member", "the member m2"]),
        # A host whose etcd does not answer is known by its config, its name or its address.
        ([A, HostFacts("b", etcd_name="x", peer_urls=["https://m2.example:2380"])], []),
        ([A, HostFacts("b", etcd_name="m2")], []),
        ([A, HostFacts("b", {"m2.example"}, etcd_name="default")], []),
        ([A, HostFacts("b")], []),
        ([A, HostFacts("b", etcd_name="other")], ["b is no member", "the member m2"]),
        # One under `etcd.new_hosts` may well be empty, so it needs a sure sign.
        ([A, HostFacts("b", {"m2.example"}, is_new=True)], ["b is no member", "the member m2"]),
        ([A, HostFacts("m2", is_new=True)], []),
        ([HostFacts("unreachable"), A, HostFacts("b", etcd_name="m2")], ["unreachable is no member"]),
    ],
)
def test_hosts_against_members(hosts, causes):
    matched = match_hosts(hosts, MEMBERS)
    unlisted = [unlisted_problem(entry) for entry in MEMBERS if entry not in matched.values()]
    for message, cause in zip(stray_problems(hosts, matched) + unlisted, causes, strict=True):
        assert cause in message


@pytest.mark.parametrize(
    ("keys", "size", "outvoted"),
    [
        (["xxx"], 3, ""),
        (["Oxx"], 3, "a"),
        (["xxO", "xxx"], 3, "c"),
        (["Oxx", "xOx"], 3, "ab"),
        (["xyz"], 3, "abc"),
        (["xO"], 3, "ab"),
        (["xxO"], 5, "abc"),
        (["OxOxx"], 5, "ac"),
    ],
)
def test_a_member_is_outvoted_unless_a_majority_shares_each_of_its_keys(keys, size, outvoted):
    found = key_differences("v3", "abcde"[: len(keys[0])], ((f"/{n}", held) for n, held in enumerate(keys)))
    assert {host for difference in found for host in difference.outvoted(size)} == set(outvoted)


class Trickle(io.BytesIO):
    def read(self, size=-1):
        return super().read(7)


TRICKY = st.sampled_from(['{"key":"', '","ttl":5', "\\", '"', "é"]) | st.text(max_size=5)


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(TRICKY, TRICKY, min_size=1))
def test_a_nodes_fingerprint_covers_its_value_and_not_the_seconds_that_it_has_left(values):
    def fingerprints(values, ttl, stream=io.BytesIO):
        nodes = [{"key": f"/{k}", "value": v, "expiration": "2030", "ttl": ttl} for k, v in values.items()]
        text = json.dumps({"action": "get", "node": {"dir": True, "nodes": nodes}}, separators=(",", ":"))
        return list(node_fingerprints(stream(text.encode())))

    found = fingerprints(values, 100)
    assert [path_from_json(path) for path, _ in found] == [f"/{key}" for key in values]
    assert found == fingerprints(values, 99, Trickle)
    assert set(found).isdisjoint(fingerprints({key: value + "0" for key, value in values.items()}, 100))
