"""Errors and notes about a config quote none of its values."""

import pytest

from etcdlift.base import BadFile, Release
from etcdlift.etcd.config.convert import convert_env
from etcdlift.etcd.config.rules import Target
from etcdlift.operations.inventory.cluster_file import ClusterFile
from etcdlift.operations.inventory.reader import Inventory
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.load import load_cluster


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("!hunter2!x", "hunter2"),
        ("@hunter2", "@"),
        ('"hunter\\Q"', "Q"),
        ('"hunter\\xQ"', "Q"),
        ("|Q", "Q"),
        ("{a: b,hunter2!, c: d,hunter2!}", "hunter2"),
    ],
)
def test_a_yaml_error_quotes_no_part_of_a_value(value, part):
    with pytest.raises(BadFile, match="line 2") as caught:
        read_yaml(f"user: a\npassword: {value}\n", "f")
    assert part not in str(caught.value)


@pytest.mark.parametrize("release", ["3.2.21", "3.4.16"])
@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ETCD_DEBUG=true ETCD_INITIAL_CLUSTER_TOKEN=hunter2", "debug must be true or false"),
        ("ETCD_LISTEN_CLIENT_URLS=https://me:hunter2@db:2379", "names db,"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(release, line, named):
    try:
        said = str(convert_env(line, "f", "systemd", Target(Release.parse(release)))[1].notes)
    except BadFile as error:
        said = str(error)
    assert named in said and "hunter2" not in said


@pytest.mark.parametrize("entry", ["password:hunter2", "password=hunter2", "password hunter2"])
def test_a_value_that_has_run_into_its_key_is_not_quoted(tmp_path, entry):
    (tmp_path / "c.yaml").write_text(f"name: a\nssh: {{{entry}}}\n")
    with pytest.raises(BadFile, match=r"line 2: unknown key 'ssh\.password") as caught:
        load_cluster(tmp_path / "c.yaml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "variables",
    [
        {"ansible_port": "22 ansible_password=hunter2"},
        {"ansible_user": "ops ansible_password=hunter2"},
        {"ansible_host": "me:hunter2@a"},
    ],
)
def test_a_password_in_another_inventory_variable_is_refused_and_not_quoted(variables):
    with pytest.raises(BadFile) as caught:
        ClusterFile(Inventory({"etcd": {"hosts": ["a"]}}, {"a": variables}), "hosts", "c", None)
    assert "hunter2" not in str(caught.value)
