"""The `hooks` section of the cluster file, and what a plan shows of it."""

from types import SimpleNamespace

import pytest

from etcdlift.base import BadFile, Refused
from etcdlift.run.hook_commands import hooks_in_words
from etcdlift.spec.hooks import Hook
from etcdlift.spec.load import load_cluster


def load(folder, hooks):
    path = folder / "cluster.yaml"
    path.write_text(f"name: prod\netcd: {{hosts: [etcd1]}}\nnodes: {{hosts: [lb]}}\nhooks:\n  {hooks}\n")
    return load_cluster(path)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("before_outage:", []),
        ("before_outage: []", []),
        ("before_outage: drain --all", [("drain --all", None, 300)]),
        ("before_outage: true", [("true", None, 300)]),
        ("before_outage: [a, 'b; c']", [("a", None, 300), ("b; c", None, 300)]),
        ("before_outage: {command: a, host: lb, timeout: 90s}", [("a", "lb", 90)]),
        ("before_outage: [a, {command: b, host: etcd1}]", [("a", None, 300), ("b", "etcd1", 300)]),
        ("before_outage: |\r\n    a\r\n    b\r", [("a\nb\n", None, 300)]),
    ],
)
def test_each_form_is_read(tmp_path, text, wanted):
    hooks = load(tmp_path, text).hooks
    assert [(hook.command, hook.host, hook.timeout) for hook in hooks.before_outage] == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("before_outtage: a", "did you mean 'before_outage'"),
        ("after_outage: ' '", "must not be empty"),
        ('after_outage: "s3cret\\0"', "NUL"),
        ("after_outage: {host: lb}", "command' is missing"),
        ("after_outage: {command: s3cret, host: lb2}", "'lb2' is no listed host"),
        ("after_outage: {command: s3cret, timeout: 0}", "greater than 0"),
        ("after_outage: {command: s3cret, timeout: 25h}", "less than or equal to 86400"),
        ("after_outage: {command: s3cret, timeuot: 1}", "did you mean 'timeout'"),
        ("after_outage: [[s3cret]]", "must be a mapping"),
        (f"after_outage: [{'s3cret, ' * 21}]", "at most 20"),
        (f"after_outage: {'s3cret' * 3000}", "at most 16000"),
    ],
    ids=lambda value: value[:50],
)
def test_a_fault_is_named_without_the_command(tmp_path, text, cause):
    with pytest.raises(BadFile, match=cause) as refusal:
        load(tmp_path, text)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("command", "label"),
    [
        ("curl -u me:s3cret https://lb", "curl"),
        ("\n ./bin/drain.sh\n s3cret", "./bin/drain.sh"),
        ("TOKEN=s3cret drain", "a shell command"),
        ("'s3cret' | drain", "a shell command"),
        ("# s3cret\ndrain", "a shell command"),
    ],
)
def test_only_a_program_is_shown(command, label):
    assert Hook(command=command).label == label
    assert "s3cret" not in repr(Hook(command=command))


def test_a_plan_says_when_where_and_how_long(tmp_path):
    spec = load(tmp_path, "{after_restart: {command: a b, name: undrain, host: lb}, before_outage: drain x}")
    assert hooks_in_words(spec) == [
        "Before an outage of the clients: drain, on the control machine, for up to 5m",
        "After a member's restart: undrain, on lb, for up to 5m",
    ]


def test_commands_run_in_the_files_folder_unless_it_names_another(tmp_path):
    assert load(tmp_path, "before_outage: a").hooks.folder == str(tmp_path)
    assert load(tmp_path, "{before_outage: a, folder: bin}").hooks.folder == str(tmp_path / "bin")


def test_a_saved_block_keeps_them(tmp_path, prefect_server):
    from etcdlift.blocks.cluster import EtcdCluster, load_cluster_block

    spec = load(tmp_path, "{before_outage: a, after_outage: [{command: b, host: lb, timeout: 7s}]}")
    EtcdCluster.from_spec(spec).save("with-hooks", overwrite=True)
    assert load_cluster_block("with-hooks").hooks == spec.hooks


def test_a_block_may_lack_the_section_only_if_its_form_did():
    from etcdlift.blocks.cluster import EtcdCluster
    from etcdlift.blocks.form import SECTIONS

    schema = EtcdCluster.model_json_schema()
    data = {name: {} for name in (*SECTIONS, "overrides") if name != "hooks"}
    document = SimpleNamespace(name="prod", data=data, block_schema=SimpleNamespace(fields=schema))
    with pytest.raises(Refused, match="has lost hooks"):
        EtcdCluster.before_loading(document)
    del schema["properties"]["hooks"]
    EtcdCluster.before_loading(document)
