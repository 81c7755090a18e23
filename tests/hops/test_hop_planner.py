import itertools

import pytest

from etcdlift.base import Refused, Release
from etcdlift.etcd import gates
from etcdlift.operations.versions.planner import Situation, Target, plan

LATEST = {1: "3.1.20", 2: "3.2.32", 3: "3.3.27", 4: "3.4.38", 5: "3.5.32", 6: "3.6.13", 7: "3.7.1"}
EARLY = {1: "3.1.12", 2: "3.2.21", 3: "3.3.15", 4: "3.4.16", 5: "3.5.16", 6: "3.6.5", 7: "3.7.0"}
EVERYTHING = " ".join([*LATEST.values(), *EARLY.values()])
PAIRS = list(itertools.product(range(1, 8), repeat=2))


def hops(running, to, offered=EVERYTHING, **facts):
    releases = [Release.parse(text) for text in running.split()]
    situation = Situation(dict(zip("abc", itertools.cycle(releases))), **facts)
    return plan(situation, Target.parse(to) if to else None, {Release.parse(r) for r in offered.split()})


def way(*args, **facts):
    return " ".join(str(hop.release) for hop in hops(*args, **facts))


def refusal(*args, **facts):
    with pytest.raises(Refused) as caught:
        hops(*args, **facts)
    return str(caught.value)


@pytest.mark.parametrize(("start", "end"), [pair for pair in PAIRS if pair[0] <= pair[1]])
def test_every_pair_goes_through_the_newest_patch_of_each_minor(start, end):
    patch_first = start == end or start in (5, 6)
    expected = [LATEST[minor] for minor in range(start if patch_first else start + 1, end + 1)]
    found = hops(EARLY[start], f"3.{end}")
    assert [str(hop.release) for hop in found] == expected
    assert [str(hop.source) for hop in found] == [EARLY[start], *expected[:-1]]
    assert all(hop.hosts == ("a", "b", "c") for hop in found)
    assert sum(hop.raises_cluster_version for hop in found) == end - start


@pytest.mark.parametrize(("start", "end"), [pair for pair in PAIRS if pair[0] > pair[1]])
def test_every_way_down_is_refused_with_a_way_back(start, end):
    text = refusal(EARLY[start], f"3.{end}")
    assert "no longer start: undo that upgrade with `etcdlift rollback --keep-writes`, or restore" in text
    assert ("downgrade by hand" in text) == (start >= 5)


@pytest.mark.parametrize(("start", "end"), [pair for pair in PAIRS if pair[0] <= pair[1]])
def test_planning_again_after_any_member_gives_the_rest_of_the_same_way(start, end):
    def moves(running):
        return [
            (host, hop.release) for hop in hops(" ".join(running.values()), f"3.{end}") for host in hop.hosts
        ]

    running = dict.fromkeys("abc", EARLY[start])
    whole = moves(running)
    for done, (host, release) in enumerate(whole, 1):
        running[host] = str(release)
        assert moves(running) == whole[done:]


@pytest.mark.parametrize(
    ("running", "to", "offered", "facts", "expected"),
    [
        ("3.3.15", "3.4.16", EVERYTHING, {}, "3.4.16"),
        ("3.3.15", " v3.4.16 ", EVERYTHING, {}, "3.4.16"),
        ("3.2.21", "3.4", "3.3.20 3.3.21 3.4.7 3.4.8", {}, "3.3.20 3.4.7"),
        ("3.3.21", "3.4", "3.4.16", {}, "3.4.16"),
        ("3.3.15", "3.4", "3.4.9 3.4.10", {}, "3.4.10"),
        ("3.4.16", "3.4.16", "", {}, ""),
        ("3.4.16", "3.4", "", {}, ""),
        ("3.4.23", "3.4", "3.4.16", {}, ""),
        ("3.4.16", None, EVERYTHING, {}, ""),
        ("3.4.16 3.4.23", None, EVERYTHING, {}, ""),
        ("3.4.16 3.4.23", "3.4", "3.4.23", {}, "3.4.23"),
        ("3.3.15 3.4.16", None, EVERYTHING, {}, "3.4.16"),
        ("3.3.15 3.4.16", None, "3.4.38", {}, "3.4.38"),
        ("3.3.15 3.4.16", "3.5", EVERYTHING, {}, "3.4.38 3.5.32"),
        ("3.5.16 3.6.13", None, EVERYTHING, {}, "3.5.32 3.6.13"),
        ("3.5.1", "3.5", EVERYTHING, {}, "3.5.32"),
        ("3.5.32", "3.7", EVERYTHING, {}, "3.6.13 3.7.1"),
        ("3.6.11", "3.7", EVERYTHING, {}, "3.7.1"),
        ("3.2.21", "3.3", EVERYTHING, {"auth": True}, "3.2.32 3.3.27"),
        ("3.2.31", "3.3", EVERYTHING, {"auth": True}, "3.3.27"),
        ("3.2.21", "3.3", EVERYTHING, {"auth": True, "waived": ["auth-leases"]}, "3.3.27"),
        ("3.1.12", "3.2", "3.2.21", {"auth": True}, "3.2.21"),
        ("3.3.15", "3.4", EVERYTHING, {"auth": True}, "3.4.38"),
        ("3.4.16 3.5.16", None, EVERYTHING, {"auth": True}, "3.5.16"),
        ("3.5.32", "3.6", EVERYTHING, {"auth": True}, "3.6.13"),
    ],
)
def test_the_way(running, to, offered, facts, expected):
    assert way(running, to, offered, **facts) == expected


