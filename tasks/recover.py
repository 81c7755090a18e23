from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.operation import add_backup
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.recover import retire, save
from etcdlift.operations.recover.operation import RecoverResult, update_cluster_file
from etcdlift.operations.recover.outage import RecoverOutage
from etcdlift.report.outcome import Lines
from etcdlift.run.swap_data import old_data_paths
from etcdlift.tasks.job import Job, engine_step, step

look_at_lost_hosts = engine_step("Look at the lost hosts", retire.left_behind)


@step("Stop the clients and the members")
def stop_everything(job: Job, outage: RecoverOutage) -> None:
    outage.stop_clients(job.run)
    outage.stop_members(job.run)


@step("Save the survivor's data")
def save_survivor(job: Job) -> Manifest:
    """Replays its whole log in a scratch etcd, and stores that as a proven backup."""
    manifest = save.save(job.run)
    job.note(manifest.id)
    add_backup(job.result, BackupStore.of(job.cluster).url, manifest)
    return manifest


@step("Replace the data", retry=False)
def replace_data(job: Job, outage: RecoverOutage, manifest: Manifest) -> None:
    """Sets the survivor's data aside, and puts the backup in its place, as a cluster of one."""
    outage.put_in(job.run, manifest)


@step("Start the survivor and the clients")
def start_everything(job: Job, outage: RecoverOutage) -> None:
    outage.finish(job.run)


@step("Retire the lost hosts, and update the cluster file")
def leave_behind(job: Job[RecoverResult], found: retire.LeftBehind) -> None:
    """Stops and empties the lost hosts that can be reached, and lists hosts for `scale-up`."""
    run = job.run
    result = job.result
    todo: list[str] = []
    for outage in run.record.all_of(RecoverOutage):
        todo += filter(None, [outage.unsettled, *outage.notes])
        result.parts.append(Lines("Old data", old_data_paths(run, outage.backup), verbatim=True))
    for member in found.due:
        todo += retire.retire(run, member)
    todo += update_cluster_file(run, job.operation.cluster, found, result)
    result.survivor = run.members[0].name
    result.lost = [host.name for host in run.journal.lost]
    result.leave_to_operator(todo)
    result.parts.append(Lines("Then run", [result.next_command or ""], "lead", verbatim=True))
