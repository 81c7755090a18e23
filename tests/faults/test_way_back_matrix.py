"""Kills `rollback --keep-writes` at each of its journalled changes, under live writers, and resumes it."""

import os
import random
import re
import shutil
import traceback
from contextlib import contextmanager

import pytest

from etcdlift.spec.migration import FENCES
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.scenarios import SCENARIOS, releases, set_up
from tests.harness.stores import V2, equal_v3

pytestmark = pytest.mark.faults

SAMPLE, SEED = (int(os.environ.get(name) or 0) for name in ("FAULT_SAMPLE", "FAULT_SEED"))
ONLY = os.environ.get("FAULT_POINT", "")
KEEP = ("--keep-writes", "--yes")


@contextmanager
def upgraded(make_lab, killer, scenario):
    """Yields a lab whose masters have written since its upgrade. At the end all must be back, and kept."""
    with set_up(make_lab, scenario) as lab:
        killer.run("config", lab.cluster_file, "--apply", "--yes")  # the other matrix has those restarts
        before = config_files(lab)
        killer.run("upgrade", lab.cluster_file, "--yes", *SCENARIOS[scenario])
        await_writes(lab, 3)
        yield lab
        lab.wait_healthy()
        await_writes(lab, 3 if scenario == "hop" else 2)
        assert config_files(lab) == before and releases(lab) == {"3.2.21"}
        writes = lab.writes()
        if scenario == "hop":
            assert_writes_kept(lab, [write for write in writes if write.api == 3])
        else:
            assert equal_v3(lab) == {}
            for host in lab.hosts:
                store = V2(lab, host).store()
                assert [w.key for w in writes if store.get(w.key, (None,))[0] != w.value] == []
                assert [key for key, (value, _) in store.items() if value in FENCES] == []
        states = {run["state"] for run in killer.run("status", lab.cluster_file).json["runs"]}
        assert states.isdisjoint(["open", "rolling-back"])
    for host in lab.hosts:
        shutil.rmtree(host.data_dir)


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("scenario", ["online", "rebuild", "hop"])
def test_a_killed_rollback_resumes_and_keeps_every_write(make_lab, killer, scenario):
    with upgraded(make_lab, killer, scenario) as lab:
        points = killer.run("rollback", lab.cluster_file, *KEEP).points
    points = [point for point in points if not (point[0] == "carry-back" and point[1] > 3)]  # a slow run's
    assert len(points) >= 10
    points = [point for point in points if re.search(ONLY, " ".join(map(str, point)))]
    chosen = random.Random(f"{scenario} {SEED}").sample(points, SAMPLE) if SAMPLE else points
    failures = []
    for point in chosen:
        try:
            with upgraded(make_lab, killer, scenario) as lab:
                killer.kill("rollback", lab.cluster_file, *KEEP, at=point)
                # Until it has changed something, a rollback is forgotten, and its flags with it.
                killer.run("rollback", lab.cluster_file, *(KEEP if point[0] == "backup" else ["--yes"]))
        except Exception:
            failures.append(f"{point} in {lab.folder}:\n{traceback.format_exc()}")
    print(
        f"back from {scenario} has {len(points)} points: {len(chosen)} were tried, and {len(failures)} failed"
    )
    assert not failures, "\n".join(failures)
