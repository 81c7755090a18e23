import json
import pkgutil
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import BadFile
from etcdlift.cluster import profiles
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.profiles.patroni.checks import objections
from etcdlift.cluster.profiles.patroni.scope import Entry, State
from etcdlift.spec.cluster import PROFILE_NAMES
from etcdlift.spec.formats.yaml_text import read_yaml

MASTER = (Path(__file__).parents[1] / "samples/master-config.yaml").read_text()
APISERVER = """\
# KUBE_API_ARGS="--storage-backend=etcd2 --etcd-prefix=/old"
KUBE_ETCD_SERVERS="--etcd-servers=https://etcd1:2379"
KUBE_API_ARGS="--etcd-prefix=/k8s/ --event-ttl 30m"
"""
PATRONI = "scope: main\nname: pg1\netcd:  # three hosts\n  hosts: a:2379\nrestapi: {}\n"
VAULT = """\
# storage "etcd" { path = "old/" }
storage "etcd" {
  address = "http://etcd1:2379"  // etcd_api = "v3"
  path    = "secrets/"
}
"""
SAMPLES = {"openshift": MASTER, "kubernetes": APISERVER, "patroni": PATRONI, "vault": VAULT}


def layout(profile, text):
    return load_profile(profile).layout(ConfigFile(text, "host:config"))


def to_v3(profile, text):
    return load_profile(profile).to_v3(ConfigFile(text, "host:config"))


def rules(profile, text):
    return {rule.spec.prefix: rule for rule in layout(profile, text).rules}


def policies(profile, text):
    return {each.prefix: each.policy for each in layout(profile, text).prefixes}


def test_the_profile_names_are_those_of_the_profile_modules():
    modules = [module.name for module in pkgutil.iter_modules(profiles.__path__)]
    assert sorted(name for name in modules if not name.startswith("_")) == sorted(PROFILE_NAMES)


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_a_profile_has_a_layout_without_a_config_and_either_rewrites_or_advises(name):
    profile = load_profile(name)
    assert profile.layout(None).prefixes or name == "generic"
    assert profile.to_v3 or profile.advice
    assert profile.keeps_resource_versions == (name in ("kubernetes", "openshift"))


def test_openshift_defaults():
    found = rules("openshift", "kind: MasterConfig\n")
    assert {prefix: (rule.spec.ttl, rule.spec.must_expire) for prefix, rule in found.items()} == {
        "/kubernetes.io/events": (3600, True),
        "/kubernetes.io/masterleases": (10, True),
        "/openshift.io/oauth/accesstokens": (86400, False),
        "/openshift.io/oauth/authorizetokens": (500, False),
        "/openshift.io/leases/controllers": (0, True),
    }
    assert all(rule.configured is None and rule.source.startswith("defaulted") for rule in found.values())


@pytest.mark.parametrize(
    ("old", "new", "prefix", "ttl", "configured"),
    [
        ("", "", "/openshift.io/oauth/authorizetokens", 60, 60),
        ("Seconds: 60", "Seconds: 0", "/openshift.io/oauth/authorizetokens", 250, 0),
        ("Seconds: 86400", "Seconds: 0", "/openshift.io/oauth/accesstokens", 3600, 0),
        ("TTL: 0", "TTL: -1", "/openshift.io/leases/controllers", -1, -1),
        ("TTL: 0", "TTL: '30'", "/openshift.io/leases/controllers", 30, 30),
        ("Arguments:", "Arguments: {event-ttl: [1h, 2h]}", "/kubernetes.io/events", 7200, 7200),
        ("Prefix: openshift.io", "Prefix: /a/b/", "/a/b/leases/controllers", 0, 0),
    ],
)
def test_a_configured_ttl_wins_over_the_default_and_says_that_it_was_read(old, new, prefix, ttl, configured):
    rule = rules("openshift", MASTER.replace(old, new))[prefix]
    assert (rule.spec.ttl, rule.configured) == (ttl, configured)
    assert rule.source.startswith("read") and "host:config" in rule.source


