"""Carries out the steps, or their reverse. A client's later write always stays, also after a kill."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel, Field

from etcdlift.base import LiftError, printable
from etcdlift.operations.keyspace.own_leases import record_writes
from etcdlift.operations.prefix.live_keys import Due, LiveKeys, holds
from etcdlift.operations.prefix.pair import State, Store
from etcdlift.operations.prefix.selection import Selection
from etcdlift.operations.prefix.since import Point, Since
from etcdlift.operations.prefix.steps import Step, Steps, in_chunks
from etcdlift.ranges import includes, merged
from etcdlift.run.run import Run

Ranges = list[tuple[int, int]]


class Progress(BaseModel):
    """How far a pass has come. Steps go by their numbers, so the journal holds no key."""

    finished: Ranges = Field(default_factory=list)  # written or passed over
    written: Ranges = Field(default_factory=list)
    sent: Ranges = Field(default_factory=list)  # with no answer yet
    unanswered: Ranges = Field(default_factory=list)  # sent before an interruption, and not found made after
    positions: dict[Store, Ranges] = Field(default_factory=dict)  # revisions and indexes that hold the writes


def _with(ranges: Ranges, steps: Iterable[Step]) -> Ranges:
    return merged([*ranges, *((step.number, step.number) for step in steps)])


class Forward:
    """Gives each key its wanted state, if it is still as the plan saw it."""

    BACKWARDS = False

    def __init__(
        self, run: Run, steps: Steps, progress: Progress, point: Point, selection: Selection
    ) -> None:
        self._run = run
        self._steps = steps
        self._progress = progress
        self._live = LiveKeys(run.cluster)
        self._since = Since(run.cluster, self._live.leader, point, selection)

    def carry_out(self) -> None:
        self.find_answers()
        progress = self._progress
        steps = self._steps.in_order(backwards=self.BACKWARDS)
        done = 0
        for chunk in in_chunks(step for step in steps if not includes(progress.finished, step.number)):
            self._run.checkpoint()
            if wanted := list(filter(self._is_to_make, chunk)):
                self._write(wanted)
            progress.finished = _with(progress.finished, chunk)
            self._run.save()
            done += len(chunk)
            self._run.cluster.observer.progress(done, len(self._steps))

    def find_answers(self) -> None:
        """Looks up which of the writes were made that an interrupted attempt had sent."""
        progress = self._progress
        if not progress.sent:
            return
        for chunk in in_chunks(step for step in self._steps if includes(progress.sent, step.number)):
            made = []
            for step, state, target in zip(chunk, self._live.read(chunk), self._targets(chunk), strict=True):
                if holds(step, state, target):
                    made.append(step)
                    if state:
                        self._note_positions(step.store, state.modified, state.modified)
                    if state and state.lease and target and target.expires:
                        record_writes(self._run.journal, [(0, state.modified)])
            progress.written = _with(progress.written, made)
            progress.finished = _with(progress.finished, made)
        progress.unanswered = merged([*progress.unanswered, *progress.sent])
        progress.sent = []
        self._run.save()

    def left(self) -> Iterator[Step]:
        """Reads every key again, and yields those left to a client. Raises if a write is missing."""
        for chunk in in_chunks(
            step for step in self._steps if self._is_meant(step) and not step.is_directory
        ):
            for step, state, target in zip(chunk, self._live.read(chunk), self._targets(chunk), strict=True):
                if holds(step, state, target) or self._has_ended(step, target):
                    continue
                if not includes(self._progress.written, step.number):
                    yield step
                elif state and self._is_untouched(step, state):
                    raise LiftError(f"etcd took the write of {printable(step.key)}, and does not show it")
            self._run.cluster.tick()

    def _write(self, chunk: list[Step]) -> None:
        progress = self._progress
        store = chunk[0].store
        first = self._live.position(store) + 1
        found = zip(chunk, self._live.read(chunk), self._targets(chunk), strict=True)
        due = [Due(*one) for one in found if not holds(*one) and not self._has_ended(one[0], one[2])]
        if any(one.seen is None for one in due):
            self._since.catch_up(store)
        if not (due := [one for one in due if self._may_write(one)]):
            return
        progress.sent = _with([], (one.step for one in due))
        self._run.save()
        failed = {step.number for step in self._live.write(due)}
        self._note_positions(store, first, self._live.position(store))
        progress.written = _with(progress.written, (one.step for one in due if one.step.number not in failed))
        progress.sent = []

    def _may_write(self, due: Due) -> bool:
        step = due.step
        if not self._is_untouched(step, due.seen):
            return False
        if due.seen or step.is_directory:
            return True
        # With a gap, a write that was never made looks like one that a client has deleted.
        is_unsure = step.store in self._since.gaps and includes(self._progress.unanswered, step.number)
        return not (is_unsure or self._since.was_created(step.store, step.key))

    def _note_positions(self, store: Store, first: int, last: int) -> None:
        positions = self._progress.positions
        if first <= last:
            positions[store] = merged([*positions.get(store, ()), (first, last)])

    def _is_to_make(self, step: Step) -> bool:
        return self._is_meant(step) and not step.is_late

    def _is_meant(self, step: Step) -> bool:
        return True

    def _targets(self, steps: Sequence[Step]) -> list[State | None]:
        return self._live.if_alive([step.wanted for step in steps])

    def _has_ended(self, step: Step, target: State | None) -> bool:
        """Returns whether there is nothing to write, since the key's life has ended after the plan."""
        return step.wanted is not None and target is None

    def _is_untouched(self, step: Step, state: State | None) -> bool:
        if state and step.before:
            return state.modified == step.before.modified
        return state is step.before


class Backward(Forward):
    """Gives each key that the restore wrote its earlier state, unless a client has written it since."""

    BACKWARDS = True

    def __init__(
        self,
        run: Run,
        steps: Steps,
        progress: Progress,
        point: Point,
        selection: Selection,
        forward: Progress,
    ) -> None:
        super().__init__(run, steps, progress, point, selection)
        self._forward = forward

    def _is_meant(self, step: Step) -> bool:
        took_ttl_away = step.is_directory and step.before and step.wanted  # which would end later writes too
        return includes(self._forward.written, step.number) and not took_ttl_away

    def _targets(self, steps: Sequence[Step]) -> list[State | None]:
        return self._live.if_alive([step.before for step in steps])

    def _has_ended(self, step: Step, target: State | None) -> bool:
        return False  # a key that would have expired by now is deleted

    def _is_untouched(self, step: Step, state: State | None) -> bool:
        if not (state and step.wanted):
            return state is step.wanted
        is_renewed = step.store == "v3" and includes(self._run.journal.leases.revisions, state.modified)
        is_ours = includes(self._forward.positions.get(step.store, ()), state.modified)
        return (is_ours or is_renewed) and holds(step, state, step.wanted)
