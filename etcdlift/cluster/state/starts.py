"""Who started a run and why, and how it was approved."""

import time

from pydantic import BaseModel, Field

from etcdlift.cluster.state.lock import this_user
from etcdlift.report.layout import utc

MOST_STARTS = 20  # in one run's record: the first, and the latest


class Start(BaseModel):
    """One attempt at a run. `by` is what the machine says, so it is a record and no proof."""

    at: float = Field(default_factory=time.time)
    by: str = Field(default_factory=this_user)
    way: str = ""  # such as "from a terminal"
    reason: str = ""
    approved_at: float | None = None
    approval: str = ""  # such as "in advance"
    plan: str = ""  # the id of the saved plan that it was bound to

    def __str__(self) -> str:
        words = f"Started {self.way} by {self.by} at {utc(self.at)} UTC."
        if self.approved_at:
            words += f" Approved {self.approval} at {utc(self.approved_at)} UTC."
        if self.plan:
            words += f" Bound to the plan {self.plan}."
        return f"{words} Reason: {self.reason}" if self.reason else words
