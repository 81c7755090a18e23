"""Every reader of YAML refuses a file that would grow without bound, and takes ordinary anchors."""

import pytest

from etcdlift.base import BadFile, Release
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.nodes import node_config
from etcdlift.cluster.profiles import load_profile
from etcdlift.etcd.config.convert import convert_yaml
from etcdlift.etcd.config.rules import Target
from etcdlift.operations.health.manifest import policy_from
from etcdlift.operations.inventory.prepare import prepare_yaml
from etcdlift.operations.inventory.reader import read_inventory
from etcdlift.spec.formats.spelling import from_yaml
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.health import HealthPolicy
from etcdlift.spec.load import load_cluster


def doubled(first, times, form="[*a{0}, *a{0}]"):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.format(n)}\n" for n in range(times))


FILES = {
    "many values": (doubled("x", 40), "limit of 200000 values"),
    "long values": (doubled("x" * 2000, 13), "limit of 4000000 characters"),
    "long keys": (doubled("{" + "x" * 1000 + ": 1}", 13), "limit of 4000000 characters"),
    "merges": (doubled("{x: 1}", 20, "{{<<: [*a{0}, *a{0}]}}"), "limit of 200000 values"),
    "deep through aliases": (doubled("x", 60, "[*a{0}]"), "limit of 50 levels"),
    "deep": ("a: " + "[" * 5000 + "]" * 5000, "limit of 50 levels"),
    "self-referring": ("a: &a [*a]\n", "this alias"),
    "self-referring, with a name used before": ("b: &a 1\na: &a {<<: {c: *a}}\n", "this alias"),
}


def as_variables(folder):
    def read(path):
        (path.parent / folder).mkdir(parents=True)
        path.rename(path.parent / folder / "a.yml")
        path.write_text("[a]\na\n")
        return read_inventory(path)

    return read


READERS = {
    "cluster file": load_cluster,
    "policy": lambda path: policy_from(path, HealthPolicy()),
    "master": lambda path: load_profile("openshift").to_v3(ConfigFile(path.read_text(), "f")),
    "node": lambda path: node_config(path.read_text(), "f", Release(3, 6, 0)),
    "patroni": lambda path: load_profile("patroni").to_v3(ConfigFile(path.read_text(), "f")),
    "etcd": lambda path: convert_yaml(path.read_text(), "f", Target(Release(3, 4, 16))),
    "inventory": read_inventory,
    "group_vars": as_variables("group_vars"),
    "host_vars": as_variables("host_vars/a"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("file", FILES)
def test_a_file_that_would_grow_without_bound_is_refused_by_a_stated_limit(tmp_path, reader, file):
    text, cause = FILES[file]
    (tmp_path / "f").write_text(text)
    with pytest.raises(BadFile, match=rf"line \d+: .*{cause}"):
        READERS[reader](tmp_path / "f")


def test_anchors_and_merge_keys_work():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: &a [&a 4]\ne: *a\n"
    document = read_yaml(text, "f")
    assert (document["c"], document["e"]) == ({"x": 3, "y": 1, "z": 2}, 4)


def test_etcd_settings_that_come_through_a_merge_key_are_read():
    text = "x: &x {data-dir: /data, name: a, peer-transport-security: {ca-file: /ca}}\n<<: *x\nname: b\n"
    assert from_yaml(text, "f") == {"data-dir": "/data", "name": "b", "peer-ca-file": "/ca"}


@pytest.mark.parametrize("use", ["{hosts: *h}", "{<<: {hosts: *h}}", "{hosts: {<<: *h}}"])
def test_hosts_that_come_through_an_alias_count_towards_the_limit(use):
    with pytest.raises(BadFile, match="limit of 10000 host entries"):
        prepare_yaml(f"all: {{vars: {{x: &h {{'e[1:99999999]': }}}}}}\netcd: {use}\n", "f")


def test_variable_files_may_hold_what_only_ansible_reads(tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/a.yml").write_text("x: &x !unsafe ops\ny: 1\ny: 2\nansible_user: *x\n")
    (tmp_path / "group_vars/unused.yml").write_bytes(b"x: [\xff")
    (tmp_path / "hosts").write_text("[a]\none\n")
    assert read_inventory(tmp_path / "hosts").variables["one"]["ansible_user"] == "ops"


@pytest.mark.parametrize("value", ["*hunter2", "!hunter2 x", "!hunter2!x", "!!int hunter2"])
def test_an_error_from_ansible_quotes_no_value(tmp_path, value):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/a.yml").write_text(f"ansible_password: {value}\n")
    (tmp_path / "hosts").write_text("[a]\none\n")
    with pytest.raises(BadFile) as caught:
        read_inventory(tmp_path / "hosts")
    assert "hunter2" not in str(caught.value)
