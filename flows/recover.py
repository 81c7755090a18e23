from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.recover.operation import (
    RecoverOperation,
    RecoverResult,
    give_up_other_survivor,
    tidying_words,
)
from etcdlift.operations.recover.outage import RecoverOutage
from etcdlift.operations.recover.plan import RecoveryPlan
from etcdlift.run import hooks
from etcdlift.tasks import recover as steps
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.membership import conclude
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(RecoverOperation)
def recover(job: Job[RecoverResult], operation: RecoverOperation) -> None:
    give_up_other_survivor(job.run)
    resume_interrupted(job)
    if plan := preflight(job, operation.plan):
        job.approve(plan.words)
        _go_on_alone(job, plan)
    found = steps.look_at_lost_hosts(job)
    if not plan and (words := tidying_words(job.run, found)):
        job.approve(words)
    steps.leave_behind(job, found)
    conclude(job, f"The cluster runs on {operation.host} alone.")


def _go_on_alone(job: Job, plan: RecoveryPlan) -> None:
    run = job.run
    run.record.command = f"recover CLUSTER --from {plan.survivor}"
    with hooks.around(run), run.change(RecoverOutage.of(run, plan)) as outage, run.uninterrupted():
        with outage.guarded(run):
            steps.stop_everything(job, outage)
            manifest = steps.save_survivor(job)
            steps.replace_data(job, outage, manifest)
            outage.commit(run)
        steps.start_everything(job, outage)