@pytest.mark.parametrize(
    ("profile", "text", "said"),
    [
        ("openshift", MASTER.replace("TTL: 0", "TTL: soon"), "line 4: controllerLeaseTTL must be"),
        ("openshift", MASTER.replace("TTL: 0", "TTL: true"), "controllerLeaseTTL must be"),
        ("openshift", MASTER.replace("TTL: 0", f"TTL: {10**12}"), "controllerLeaseTTL must be"),
        ("openshift", "oauthConfig: {tokenConfig: 5}", "oauthConfig.tokenConfig must be a mapping"),
        ("openshift", MASTER.replace("openshift.io", "../x"), "openShiftStoragePrefix must be a plain path"),
        ("openshift", "", "must be a mapping"),
        ("kubernetes", "\nA=--etcd-prefix=$PREFIX", "line 2: --etcd-prefix must have its value"),
        ("kubernetes", "A=--event-ttl=long", "--event-ttl must be"),
        ("kubernetes", "A=--etcd-servers=x", "neither --storage-backend"),
        ("patroni", "scope: a\nconsul: {host: a}\n", "neither an `etcd` nor"),
        ("patroni", "etcd: {host: a}\netcd3: {host: a}\n", "keep one"),
        ("vault", 'storage "raft" {}', "no complete"),
        ("vault", VAULT.rstrip("}\n"), "no complete"),
    ],
)
def test_a_bad_config_is_refused_by_name(profile, text, said):
    with pytest.raises(BadFile, match=said):
        layout(profile, text)
        to_v3(profile, text)


def test_openshift_gets_the_etcd3_backend_and_keeps_every_line():
    new = to_v3("openshift", MASTER)
    assert read_yaml(new, "")["kubernetesMasterConfig"]["apiServerArguments"] == {
        "storage-backend": ["etcd3"],
        "storage-media-type": ["application/vnd.kubernetes.protobuf"],
    }
    assert [line for line in new.splitlines() if line in MASTER.splitlines()] == MASTER.splitlines()


def test_kubernetes_reads_its_flags_and_not_the_comments():
    assert {prefix: rule.spec.ttl for prefix, rule in rules("kubernetes", APISERVER).items()} == {
        "/k8s/events": 1800,
        "/k8s/masterleases": 10,
    }


@pytest.mark.parametrize(
    ("profile", "old", "new"),
    [
        ("kubernetes", 'A="--storage_backend etcd2 -v"', 'A="--storage_backend etcd3 -v"'),
        ("kubernetes", 'A="--etcd-servers=x"', 'A="--storage-backend=etcd3 --etcd-servers=x"'),
        ("kubernetes", "a \\\n --etcd-servers=x\n", "a \\\n --storage-backend=etcd3 --etcd-servers=x\n"),
        ("kubernetes", ' - "--etcd-servers=x"', ' - "--storage-backend=etcd3"\n - "--etcd-servers=x"'),
        ("patroni", PATRONI, PATRONI.replace("etcd:", "etcd3:")),
        ("vault", VAULT, VAULT.replace("{\n", '{\n  etcd_api = "v3"\n')),
        ("vault", 'backend "etcd" { etcd_api = 2 }', 'backend "etcd" { etcd_api = "v3" }'),
        ("vault", 'ha_storage "etcd" {}', 'ha_storage "etcd" { etcd_api = "v3" }'),
        ("vault", '{"storage":{"etcd":{"a":"}"}}}', '{"storage":{"etcd":{ "etcd_api": "v3", "a":"}"}}}'),
        ("vault", '{"storage":[{"etcd":{}}]}', '{"storage":[{"etcd":{ "etcd_api": "v3" }}]}'),
    ],
)
def test_the_switch_to_v3_changes_one_thing_once(profile, old, new):
    assert to_v3(profile, old) == new
    assert to_v3(profile, new) == new


