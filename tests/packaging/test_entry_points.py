"""How a profile or a transform is found, and what a faulty package can and cannot break."""

import json
import re
import sys
import traceback

import jsonschema
import pytest

from etcdlift import extend
from etcdlift.base import BadFile, Refused
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.transforms import load_transform
from etcdlift.extend import ConfigFile
from etcdlift.spec.load import load_cluster
from tests.cluster_file import reference
from tests.harness.wheel import ROOT

BOTH = "P = Profile(advice='theirs')\nT = Transform()"
KINDS = pytest.mark.parametrize(
    ("group", "good", "load"), [("profiles", "P", load_profile), ("transforms", "T", load_transform)]
)
CONFIG = ConfigFile("password = hunter2\n", "app1:/etc/app.conf")
FILE = {
    "name": "a",
    "profile": "app",
    "migration": {"prefixes": [{"prefix": "/a", "policy": "transform", "transform": "app"}]},
}


def test_a_cluster_file_may_name_them_once_they_are_installed_and_loading_it_runs_none(packages, tmp_path):
    (file := tmp_path / "c.yaml").write_text(str(FILE))
    with pytest.raises(BadFile, match=r"(?s)no transform 'app'.*no profile 'app': choose from coredns"):
        load_cluster(file)
    module = packages.install("acme", BOTH, profiles={"app": "P"}, transforms={"app": "T"})
    assert load_cluster(file).profile == "app"
    assert module not in sys.modules
    assert load_profile("app").advice == "theirs"
    assert load_transform("app") is sys.modules[module].T


def test_the_schema_and_the_form_take_such_names_and_do_not_depend_on_what_is_installed(packages):
    from etcdlift.blocks import EtcdCluster

    form = EtcdCluster.model_json_schema()
    jsonschema.validate(FILE, json.loads(reference.schema_text()))
    jsonschema.validate("app", form["properties"]["profile"])
    packages.install("acme", BOTH, profiles={"app": "P"}, transforms={"app": "T"})
    assert reference.schema_text() == reference.SCHEMA_FILE.read_text()
    assert EtcdCluster.model_json_schema() == form


@KINDS
def test_a_name_that_is_unknown_or_taken_twice_or_ours_is_refused(packages, group, good, load):
    packages.install("acme", BOTH, **{group: {"own": good, "twice": good, "vault": good}})
    packages.install("Other_One", BOTH, "2", **{group: {"twice": good}})
    assert load("own")
    with pytest.raises(Refused, match=r"(?s)there is no \w+ 'typo'.*own, .*twice"):
        load("typo")
    with pytest.raises(Refused, match=r"'twice' is taken by (?=.*acme 1.0)(?=.*other-one 2)"):
        load("twice")
    with pytest.raises(Refused, match=r"(?s)'vault' is taken by etcdlift and acme 1.0.*uninstall acme"):
        load("vault")


@KINDS
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (
            "import no_such_module",
            "cannot be imported: ModuleNotFoundError: No module named 'no_such_module'",
        ),
        ("raise SystemExit(0)", "cannot be imported: SystemExit"),
        ("X = (", "cannot be imported: SyntaxError"),
        ("", "cannot be imported: AttributeError"),
        ("X = {}", "is of type dict, not etcdlift.extend."),
    ],
)
def test_a_broken_package_is_refused_only_where_its_name_is_used(packages, group, good, load, code, cause):
    packages.install("broken", code, **{group: {"bad": "X"}})
    packages.install("acme", BOTH, **{group: {"own": good}})
    packages.install("damaged")
    packages.declare("damaged", f"[etcdlift.{group}]\nno equals sign")
    assert load("vault") and load("own")
    with pytest.raises(Refused, match=f"'bad' of broken 1.0 {cause}"):
        load("bad")


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ("to_v3=lambda c: int(c.text)", r"`to_v3` raised ValueError at plugin_\w+.py, line 2"),
        ("to_v3=lambda c: exit(c.text)", "`to_v3` raised SystemExit"),
        ("to_v3=lambda c: None", "`to_v3` returned NoneType, not str"),
        ("to_v3=lambda c: c.text + 'api = 3'", "changes its own result for app1:/etc/app.conf again"),
        ("layout=lambda c: ()", "`layout` returned tuple, not Layout"),
        ("probes=lambda c: [Probe('', lambda reply: reply.nothing)]", "`objection` raised AttributeError"),
        ("before_start=lambda cluster: 1 / 0", "`before_start` raised ZeroDivisionError"),
        ("services=('app',)", "must give `services` as sets of names"),
    ],
)
def test_a_faulty_profile_is_a_refusal_that_quotes_no_config(packages, fields, fault):
    code = f"from sys import exit; P = Profile(config_paths=('/a',), {fields})"
    packages.install("acme", code, profiles={"app": "P"})
    with pytest.raises(Refused, match=f"the profile 'app' of acme 1.0 .*{fault}") as refusal:
        function = getattr(load_profile("app"), fields.partition("=")[0])
        function(CONFIG)[0].objection(None)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_profile_that_rewrites_a_config_must_say_where_that_is(packages):
    packages.install("acme", "P = Profile(to_v3=lambda c: c.text)", profiles={"app": "P"})
    with pytest.raises(Refused, match="has `to_v3`, but no `config_paths`"):
        load_profile("app")


def test_a_profiles_own_refusal_is_passed_on(packages):
    code = "def layout(c): raise BadFile(c.source, 1, 'no prefix')\nP = Profile(layout=layout)"
    packages.install("acme", code, profiles={"app": "P"})
    with pytest.raises(BadFile, match=r"app.conf, line 1: no prefix"):
        load_profile("app").layout(CONFIG)


def test_the_manual_has_every_public_name_and_field():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs/python.md").read_text()))
    fields = [*extend.Profile.__dataclass_fields__, *extend.Transform.__dataclass_fields__]
    assert {*extend.__all__, *fields} - named == set()
