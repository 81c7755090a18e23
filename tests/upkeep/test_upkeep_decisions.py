"""The decisions of defrag and remove-member."""

from contextlib import nullcontext

import pytest
from hypothesis import given, settings, strategies

from etcdlift.base import Refused, Release
from etcdlift.cluster.topology import HostFacts, certain_entry
from etcdlift.etcd.gates import defragments_safely
from etcdlift.etcd.limits import roomy_quota
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.membership.client_urls import Departure
from etcdlift.operations.membership.cluster_file import without_host
from etcdlift.operations.membership.leave import is_needed_to_vote, require_quorum_after
from etcdlift.operations.upkeep.defrag import read_request
from etcdlift.operations.upkeep.defrag_member import Space, parse_size
from etcdlift.spec.hosts import HostSpec
from etcdlift.spec.schedules import Schedules

MIB = 1 << 20


def member(number, name="", learner=False):
    address = f"https://192.0.2.{number}"
    return ListedMember(
        number, name, (f"{address}:2380",), (f"{address}:2379", "http://localhost:2379"), learner
    )


def test_only_releases_with_every_fix_defragment_themselves_safely():
    releases = [
        "3.1.20",
        "3.3.27",
        "3.4.37",
        "3.4.38",
        "3.5.0",
        "3.5.22",
        "3.5.23",
        "3.6.4",
        "3.6.5",
        "3.7.0",
    ]
    safe = [release for release in releases if defragments_safely(Release.parse(release))]
    assert safe == ["3.4.38", "3.5.23", "3.6.5", "3.7.0"]


@pytest.mark.parametrize(
    ("size", "free", "quota", "due"),
    [
        (1000, 450, 2048, True),
        (1000, 440, 2048, False),
        (100, 90, 2048, False),  # too little to be worth it
        (100, 90, 128, True),
        (1000, None, 2048, False),
        (2040, 300, 2048, True),  # it would otherwise stop taking writes
        (2040, 10, 2048, False),
    ],
)
def test_a_schedule_takes_a_member_that_wastes_enough(size, free, quota, due):
    space = Space(size * MIB, free and free * MIB, quota * MIB)
    assert (space.wastes(45) or space.is_full_of_waste) == due


def test_a_scheduled_defrag_has_a_threshold_and_keeps_the_history():
    from etcdlift.flows.catalog import schedules_of

    assert schedules_of(Schedules(defrag="24h"))["defrag"].parameters == {"above": 45, "approved": True}


@settings(derandomize=True, database=None, deadline=None)
@given(strategies.integers(1, 1 << 40))
def test_the_quota_on_offer_can_be_typed_and_leaves_room(size):
    assert 1.5 * size <= parse_size(roomy_quota(size)) + 1 <= max(3 * size, MIB) + 1


@pytest.mark.parametrize(
    "asked",
    [(False, size, None) for size in ("0", "-1", "big", "4GiB x", "1,5GB", "4XB", "9" * 40, "99PiB")]
    + [(False, None, 0), (False, None, 100), (True, None, 45), (False, "4GiB", 45)],
)
def test_a_senseless_request_is_refused(asked):
    with pytest.raises(Refused):
        read_request(*asked)


@pytest.mark.parametrize(
    ("voters", "healthy_others", "allowed", "must_vote"),
    [
        (3, 2, True, False),
        (3, 1, False, True),
        (2, 1, True, True),
        (4, 2, True, True),
        (5, 3, True, False),
        (5, 2, False, True),
    ],
)
def test_quorum_is_judged_for_the_members_that_stay(voters, healthy_others, allowed, must_vote):
    listed = [*map(member, range(voters)), member(9, learner=True)]
    with nullcontext() if allowed else pytest.raises(Refused, match="would be healthy"):
        require_quorum_after("a", listed, listed[0], healthy_others)
    assert is_needed_to_vote(listed, healthy_others) == must_vote


@pytest.mark.parametrize(
    ("unclaimed", "others_address", "found"),
    [
        ([member(7, "a"), member(1, "x")], "192.0.2.2", 7),
        ([member(1, "x"), member(2, "y")], "192.0.2.2", 1),
        ([member(2, "y")], "192.0.2.2", None),
        ([member(1, "b")], "192.0.2.1", None),
        ([], "192.0.2.2", None),
        ([member(7, "x")], "192.0.2.2", "in doubt"),
        ([member(1, "x")], "192.0.2.1", "in doubt"),
    ],
)
def test_a_dead_hosts_member_is_never_guessed(unclaimed, others_address, found):
    host, other = HostSpec(name="a", address="192.0.2.1"), HostSpec(name="b", address=others_address)
    with pytest.raises(Refused, match="nothing shows") if found == "in doubt" else nullcontext():
        assert (
            getattr(certain_entry(HostFacts.of(host), unclaimed, [HostFacts.of(other)]), "id", None) == found
        )


@pytest.mark.parametrize(
    ("url", "client", "gone"),
    [
        ("https://192.0.2.1:2379", "m", True),
        ("https://A:2379", "m", True),
        ("https://alias:2379", "m", True),
        ("https://192.0.2.1:9999", "m", False),
        ("https://192.0.2.2:2379", "m", False),
        ("https://all:2379", "m", False),
        ("https://127.0.0.1:2379", "a", True),
        ("http://localhost:2379", "b", False),
        ("https://x:port", "m", False),
    ],
)
def test_only_urls_that_lead_to_the_leaver_alone_are_dropped(url, client, gone):
    addresses = {"alias": {"192.0.2.1"}, "all": {"192.0.2.1", "192.0.2.2"}}
    departure = Departure(["a"], member(1).client_urls, [member(2)])
    assert departure.is_gone(url, client, lambda name: addresses.get(name, set())) == gone
    assert departure.staying_urls == ["https://192.0.2.2:2379"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (
            "etcd:\n  hosts:\n  - a  # old\n  - name: b\n    address: x\n  # c\n  - c\n",
            "etcd:\n  hosts:\n  - a  # old\n  # c\n  - c\n",
        ),
        ("\ufeffetcd:\r\n  hosts:\r\n    - a\r\n    - b", "\ufeffetcd:\r\n  hosts:\r\n    - a\r\n"),
        ("etcd: {hosts: [a, b]}\nmasters: {hosts: [b]}\n", 'etcd: {hosts: ["a"]}\nmasters: {hosts: [b]}\n'),
    ],
)
def test_a_host_leaves_the_cluster_file_and_the_comments_stay(text, left):
    assert without_host(text, "file", "b") == left
