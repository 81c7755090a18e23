"""Commands that meet a run that has not ended."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.members import running
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def test_a_refused_command_leaves_the_open_runs_target_as_it_was(make_lab, killer, lift):
    lab = make_lab(keys=0, tls=False, members=1)
    V2(lab).put("/a", "b")
    lab.offer("3.3")
    configure(lab)
    killer.kill("upgrade", lab.cluster_file, "--yes", at=["downtime", 1, "before"])
    refused = lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes", expect=None)
    assert refused.status and "3.4" in refused.err
    lift("upgrade", lab.cluster_file, "--yes")
    assert running(lab) == ["3.2.21"]


def test_an_open_rollback_is_only_to_be_finished(make_lab, killer, lift):
    lab = make_lab(keys=5, tls=False, members=1)
    configure(lab)
    lift("upgrade", lab.cluster_file, "--yes")
    killer.kill("rollback", lab.cluster_file, "--yes", at=["undo", 1, "during"])
    advice = lift("upgrade", lab.cluster_file, "--yes", expect=2).err.partition("Next:")[2]
    assert advice.count("rollback") == 1 and "undo it" not in advice
    lift("rollback", lab.cluster_file, "--yes")
