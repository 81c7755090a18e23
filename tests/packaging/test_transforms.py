"""Another package's transform is checked for every key, and a wave keeps to the one that copied it."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.cluster.transform import Unfit, is_lock
from etcdlift.cluster.transforms import load_transform, record_transforms
from etcdlift.extend import Layout, PrefixPolicy, Transform
from etcdlift.operations.keyspace.back.v3_view import v2_form
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.migration.move import Move
from etcdlift.operations.verification.expected import _transformed
from etcdlift.spec.migration import MigrationSpec
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, v3_store

SECRET = "hunter2"
HEX = """T = Transform(
    value_to_v3=lambda path, value: bytes.fromhex(value.decode()),
    value_to_v2=lambda path, value: value.hex().encode(),
)"""


def policy(prefix, name):
    is_plain = name in ("copy", "skip", "leave")
    fields = {"policy": name} if is_plain else {"policy": "transform", "transform": name}
    return PrefixPolicy.model_construct(prefix=prefix, **fields)


def policies_with(transform):
    layout = Layout((policy("/a", "own"), policy("/a/plain", "copy")))
    return Policies(layout, MigrationSpec(), load=lambda name: transform)


def counting():
    count = iter(range(100))
    return lambda path, value: value + b"%02d" % next(count)


@pytest.mark.parametrize(
    ("functions", "reason"),
    [
        ({"value_to_v3": lambda p, v: int(v)}, "raises ValueError in `value_to_v3`"),
        ({"value_to_v3": lambda p, v: v.decode()}, "returns str from `value_to_v3`, not bytes"),
        ({"value_to_v3": lambda p, v: v[:3]}, "does not give its value back"),
        ({"value_to_v3": counting(), "value_to_v2": lambda p, v: v[:-2]}, "another result each time"),
        ({"key_to_v3": str.lower}, "does not give its name back"),  # /a/KEY and /a/key would be one
        ({"key_to_v3": str.encode}, "returns bytes from `key_to_v3`"),
        ({"key_to_v3": lambda p: p + "\ud800", "key_to_v2": lambda k: k[:-1]}, "raises UnicodeEncodeError"),
        ({"key_to_v3": lambda p: "/b" + p, "key_to_v2": lambda k: k[2:]}, "outside its directory"),
        ({"key_to_v3": lambda p: "/a/", "key_to_v2": lambda k: "/a/KEY"}, "outside its directory"),
        ({"key_to_v3": lambda p: "/a/plain", "key_to_v2": lambda k: "/a/KEY"}, "has another policy"),
    ],
)
def test_a_key_that_would_not_come_back_is_unfit_and_no_value_is_quoted(functions, reason):
    policies = policies_with(Transform(**functions))
    assert policies.form("/a/KEY", SECRET) == ("unfit", None, None)
    with pytest.raises(Unfit, match=reason) as unfit:
        policies.transformed("own", "/a/KEY", SECRET)
    assert SECRET not in str(unfit.value)


@pytest.mark.parametrize(
    ("functions", "reason"),
    [
        ({"value_to_v2": lambda p, v: int(v)}, "raises ValueError in `value_to_v2`"),
        ({"value_to_v2": lambda p, v: v[:3]}, "does not give its value back in `value_to_v3`"),
        ({"key_to_v2": str.lower}, "does not give its name back in `key_to_v3`"),
        ({"key_to_v3": lambda p: None}, "does not give its name back in `key_to_v3`"),
        ({"key_to_v3": lambda p: "/a/KEY", "key_to_v2": lambda k: "/a/plain"}, "has another policy"),
    ],
)
def test_so_is_a_v3_key_that_the_transform_could_not_have_made(functions, reason):
    kv = SimpleNamespace(key=b"/a/KEY", value=SECRET.encode())
    with pytest.raises(Unfit, match=reason):
        v2_form(kv, policies_with(Transform(**functions)))


def test_the_verifier_takes_no_form_that_does_not_lead_back():
    reverse = Transform(value_to_v3=lambda p, v: v[::-1], value_to_v2=lambda p, v: v[::-1])
    assert _transformed(reverse, "/a/k", b"abc") == ("/a/k", b"cba")
    for function in (lambda p, v: v[:1], lambda p, v: int(v)):
        assert _transformed(Transform(value_to_v3=function), "/a/k", b"abc")[1].endswith(b"its transform")


def test_only_a_transforms_own_rule_makes_a_key_a_lock():
    assert is_lock(load_transform("vault"), "/a/lock/1f", 0x1F)
    assert not is_lock(Transform(), "/a/lock/1f", 0x1F)
    assert not is_lock(Transform(is_lock=lambda key, lease: 1 / 0), "/a/lock/1f", 0x1F)
    assert not is_lock(Transform(is_lock=lambda key, lease: True), "/a/permanent", 0)


def test_a_keys_name_is_found_without_its_value():
    transform = Transform(
        key_to_v3=lambda p: p + "3", key_to_v2=lambda k: k[:-1], value_to_v3=lambda p, v: v[0]
    )
    assert policies_with(transform).v3_key("/a/k") == b"/a/k3"


def test_a_wave_records_each_paths_transform(packages):
    packages.install("acme", "T = Transform()", transforms={"one": "T", "two": "T"})
    prefixes = st.lists(st.sampled_from("ab*"), max_size=3).map(lambda parts: "/" + "/".join(parts))
    names = st.sampled_from(["copy", "vault", "one", "two"])
    paths = [f"/{one}/{two}/{three}/key" for one in "abc" for two in "abc" for three in "abc"]

    @settings(derandomize=True, deadline=None, max_examples=150)
    @given(st.dictionaries(prefixes, names, max_size=5))
    def check(file):
        then = Policies(Layout(tuple(policy(*entry) for entry in file.items())), MigrationSpec())
        wave = Migration(strategy="online")
        record_transforms(wave, then.prefixes)
        stored = Journal.from_bytes(Journal(migration=wave).to_bytes(), "journal").migration
        later = Policies(Layout(), MigrationSpec()).as_named_by(stored)
        assert [later.policy(path).transform for path in paths] == [then.policy(p).transform for p in paths]

    check()


def test_a_copied_wave_needs_the_same_package_at_the_same_version(packages):
    packages.install("acme", HEX, transforms={"own": "T"})
    wave = Migration(strategy="online")
    record_transforms(wave, [policy("/a", "own")])
    packages.install("acme", HEX, "2.0", transforms={"own": "T"})
    assert load_transform("own", [wave])  # it will be copied again
    wave.cut_over_at = 1
    with pytest.raises(Refused, match=r"(?s)of acme 1.0, and this machine has acme 2.0.*install acme==1.0"):
        load_transform("own", [wave])
    assert load_transform("own", [wave], ["transform-version"])
    packages.declare("acme", "")
    with pytest.raises(Refused, match=r"(?s)which is not installed here.*install acme==1.0"):
        load_transform("own", [wave], ["transform-version"])


@pytest.mark.slow
def test_no_key_is_lost_to_a_transform_that_fails_or_is_gone(make_lab, lift, packages, monkeypatch):
    lab = make_lab(members=1, tls=False, keys=0)
    v2 = V2(lab)
    packages.install("acme", HEX, transforms={"own": "T"})
    file = configure(
        lab, migration={"prefixes": [{"prefix": "/a", "policy": "transform", "transform": "own"}]}
    )
    v2.put("/a/good", "00ff")
    v2.put("/a/bad", SECRET)
    refused = lift("upgrade", file, "--yes", expect=2)
    assert "for /a/bad, the transform 'own' raises ValueError in `value_to_v3`" in " ".join(
        refused.err.split()
    )
    v2.put("/a/bad", "01")

    copy = Move.copy

    def copy_after_a_write(move, *, last=False, renew=False):
        if not last:
            v2.put("/a/late", SECRET)
        return copy(move, last=last, renew=renew)

    with monkeypatch.context() as patch:
        patch.setattr(Move, "copy", copy_after_a_write)
        failed = lift("upgrade", file, "--yes", "--json", expect=None)
    assert failed.status and "do not fit their prefix's transform: /a/late" in failed.json["error"]
    assert SECRET not in refused.err + refused.out + failed.err + failed.out
    v2.put("/a/late", "02")
    lift("upgrade", file, "--yes")
    moved = {key: stored["value"] for key, stored in v3_store(lab).items()}
    assert moved == {"/a/good": b"\0\xff", "/a/bad": b"\1", "/a/late": b"\2"}

    # The file no longer names it, and the package is gone. Only what converts a key needs it.
    configure(lab, migration={"prefixes": []})
    packages.declare("acme", "")
    lift("status", file)
    lift("backup", file)
    for words in (
        ["verify"],
        ["purge-v2", "--yes"],
        ["rollback", "--yes"],
        ["rollback", "--keep-writes", "--yes"],
    ):
        refusal = lift(words[0], file, *words[1:], "--json", expect=2)
        assert "install acme==1.0" in refusal.out, words
    assert {key: stored["value"] for key, stored in v3_store(lab).items()} == moved

    packages.install("acme", HEX, transforms={"own": "T"})
    lab.etcdctl("put", "/a/new", stdin=b"\xfe")
    lift("rollback", file, "--keep-writes", "--yes")
    back = {key: value for key, (value, _) in v2.store().items()}
    assert back == {"/a/good": "00ff", "/a/bad": "01", "/a/late": "02", "/a/new": "fe"}
