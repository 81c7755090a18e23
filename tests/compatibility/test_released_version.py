"""What was made with release 4ab167e, or built on it, still works.

Today's code is used only as its users use it: the command line, the flows and the blocks.
"""

import os
import subprocess
import sys
from functools import partial
from uuid import uuid4

import pytest

from tests.harness.cluster_file import configure, leave_on_v2
from tests.harness.members import config_files
from tests.harness.scenarios import SCENARIOS, resume, roll_back, set_up
from tests.harness.stores import V2, equal_v3

pytestmark = pytest.mark.slow

RELEASE = "4ab167e"
# How many members each run has, and where the release is killed in it.
HALF_WAY = {
    "online": (1, ("copy last", 1, "after")),  # the clients are stopped, and v3 holds the copy
    "rebuild": (3, ("swap-data", 1, "after")),  # all members are stopped, and the swap is not yet recorded
    "hop": (3, ("upgrade-etcd", 2, "during")),  # the members have two releases between them
}


def killed_half_way(make_lab, old, scenario):
    """Returns a lab where the release's run was killed, and its config files from before the run."""
    members, point = HALF_WAY[scenario]
    lab = set_up(partial(make_lab, members=members), scenario)
    before = config_files(lab)
    old.kill("upgrade", lab.cluster_file, "--yes", *SCENARIOS[scenario], at=point)
    return lab, before


class TestAgainstTheRelease:
    @pytest.mark.parametrize("scenario", HALF_WAY)
    def test_its_killed_run_is_resumed(self, make_lab, old, killer, scenario):
        lab, _ = killed_half_way(make_lab, old, scenario)
        resume(killer, lab, scenario, discarded=set())

    @pytest.mark.parametrize("scenario", HALF_WAY)
    def test_its_killed_run_is_rolled_back(self, make_lab, old, killer, scenario):
        lab, before = killed_half_way(make_lab, old, scenario)
        assert roll_back(killer, lab, scenario, before) == set()

    def test_a_run_that_it_began_with_its_default_goes_on_as_a_rebuild(self, make_lab, old, lift):
        lab = set_up(partial(make_lab, members=1), "rebuild")
        old.kill("upgrade", lab.cluster_file, "--yes", at=("copy first", 1, "after"))
        assert lift("upgrade", lab.cluster_file, "--yes", "--json").json["migration"]["strategy"] == "rebuild"

    def test_its_migration_is_a_first_wave(self, make_lab, old, lift):
        lab = make_lab(members=1, keys=10, tls=False)
        V2(lab).put("/later/_hidden", "x", ttl=5000)
        configure(lab)
        leave_on_v2(lab, "/later")
        old.run("upgrade", lab.cluster_file, "--yes")
        lab.etcdctl("put", min(equal_v3(lab)), "newer than v2")
        first = equal_v3(lab)
        leave_on_v2(lab)
        assert lift("upgrade", lab.cluster_file, "--yes", "--json").json["migration"]["wave"] == 2
        both = equal_v3(lab)
        assert both.pop("/later/_hidden")["lease"] and both == first
        lift("verify", lab.cluster_file)

    def test_its_backup_is_listed_and_restored_through_a_block_that_it_saved(
        self, make_lab, release, old, lift
    ):
        lab, block = make_lab(members=1, keys=20, ttl_share=0), f"t-{uuid4().hex[:8]}"
        save = (
            "import sys, etcdlift.blocks as b; "
            "b.EtcdCluster.from_file(sys.argv[1]).save(sys.argv[2]); print(b.__file__)"
        )
        env = os.environ | {"PYTHONPATH": str(release)}
        command = [sys.executable, "-c", save, configure(lab), block]
        assert subprocess.check_output(command, cwd=release, env=env, text=True).startswith(str(release))
        lab.etcdctl("put", "/native", "backed up")
        V2(lab).put("/_hidden", "backed up")
        before = V2(lab).store(["/_hidden"]), equal_v3(lab)
        backup = old.run("backup", block).json["backup"]["id"]

        lab.etcdctl("put", "/native", "later")
        V2(lab).put("/_hidden", "later")
        assert backup in lift("backup", block, "--list", "--json").out
        lift("restore", block, backup, "--yes")
        assert (V2(lab).store(["/_hidden"]), equal_v3(lab)) == before
