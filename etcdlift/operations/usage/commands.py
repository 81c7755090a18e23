"""The `v2-usage` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.cluster import Cluster
from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.usage.survey import survey_usage, watch_seconds
from etcdlift.operations.usage.words import usage_outcome
from etcdlift.report.result import Result


@dataclass(frozen=True)
class V2UsageOperation(Operation[Result]):
    """Shows who still uses v2, and fails unless it can be switched off. It changes nothing."""

    NAME = "v2-usage"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Find who uses v2"

    watch: Annotated[
        str | None,
        Option(
            "Watch for v2 clients for this long, such as 10m. By default only while v2 is read.",
            "DURATION",
        ),
    ] = None

    def check(self) -> None:
        watch_seconds(self.watch)

    def look(self, cluster: Cluster) -> Result:
        return Result.of(usage_outcome(survey_usage(cluster, watch_seconds(self.watch))))
