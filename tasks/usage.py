from etcdlift.operations.usage.survey import survey_usage, watch_seconds
from etcdlift.operations.usage.words import usage_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.job import Job, step


@step("Find who uses v2")
def find_v2_users(job: Job, watch: str | None) -> Outcome:
    """Reads v2, a member's raft log, and every member's counters and connections."""
    return usage_outcome(survey_usage(job.cluster, watch_seconds(watch)))
