from pathlib import Path
from types import SimpleNamespace

import pytest

from etcdlift.base import BadFile
from etcdlift.cluster.nodes import NodeFacts, left_to_sync_pod, node_config, node_edit, openshift_release
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.hosts import NodeHost

SAMPLE = (Path(__file__).parents[1] / "samples/node-config.yaml").read_text()
ADDED = """\
masterClientConnectionOverrides:
  acceptContentTypes: application/vnd.kubernetes.protobuf,application/json
  contentType: application/vnd.kubernetes.protobuf
  burst: 200
  qps: 100
"""


def converged(text, version="3.6"):
    return node_config(text, "node-config.yaml", openshift_release(version))


@pytest.mark.parametrize(
    ("version", "gets"),
    [("v3.2.1.9", False), ("v1.2.0", False), ("v1.3.0-rc1", True), ("3.3", True), ("v3.10.0+abc-12", True)],
)
def test_overrides_come_with_3_3_and_versions_compare_as_numbers(version, gets):
    assert converged(SAMPLE, version) == SAMPLE + ADDED * gets


@pytest.mark.parametrize("tag", ["latest", "", "v3"])
def test_a_tag_that_is_no_version_is_unknown_not_old(tag):
    assert openshift_release(tag) is None


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.rstrip(),
        SAMPLE + "masterClientConnectionOverrides:\n",
    ],
)
def test_ordinary_variants_give_the_clean_result(text):
    new = converged(text)
    assert new.startswith(text) and read_yaml(new, "new") == read_yaml(SAMPLE + ADDED, "clean")


def test_values_that_the_operator_set_stay():
    own = SAMPLE + ADDED.replace("200", "0").replace("  qps: 100\n", "")
    assert converged(own) == own + "  qps: 100\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: this is not a node config"),
        (SAMPLE + "kind: MasterConfig\n", "line 1: this is not a node config"),  # the last one counts
        (SAMPLE + "\tkind: NodeConfig\n", "line 11: .*tab"),
    ],
)
def test_a_bad_config_is_named_with_its_line(text, cause):
    with pytest.raises(BadFile, match=cause):
        converged(text)


def test_a_config_that_the_sync_pod_writes_is_left_alone_and_its_config_map_named():
    host, spec = SimpleNamespace(name="node1"), NodeHost(name="node1")
    facts = NodeFacts(openshift_release("3.11"), "test", SAMPLE, "node-config-compute")
    assert node_edit(host, spec, facts) is None
    assert "oc edit configmap node-config-compute" in left_to_sync_pod(host, spec, facts)[1]
    assert left_to_sync_pod(host, spec, NodeFacts(facts.version, "test", SAMPLE + ADDED)) is None
