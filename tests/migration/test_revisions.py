"""An online move raises the v3 revision above the v2 index, for clients that keep resource versions."""

import json

import pytest

from etcdlift.operations.migration.revisions import choose
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, equal_v3, revision
from tests.harness.writers import writing_to_v2

JUMPED = 1000  # a jump goes this far past the v2 index, which is lower in these labs
BETWEEN_MEMBERS = ("jump-member", 2, "before")


@pytest.mark.parametrize(
    ("gap", "asked", "can_jump", "shared", "expected"),
    [
        (5_000_000, None, True, False, "jump"),
        (100_000, None, True, False, "writes"),
        (5_000_000, None, True, True, "writes"),
        (5_000_000, "jump", True, True, "jump"),
        (5_000_000, "jump", False, False, "writes"),
        (5_000_000, "writes", True, False, "writes"),
        (1, "jump", True, False, "jump"),
        (0, "jump", True, False, "writes"),
    ],
)
def test_the_choice_between_a_jump_and_writes(gap, asked, can_jump, shared, expected):
    assert choose(gap, asked, can_jump=can_jump, shared=shared) == expected


def kubernetes_lab(make_lab, by="jump", **options):
    options = {"keys": 40, "tls": False, "etcd_settings": {"snapshot-count": "500"}} | options
    lab = make_lab(profile="kubernetes", **options)
    stays = [{"prefix": "/stranger", "policy": "leave"}]
    configure(lab, migration={"raise_revision": by, "prefixes": stays})
    return lab


def revisions(lab):
    replies = (lab.etcdctl("get", "x", "-w", "json", host=host) for host in lab.hosts)
    return [json.loads(reply)["header"]["revision"] for reply in replies]


def assert_above(lab, v2_index):
    """Every migrated key is newer than that index, and no member has the history that follows it."""
    store = equal_v3(lab)
    assert min(kv["mod_revision"] for key, kv in store.items() if key.startswith("/registry/")) > v2_index
    assert not [key for key in store if "etcdlift" in key]
    for host in lab.hosts:
        with pytest.raises(Exception, match="compacted"):
            lab.etcdctl("get", "x", f"--rev={v2_index + 1}", host=host)
        assert not list(host.data_dir.glob("member/snap/db.*"))
    lab.etcdctl("put", "takes", "writes")


def v2_index(lab):
    return V2(lab).send("GET", "/absent")["index"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["3.1", "3.2", "3.3", "3.4"])
def test_members_jump_one_at_a_time_while_v2_takes_writes(make_lab, lift, release):
    lab = kubernetes_lab(make_lab, etcd=release)
    index = v2_index(lab)
    with writing_to_v2(lab) as writer:
        done = lift("upgrade", lab.cluster_file, "--yes", "--json").json
    print(f"the longest stall was {writer.longest_stall:.2f} s")

    assert index + JUMPED < min(revisions(lab)) < v2_index(lab) + 2 * JUMPED
    assert_above(lab, index)
    assert writer.acknowledged and set(writer.acknowledged) <= set(V2(lab).store())
    warnings = [finding["message"] for finding in done["findings"] if finding["check"] == "revisions"]
    assert ["/health" in warning for warning in warnings] == [True] * (release >= "3.3")
    assert lift("verify", lab.cluster_file, "--json").json["ok"]


@pytest.mark.slow
def test_where_no_jump_can_run_the_plan_says_why_and_writes_raise_the_revision(make_lab, lift):
    lab = kubernetes_lab(make_lab, etcd="3.5", members=1)
    for _ in range(300):
        V2(lab).put("/registry/busy", "x")
    index, plan = v2_index(lab), lift("plan", lab.cluster_file, "--json").json
    (warning,) = (finding["message"] for finding in plan["findings"] if finding["check"] == "revisions")
    assert "no longer has `etcdctl migrate`" in warning and f"{index - 1} writes" in warning
    assert plan["raise_revision"]["by"] == "writes"

    lift("upgrade", lab.cluster_file, "--yes")
    assert revision(lab) < JUMPED
    assert_above(lab, index)


@pytest.mark.slow
def test_after_a_kill_between_members_nothing_is_put_until_the_jump_is_finished(make_lab, lift, killer):
    lab = kubernetes_lab(make_lab, etcd="3.3")
    for key in ("kept", "deleted"):
        lab.etcdctl("put", f"/neighbour/{key}", "v3")
    before, index = equal_v3(lab), v2_index(lab)
    assert "refuse their puts" in " ".join(lift("plan", lab.cluster_file).out.split())
    killer.kill("upgrade", lab.cluster_file, "--yes", at=BETWEEN_MEMBERS)
    assert sorted(revision > JUMPED for revision in revisions(lab)) == [False, False, True]

    lift("restart", lab.cluster_file, "--yes", expect=2)
    lift("defrag", lab.cluster_file, "--yes", expect=None)  # it would clear a stale alarm
    assert "revision jump" in json.dumps(lift("health", lab.cluster_file, "--json", expect=None).json)
    for host in lab.hosts:
        with pytest.raises(Exception, match="space exceeded"):
            lab.etcdctl("put", "/neighbour/refused", "x", host=host)
    V2(lab).put("/stranger/taken", "x")
    lab.etcdctl("del", "/neighbour/deleted")  # which the alarm lets through

    lift("upgrade", lab.cluster_file, "--yes")
    assert_above(lab, index)
    neighbours = {key: kv for key, kv in equal_v3(lab).items() if key.startswith("/neighbour")}
    assert neighbours == {"/neighbour/kept": before["/neighbour/kept"]}
    assert len(set(revisions(lab))) == 1
    hashes = (lab.etcdctl("endpoint", "hashkv", host=host).split()[-1] for host in lab.hosts)
    assert len(set(hashes)) == 1


