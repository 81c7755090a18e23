"""The way back's pure decisions: whose a key is, its v2 form, its write, its verdict, and the waves after."""

import random
from types import SimpleNamespace

import pytest

from etcdlift.base import Refused, Transient
from etcdlift.cluster.client import ConfigFile, Layout
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.journal import Journal, JournalEntry, Migration, RunRecord, StoreDigest
from etcdlift.operations.keyspace.back.difference import LeaseEnd, decide
from etcdlift.operations.keyspace.back.v3_view import Held, v2_form, why_unfit
from etcdlift.operations.keyspace.mirror import Row
from etcdlift.operations.keyspace.ownership import Claims
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.rollback import plan as planner
from etcdlift.operations.rollback.operation import RollbackOperation
from etcdlift.operations.rollback.return_outage import without_wave
from etcdlift.operations.verification.back import judge_expiry
from etcdlift.operations.verification.expected import LeaseReading
from etcdlift.path_set import PathSet
from etcdlift.spec.migration import FENCE, FENCE_OBJECT, MigrationSpec, PrefixPolicy

CUT, RENEWED = 100, 110


def claims(*, owners_are_known=False, **facts):
    layout = Layout(
        (
            PrefixPolicy(prefix="/service/*/leader", policy="skip"),
            PrefixPolicy(prefix="/vault", policy="transform", transform="vault"),
        )
    )
    wave = Migration(
        strategy="online",
        revisions=[(50, CUT), (RENEWED, RENEWED)],
        seal=StoreDigest(revision=CUT, keys=0, digest=""),
        roots=["/app", "/mixed", "/vault"],
        shared=["/mixed", "/calico"],
        left=["/left"],
        on_v2=[("/left", True)],
        skipped=[("/app/tmp", True)],
    )
    wave = wave.model_copy(update=facts)
    policies = Policies(layout, MigrationSpec())
    return Claims(wave, policies, ["/service/ours"], owners_are_known=owners_are_known)


def kv(key, created, modified=0, lease=0, value=b""):
    revisions = {"create_revision": created, "mod_revision": modified or created}
    return SimpleNamespace(key=key.encode(), lease=lease, value=value, **revisions)


@pytest.mark.parametrize(
    ("key", "claim"),
    [
        (kv("/app/copied", 60), "own"),
        (kv("/mixed/copied-and-changed", 60, 120), "own"),
        (kv("/app/new", 120), "own"),
        (kv("/service/ours/new", 120), "own"),
        (kv("/mixed/new", 120), "unsure"),
        (kv("/elsewhere/new", 120), "unsure"),
        (kv("/mixed/older-and-changed", 10, 120), "unsure"),
        (kv("/mixed/older", 10), "other"),
        (kv("/calico/older-and-changed", 10, 120), "other"),
        (kv("/left/new", 120), "other"),
        (kv("/app/tmp/skipped-then", 120), "other"),
        (kv("/service/ours/leader", 120, lease=7), "lock"),
        (kv("/service/theirs/leader", 120, lease=7), "other"),
        (kv("/vault/core/lock/1f", 120, lease=0x1F), "lock"),
        (kv("/vault/core/1f", 120), "own"),
    ],
    ids=lambda value: getattr(value, "key", b"").decode(),
)
def test_whose_a_key_is(key, claim):
    assert claims().of(key) == claim


@pytest.mark.parametrize(
    ("path", "owners_are_known", "claim"),
    [
        ("/calico/new", True, "other"),
        ("/calico/new", False, "unsure"),
        ("/elsewhere/new", True, "unsure"),
        ("/mixed/new", True, "unsure"),
        ("/service/ours/new", True, "unsure"),
    ],
)
def test_a_new_key_among_another_clients_older_ones_stays_out_of_v2(path, owners_are_known, claim):
    rules = claims(owners_are_known=owners_are_known, shared=["/mixed", "/calico", "/service"])
    assert rules.of(kv(path, 120)) == claim