@pytest.mark.parametrize("profile", SAMPLES)
def test_a_bom_and_crlf_make_no_difference(profile):
    def saved(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    text = SAMPLES[profile]
    assert layout(profile, saved(text)) == layout(profile, text)
    assert to_v3(profile, saved(text)) == saved(to_v3(profile, text))


@pytest.mark.parametrize("profile", SAMPLES)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(at=st.integers(0, 200), noise=st.text("\"'{}#/*\\ \n=:-$", max_size=4))
def test_a_damaged_config_is_refused_or_switched_once(profile, at, noise):
    text = SAMPLES[profile][:at] + noise + SAMPLES[profile][at:]
    with suppress(BadFile):
        layout(profile, text)
        text = to_v3(profile, text)
        assert to_v3(profile, text) == text


@pytest.mark.parametrize("piece", ['"\\', "/*", 'storage "etcd" {', "storage ", " ", "--etcd-prefix=a "])
@pytest.mark.parametrize("profile", ["vault", "kubernetes"])
def test_a_long_odd_config_is_answered_quickly(profile, piece):
    began = time.process_time()
    with pytest.raises(BadFile):
        to_v3(profile, piece * (200_000 // len(piece)))
    assert time.process_time() - began < 2


def test_vault_transforms_the_path_in_its_config():
    assert policies("vault", VAULT) == {"/secrets": "transform"}
    assert policies("vault", 'storage "etcd" {}') == {"/vault": "transform"}


@pytest.mark.parametrize(
    ("more", "scope"),
    [
        ("", "/service/*"),
        ("namespace: /db/\n", "/db/*"),
        ("namespace: /\n", "/main"),
        ("citus: {group: 0}\n", "/service/*/*"),
    ],
)
def test_patroni_skips_the_keys_that_its_members_write_again(more, scope):
    skipped = {prefix for prefix, policy in policies("patroni", PATRONI + more).items() if policy == "skip"}
    assert skipped == {f"{scope}/leader", f"{scope}/members"}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, None),
        ({"members/pg3": {"version": "3.0.0"}}, "pg3 would stay on v2"),
        ({"members/pg2": {"version": "1.6.5"}}, "pg2 run a Patroni without etcd3"),
        ({"members/pg2": None}, "pg2 are not running"),
        ({"leader": None}, "no leader"),
        ({"leader": None, "members/pg2": None, "config": {"pause": True}}, None),
        ({"failover": {"member": "pg2"}}, "pending"),
        ({"failover": {}}, None),
    ],
)
def test_what_keeps_a_patroni_cluster_from_moving(changes, said):
    member = {"version": "4.0.0"}
    keys = {"config": {}, "leader": "pg1", "members/pg1": member, "members/pg2": member} | changes
    state = State(
        "/s", {key: Entry(json.dumps(value), 1) for key, value in keys.items() if value is not None}
    )
    found = [problem for problem, _ in objections(state, {"pg1", "pg2"})]
    assert [said in problem for problem in found] == ([True] if said else [])


def test_a_hash_inside_a_quoted_flag_hides_no_later_flag():
    text = 'ARGS=--etcd-servers=http://a:2379 --note "a #b" --storage-backend=etcd2  # was etcd2\n'
    moved = load_profile("kubernetes").to_v3(ConfigFile(text, "apiserver"))
    assert moved == text.replace("backend=etcd2", "backend=etcd3")


def test_a_master_config_with_a_repeated_key_is_read_as_the_master_reads_it():
    text = (Path(__file__).parents[1] / "samples/master-config-repeated-key.yaml").read_text()
    text += "".join(f"etcdStorageConfig: {{kubernetesStoragePrefix: {name}}}\n" for name in ("old", "k8s"))
    assert [entry.prefix for entry in layout("openshift", text).prefixes] == ["/k8s", "/openshift.io"]
    moved = load_profile("openshift").to_v3(ConfigFile(text, "host:config"))
    assert read_yaml(moved, "m", last_wins=True)["kubernetesMasterConfig"]["apiServerArguments"][
        "storage-backend"
    ] == ["etcd3"]
    assert [line for line in moved.splitlines() if not line.startswith("    ")] == text.splitlines()
