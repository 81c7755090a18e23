"""Pauses the applications while a member restarts in a cluster that has no member to spare.

Patroni would otherwise demote its primary once etcd has been away for its `retry_timeout`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from etcdlift.base import LiftError, Refused, Stopped
from etcdlift.cluster import has_quorum, pick
from etcdlift.cluster.clients import running_services
from etcdlift.run.downtime import Downtime
from etcdlift.run.run import Change, Run


class PauseClients(Change):
    KIND = "pause-clients"
    WORDS = "the clients' pause while etcd restarts"

    def settle(self, run: Run) -> None:
        Downtime(run, {}).end_pause()
        run.mark_done(self)


@contextmanager
def paused_if_etcd_goes_down(run: Run) -> Iterator[None]:
    """Runs a member's restart within a pause, if it takes etcd down and an application can be paused."""
    if not (run.unfinished(PauseClients) or _needs_pause(run)):
        yield
        return
    is_paused = bool(run.unfinished(PauseClients))
    with run.change(PauseClients()) as change:
        try:
            if not is_paused:
                Downtime(run, running_services(run.clients)).pause_for_repair(stopping=False)
        except Refused:
            run.mark_undone(change)
            raise
        try:
            yield
        except Stopped:
            raise
        except LiftError:
            with suppress(LiftError):  # then the next run ends the pause
                change.settle(run)
            raise
        change.settle(run)


def _needs_pause(run: Run) -> bool:
    """A pause is written to etcd, which takes quorum and no alarm."""
    if len(run.members) > 2 or not Downtime(run, {}).can_pause or not has_quorum(run.members):
        return False
    return not pick(run.members, leader=True).api.v3.alarms()
