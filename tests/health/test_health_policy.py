from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import BadFile
from etcdlift.operations.health.history import Observation, advance, merge
from etcdlift.operations.health.manifest import policy_from
from etcdlift.operations.health.policy import choose, judge, most_unhealthy
from etcdlift.spec.health import HealthPolicy
from etcdlift.spec.load import load_cluster

SAMPLE = Path(__file__).parents[1] / "samples/health-check.yaml"
STATES = {
    "up": {"ready": "True", "running": True, "answers": True, "pid": 1},
    "unwell": {"ready": "False", "running": True, "answers": True, "pid": 1},
    "hung": {"ready": "False", "running": True, "pid": 1},
    "starting": {"ready": "False", "running": True, "pid": 2},
    "starting-again": {"ready": "False", "running": True, "pid": 3},
    "down": {"ready": "False"},
    "gone": {"ready": "Unknown"},
}


def passes(timeline, group="member", attempts=(), **policy):
    """The verdicts of the last pass. Each pass names the state of each target."""
    histories = {}
    for now, states in timeline.items():
        seen = [Observation(group, f"h{n}", **STATES[state]) for n, state in enumerate(states.split())]
        histories = {each.key: advance(histories.get(each.key), each, now) for each in seen}
        verdicts = judge(
            HealthPolicy(**policy),
            seen,
            histories,
            now,
            quorum=group != "member" or states.split().count("up") * 2 > len(seen),
        )
        if now in attempts:
            histories[seen[0].key] = histories[seen[0].key].attempted(now)
    return verdicts


@pytest.mark.parametrize(
    ("timeline", "policy", "due"),
    [
        ({0: "up"}, {}, None),
        ({0: "up", 10: "down", 20: "down"}, {}, 310),
        ({0: "down", 10: "up", 20: "down"}, {}, 320),
        ({0: "down", 10: "gone"}, {}, 310),
        ({0: "up", 10: "hung"}, {}, 310),
        ({0: "unwell"}, {}, 300),
        ({0: "starting", 50: "starting"}, {}, 600),
        ({0: "up", 10: "starting"}, {}, 610),
        ({0: "down", 1000: "starting"}, {}, 1600),
        ({0: "starting", 10: "down", 20: "starting-again"}, {}, 600),
        ({0: "starting", 10: "unwell"}, {}, 300),
        ({0: "up", 10: "gone", 20: "hung"}, {}, 320),
        ({0: "starting"}, {"nodeStartupTimeout": 0}, None),
        ({0: "down"}, {"nodeStartupTimeout": 0}, 300),
        ({0: "down"}, {"unhealthyConditions": [{"status": "Unknown", "timeout": 1}]}, None),
        ({0: "down"}, {"unhealthyConditions": [{"status": False, "timeout": t} for t in ("1m", "9s")]}, 9),
        ({9000: "down", 5: "down"}, {}, 305),  # the first pass ran on a machine whose clock is ahead
    ],
)
def test_a_target_counts_as_unhealthy_when_its_timeout_ends(timeline, policy, due):
    assert passes(timeline, **policy)[0].unhealthy_at == due


@pytest.mark.parametrize(
    ("before", "after", "policy", "chosen", "why"),
    [
        ("down up up", "down up up", {}, "h0", ""),
        ("up up up", "down up up", {}, None, ""),
        ("down down unwell", "down down unwell", {}, None, "no quorum"),
        ("down up up up up", "down down up up up", {}, "h0", ""),
        ("down up up up up", "down down up up up", {"maxUnhealthy": "39%"}, None, "2 of 5"),
        ("down up up", "down up up", {"maxUnhealthy": 0}, None, "maxUnhealthy is 0"),
        ("unwell down down", "unwell down down", {"maxUnhealthy": "100%"}, "h1", "lacks quorum"),
        ("gone down up up up", "gone down up up up", {}, "h1", "cannot be reached"),
        ("down down", "down down", {"group": "node"}, "h0", ""),
    ],
)
def test_at_most_one_target_is_chosen_and_the_rest_say_why_not(before, after, policy, chosen, why):
    verdicts = passes({0: before, 300: after}, **policy)
    assert (choose(verdicts) and choose(verdicts).observation.name) == chosen
    assert why in verdicts[0].held and bool(why) == bool(verdicts[0].held)


@pytest.mark.parametrize(
    ("now", "attempts", "why"),
    [(29, [10], "backing off"), (30, [10], ""), (69, [10, 30], "backing off"), (70, [10, 30], "")],
)
def test_attempts_back_off(now, attempts, why):
    timeline = dict.fromkeys([0, *attempts, now], "starting up up")
    verdict = passes(timeline, attempts=attempts, nodeStartupTimeout=10)[0]
    assert verdict.unhealthy and verdict.held.partition(" after")[0] == why


