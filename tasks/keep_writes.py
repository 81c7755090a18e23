from contextlib import ExitStack

from etcdlift.base import counted
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.rollback import keep_writes, rolling, turn
from etcdlift.operations.rollback import keep_writes_words as words
from etcdlift.operations.rollback.carry import Carry
from etcdlift.operations.rollback.downgrade import Downgrade
from etcdlift.operations.rollback.keep_writes import KeepPlan
from etcdlift.operations.rollback.remove_copy import remove_copy
from etcdlift.operations.rollback.turn import ReturnDowntime, Turn
from etcdlift.operations.rollback.words import rolled_back
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.report.outcome import Lines
from etcdlift.run.swap_data import old_data_paths
from etcdlift.tasks.job import Job, step


@step("Plan the way back")
def plan_way_back(job: Job, record: RunRecord) -> KeepPlan:
    """Refuses if a key has no v2 form, or the older etcd cannot hold the data."""
    plan = keep_writes.plan(job.run, record)
    job.note(f"{counted(len(plan.findings.checked), 'check')} passed")
    return plan


@step("Restart {upgrade.host} on etcd {upgrade.old_release}")
def step_down(job: Job, record: RunRecord, upgrade: UpgradeEtcd) -> None:
    """Gives one member its old programs and config, while the others serve."""
    rolling.step_down(job.run, record, upgrade)


@step("Prove a snapshot on the older etcd")
def prove_downgrade(job: Job, record: RunRecord) -> Downgrade:
    """Starts the old release on a snapshot of both stores, and sends that to the hosts."""
    downgrade = Downgrade(job.run, record)
    job.note(f"{counted(downgrade.prove().keys, 'v3 key')}")
    return downgrade


@step("Stop everything, and start the older etcd", retry=False)
def carry_out_downgrade(job: Job, downgrade: Downgrade) -> None:
    """Adds the last writes to the snapshot, and restores it on every member."""
    outage = downgrade.carry_out()
    job.outcome.absorb(words.downgraded(outage))
    job.outcome.parts.append(Lines("Old data", old_data_paths(job.run, outage.data_key), verbatim=True))
    job.note(f"etcd was down for {outage.etcd_seconds} s")


@step("Carry v3 back to v2")
def carry_back(job: Job, plan: KeepPlan) -> Carry:
    """Makes v2 equal to v3 while the clients run."""
    carry = keep_writes.carry_for(job.run, plan)
    job.note(f"{counted(carry.carry(), 'key')} written or deleted")
    return carry


@step("Verify v2")
def verify_ahead(job: Job, carry: Carry) -> None:
    """Compares every key, value and expiry with v3, still while the clients run."""
    job.note(f"{counted(carry.verify_ahead(), 'key')}")


@step("Stop the clients", retry=False)
def stop_clients(job: Job, carry: Carry, record: RunRecord, stack: ExitStack) -> ReturnDowntime:
    """They start again on v3 if `stack` ends with a failure before the turn."""
    return stack.enter_context(turn.clients_down(carry, record))


@step("Carry the last writes")
def carry_rest(job: Job, carry: Carry) -> None:
    """Carries what changed since the last pass."""
    job.note(f"{counted(carry.carry(last=True), 'key')} written or deleted")


@step("Verify the last writes")
def verify_rest(job: Job, carry: Carry) -> None:
    """Compares whatever changed in either store, and requires that v3 stays unwritten."""
    job.note(f"{counted(carry.verify_rest(), 'key')}")


@step("Start the clients on v2")
def turn_back(job: Job, carry: Carry, record: RunRecord, downtime: ReturnDowntime) -> None:
    """Records that v2 is the live store again, takes the fences down, and puts the old configs back."""
    turn.turn_back(carry, record)
    turn.end_downtime(job.run, downtime)
    job.outcome.absorb(words.carried(carry, downtime))


@step("Delete the wave's keys from v3")
def delete_copy(job: Job, done: Turn) -> None:
    """Deletes only keys that nobody has written since v2 was verified against them."""
    job.outcome.absorb(words.remaining(remove_copy(job.run, done)))


@step("Verify")
def close_way_back(job: Job, plan: KeepPlan) -> None:
    """Requires equal members, and records the rollback."""
    keep_writes.close(job.run, plan.record)
    result = rolled_back(plan.record.id)
    job.outcome.absorb(findings_outcome(plan.findings))
    job.outcome.absorb(result)
    kept = "The clients' writes are kept." if job.outcome.ok else "But v3 has writes that v2 lacks."
    job.outcome.summary = f"{result.summary} {kept}"