@pytest.mark.parametrize(
    ("running", "to", "offered", "facts", "expected"),
    [
        ("3.0.17", "3.4", EVERYTHING, {}, "one member at a time, to 3.1; write one v3 key"),
        ("2.3.8", "3.4", EVERYTHING, {}, "to 3.0 (not 3.0.0), then 3.1"),
        ("2.1.3", None, "", {}, "to 2.2, then 2.3, then 3.0 (not 3.0.0), then 3.1"),
        ("3.0.17 3.1.12", None, EVERYTHING, {}, "a: etcd 3.0.17 is older than 3.1"),
        ("3.8.0", None, "", {}, "newer than 3.7"),
        ("3.5.16", "3.8", EVERYTHING, {}, "no further"),
        ("3.5.16", "4.0", EVERYTHING, {}, "no further"),
        ("3.2.21 3.4.16", "3.4", EVERYTHING, {}, "more than one minor apart"),
        ("3.4.23", "3.4.16", EVERYTHING, {}, "3.4.16 is older than 3.4.23"),
        ("3.3.15 3.4.16", "3.3", EVERYTHING, {}, "etcdlift rollback"),
        ("3.2.21", "3.3.21", "3.3.21", {}, "etcd 3.3.21 can panic as it starts"),
        ("3.4.7", "3.4.8", "3.4.8", {}, "etcd 3.4.8 can panic as it starts"),
        ("3.2.21", "3.4", "3.3.21 3.4.16", {}, "3.3.21 (refused: it can panic"),
        ("3.3.15", "3.5", "3.4.8 3.5.16", {}, "3.4.8 (refused: it can panic"),
        ("3.4.16", "3.5.0", "3.5.0", {}, "lose committed writes"),
        ("3.4.16", "3.5.2", "3.5.2", {}, "lose committed writes"),
        ("3.4.16", "3.5", "3.5.1", {}, "3.5.1 (refused: it can lose committed writes"),
        ("3.1.12", "3.3", "3.2.0 3.3.15", {}, "3.2.0 (refused: it corrupts its index"),
        ("3.2.21", "3.4", "3.4.16", {}, "needs etcd 3.3, and `binaries` offers 3.4.16"),
        ("3.3.15", "3.4", "", {}, "offers none"),
        ("3.3.15", "3.4.23", EVERYTHING, {}, "needs etcd 3.4.23,"),
        ("3.3.15 3.4.23", None, "3.4.16", {}, "needs etcd 3.4.23 or a later 3.4"),
        ("3.2.21", "3.3", "3.2.30 3.3.15", {"auth": True}, "waive `auth-leases`"),
        ("3.1.12", "3.3", "3.2.21 3.3.15", {"auth": True}, "needs etcd 3.2.31 or a later 3.2"),
        ("3.4.16", "3.5", EVERYTHING, {"auth": True}, "while auth is on"),
        ("3.1.12", "3.7", EVERYTHING, {"auth": True, "waived": ["auth-leases"]}, "while auth is on"),
        ("3.5.16", "3.6", "3.5.31 3.6.13", {}, "needs etcd 3.5.32 or a later 3.5"),
        ("3.4.16", "3.6", "3.5.16 3.6.13", {}, "needs etcd 3.5.32 or a later 3.5"),
        ("3.6.5", "3.7", "3.6.10 3.7.1", {}, "needs etcd 3.6.11 or a later 3.6"),
        ("3.3.15", "3.6", EVERYTHING, {"v2_stays": True}, "no v2 API"),
        ("3.5.32", "3.7", EVERYTHING, {"v2_stored": True}, "run `etcdlift purge-v2`; then go `--to 3.7`"),
    ],
)
def test_each_gate_refuses_and_says_why(running, to, offered, facts, expected):
    assert expected in refusal(running, to, offered, **facts)


