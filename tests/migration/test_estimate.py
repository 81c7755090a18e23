"""The plan's estimate, against measured times: the benchmark's, and those of a run."""

import re
import time
from pathlib import Path

import pytest

from etcdlift.operations.migration.estimate import estimate, jump_seconds
from etcdlift.spec.migration import MigrationSpec
from tests.harness.cluster_file import configure

PAGE = (Path(__file__).parents[2] / "docs/benchmark.md").read_text()
ROW = r"\| {keys:,} \| {way} \| ([\d.]+) s \| [\d.]+ \| ([\d.]+) s"


@pytest.mark.parametrize("way", ["online", "rebuild"])
@pytest.mark.parametrize(("keys", "value"), [(10_000, 1024), (100_000, 1024), (1_000_000, 100)])
def test_it_is_within_a_quarter_of_the_benchmark(way, keys, value):
    jumps = way == "online" and keys == 1_000_000  # that size is measured only with its jump
    row = re.search(ROW.format(keys=keys, way="default" if jumps else way), PAGE)
    downtime, total = estimate(way, keys, keys * (value + 37), MigrationSpec())
    total += jump_seconds(3, keys) if jumps else 0
    assert (downtime, total) == pytest.approx(tuple(map(float, row.groups())), rel=0.25)


@pytest.mark.live
def test_a_real_run_takes_about_as_long_as_its_plan_said(make_lab, lift):
    """The rate limit and the quiet period outweigh the machine's speed, so a run cannot be much quicker."""
    lab = make_lab(profile="openshift", members=1, tls=False, keys=150, writer_rate=2)
    cluster = configure(lab, migration={"strategy": "online", "rate_limit": 15, "quiet_period": "8s"})
    promised = lift("plan", cluster, "--json").json["estimate"]

    began = time.monotonic()
    downtime = lift("upgrade", cluster, "--yes", "--json").json["downtime"]["seconds"]
    total = time.monotonic() - began

    assert 0.75 < downtime / promised["downtime_seconds"] < 2.5
    assert 0.6 < total / promised["total_seconds"] < 3