def test_a_start_up_timeout_shorter_than_a_real_start_does_not_remediate_for_ever():
    timeline = dict.fromkeys([0, 10, 30, 70, 9999], "starting up up")
    verdicts = passes(timeline, attempts=[10, 30, 70], nodeStartupTimeout=10)
    assert choose(verdicts) is None
    assert "nodeStartupTimeout (10s) may be too short" in verdicts[0].held
    recovered = timeline | {10_000: "up up up", 10_001: "down up up", 11_000: "down up up"}
    assert choose(passes(recovered, attempts=[10, 30, 70], nodeStartupTimeout=10))


def test_a_pass_beside_a_remediation_does_not_erase_the_attempt():
    down, up = (Observation("member", "a", **STATES[state]) for state in ("down", "up"))
    first = advance(None, down, 1)
    copies = [{"a": first.attempted(2)}, {"a": advance(first, down, 3)}]
    assert (merge(*copies)["a"].attempts, merge(*copies)["a"].seen) == ((2,), 3)
    assert merge(*copies, {"a": advance(first, up, 4)})["a"].attempts == ()


@pytest.mark.parametrize(
    ("limit", "group", "size", "most"),
    [
        (None, "member", 1, 0),
        (None, "member", 4, 1),
        (None, "node", 4, 4),
        ("40%", "member", 3, 1),
        ("2", "node", 9, 2),
    ],
)
def test_max_unhealthy_rounds_down(limit, group, size, most):
    assert most_unhealthy(HealthPolicy(maxUnhealthy=limit), group, size) == most


def test_a_manifest_replaces_the_thresholds_and_survives_a_saved_block(tmp_path):
    path = tmp_path / "check.yaml"
    text = SAMPLE.read_text().replace('"False"', "False") + "  selector: {matchLabels: {a: b}}\nstatus: {}\n"
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    policy = policy_from(path, HealthPolicy(maxAttempts=7, maxUnhealthy=2))
    assert policy == HealthPolicy(nodeStartupTimeout=360, maxUnhealthy="40%", maxAttempts=7)
    assert HealthPolicy.model_validate_json(policy.model_dump_json()) == policy


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("6m", "6 minutes", "line 6: spec.nodeStartupTimeout"),
        ("6m", "-1s", "spec.nodeStartupTimeout"),
        ("40%", "140%", "spec.maxUnhealthy"),
        ("40%", "4.5%", "spec.maxUnhealthy"),
        ("40%", "-1", "spec.maxUnhealthy"),
        ("40%", "true", "spec.maxUnhealthy"),
        ("Unknown, timeout: 300s", "Unknown, timeout: 1d", r"spec.unhealthyConditions\[1\].timeout"),
        ("Ready, status: Unknown", "DiskPressure, status: Unknown", r"spec.unhealthyConditions\[1\].type"),
        ("nodeStartupTimeout", "nodeStartUpTimeout", "did you mean 'nodeStartupTimeout'"),
        ("MachineHealthCheck", "Pod", "kind"),
        ("spec:", "spec:\n  unhealthyRange: '[3-5]'", "a range of unhealthy hosts"),
        ("spec:", "spec:\n  checks: {nodeStartupTimeoutSeconds: 0}", "nodeStartupTimeout is also given"),
        ("spec:", "spec:\n  checks: {nodeStartupTimeoutSeconds: x}", "checks.nodeStartupTimeoutSeconds"),
    ],
)
def test_a_bad_duration_or_percentage_names_its_field(tmp_path, old, new, field):
    path = tmp_path / "check.yaml"
    path.write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(BadFile, match=field):
        policy_from(path, HealthPolicy())


@pytest.mark.parametrize(
    ("sample", "more", "thresholds", "named"),
    [
        ("template", "", {}, ["remediationTemplate"]),
        ("v1beta2", "", {"nodeStartupTimeout": 900}, ["clusterName"]),
        (
            "v1beta2",
            "  remediation: {templateRef: {name: a}, triggerIf: {unhealthyLessThanOrEqualTo: 0}}\n",
            {"nodeStartupTimeout": 900, "maxUnhealthy": 0},
            ["clusterName", "remediation.templateRef"],
        ),
    ],
)
def test_a_manifest_is_read_and_what_does_not_apply_is_named(tmp_path, sample, more, thresholds, named):
    path, said = tmp_path / "check.yaml", []
    path.write_text(SAMPLE.with_name(f"health-check-{sample}.yaml").read_text() + more)
    expected = HealthPolicy(unhealthyConditions=[{"status": "False", "timeout": 120}], **thresholds)
    assert policy_from(path, HealthPolicy(), said.append) == expected
    assert [line.split()[0] for line in said] == [f"spec.{name}" for name in named]


def test_a_bad_percentage_in_the_cluster_file_names_its_field(tmp_path):
    (tmp_path / "c.yaml").write_text("name: a\nhealth:\n  maxUnhealthy: half\n")
    with pytest.raises(BadFile, match=r"line 3: health\.maxUnhealthy"):
        load_cluster(tmp_path / "c.yaml")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(list(STATES)), min_size=1, max_size=7))
def test_by_default_no_member_is_touched_unless_a_majority_is_well(states):
    chosen = choose(passes(dict.fromkeys([0, 9999], " ".join(states))))
    assert chosen is None or (states.count("up") * 2 > len(states) and chosen.observation.ready == "False")
