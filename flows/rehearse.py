from pathlib import Path

from etcdlift.base import Refused
from etcdlift.flows.frame import take_lock
from etcdlift.flows.rollback import rollback
from etcdlift.flows.upgrade import upgrade
from etcdlift.flows.verify import verify
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.operation import trouble
from etcdlift.operations.rehearsal import resume
from etcdlift.operations.rehearsal.operation import RehearseOperation
from etcdlift.operations.rehearsal.place import private_folder
from etcdlift.operations.rehearsal.private_copy import require_copyable, running_hosts
from etcdlift.operations.rehearsal.result import Rehearsal, RehearseResult
from etcdlift.operations.rehearsal.resume import Target
from etcdlift.tasks import rehearsal
from etcdlift.tasks.backups import back_up_alone
from etcdlift.tasks.job import Job
from etcdlift.tasks.rehearsal import CopyOperator, stage


@cluster_flow(RehearseOperation, takes_lock=False)
def rehearse(job: Job[RehearseResult], operation: RehearseOperation) -> None:
    target = Target(to=operation.to, strategy=operation.strategy, purge_v2=operation.purge_v2)
    with private_folder(job.cluster.spec) as place:
        require_copyable(job.cluster)
        job.run.record.flow = operation.NAME
        if operation.backup:
            _rehearse(job, operation, operation.backup, target, place)
            return
        if earlier := resume.interrupted(job.cluster):
            job.operator.say(f"Going on with the interrupted rehearsal, from its backup {earlier.backup}.")
            backup = earlier.backup
            target = target.completed_from(earlier.target)
        else:
            backup = _back_up(job)
        resume.note_begun(job.cluster, backup, target)
        _rehearse(job, operation, backup, target, place)
        resume.note_ended(job.cluster)


def _back_up(job: Job) -> str:
    """Holds the cluster's lock for the backup alone, so that a long rehearsal keeps no repair waiting."""
    if recipients := job.cluster.spec.backup.recipients:
        find_identity(job.cluster.credentials, recipients, "the backup for the copy")
    own = job.run.record
    try:
        take_lock(job, "backup", {})
        manifest = back_up_alone(job, "rehearsal")
        cause, remedy = trouble(manifest, job.cluster.agreement)
        if cause:
            raise Refused(f"a copy would not stand for this cluster: {cause}", advice=remedy)
        return manifest.id
    finally:
        job.cluster.let_go()
        job.run.record = own


def _rehearse(
    job: Job[RehearseResult], operation: RehearseOperation, name: str, target: Target, place: Path
) -> None:
    keep_writes = operation.keep_writes
    backup = rehearsal.open_backup(job, name, place)
    found = Rehearsal(backup.manifest.id, keeps_writes=keep_writes)
    asks_hosts = operation.backup in (None, "latest")
    programs = rehearsal.find_programs(job, found, backup, target.to, place, asks_hosts=asks_hosts)
    with running_hosts(job.cluster, backup, programs, place) as copy:
        copy.judge_target_by(found.programs[-1].wanted)
        on_copy = CopyOperator(job, copy)
        upgraded = None
        with stage(job, found, "restore"):
            rehearsal.load_copy(job, copy)
            before = copy.state()
        if not found.faults:
            with stage(job, found, "upgrade"):
                parameters = target.model_dump() | {"to": found.target_for_copy(target.to)}
                upgraded = on_copy.run(upgrade, **parameters, approved=True)
                found.add_result("upgrade", upgraded)
        plan = on_copy.plan  # there is none if the upgrade was refused, or had nothing to do
        if not found.faults:
            with stage(job, found, "verify"):
                found.add_result("verify", on_copy.run(verify))
        if plan and (keep_writes or not copy.has_purged()):
            with stage(job, found, "rollback"):
                if keep_writes and plan.can_keep_writes is False:
                    what = "the API servers would store protobuf, which a return to v2 cannot keep"
                    raise Refused(what, advice="set `migration.keep_json: true`")
                # The only writes to the copy are those by which its leases end.
                back = on_copy.run(
                    rollback, discard_writes=not keep_writes, keep_writes=keep_writes, approved=True
                )
                found.add_result("rollback", back)
                rehearsal.require_as_before(job, copy, before)
        job.result.add_rehearsal(found, copy, plan, upgraded)
