import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import BadFile, Release
from etcdlift.cli.main import main
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from etcdlift.etcd.config.convert import convert_pod
from etcdlift.etcd.config.diff import config_diff
from etcdlift.etcd.config.rules import Target
from etcdlift.spec.formats.pod import read_pod
from etcdlift.spec.formats.spelling import from_arguments
from etcdlift.spec.formats.yaml_text import read_yaml

SAMPLE = (Path(__file__).parents[1] / "samples/etcd-pod.yaml").read_text()
HEAD = "kind: Pod\nmetadata: {name: etcd}\nspec:\n  containers:\n  - name: sidecar\n    command: [sleep]\n"
HEAD += "  - name: etcd\n    image: example/etcd:3.2.24  # pinned\n"
BLOCK = (
    HEAD + "    command:\n    - etcd\n    - --name=a  # its name\n    - --ca-file\n    - /ca\n    - --debug\n"
)
FORMS = {
    "block": BLOCK,
    "no final line end": BLOCK.rstrip(),
    "windows": "\ufeff" + BLOCK.replace("\n", "\r\n"),
    "flow": HEAD + "    command: [etcd, '--name=a', --ca-file=/ca, --debug]\n",
    "args": HEAD
    + '    command: [/usr/bin/etcd, --debug]\n    args:\n      - "-name=a"\n      - "--ca-file=/ca"\n',
    "entrypoint": HEAD + "    args: [--debug, --name, a, --ca-file, /ca]\n",
    "json": json.dumps(read_yaml(BLOCK, "block"), indent=2),
    "shell": HEAD + "    command: [sh, -c, 'exec etcd --name a --ca-file=/ca --debug >>/log 2>&1']\n",
    "script": HEAD
    + "    command: [/bin/sh, -ec]\n    args:\n    - |\n      ulimit -n 9\n\n      exec etcd \\\n"
    "        --debug \\\n        --name=a \\\n        --ca-file=/ca\n    workingDir: /\n",
}
ON_3_5 = {"name": "a", "trusted-ca-file": "/ca", "log-level": "debug"}


def converted(text, version="3.5"):
    return convert_pod(read_pod(text, "pod"), Target(Release.parse(version)))[0]


def flags_in(text):
    return from_arguments(read_pod(text, "pod").etcd().arguments)


def test_convert_config_takes_a_manifest_and_gives_one(tmp_path, capsys):
    (tmp_path / "etcd").write_text(SAMPLE)
    assert main(["convert-config", str(tmp_path / "etcd"), "--to", "3.4"]) == 0
    new = "--trusted-ca-file=/etc/etcd/ca.crt"
    assert capsys.readouterr().out == SAMPLE.replace("--ca-file=/etc/etcd/ca.crt", new)


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_writing_the_command_is_converted_once(form):
    new = converted(FORMS[form])
    assert flags_in(new) == ON_3_5
    assert converted(new) == new
    assert new.count("\r\n") in (0, new.count("\n")) and new[0] == FORMS[form][0]
    assert read_pod(new, "pod").with_image("a/b:1").container.image == "a/b:1"


def test_only_the_changed_lines_differ():
    new = read_pod(converted(BLOCK), "pod").with_image("example/etcd:3.5.16-0").text
    lines = "    - --trusted-ca-file=/ca\n    - --log-level=debug\n"
    assert new == BLOCK.replace("3.2.24", "3.5.16-0").partition("    - --ca-file")[0] + lines
    assert "+    image: example/etcd:3.5.16-0" in config_diff("pod", BLOCK, new)


def test_variables_are_settings_too_and_from_3_4_never_repeat_a_flag():
    variables = (
        "    env:\n    - name: ETCD_NAME\n      value: b\n    - {name: ETCD_PEER_CA_FILE, value: /p}\n"
    )
    variables += "    - name: ETCD_DATA_DIR\n      valueFrom: {fieldRef: {fieldPath: metadata.name}}\n"
    for version, kept in (("3.3", ["ETCD_NAME", "ETCD_DATA_DIR"]), ("3.4", ["ETCD_DATA_DIR"])):
        new = converted(BLOCK + variables, version)
        assert list(read_pod(new, "pod").container.environment) == kept
        assert flags_in(new)["peer-trusted-ca-file"] == "/p" and "data-dir" not in flags_in(new)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod\nspec: {containers: [{command: [nginx]}]}\n", "no container of this pod runs etcd"),
        ("kind: Pod\nspec: {containers: []}\n", "spec.containers is missing"),
        ("kind: Pod\nspec: {containers: [etcd]}\n", "spec.containers is missing"),
        (HEAD + "    command: [etcd, --config-file=/etc/e.yml]\n", "settings in /etc/e.yml"),
        (
            HEAD + "    command: [sh, -c, 'set -a; . /etc/etcd.conf; exec etcd']\n",
            "settings in /etc/etcd.conf",
        ),
        (
            HEAD + "    command:\n    - etcd\n    - --max-wals=many\n",
            "line 11: max-wals must be a whole number",
        ),
        (HEAD + "    command: &all [etcd, --debug]\n  - {name: twin, args: *all}\n", "cannot be changed"),
        (HEAD + "    env: [{name: ETCD_DEBUG, value: 'true'}]\n", "cannot be changed"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadFile, match=cause):
        converted(text)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.sampled_from(list(FORMS)),
    st.dictionaries(st.sampled_from(["name", "debug", "cors"]), st.text("a1 ,:#'\"[]{}\\;*ü", min_size=1)),
)
def test_any_value_arrives_as_it_is(form, flags):
    flags = {"ca-file": "/ca"} | flags
    assert flags_in(read_pod(FORMS[form], "pod").with_settings(flags, {}, {}).text) == flags


@pytest.mark.parametrize(
    ("probe", "is_ended"),
    [
        ("livenessProbe: {httpGet: {path: '/health?serializable=true', port: 2381}}", True),
        ("startupProbe: {exec: {command: [sh, -c, etcdctl cluster-health]}}", True),
        ("livenessProbe: {exec: {command: [etcdctl, --cert=/healthcheck-client.crt, get, foo]}}", False),
        ("livenessProbe: {tcpSocket: {port: 2379}}", False),
        ("readinessProbe: {httpGet: {path: /health, port: 2381}}", False),
    ],
)
def test_a_probe_that_an_alarm_would_fail_is_known(probe, is_ended):
    assert read_pod(f"{BLOCK}    {probe}\n", "pod").is_ended_if_unhealthy is is_ended


@pytest.mark.parametrize(
    "text",
    [
        "command: [kube-apiserver, --etcd-servers=http://a:1]",
        "command: [kube-apiserver,\n  '--etcd-servers=http://a:1']",
        json.dumps({"command": ["kube-apiserver", "--etcd-servers=http://a:1"]}, indent=2),
    ],
)
def test_an_api_server_gets_its_new_flag_as_an_item_of_its_own(text):
    words = read_yaml(load_profile("kubernetes").to_v3(ConfigFile(text, "pod")), "pod")["command"]
    assert words == ["kube-apiserver", "--storage-backend=etcd3", "--etcd-servers=http://a:1"]


def test_an_api_server_s_flags_in_a_flow_list_keep_their_commas():
    text = "command: [kube-apiserver, --storage-backend=etcd2, --etcd-servers=http://a:1,http://[::1]:2]\n"
    profile, config = load_profile("kubernetes"), ConfigFile(text, "pod")
    assert profile.to_v3(config) == text.replace("etcd2", "etcd3")
    assert profile.endpoints(config)[0].urls == ("http://a:1", "http://[::1]:2")
