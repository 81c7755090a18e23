"""Stops what writes to etcd before an undo, and counts the writes. Until then a rollback can be refused."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Refused, counted, each
from etcdlift.cluster import Client, has_quorum, pick
from etcdlift.cluster.clients import all_services, running_services
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count, LoggedWrites, Unknown, count_logged, most, to_json
from etcdlift.run import all_members
from etcdlift.run.all_members import StopEtcd
from etcdlift.run.downtime import Downtime
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Phase
from etcdlift.run.run import Run


class WouldHarm(Refused):
    """A rollback is refused while it can still be given up."""


class WouldDiscard(WouldHarm):
    def __init__(self, writes: Count, access: Sequence[str] = ()) -> None:
        what = f"clients have written since: going back would lose {counted(writes, 'revision')}"
        if isinstance(writes, Unknown):
            what = (
                f"going back may lose {counted(writes, 'revision')} that clients wrote, since {writes.cause}"
            )
        if access:
            what += f", and change who has access: {'; '.join(access)}"
        super().__init__(what, advice="to lose them, run `etcdlift rollback` with --discard-writes")
        self.details["discarded_writes"] = to_json(writes)


def note_access(run: Run, changes: Sequence[str]) -> None:
    """Records, in words, how this rollback changes who has access."""
    if changes:
        run.record.target["replaces_access"] = list(dict.fromkeys([*access_changed(run.record), *changes]))


def access_changed(record: RunRecord) -> list[str]:
    """Returns what `note_access` has recorded."""
    return list(record.target.get("replaces_access", ()))


def require_allowed(run: Run, writes: Count) -> None:
    """Raises WouldDiscard unless no write is lost or --discard-writes was given. Records the count."""
    if writes and not run.record.may_discard_writes:
        raise WouldDiscard(writes, access_changed(run.record))
    writes += _recorded(run.record, "gone")
    run.record.target["last_count"] = to_json(writes)
    run.record.target["discarded"] = to_json(most([writes, discarded(run.record)]))


def note_gone(run: Run) -> None:
    """Saves how many writes this undo discarded, so that a resumed rollback reports the total."""
    run.record.target["gone"] = run.record.target.get("last_count", 0)
    run.record.target.pop("saved", None)  # later writes need a backup of their own


def discarded(record: RunRecord) -> Count:
    """Returns the most that this rollback has been allowed to discard."""
    return _recorded(record, "discarded")


def _recorded(record: RunRecord, name: str) -> Count:
    count = record.target.get(name, 0)
    return Unknown() if count is None else int(count)


class StopsWriters(Outage):
    """An outage of a rollback. It commits once the clients' last writes are counted, and may be lost."""

    is_resumed_by_its_flow = True

    members_key: str | None = None  # that of the members' stop, if they stop too

    def stop_writers(
        self,
        run: Run,
        count: Callable[[], Count],
        members_key: str | None,
        save: Callable[[Run, Count], None],
    ) -> None:
        """Stops the clients and commits. Raises WouldDiscard unless the writes that `count` finds may go.

        If they may, it calls `save` while etcd still runs. With `members_key` all members stop too, and
        their logs show what unlisted clients wrote up to the end.
        """

        def count_and_save() -> Count:
            writes = count()
            if writes and run.record.may_discard_writes:
                save(run, writes)
            return writes

        self.members_key = members_key
        with self.guarded(run):
            if members_key is None:
                self._pause_and_stop(run)
                require_allowed(run, count_and_save())
            else:
                self._stop_everything(run, count_and_save, members_key)
        self.commit(run)

    def go_back(self, run: Run) -> None:
        """Starts everything again. The entry stays, so the next attempt knows which services once ran."""
        if stop := run.record.find(StopEtcd, key=self.members_key or ""):
            with suppress(LiftError):  # the error's state says which members answer
                stop.undo(run)
            run.mark_undone(stop)
        if self._may_start_clients(run):
            Downtime(run, self.running, self.downtime(run).clients).end()

    def keeps_clients_down(self, record: RunRecord) -> bool:
        return False  # its state does not tell, since the entry also stays after going back

    def _may_start_clients(self, run: Run) -> bool:
        return any(self.running.values())

    def _pause_and_stop(self, run: Run) -> None:
        downtime = self.downtime(run)
        if downtime.can_pause and has_quorum(run.members):
            downtime.pause()
        self.stop_clients(run)

    def _stop_everything(self, run: Run, count: Callable[[], Count], key: str) -> None:
        members = run.members
        stop = run.record.find(StopEtcd, key=key)
        if stop and stop.counted and not any(each(lambda m: m.service.is_running(), members)):
            self.stop_clients(run)
            return
        if stop or not has_quorum(members):
            self.stop_clients(run)
            logs = LoggedWrites(members, stop.after if stop else 0)
            lost = discarded(run.record) if stop else 0
        else:
            logs = LoggedWrites.from_now(members)
            self._pause_and_stop(run)
            logs.after = pick(members, leader=True).api.v3.settled_status().raft_index
            lost = count()
            require_allowed(run, lost)
        stop = all_members.stop(run, key, after=logs.after)
        require_allowed(run, lost + count_logged(logs))
        stop.counted = True


class Undo(StopsWriters):
    """A rollback's own record of undoing one change.

    One that stops the clients ends as committed. They start when the undone run's own outage is undone.
    """

    KIND = "undo"
    WORDS = "a step of the rollback"

    phase: Phase = "done"  # most stop nothing

    def note_clients(self, clients: Sequence[Client]) -> None:
        """Begins an attempt to stop these clients. The first records which of their services run."""
        if self.phase == "done":
            self.running = running_services(clients)
        self.clients = all_services(clients)
        self.enter("stopping")

    def commit(self, run: Run) -> None:
        self.enter("committed")  # it need not be saved yet, since another attempt would count again

    def _may_start_clients(self, run: Run) -> bool:
        return super()._may_start_clients(run) and can_give_up(run)


def can_give_up(run: Run) -> bool:
    """Returns False once an undo has stopped the clients: their configs and data may no longer match."""
    return not any(own.phase == "committed" and own.state == "done" for own in run.record.all_of(Undo))