def test_after_a_purge_a_key_that_both_stores_had_goes_back_too():
    assert claims(v2_removed=True).of(kv("/mixed/older", 10)) == "unsure"


def test_the_vault_transform_and_its_reverse_give_the_key_back():
    chance, own = random.Random(1), claims()
    for _ in range(200):
        name = "/".join(chance.choice(["a", "_b", ".c", "é"]) for _ in range(chance.randint(1, 3)))
        stored = kv(f"/vault/{name}", 120, value=chance.randbytes(chance.randrange(40)))
        path, value = v2_form(stored, own.policies)
        assert why_unfit(path, value) is None
        assert own.policies.form(path, value.decode()) == ("move", stored.key, stored.value)


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("/a/_hidden/é ?%", "鍵\0".encode(), None),
        ("/a/...", b"", None),
        ("/", b"", "empty segment"),
        ("/a/", b"", "empty segment"),
        ("/a/../b", b"", "empty segment"),
        ("/m\udcfcller", b"", "name that is not UTF-8"),
        ("/a", b"m\xfcller", "value that is not UTF-8"),
        ("/a", b"k8s\0all ASCII", "protobuf"),
        ("/a", b"k8s:enc:aescbc:v1:", "encrypted"),
        ("/a" * 5000, b"", "too long"),
        ("/a", b"{" * 4_000_000, "too large"),
        ("/a", b"x" * 4_000_000, None),
        ("/a", FENCE.encode(), "fence"),
        ("/a", FENCE_OBJECT.encode(), "fence"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_v2_cannot_hold(path, value, reason):
    found = why_unfit(path, value)
    assert reason in found if reason else found is None


def row(value=b"v", expires=None):
    return Row(b"/k", value, expires, None, "/k", 1, 1)


def held(lease=0, revision=CUT + 1, path=b"/k"):
    return Held(b"/k", path, b"v", lease, revision)


END = LeaseEnd(1000, 1001, 1000)


@pytest.mark.parametrize(
    ("in_v2", "in_v3", "end", "write"),
    [
        (row(), held(), None, None),
        (None, held(), None, "put"),
        (row(b"old"), held(), None, "put"),
        (row(), None, None, "delete"),
        (row(expires=-1), None, None, None),
        (row(b"other"), held(path=None), None, None),
        (row(expires=500), held(), None, "put"),
        (row(), held(7), END, "put"),
        (row(), held(7), None, "delete"),
        (row(expires=1002), held(7), END, None),
        (row(expires=1010), held(7), END, "put"),
        (row(expires=995), held(7), END, "put"),
        (row(expires=995), held(7, CUT), END, None),
        (row(expires=995), held(7, RENEWED), END, None),
        (row(expires=900), held(7, CUT), END, "put"),
    ],
)
def test_the_write_for_one_key(in_v2, in_v3, end, write):
    assert decide(in_v2, in_v3, b"v", end, 0, claims().is_untouched) == write


@pytest.mark.parametrize(
    ("expires", "alive", "copied", "problem"),
    [
        (1001, True, False, None),
        (995, True, True, None),
        (995, True, False, "early"),
        (1010, True, True, "late"),
        (None, True, False, "missing"),
        (None, False, False, None),
        (60, False, False, "outlives"),
    ],
)
def test_the_verdict_on_an_expiry(expires, alive, copied, problem):
    found = judge_expiry(expires, LeaseReading(1000, 1000, 1001) if alive else None, 0, copied=copied)
    assert problem in found if problem else found is None


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_other_waves_keep_their_paths_when_one_goes_back(number):
    latest, paths = None, ["/other/k", "/a/k", "/b/k", "/c/k"]
    for left in (["/a", "/b", "/c"], ["/b", "/c"], ["/c"]):
        latest = Migration(strategy="online", previous=latest)
        latest.divide(PathSet((prefix, True) for prefix in left), PathSet())
    after = without_wave(latest, number)
    assert [[p for p in paths if p in wave.scope] for wave in after.waves] == [
        [path] for path in paths[:3] if path != paths[number - 1]
    ]
    assert [p for p in paths if p in after.remaining] == [paths[number - 1], "/c/k"]


@pytest.mark.parametrize(
    ("later", "flags", "is_repeat"),
    [
        ([], {"keep_writes": True, "wave": 1}, True),
        ([], {}, True),
        ([], {"keep_writes": True, "wave": 2}, False),
        ([], {"discard_writes": True}, False),
        ([("replace-member", "done")], {}, True),
        ([("upgrade", "done")], {}, False),
        ([("renew-certs", "open")], {}, False),
    ],
)
def test_only_the_same_rollback_with_nothing_new_to_undo_repeats_a_closing(later, flags, is_repeat):
    unclosed = RunRecord(flow="rollback", state="done", target={"keep_writes": True, "wave": 1})
    unclosed.is_closing = True
    journal = Journal(runs=[unclosed, *(RunRecord(flow=flow, state=state) for flow, state in later)])
    assert (RollbackOperation("cluster", **flags).left_unclosed(journal) is unclosed) == is_repeat


def test_the_journal_keeps_the_upgrade_that_keeping_writes_would_undo():
    journal = Journal()
    hop = RunRecord(flow="upgrade", state="done")
    later = [RunRecord(flow=flow, state="done") for flow in ("reattach-ttls", *["defrag"] * 30)]
    for record in (hop, *later, RunRecord(flow="rollback", target={"run": hop.id})):
        journal.put_last(record)
    assert journal.runs[0] is hop


def test_the_journal_keeps_the_run_of_a_cut_over_however_many_follow():
    journal = Journal(migration=Migration(strategy="online", cut_over_at=1))
    moved = RunRecord(flow="upgrade", state="done", changes=[JournalEntry(kind="cut-over", state="done")])
    for record in (moved, *(RunRecord(flow="config", state="done") for _ in range(30))):
        journal.put_last(record)
    assert journal.runs[0] is moved and len(journal.runs) == 12


@pytest.mark.parametrize(
    ("profile", "text", "wanted"),
    [
        ("kubernetes", 'ARGS="--etcd-servers=a"\n', '"--storage-media-type=application/json --etcd-servers'),
        ("kubernetes", "--storage-media-type application/yaml\r\n", "type application/json\r\n"),
        ("openshift", "kubernetesMasterConfig:\n  apiServerArguments: {}\n", "application/json"),
    ],
)
def test_an_api_server_is_set_to_store_json(profile, text, wanted):
    to_json = load_profile(profile).to_json
    new = to_json(ConfigFile(text, "config"))
    assert wanted in new and to_json(ConfigFile(new, "config")) == new


def test_keep_writes_gives_way_to_discard_writes_only_if_it_had_no_run_to_keep_them_of():
    def choose_discard(**target):
        run = SimpleNamespace(record=RunRecord(flow="rollback", target=target), recorded=True)
        RollbackOperation("lab", discard_writes=True).record_flags(run)
        return run.record

    plain = choose_discard(keep_writes=True)
    assert plain.may_discard_writes and not plain.keeps_writes
    with pytest.raises(Refused, match="other flags"):
        choose_discard(keep_writes=True, run="an upgrade")


def test_a_check_that_could_not_be_made_is_made_again_before_the_copy_back(monkeypatch):
    def unreachable():
        raise Transient("the connection dropped")

    def plan_copy_back(run, plan, *, after_hops):
        plan.findings.attempt("auth", unreachable)
        return "the copy back"

    monkeypatch.setattr(planner, "_plan_copy_back", plan_copy_back)
    run = SimpleNamespace(journal=Journal(), spec=SimpleNamespace(waive=()))
    plan = planner.RollbackPlan(RunRecord(flow="upgrade"), "kept", findings=None, changes=[])
    for _ in range(2):  # as when the step is tried again
        with pytest.raises(Transient, match="auth"):
            planner.copy_back_for(run, plan)
