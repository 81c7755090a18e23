"""What a service says as it fails is quoted with its secrets masked."""

import pytest

pytestmark = pytest.mark.slow


def test_the_log_of_a_node_that_does_not_stay_up_is_masked(make_lab, lift):
    lab = make_lab(members=1, profile="openshift", keys=10, tls=False)
    host = lab.hosts[0]
    launcher = host.launcher("origin-node")
    rejects = f"grep -q Overrides '{host.node_config}' && echo 'bad config, token: hunter2' && exit 1\n"
    launcher.write_text(rejects + launcher.read_text())
    ran = lift("config", lab.cluster_file, "--apply", "--yes", expect=1)
    assert "did not stay up" in ran.err and "bad config" in ran.err
    assert "hunter2" not in ran.err + ran.out
