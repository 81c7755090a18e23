"""How an outage ends after a kill or a failure. No lab is needed: the rule is pure, and so is this outage."""

from contextlib import nullcontext, suppress
from typing import ClassVar, get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etcdlift.base import LiftError, Stopped
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Cause, Facts, Phase, decide
from etcdlift.spec.cluster import ClusterSpec

BEFORE = ("stopping", "stopped")
AFTER = ("committed", "starting", "done")
PHASES = st.sampled_from(get_args(Phase))
CAUSES = st.sampled_from(get_args(Cause))
FACTS = st.builds(Facts, st.booleans(), st.booleans(), st.booleans(), st.booleans())

CASES = {
    "killed before the commit": (BEFORE, "kill", Facts(), "go back"),
    "failed before the commit": (BEFORE, "failure", Facts(), "go back"),
    "killed after the commit": (AFTER, "kill", Facts(), "go forward"),
    "the commit was not saved everywhere": (AFTER, "failure", Facts(), "go forward"),
    "a client did not start on the new state": (AFTER, "failed start", Facts(), "leave"),
    "another run has the lock": (BEFORE + AFTER, "lost lock", Facts(undo_keeps_writes=True), "leave"),
    "killed with a config on v3, and v2 as verified": (
        BEFORE,
        "kill",
        Facts(work_is_complete=True),
        "commit",
    ),
    "failed with a config on v3": (BEFORE, "failure", Facts(work_is_complete=True), "go back"),
    "failed with writes in the rebuilt data": (BEFORE, "failure", Facts(new_has_writes=True), "commit"),
    "a master rebooted on v3 after the return": (AFTER, "kill", Facts(only_old_has_writes=True), "go back"),
    "the master did not start on its new etcd": (
        AFTER,
        "failed start",
        Facts(undo_keeps_writes=True),
        "go back",
    ),
    "killed with the master on its new etcd": (AFTER, "kill", Facts(undo_keeps_writes=True), "go forward"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_rule(case):
    phases, cause, facts, action = CASES[case]
    assert {decide(phase, cause, facts) for phase in phases} == {action}


@given(st.sampled_from(BEFORE), CAUSES, FACTS)
def test_nothing_goes_forward_without_a_commit(phase, cause, facts):
    assert decide(phase, cause, facts) != "go forward"


@given(st.sampled_from(BEFORE), CAUSES, FACTS)
def test_writes_to_the_new_state_are_never_left_behind(phase, cause, facts):
    if facts.new_has_writes:
        assert decide(phase, cause, facts) != "go back"


@given(st.sampled_from(AFTER), CAUSES, FACTS)
def test_a_commit_is_made_once_and_taken_back_only_where_that_loses_no_write(phase, cause, facts):
    action = decide(phase, cause, facts)
    assert action != "commit"
    assert action != "go back" or facts.only_old_has_writes or facts.undo_keeps_writes


@given(PHASES, FACTS)
def test_the_next_run_never_leaves_the_clients_stopped(phase, facts):
    assert decide(phase, "kill", facts) != "leave"


class Killed(BaseException):
    pass


class World:
    """Stands for the run and the clients. `faults` says what each next operation meets, before it acts."""

    uninterrupted = nullcontext
    spec = ClusterSpec(name="without-hooks")

    def __init__(self, faults):
        self.faults = list(faults)
        self.outage = Switch()
        self.stored = self.outage.model_copy()
        self.clients_on = "old"
        self.has_been_on_new = False

    def act(self):
        if self.faults and (fault := self.faults.pop(0)):
            raise fault("a fault")

    def save(self):
        self.act()
        self.stored = self.outage.model_copy()

    def mark_done(self, change):
        change.state = "done"
        self.save()

    def mark_undone(self, change):
        change.state = "undone"
        self.save()

    def stop(self):
        self.act()
        self.clients_on = None

    def start_on(self, side):
        self.act()
        assert side == "old" or self.stored.is_committed, "they started before the commit was journalled"
        assert side == "new" or not self.has_been_on_new, "their writes to the new state are lost"
        self.clients_on = side
        self.has_been_on_new |= side == "new"


class Switch(Outage):
    state_if_stuck: ClassVar[str] = "stuck"

    def downtime(self, run):
        return run

    def go_forward(self, run):
        run.start_on("new")

    def go_back(self, run):
        run.start_on("old")
        run.mark_undone(self)


def attempt(world):
    outage = world.outage
    with outage.guarded(world):
        outage.stop_clients(world)
        world.act()
        outage.commit(world)
    outage.finish(world)
    world.mark_done(outage)


@given(st.lists(st.sampled_from([None, None, LiftError, Stopped, Killed]), max_size=12))
def test_whatever_interrupts_it_the_clients_end_up_running_where_the_journal_says(faults):
    world = World(faults)
    with suppress(LiftError, Killed):
        attempt(world)
    while world.stored.state == "started":
        world.outage = world.stored.model_copy()
        with suppress(LiftError, Killed):
            world.outage.after_kill(world)
    assert world.clients_on == {"done": "new", "undone": "old"}[world.stored.state]


def test_an_error_says_so_if_the_clients_could_not_be_brought_back():
    with pytest.raises(LiftError) as raised:
        attempt(World([None, LiftError, LiftError]))
    assert raised.value.state == "stuck: a fault"


def test_only_an_outage_that_has_ended_begins_anew():
    for state, phase in (("done", "stopping"), ("started", "committed")):
        outage = Switch(state=state, phase="committed")
        outage.complete_from(Switch())
        assert outage.phase == phase