@pytest.mark.slow
def test_a_put_that_gets_past_the_alarm_is_caught_and_the_advice_mends_it(make_lab, lift, killer):
    lab = kubernetes_lab(make_lab, etcd="3.3")
    index = v2_index(lab)
    killer.kill("upgrade", lab.cluster_file, "--yes", at=BETWEEN_MEMBERS)
    (jumped,) = (host for host, own in zip(lab.hosts, revisions(lab), strict=True) if own > JUMPED)
    lab.etcdctl("alarm", "disarm")
    lab.etcdctl("put", "/neighbour/key", "acknowledged")

    failed = lift("upgrade", lab.cluster_file, "--yes", expect=1).err
    assert "got past the alarm" in " ".join(failed.split())
    assert not lab.etcdctl("get", "/registry", "--prefix", "--keys-only").strip()

    lab.etcdctl("alarm", "disarm")
    lift("replace-member", lab.cluster_file, jumped.name, "--yes")
    lift("upgrade", lab.cluster_file, "--yes")
    assert equal_v3(lab)["/neighbour/key"]["value"] == b"acknowledged"
    assert_above(lab, index)


@pytest.mark.slow
def test_a_member_that_joins_later_has_the_jump(make_lab, lift):
    lab = kubernetes_lab(make_lab, etcd="3.3", etcd_settings={"snapshot-count": "3000"})
    assert not list(lab.hosts[0].data_dir.glob("member/snap/*.snap"))
    lift("upgrade", lab.cluster_file, "--yes")
    assert all(list(host.data_dir.glob("member/snap/*.snap")) for host in lab.hosts)

    lift("replace-member", lab.cluster_file, lab.hosts[2].name, "--yes")
    assert len(set(revisions(lab))) == 1 and equal_v3(lab)


@pytest.mark.slow
def test_a_jump_that_fails_on_the_first_member_leaves_v3_writable(make_lab, lift):
    lab = kubernetes_lab(make_lab)
    for host in lab.hosts:
        tool = host.binary.with_name("etcdctl")
        real = tool.rename(tool.with_name("real-etcdctl"))
        tool.write_text(f'#!/bin/sh\ntest "$1 $2" != "migrate --data-dir" || exit 9\nexec {real} "$@"\n')
        tool.chmod(0o755)

    failed = lift("upgrade", lab.cluster_file, "--yes", "--json", expect=1).json
    assert "`writes`" in failed["next"] and "no member has made" in failed["state"]
    assert revisions(lab) == [1, 1, 1]
    lab.etcdctl("put", "takes", "writes")

    index = v2_index(lab)
    configure(lab, migration={"raise_revision": "writes"})
    lift("upgrade", lab.cluster_file, "--yes")
    assert_above(lab, index)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["3.2", "3.4"])
def test_members_jump_with_password_auth_and_keep_it(make_lab, lift, monkeypatch, release):
    lab = kubernetes_lab(make_lab, etcd=release)
    index = v2_index(lab)
    for words in ("user add root:pw", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split(), check="grant" not in words)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "pw")
    configure(lab, waive=["auth-guest"])

    assert lift("upgrade", lab.cluster_file, "--yes", "--json").json["migration"]["strategy"] == "online"
    for host in lab.hosts:
        with pytest.raises(Exception, match=r"user name|permission denied"):
            lab.etcdctl("get", "/registry", host=host)
    lab.etcdctl("--user", "root:pw", "auth", "disable")
    assert min(revisions(lab)) > JUMPED
    assert_above(lab, index)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--users"]])
@pytest.mark.usefixtures("short_watch")
def test_a_purge_takes_the_fences_inside_directories_along(make_lab, lift, flags):
    lab = kubernetes_lab(make_lab, by="writes", members=1, ttl_share=0)
    V2(lab).put("/registry/stays/key", "x")
    configure(lab, migration={"prefixes": [{"prefix": "/registry/stays", "policy": "leave"}]})
    directories = {"/".join(key.split("/")[:3]) for key in V2(lab).store() if key.count("/") > 2}
    lift("upgrade", lab.cluster_file, "--yes")
    fenced = {key.removesuffix("/etcdlift-fence") for key in V2(lab).store() if "etcdlift" in key}
    assert fenced >= directories - {"/registry/stays"} and "/registry/stays" not in fenced
    assert lift("health", lab.cluster_file, "--json").json["ok"]

    lift("purge-v2", lab.cluster_file, "--yes", *flags)
    left = set(V2(lab).store()) - {"/registry/stays/key"}
    assert left == (set() if flags else directories - {"/registry/stays"})
