# TEMPORARY
from etcdlift.operations.membership.externalize import ExternalizePlan
from etcdlift.operations.result import diff_of
from etcdlift.report.outcome import Lines, Outcome


def externalize_proposal(plan: ExternalizePlan) -> Outcome:
    master = plan.embedded.master.name
    host = plan.install.member.name
    steps = [
        plan.install.in_words,
        f"test {plan.install.place.client_url} from {master}, and take a backup",
        f"stop {master}, copy {plan.embedded.data_dir} to {host}, and start etcd there",
        f"point {master} at it, set the old data aside, and start {master}",
    ]
    summary = f"Move etcd from {master} to {host}. The master is down meanwhile."
    return Outcome(summary, parts=[Lines("Plan", steps, "lead"), diff_of(plan.edit)])