@pytest.mark.parametrize(
    ("minor", "to", "facts"),
    [("3.5", "3.6", {"v2_stays": True}), ("3.5", "3.6", {"v2_stored": True}), ("3.4", "3.5", {"auth": True})],
)
def test_advice_leads_to_the_last_possible_minor_only_from_below(minor, to, facts):
    assert f"go `--to {minor}`" in refusal("3.3.15", to, **facts)
    assert f"`--to {minor}`" not in refusal(f"{minor}.16", to, **facts)


@pytest.mark.parametrize("text", ["", "3", "latest", "3.5.x", "3.6.0-rc.1", "3.4.16.1", "3,4", "\u0663.4"])
def test_a_target_that_is_not_a_version_is_refused(text):
    with pytest.raises(Refused, match="is not a target"):
        Target.parse(text)


def test_a_mixed_cluster_moves_only_the_members_left_behind():
    (hop,) = hops("3.3.15 3.4.16 3.3.15", None)
    assert (hop.hosts, hop.reason) == (("a", "c"), "finishes a cluster that was left mixed")


@pytest.mark.parametrize(
    ("facts", "kept"),
    [
        ({"v2_served": True, "v2_stays": True}, True),
        ({"v2_served": True, "v2_stored": True}, True),
        ({"v2_served": True}, False),
        ({"v2_served": False, "v2_stored": True}, False),
    ],
)
def test_the_v2_api_is_kept_while_it_is_needed_and_never_opened(facts, kept):
    assert [hop.keep_v2 for hop in hops("3.3.15", "3.5", **facts)] == [kept, kept]


@pytest.mark.parametrize(
    ("release", "fixes"),
    [
        ("3.1.20", ["3.2.28", "3.2.29", "3.3.21", "3.4.22", "3.4.32", "3.4.38"]),
        ("3.3.17", ["3.3.18", "3.3.19", "3.3.21", "3.4.22", "3.4.32", "3.4.38"]),
        ("3.3.19", ["3.3.21", "3.4.22", "3.4.32", "3.4.38"]),
        ("3.4.22", ["3.4.32", "3.4.38"]),
        ("3.4.38", []),
        ("3.5.5", ["3.5.6", "3.5.14", "3.5.23"]),
        ("3.5.16", ["3.5.23"]),
        ("3.6.3", ["3.6.5", "3.6.4"]),
        ("3.6.4", ["3.6.5"]),
        ("3.7.0", []),
    ],
)
def test_known_defects_name_the_release_that_ends_them(release, fixes):
    assert [text.split("until ")[1][:-1] for text in gates.defects(Release.parse(release))] == fixes


def test_only_some_patches_demand_private_directories_or_refuse_those_of_v2_auth():
    releases = [Release(3, minor, patch) for minor in range(1, 8) for patch in range(50)]
    private, v2_auth = (
        " ".join(map(str, filter(gate, releases)))
        for gate in (gates.demands_private_directories, gates.refuses_v2_auth_directories)
    )
    assert (private, v2_auth) == ("3.3.23 3.3.24 3.4.10 3.4.11 3.4.12", "3.6.0 3.6.1 3.6.2")


def test_hops_past_3_5_say_that_they_were_never_run():
    said = ["never been run" in " ".join(hop.warnings) for hop in hops("3.4.16", "3.7")]
    assert said == [False, True, True]


def test_leaving_a_corrupting_release_or_mixing_under_auth_is_warned_of():
    assert "3.5.1, which runs now, can lose" in hops("3.5.1", "3.5")[0].warnings[0]
    assert "auth is on" in hops("3.4.16 3.5.32", None, auth=True)[0].warnings[0]


def test_with_a_purge_on_the_way_v2_is_served_until_3_6():
    facts = {"v2_served": True, "v2_stored": True}
    assert "add --purge-v2" in refusal("3.3.15", "3.7", **facts)
    found = hops("3.3.15", "3.7", purges=True, **facts)
    assert [(hop.minor, hop.keep_v2) for hop in found] == [
        ("3.4", True),
        ("3.5", True),
        ("3.6", False),
        ("3.7", False),
    ]
    assert "stays on v2" in refusal("3.3.15", "3.7", purges=True, v2_stays=True, **facts)
