"""What a new user sees in a terminal of 80 columns."""

import io
import math

import pytest

from etcdlift.lab import LabOptions

pytestmark = pytest.mark.live


class Typing(io.StringIO):
    def isatty(self):
        return True


def test_the_plan_of_three_openshift_hosts_fits_and_leads_with_what_stops(make_lab, lift, monkeypatch):
    lab = make_lab(profile="openshift", keys=LabOptions.keys, writer_rate=1)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdin", Typing("n\n"))
    plan = lift("plan", lab.cluster_file).out
    assert sum(max(1, math.ceil(len(line) / 80)) for line in plan.splitlines()) <= 90, plan
    first_screen = "\n".join(plan.splitlines()[:20])
    for words in ("For about 3 s", "origin-master-api on etcd1, etcd2, etcd3", "The point of no return"):
        assert words in first_screen
    assert plan.count("+    storage-backend:") == 1 and "/openshift.io/oauth/authorizetokens  " in plan

    asked = lift("upgrade", lab.cluster_file, "--verbose", expect=2).err
    assert "The clients will be down for about 3 s. Go ahead? [y/N]" in asked
    assert "Checks that passed" in asked and "Checks that passed" not in plan
