"""The closing of every flow that has changed a cluster: success is observed, and not taken for granted."""

from etcdlift.base import LiftError, each
from etcdlift.cluster import pick
from etcdlift.cluster.access import read_access, require_login
from etcdlift.cluster.agreement import compare_members
from etcdlift.cluster.clients import require_running
from etcdlift.cluster.healthy import NEARLY_FULL, is_out_of_space, require_healthy
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.etcd.access import Access, Auth, access_changes
from etcdlift.etcd.limits import MORE_SPACE
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.repair.purge import REMOVED_USERS
from etcdlift.report.outcome import Lines
from etcdlift.run import served
from etcdlift.run.all_members import clear_stale_alarms
from etcdlift.run.client_state import require_clients_healthy
from etcdlift.run.swap_data import SwapData
from etcdlift.tasks.job import Job, step
from etcdlift.tasks.leases import give_deadlines_back

_ACCESS = "access"


def close_run(job: Job) -> None:
    """Raises unless the cluster and its clients are as the run promised to leave them."""
    with job.run.uninterrupted():  # the work is done, so a cancel has come too late
        require_success(job)
        give_deadlines_back(job)


@step("See that the cluster works")
def require_success(job: Job) -> None:
    """Requires healthy and equal members, access as before, and clients that are ready on the right API."""
    if job.cluster.members:  # a rollback of `externalize` leaves none
        _require_writes(job)
        if job.run.record.policy.goes_back:  # other data brings its own member list
            require_listed(job.cluster)
        _require_equal(job)
        _require_access(job)
        served.require_not_fallen(job.run)
    require_running(job.cluster, job.run.expected_services)
    if notes := require_clients_healthy(job.run, job.clients_before):
        job.result.leave_to_operator(notes)


def _require_writes(job: Job) -> None:
    members = job.cluster.members
    may_be_full = job.run.may_be_full
    if clear_stale_alarms(members, NEARLY_FULL if may_be_full else 1):
        job.operator.say("The NOSPACE alarm is disarmed, since every member is under its quota.")
    require_healthy(members, job.cluster.spec.waive, may_be_full=may_be_full)
    if may_be_full and is_out_of_space(members):
        job.result.out_of_space = True
        job.result.parts.append(
            Lines("Still out of space", [f"etcd takes no v3 writes: {MORE_SPACE}"], "lead")
        )


def _require_equal(job: Job) -> None:
    """Compares v3 and auth. Whatever replaces a v2 store has compared that itself."""
    if job.run.record.find(CutOver):  # the migration has just verified each member
        return
    found = compare_members(job.cluster.members, v2=False)
    if found.problems:
        raise LiftError("; ".join(found.problems), advice=found.advice)


def _require_access(job: Job) -> None:
    """Logs in on every member, and compares users, roles and the auth switches with those of before."""
    record = job.run.record
    # Data that an earlier attempt replaced is compared with what the first attempt saw.
    before = record.access if record.all_of(SwapData) else job.access
    if before is None or before.v3.users is not None:  # else our login was turned away before the run too
        each(require_login, job.cluster.members)
    if before is None or _was_asked_to_change_access(record) or _ACCESS in job.cluster.spec.waive:
        return
    after = read_access(pick(job.cluster.members, leader=False))
    if record.target.get(REMOVED_USERS):  # the purge's plan named their removal
        before = Access(v3=before.v3, v2=Auth())
    if changes := access_changes(before, after):
        raise LiftError(
            f"who has access has changed during this run: {'; '.join(changes)}",
            advice=f"if someone meant that, add {_ACCESS} to `waive` for one run; "
            "if not, put it back with etcdctl, or use `etcdlift restore` with this run's backup",
        )


def _was_asked_to_change_access(record: RunRecord) -> bool:
    """A restore, and a rollback that replaces data, each name that in their plan."""
    return record.policy.restores_backup or bool(record.target.get("replaces_access"))
