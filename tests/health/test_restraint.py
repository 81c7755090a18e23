"""Which clients that run, and are not ready, a remediation may restart."""

import pytest

from etcdlift.cluster.readiness import Problem
from etcdlift.operations.health.health_pass import why_not_restart


@pytest.mark.parametrize(
    ("profile", "kind", "alarms", "reason"),
    [
        ("kubernetes", "silent", [], "nothing shows"),
        ("kubernetes", "unready", ["NOSPACE"], "NOSPACE"),
        ("vault", "unready", [], "seals it"),
        ("patroni", "unready", [], "PostgreSQL"),
    ],
)
def test_a_running_client_is_left_alone_where_a_restart_may_do_harm(profile, kind, alarms, reason):
    assert reason in why_not_restart(profile, Problem(kind, "why"), alarms)


@pytest.mark.parametrize("profile", ["kubernetes", "openshift", "generic"])
def test_any_other_client_that_says_that_it_is_not_ready_may_be_restarted(profile):
    assert why_not_restart(profile, Problem("unready", "why"), []) == ""
