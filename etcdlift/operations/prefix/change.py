"""The journalled change of a restore by prefix, and its undo."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import Field

from etcdlift.base import AtRisk, counted, printable, some
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.state.policy import POLICIES, Policy
from etcdlift.operations.prefix.checks import lack_of_room
from etcdlift.operations.prefix.passes import Backward, Forward, Progress
from etcdlift.operations.prefix.past import FLOW
from etcdlift.operations.prefix.selection import Selection
from etcdlift.operations.prefix.since import Point
from etcdlift.operations.prefix.steps import Step, Steps
from etcdlift.ranges import includes
from etcdlift.run.run import Change, Run

# It writes as a client does, so it has none of the liberties of a whole restore.
POLICIES[FLOW] = Policy(relies_on_backup=True)
_MOST_NAMES = 1000


@dataclass(frozen=True)
class RestoredKeys:
    """What a restore by prefix has done."""

    prefixes: list[str]
    put_back: int = 0
    changed: int = 0
    deleted: int = 0
    ended: int = 0  # not put back: locks, and keys whose life is over
    held: int = 0  # not touched: they expire, and are a running client's
    left_count: int = 0  # not touched: a client wrote them after the plan
    left: tuple[str, ...] = ()  # the first thousand of those


class RestoreKeys(Change):
    KIND = "restore-keys"
    WORDS = "the restore of keys by prefix"

    prefixes: list[str]
    source: str  # in words
    names: list[str]  # by which the command line may name the source
    backup: str  # which holds the steps
    point: Point
    ended_keys: int = 0
    held_keys: int = 0
    notes: list[str] = Field(default_factory=list)  # the plan's warnings
    forward: Progress = Field(default_factory=Progress)
    backward: Progress = Field(default_factory=Progress)
    kept: list[str] = Field(default_factory=list)  # the first of the keys that the undo left to clients
    kept_count: int = 0

    def carry_out(self, run: Run, steps: Steps) -> None:
        with run.change(self):
            self._forward(run, steps).carry_out()

    def outcome(self, run: Run, steps: Steps) -> RestoredKeys:
        """Reads the keys again. Raises if a write is missing."""
        left, left_count = _first_names(self._forward(run, steps).left())
        written = (s for s in steps if includes(self.forward.written, s.number) and not s.is_directory)
        counts = Counter((bool(step.before), bool(step.wanted)) for step in written)
        return RestoredKeys(
            self.prefixes,
            put_back=counts[False, True],
            changed=counts[True, True],
            deleted=counts[True, False],
            ended=self.ended_keys,
            held=self.held_keys,
            left_count=left_count,
            left=tuple(left),
        )

    def undo(self, run: Run) -> None:
        steps = Steps.in_backup(run.cluster, self.backup)
        self._forward(run, steps).find_answers()
        backward = Backward(run, steps, self.backward, self.point, Selection(self.prefixes), self.forward)
        backward.carry_out()
        self.kept, self.kept_count = _first_names(backward.left())

    def at_risk(self, run: Run) -> list[AtRisk]:
        if self.point.cut_overs != [wave.cut_over_at for wave in run.journal.moved_waves]:
            what = "clients have changed stores since the keys were restored"
            return [AtRisk(what, advice=f"restore those prefixes from the backup {self.backup}")]
        steps = Steps.in_backup(run.cluster, self.backup)
        risk = lack_of_room(run.cluster, ((step, step.before) for step in steps))
        return [risk] if risk else []

    def outage(self, run: Run) -> str:
        writes = sum(last - first + 1 for first, last in (*self.forward.written, *self.forward.sent))
        return (
            f"Nothing stops. The {counted(writes, 'write')} under {some(self.prefixes)} are taken back, "
            "apart from keys that clients have written since."
        )

    def _forward(self, run: Run, steps: Steps) -> Forward:
        return Forward(run, steps, self.forward, self.point, Selection(self.prefixes))


def _first_names(steps: Iterable[Step]) -> tuple[list[str], int]:
    names = []
    count = 0
    for count, step in enumerate(steps, 1):
        if count <= _MOST_NAMES:
            names.append(printable(step.key))
    return names, count


def undone_in(record: RunRecord) -> RestoreKeys | None:
    """Returns the run's restore of keys, once it has been rolled back."""
    return next((change for change in record.changes if isinstance(change, RestoreKeys)), None)
