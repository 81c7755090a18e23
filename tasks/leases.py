"""What every changing flow does for the leases of migrated keys, as it opens and as it closes."""

from contextlib import suppress
from functools import partial

from etcdlift.base import LiftError, Stopped, Transient, counted, keep_trying
from etcdlift.cluster import has_quorum
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.operations.keyspace import own_leases
from etcdlift.operations.keyspace.own_leases import RenewedLeases
from etcdlift.operations.migration import marks
from etcdlift.tasks.job import Job, step


def note_leases(job: Job) -> None:
    """Notes the leases that clients keep alive, before the run causes an election."""
    if job.run.record.policy.only_copies or job.cluster.is_read_only:
        return
    try:
        if not own_leases.may_exist(job.run.journal):
            if marks.is_unrecorded(job.cluster):
                since_election = partial(marks.seconds_since_election, job.cluster)
                keep_trying(lambda: own_leases.adopt(job.run, since_election), ELECTION_WAIT)
        elif has_quorum(job.run.members):
            keep_trying(lambda: own_leases.note_taken_over(job.run), ELECTION_WAIT)
    except Stopped:
        raise
    except LiftError:
        pass  # a cluster that does not answer must still be repaired


def give_deadlines_back(job: Job) -> None:
    """Renews the leases that elections have made late, if the run has changed the cluster."""
    run = job.run
    changed = any(change.changes_cluster for change in run.record.changes)
    if changed and run.members:
        renew_late_leases(job)


def count_late_keys(job: Job) -> int:
    """Returns how many keys would outlast their deadlines."""
    if not own_leases.may_exist(job.run.journal):
        return 0
    return sum(len(kvs) for _, kvs in own_leases.Reading(job.cluster).due())


def renew_late_leases(job: Job) -> None:
    """Renews the late leases. It shows a step only if there are any, or if it could not tell."""
    if not own_leases.may_exist(job.run.journal):
        return
    counts = job.result.renewed_leases or RenewedLeases()
    job.result.renewed_leases = counts
    with suppress(Transient):  # the step tries again
        if not own_leases.are_due(job.run):
            return
    _renew(job, counts)


@step("Give migrated keys their deadlines back")
def _renew(job: Job, counts: RenewedLeases) -> None:
    """Moves them off the leases that elections have started again. A client's write wins."""
    done = own_leases.renew(job.run)
    job.note(f"new leases for {counted(done.keys, 'key')}, and {done.expired} past their deadline")
    counts.keys += done.keys
    counts.expired += done.expired
    if done.without_room:
        counts.without_room = done.without_room
        job.operator.say(
            f"Warning: etcd is too full to give {counted(done.without_room, 'key')} a new lease. "
            "The `etcdlift defrag` that makes room also does that."
        )
