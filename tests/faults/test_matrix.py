"""Kills a run at each of its journalled changes, under live writers: once to roll back, and once to resume.

The points come from a run that is not killed, so a new step is covered without anyone listing it.
"""

import os
import random
import re
import shutil
import traceback

import pytest

from tests.harness.members import config_files
from tests.harness.scenarios import SCENARIOS, resume, roll_back, set_up

pytestmark = pytest.mark.faults

SAMPLE, SEED = (int(os.environ.get(name) or 0) for name in ("FAULT_SAMPLE", "FAULT_SEED"))
ONLY = os.environ.get("FAULT_POINT", "")  # a pattern, such as "swap-data 1 during"
SHARDS = 1 if SAMPLE else 2


def kill_and_end(killer, lab, scenario, point, endings):
    before, discarded = config_files(lab), set()
    for ending in endings:
        killer.kill("upgrade", lab.cluster_file, "--yes", *SCENARIOS[scenario], at=point)
        if ending == "rollback":
            discarded = roll_back(killer, lab, scenario, before)
        else:
            resume(killer, lab, scenario, discarded)


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("scenario", SCENARIOS)  # this order gives its shards to different workers
@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_killed_run_rolls_back_and_resumes(make_lab, killer, scenario, shard):
    with set_up(make_lab, scenario) as lab:
        points = killer.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS[scenario]).points
    if scenario == "hop":
        points = [point for point in points if point[0] != "configure-etcd"]  # the others have those
    if scenario == "jump":
        points = [point for point in points if "jump" in point[0]]  # the rest is as in `online`
    # Only a slow run has a third pass.
    points = [point for point in points if not (point[0] == "copy first" and point[1] > 2)]
    assert len(points) >= 10
    points = [point for point in points if re.search(ONLY, " ".join(map(str, point)))]
    chosen = random.Random(f"{scenario} {SEED}").sample(points, SAMPLE) if SAMPLE else points[shard::SHARDS]
    failures = []
    for point in chosen:
        # A rollback finishes the jump, so no later run on that lab would make it again.
        for endings in (["rollback"], ["resume"]) if scenario == "jump" else (["rollback", "resume"],):
            with set_up(make_lab, scenario) as lab:
                try:
                    kill_and_end(killer, lab, scenario, point, endings)
                except Exception:
                    failures.append(f"{point} in {lab.folder}:\n{traceback.format_exc()}")
                    (lab.folder / "failure").write_text(failures[-1])
            for host in lab.hosts:
                shutil.rmtree(host.data_dir)
    print(f"{scenario} has {len(points)} points: {len(chosen)} were tried, and {len(failures)} failed")
    assert not failures, "\n".join(failures)
