from etcdlift.operations.backup.restore import Fetched, require_restored, stage_on_members
from etcdlift.operations.restore import empty_hosts, outage
from etcdlift.operations.restore import plan as planning
from etcdlift.operations.restore.plan import RestorePlan
from etcdlift.operations.restore.restore import RestoreOperation
from etcdlift.report.outcome import Lines
from etcdlift.run import swap_data
from etcdlift.tasks.job import Job, engine_step, step


@step("Check the backup and the hosts")
def plan_restore(job: Job, operation: RestoreOperation) -> RestorePlan:
    """Reads every byte of the backup. The members need not be running, or have any data."""
    return operation.plan(job.run)


@step("Install etcd on the empty hosts")
def install_empty_hosts(job: Job, plan: RestorePlan) -> None:
    """Gives them programs, a unit, a config and certificates. No member starts."""
    empty_hosts.install_on(job.run, plan.backup, plan.new_hosts)


@step("Check the backup on the installed hosts")
def plan_after_install(job: Job, backup: Fetched) -> RestorePlan:
    """Starts the backup, for which the hosts had no etcd before."""
    return planning.plan_restore(job.run, backup, has_installed=True)


@step("Stage the backup on every member")
def stage_backup(job: Job, backup: Fetched) -> None:
    """Starts the backup in a scratch etcd, and restores it beside each member's data."""
    if swap_data.is_swapping(job.run, backup.manifest.id):
        job.note("done before")
    else:
        stage_on_members(job.run, job.cluster.members, backup)


@step("Replace the data")
def replace_data(job: Job, backup: Fetched) -> None:
    """Stops the clients and all members, sets the data aside, and starts the members on the backup."""
    outage.put_backup_in(job.run, backup)
    empty_hosts.enable_at_boot(job.run)
    paths = swap_data.old_data_paths(job.run, backup.manifest.id)
    job.result.parts.append(Lines("Old data", paths, verbatim=True))


@step("Verify")
def verify_restore(job: Job, backup: Fetched) -> None:
    """Compares the members with the backup's manifest and with each other."""
    require_restored(job.cluster, backup.manifest)


restart_clients = engine_step("Start the clients", outage.start_clients)
