"""A run changes a cluster. It holds the lock, and journals each change before and after it is made."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from etcdlift.base import AtRisk, LiftError, Refused, Stopped, Transient
from etcdlift.cluster import Client, Cluster, Member
from etcdlift.cluster.lost import require_none_listed, returned_problems
from etcdlift.cluster.state.journal import Journal, JournalEntry, RunRecord
from etcdlift.cluster.state.lock import ClusterLock, Holder
from etcdlift.cluster.state.starts import Start
from etcdlift.cluster.write_counts import Count
from etcdlift.run.stopwatch import Stopwatch
from etcdlift.run.watchdog import Watchdog
from etcdlift.spec.cluster import ClusterSpec

C = TypeVar("C", bound="Change")


class Change(JournalEntry):
    """One kind of change. Its fields are what the journal keeps, and its methods serve a later run.

    Each method must be safe to repeat, and to call on a change that got only part of the way.
    """

    can_be_undone: ClassVar[bool] = True
    undo_stops_writers: ClassVar[bool] = False  # the clients stop first, and their writes are counted
    undo_starts_members: ClassVar[bool] = False

    def undo(self, run: "Run") -> None:
        """Takes the change back."""

    def after_kill(self, run: "Run") -> None:
        """Leaves the cluster working after a kill in this change, so that preflight can pass."""

    def after_kill_before_undo(self, run: "Run") -> None:
        """Does the same for a rollback."""
        self.after_kill(run)

    def require_listed(self, run: "Run") -> None:
        """Raises Refused if the cluster file lacks a host that the undo needs."""

    def discards(self, run: "Run") -> Count:
        """Returns how many acknowledged writes the undo would discard now."""
        return 0

    def at_risk(self, run: "Run") -> list[AtRisk]:
        """Returns what else the undo would destroy that is neither etcdlift's nor safe elsewhere."""
        return []

    def outage(self, run: "Run") -> str:
        """Returns a sentence on what the undo stops, if anything."""
        return ""

    def keeps_clients_down(self, record: RunRecord) -> bool:
        """Returns whether the clients are stopped because of this change."""
        return False


def clients_are_down(record: RunRecord) -> bool:
    return any(change.keeps_clients_down(record) for change in record.all_of(Change))


def _has_begun(rollback: RunRecord) -> bool:
    return any(c.kind == "undo" or (rollback.keeps_writes and c.changes_cluster) for c in rollback.changes)


def _way_out_of(record: RunRecord) -> str:
    """Returns the commands that end a half-done run."""
    finish = f"finish it with `etcdlift {record.resumed_by}`"
    can_be_undone = all(change.can_be_undone for change in record.all_of(Change))
    if record.is_rollback_due or not can_be_undone:
        return finish
    return f"{finish}, or undo it with `etcdlift rollback`"


