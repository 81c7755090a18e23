"""Each change can be made and repaired, and an ordinary command that meets it leaves a working cluster."""

from random import Random

import pytest

from tests.soak import changes, judge_base, lone_kills
from tests.soak.clients import SECRET
from tests.soak.operator import Mishap
from tests.soak.traits import Site
from tests.soak.trial import trial

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

# Each step is a change, and the command that meets it.
_TOURS = {
    "members": (
        Site(snapshot_count=100),
        [
            ("a member damaged in v2", "upgrade"),
            ("a member damaged in v3", "health"),
            ("a member emptied", "backup"),
            ("a member in a cluster of its own", "restart"),
            ("a URL edited on a host", "restart"),
            ("a host missing from the file", "backup"),
            ("a URL edited in the file", "backup"),
        ],
    ),
    "the file": (
        Site(members=1, spare=2, waves=True, neighbours=("fast v2 writer",)),
        [
            ("a client missing from the file", "upgrade"),
            ("a policy taken away", "verify"),
            ("a writer retired", "status"),
            ("an older copy of the file", "status"),
            ("the next wave asked for", "upgrade"),
            ("a policy put back", "rollback --keep-writes"),
            ("a client added", "rollback --keep-writes --wave 1"),
            ("a host added to the file", "restart"),
        ],
    ),
    "access": (
        Site(members=1),
        [
            ("auth turned on", "upgrade"),
            ("a password changed", "backup"),
            ("a role revoked", "verify"),
            ("a lease taken over", "restart"),
            ("a lease revoked", "status"),
            ("every journal lost", "upgrade"),
        ],
    ),
}


@pytest.mark.parametrize("tour", _TOURS)
def test_a_command_meets_each_change(make_lab, killer, tour):
    site, steps = _TOURS[tour]
    random = Random(1)
    with trial(site, make_lab, killer, random, f"changes of {tour}", "this test") as operator:
        for change, command in steps:
            assert change in changes.possible(operator), change
            changes.make(change, operator, random)
            operator.carry_out(command.split(), may_roll_back=False)
    print(*operator.story, sep="\n")


def test_a_fault_whose_harm_is_over_fails_the_history_at_its_end(make_lab, killer):
    with (
        pytest.raises(pytest.fail.Exception, match=r"(?s)^noted: a secret is in the output.*status -> 0"),
        trial(Site(members=1), make_lab, killer, Random(1), "noted", "this test") as operator,
    ):
        operator.judge.require_no_secret(SECRET)
        operator.carry_out(["status"])


def test_a_watchdog_is_judged_on_what_it_leaves(make_lab, killer, monkeypatch):
    site = Site(members=1, profile="openshift")
    with trial(site, make_lab, killer, Random(1), "lone kills", "this test") as operator:
        for command, kind, point in (
            ("upgrade", lone_kills.KILL, ["client-config", 1, "before"]),
            ("restore latest", lone_kills.KILL_AND_RUN, ["stop-etcd", 1, "after"]),
            ("rollback --discard-writes", lone_kills.KILL, ["undo", 1, "after"]),
        ):
            operator.carry_out(command.split(), Mishap(kind, point), may_roll_back=False)
        assert operator.counts[f"mishap: {lone_kills.KILL}"] == 2
        assert len([line for line in operator.story if "its watchdog has finished it" in line]) == 2
        (host,) = operator.lab.hosts
        host.stop(host.master_services[0])
        monkeypatch.setattr(judge_base, "PATIENCE", 2)
        with pytest.raises(AssertionError, match="a listed client does not write"):
            operator.judge.require_nothing_stopped([host])
    print(*operator.story, sep="\n")
