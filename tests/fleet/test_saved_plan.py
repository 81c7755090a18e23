"""`plan --out` and `upgrade --plan`: only the plan that was reviewed is carried out."""

import json
from pathlib import Path

import pytest

from etcdlift.base import Refused
from etcdlift.operations.upgrade.reviewed import Reviewed, differences
from tests.harness.cluster_file import configure, editing
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import running
from tests.harness.stores import V2, v3_store

SAMPLE = Path(__file__).parents[1] / "samples/plan-format-1.json"


def test_a_plan_of_format_1_opens_whole_however_it_was_saved(tmp_path):
    text = SAMPLE.read_text()
    plan = Reviewed.read(str(SAMPLE))
    assert plan.model_dump(mode="json") == json.loads(text)["body"]
    for content in (b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), f"\n{text}\n".encode("utf-16")):
        (tmp_path / "plan").write_bytes(content)
        assert Reviewed.read(str(tmp_path / "plan")).id == plan.id
    assert Reviewed.read(text) == plan
    assert Reviewed.read(json.dumps(json.loads(text), sort_keys=True)).id == plan.id


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:-40], "cut short"),
        (lambda text: text.replace("etcd1", "etcd2"), "has been edited"),
        (lambda text: "name: prod\n", "no file from `etcdlift plan --out`"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text + " " * 2**20, "limit of 1 MiB"),
        (lambda text: '{"sha256":' + "[" * 100_000, "no longer JSON"),
    ],
)
def test_a_damaged_plan_gets_an_error_that_names_the_cause(tmp_path, damage, said):
    (tmp_path / "plan").write_text(damage(SAMPLE.read_text()))
    with pytest.raises(Refused, match=said):
        Reviewed.read(str(tmp_path / "plan"))


@pytest.mark.parametrize(
    ("subject", "now", "has_begun", "shown"),
    [
        ("the steps", "ba", False, []),
        ("the steps", "a", False, ["  - b"]),
        ("the steps", "a", True, []),
        ("the steps", "ac", True, ["  + c"]),
        ("the waivers", "a", True, ["  - b"]),
        ("the running releases", "ac", False, ["  - b", "  + c"]),
        ("the running releases", "ac", True, []),
    ],
)
def test_only_a_run_that_has_begun_may_have_less_to_do(subject, now, has_begun, shown):
    assert differences({subject: list("ab")}, {subject: list(now)}, has_begun=has_begun)[1:] == shown


@pytest.mark.live
def test_a_change_since_the_review_is_shown_and_refused_but_key_counts_may_move(make_lab, lift, tmp_path):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=5, writer_rate=2)
    lab.offer("3.3")
    configure(lab, hooks={"before_outage": "true --password hunter2"})
    reviewed = lab.cluster_file.read_text()
    saved = tmp_path / "plan.json"
    plan = lift("plan", lab.cluster_file, "--out", saved, "--json").json
    assert plan["heading"]["hosts"] == ["etcd1"]
    assert "hunter2" not in saved.read_text()
    assert "no intact plan" in lift("plan", lab.cluster_file, "--out", lab.cluster_file, expect=2).err
    further = lift("plan", lab.cluster_file, "--to", "3.3", "--json").json
    assert further["estimate"]["total_seconds"] > plan["estimate"]["total_seconds"] + 10

    def refusal(*flags):
        said = lift("preflight", lab.cluster_file, "--plan", saved, *flags, expect=2).out
        lab.cluster_file.write_text(reviewed)
        return said

    assert "+ upgrade etcd on etcd1 to 3.3" in refusal("--to", "3.3")
    configure(lab, waive=["polled"])
    assert "+ polled" in refusal()
    configure(lab, migration={"keep_json": False})
    assert "protobuf" in refusal()
    with editing(lab) as document:
        del document["nodes"]
    assert "- etcd1 is a node" in refusal()

    configure(lab, migration={"prefixes": [{"prefix": "/kubernetes.io/secrets", "policy": "skip"}]})
    said = lift("upgrade", lab.cluster_file, "--plan", saved, "--yes", expect=2).err
    assert '+ migration.prefixes: {"prefix": "/kubernetes.io/secrets"' in said
    assert v3_store(lab) == {}

    lab.cluster_file.write_text(reviewed)
    V2(lab).put("/kubernetes.io/configmaps/later", "{}")
    done = lift("upgrade", lab.cluster_file, "--plan", saved, "--yes", "--reason", "<b>CHG-7", "--json").json
    assert "/kubernetes.io/configmaps/later" in v3_store(lab)
    assert "Nothing to do" in lift("upgrade", lab.cluster_file, "--plan", saved, "--yes").out
    for shown in (lift("status", lab.cluster_file).out, Path(done["report"]).read_text()):
        assert "Started from a terminal by " in shown
        assert "Approved in advance at " in shown
        assert f"Bound to the plan {plan['plan_id']}. Reason: " in shown
    assert "&lt;b&gt;CHG-7" in Path(done["report"]).read_text()


@pytest.mark.slow
def test_another_clusters_plan_is_refused_although_it_reads_the_same(make_lab, lift, tmp_path):
    one, other = (make_lab(members=1, tls=False, keys=5) for _ in range(2))
    lift("plan", one.cluster_file, "--out", tmp_path / "plan")
    assert (
        "cluster id"
        in lift("upgrade", other.cluster_file, "--plan", tmp_path / "plan", "--yes", expect=2).err
    )
    assert v3_store(other) == {}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_a_killed_run_goes_on_with_the_same_plan(make_lab, killer, tmp_path, strategy):
    lab = make_lab(tls=False, profile="openshift", keys=5, writer_rate=2)
    lab.offer("3.3")
    configure(lab)
    killer.run("plan", lab.cluster_file, "--to", "3.3", "--strategy", strategy, "--out", tmp_path / "plan")
    words = ("upgrade", lab.cluster_file, "--plan", tmp_path / "plan", "--yes")
    killer.kill(*words, at=["outage downtime", 1, "stopped"])
    killer.kill(*words, at=["upgrade-etcd", 2, "during"])
    killer.run(*words)
    assert running(lab) == ["3.3.15"] * 3
    await_writes(lab, 3)
    assert_writes_kept(lab)
    (run,) = killer.run("status", lab.cluster_file).json["runs"]
    assert len(run["starts"]) == 3