class Run:
    """A cluster with the lock, and the journal's record of what is done to it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.record = RunRecord(flow="")  # it enters the journal with its first change
        self.start = Start()
        self.changed = False
        self.expected_services: dict[str, Sequence[str]] = {}  # by host: those that must run at the end
        self.clients_down = Stopwatch()
        self.may_be_full = False  # upkeep goes on although etcd is out of space and takes no v3 writes
        self.not_after: datetime | None = None  # the maintenance window's end
        self.checkpoint = cluster.safe_points.check
        self.uninterrupted = cluster.safe_points.uninterrupted
        self.member = cluster.member
        self.is_recovering = False  # it finishes or undoes what an earlier attempt began
        # What the journal keeps in place of this command's flags, until its own work begins.
        self._earlier_target: dict[str, Any] = {}
        self._saving = threading.RLock()
        self.watchdog: Watchdog | None = None
        self.is_watchdog = False
        self.also_resumes = ""  # another flow, whose half-done run this one can go on with

    @property
    def spec(self) -> ClusterSpec:
        return self.cluster.spec

    @property
    def members(self) -> list[Member]:
        return self.cluster.members

    @property
    def clients(self) -> list[Client]:
        return self.cluster.clients

    @property
    def journal(self) -> Journal:
        return self.cluster.journal

    def begin(self, flow: str, **target: Any) -> None:
        """Takes the lock, and this flow's open run if there is one. A target of None keeps that run's."""
        self.cluster.require_hosts()
        needs_no_majority = RunRecord(flow=flow).policy.needs_no_majority
        if needs_no_majority:
            self.cluster.keep_only(target["host"])
        if not self.cluster.is_read_only:
            self._take_lock(flow)
        if not needs_no_majority:
            require_none_listed(self.cluster)
            for problem in returned_problems(self.cluster):
                self.cluster.observer.say(f"Warning: {problem}.")
        self.tell_watchdog(flow=flow, target=target)
        self.record = RunRecord(flow=flow)
        is_way_out = self.record.policy.starts_beside_open_run
        for record in self.journal.open_runs:
            if record.policy.undoes_runs and not _has_begun(record):
                record.state = "superseded"  # it was given up in time, and its --discard-writes ends with it
            elif record.is_closing and self._takes_over_from(record, target):
                record.state = "done"
                record.ended = time.time()
                record.is_closing = False
            elif record.flow == flow and record.state == "open":
                self.record = record
                record.is_closing = False
            elif record.flow == self.also_resumes:
                continue
            elif not is_way_out and (record.unfinished or record.is_rollback_due):
                what = f"the {record.resumed_by.split()[0]} that began as run {record.id} is half done"
                raise Refused(what, advice=_way_out_of(record))
        self._earlier_target = {}
        self.aim(**target)

    def _takes_over_from(self, repair: RunRecord, target: dict[str, Any]) -> bool:
        """A repair whose closing has failed must not keep out the command that mends the cause."""
        is_repeat = (repair.flow, repair.target.get("host")) == (self.record.flow, target.get("host"))
        return not (is_repeat or self.record.policy.only_copies or self.record.policy.is_routine)

    def _take_lock(self, flow: str) -> None:
        watchdog = self.watchdog.pid if self.watchdog else 0
        holder = Holder.this_process(flow, self.spec.lock_timeout, watchdog, self.is_watchdog)
        lock = ClusterLock([member.host for member in self.members], holder)
        lock.acquire()
        self.cluster.hold(lock)

    def aim(self, **target: Any) -> None:
        """Sets parameters of the run's target. The journal gets them with the run's next change."""
        self._earlier_target = {name: self.record.target.get(name) for name in target} | self._earlier_target
        self.record.target |= {name: value for name, value in target.items() if value is not None}

    def tell_watchdog(self, **facts: object) -> None:
        if self.watchdog:
            self.watchdog.tell(**facts)

    def finish(self) -> None:
        self._earlier_target = {}
        if self.recorded and self.record.state == "open":
            self.record.state = "done"
            self.record.ended = time.time()
            self.save()

    def close(self) -> None:
        """Finishes the run, once its closing and its hooks have succeeded."""
        is_saved_by_finish = self.record.state == "open"
        was_closing = self.record.is_closing
        self.record.is_closing = False
        self.finish()
        if was_closing and not is_saved_by_finish:
            self.save()

    @property
    def recorded(self) -> bool:
        """Whether this run is in the journal."""
        return self.cluster.journal_is_read and any(record is self.record for record in self.journal.runs)

    @property
    def downtimes(self) -> list[tuple[float, float]]:
        """When the clients were down. A resumed run gives none, since they may have stopped before it."""
        return self.clients_down.periods if len(self.record.starts) <= 1 else []

    @contextmanager
    def change(self, new: C) -> Iterator[C]:
        """Journals a change before and after it is made. On a repeat, the first attempt's fields stay."""
        self.checkpoint()
        self.tell_watchdog(has_changed=self.changed or new.changes_cluster)
        with self._saving:
            if not self.is_recovering:
                self._earlier_target = {}
            self.journal.put_last(self.record)
            if change := self.record.find(type(new), new.host, new.key):
                change.complete_from(new)
            else:
                change = new
                new.number = len(self.record.changes)
                self.record.changes.append(change)
            change.state = "started"
            self.save()
        self.changed = self.changed or change.changes_cluster
        yield change
        self.mark_done(change)

    @contextmanager
    def undoing_on_failure(
        self, change: Change, undo: Callable[[LiftError], None], state: str
    ) -> Iterator[None]:
        """Calls `undo` if the block fails. `state` is what the error then says of the cluster."""
        try:
            yield
        except (Stopped, Transient):
            raise  # the host is out of reach or the lock is lost, so nothing can be put back now
        except LiftError as error:
            undo(error)
            self.mark_undone(change)
            error.state = state
            raise

    def unfinished(self, kind: type[C], host: str | None = None, key: str = "") -> C | None:
        """Returns this run's change of that kind, if it was begun and not finished."""
        change = self.record.find(kind, host, key)
        return change if change and change.state == "started" else None

    def mark_undone(self, change: Change) -> None:
        with self._saving:
            change.state = "undone"
            change.ended = time.time()
            self.save()

    def mark_done(self, change: Change) -> None:
        with self._saving:
            change.state = "done"
            change.ended = time.time()
            self.save()

    def save(self) -> None:
        """Saves the journal. A command that may yet be refused leaves the run's target as it was."""
        with self._saving:
            self.tell_watchdog(flow=self.record.flow, are_clients_down=clients_are_down(self.record))
            if self.start.approved_at or self.changed or not self.record.starts:
                self.record.note_start(self.start)
            asked = self.record.target
            if earlier := self._earlier_target:
                self.record.target = {name: value for name, value in asked.items() if name not in earlier}
                self.record.target |= {name: value for name, value in earlier.items() if value is not None}
            try:
                self.cluster.copies.save(self.journal)
            finally:
                self.record.target = asked

    def require_window(self, what: str) -> None:
        """Raises Stopped once the window has ended, unless the clients are down: then going on is quicker."""
        if self.not_after and time.time() > self.not_after.timestamp() and not clients_are_down(self.record):
            raise Stopped(f"the maintenance window ended at {self.not_after}, so {what} did not begin")
