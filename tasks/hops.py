from collections.abc import Sequence

from etcdlift.base import some
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.versions import hop as engine
from etcdlift.operations.versions import restart_before_hop
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.programs import stage
from etcdlift.run.members import leader_last
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, engine_step, step

hold_running_program = engine_step("Keep {member.name} on its running release", engine.hold_running_program)
_upgrade = engine_step("Upgrade {member.name} to {hop.release}", engine.upgrade_member)


@step("Stage binaries")
def stage_binaries(job: Job, hops: Sequence[Hop]) -> None:
    """Puts every release on every host and runs it there, before any member stops."""
    stage(job.run, hops)
    job.note(", ".join(str(hop.release) for hop in hops))


def take_hop(job: Job[UpgradeResult], hop: Hop) -> engine.HopDone:
    """Upgrades the hop's members one at a time, and confirms that they hold the same data afterwards."""
    if hop.hosts:
        _prepare(job, hop)
        if restart_before_hop.is_due(job.run, hop):
            _restart_clients(job, hop)
        if not (upgrades_in(job.run.record, hop.minor) or engine.has_fresh_backup(job.run, hop)):
            back_up(job, f"before {hop}")
    for member in leader_last(map(job.cluster.member, hop.hosts)):
        _upgrade(job, member, hop)
    _confirm(job, hop)
    done = engine.HopDone(source=str(hop.source), release=str(hop.release))
    job.result.hops = [*(job.result.hops or []), done]
    return done


@step("Prepare for {hop.release}")
def _prepare(job: Job, hop: Hop) -> None:
    job.note(engine.prepare(job.run, hop))


@step("Restart the clients that would lose etcd {hop.minor}", retry=False)
def _restart_clients(job: Job, hop: Hop) -> None:
    """They are paused meanwhile, and choose their way to etcd anew as they start."""
    restarted = restart_before_hop.restart_clients(job.run, hop)
    hosts = [host for host, services in restarted.items() if services]
    job.note(f"on {some(hosts)}" if hosts else "none of them runs")


@step("Confirm {hop.release}")
def _confirm(job: Job, hop: Hop) -> None:
    engine.confirm(job.run, hop)
    job.note(f"cluster version {hop.minor}, and equal content on all members")
