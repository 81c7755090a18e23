"""Stops what writes to etcd before an undo, and counts the writes. Until then a rollback can be refused."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Refused, Stopped, counted, each
from etcdlift.cluster import Client, Cluster, has_quorum, pick
from etcdlift.cluster.clients import Services, all_services, running_services
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count, LoggedWrites, Unknown, count_logged, most, to_json
from etcdlift.run import all_members
from etcdlift.run.all_members import StopEtcd
from etcdlift.run.downtime import Downtime
from etcdlift.run.run import Change, Run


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
    """Records that the writes of the last count are gone, so that a later count adds to it."""
    run.record.target["gone"] = run.record.target.get("last_count", 0)
    run.record.target.pop("saved", None)  # later writes need a backup of their own


def discarded(record: RunRecord) -> Count:
    """Returns the most that this rollback has been allowed to discard."""
    return _recorded(record, "discarded")


def _recorded(record: RunRecord, name: str) -> Count:
    count = record.target.get(name, 0)
    return Unknown() if count is None else int(count)


class Undo(Change):
    """A rollback's own record of undoing one change."""

    KIND = "undo"
    WORDS = "a step of the rollback"

    running: Services | None = None  # the clients' services before this undo stopped them, if it did
    clients: Services | None = None

    def note_clients(self, clients: Sequence[Client]) -> None:
        """Records which clients this undo stops, and what of them ran before its first attempt."""
        self.clients = all_services(clients)
        if self.running is None:
            self.running = running_services(clients)

    def stop_writers(
        self,
        run: Run,
        count: Callable[[], Count],
        members_key: str | None,
        save: Callable[[Run, Count], None],
    ) -> None:
        clients = [client for client in run.clients if client.is_among(self.clients or {})]
        downtime = Downtime(run, (self.running or {}) if can_give_up(run) else {}, clients)
        stop_writers(run, downtime, count, members_key, lambda writes: save(run, writes))


def can_give_up(run: Run) -> bool:
    """Once an undo has stopped the clients, their configs and data may no longer go together."""
    return not any(own.running is not None and own.state == "done" for own in run.record.all_of(Undo))


def stop_writers(
    run: Run,
    downtime: Downtime,
    count: Callable[[], Count],
    members_key: str | None,
    save: Callable[[Count], None],
) -> None:
    """Stops the clients, and raises WouldDiscard unless the writes that `count` then finds may be lost.

    If they may, it calls `save` while etcd still runs.
    With `members_key` all members stop too, as a change with that key, and their logs show what unlisted
    clients wrote up to the end. After a refusal or a failure, everything is started again.
    """

    def count_and_save() -> Count:
        writes = count()
        if writes and run.record.may_discard_writes:
            save(writes)
        return writes

    try:
        if members_key is None:
            _stop_clients(run.cluster, downtime)
            require_allowed(run, count_and_save())
        else:
            _stop_everything(run, downtime, count_and_save, members_key)
    except Stopped:
        raise
    except LiftError:
        if stop := run.record.find(StopEtcd, key=members_key or ""):
            with suppress(LiftError):  # the error's state says which members answer
                stop.undo(run)
            run.mark_undone(stop)
        if any(downtime.services.values()):
            downtime.end()
        raise


def _stop_clients(cluster: Cluster, downtime: Downtime) -> None:
    if downtime.can_pause and has_quorum(cluster.members):
        downtime.pause()
    downtime.stop()


def _stop_everything(run: Run, downtime: Downtime, count: Callable[[], Count], key: str) -> None:
    members, stop = run.members, run.record.find(StopEtcd, key=key)
    if stop and stop.counted and not any(each(lambda m: m.service.is_running(), members)):
        downtime.stop()
        return
    if stop or not has_quorum(members):
        downtime.stop()
        logs = LoggedWrites(members, stop.after if stop else 0)
        lost = discarded(run.record) if stop else 0
    else:
        logs = LoggedWrites.from_now(members)
        _stop_clients(run.cluster, downtime)
        logs.after = pick(members, leader=True).api.v3.settled_status().raft_index
        require_allowed(run, lost := count())
    stop = all_members.stop(run, key, after=logs.after)
    require_allowed(run, lost + count_logged(logs))
    stop.counted = True
