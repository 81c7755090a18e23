"""The `restore` command."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Annotated

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.prefix.change import RestoredKeys
from etcdlift.operations.prefix.past import FLOW, Past, Source, resolved
from etcdlift.operations.prefix.selection import PREFIX_HELP, check_prefixes
from etcdlift.operations.restore.by_prefix import past_at, past_in
from etcdlift.operations.restore.discards import Discards
from etcdlift.operations.restore.moment import ASKED, Wanted, fetch_moment
from etcdlift.operations.restore.plan import RestorePlan, plan_restore
from etcdlift.operations.restore.source import open_source
from etcdlift.operations.result import RunResult
from etcdlift.run.run import Run


class RestoreResult(RunResult):
    restored: str | None = None  # the backup's id
    by_prefix: RestoredKeys | None = None
    revision: int | None = None  # the v3 revision that was restored, if it was not simply the backup's
    revision_bumped: bool | None = None
    discarded_writes: Discards | None = None  # as the plan counted them


@dataclass(frozen=True)
class RestoreOperation(ChangingOperation[RestoreResult]):
    """Rebuilds every member from a backup, also when quorum or all data is gone. Run it again to resume."""

    NAME = "restore"
    POLICY = Policy(
        starts_beside_open_run=True, restores_backup=True, tolerates_odd_member=True, checks_store_later=True
    )

    backup: Annotated[
        str,
        Option(
            "The id of a backup, `latest`, a backup's folder or URL, or a file from `etcdctl snapshot save`.",
            "BACKUP",
            positional=True,
            unless=("at", "revision"),
        ),
    ] = "latest"
    approved: Approved = False
    prefix: Annotated[list[str] | None, Option(f"With etcd up, restore only {PREFIX_HELP}", "P")] = None
    at: Annotated[
        str | None,
        Option(
            "Restore what etcd held at this time, such as '2027-01-09 02:00:00 UTC' or '15m ago'.", "TIME"
        ),
    ] = None
    revision: Annotated[
        int | None,
        Option("Restore this v3 revision, from etcd's own history or from a backup and its increments.", "N"),
    ] = None

    @property
    def moment(self) -> Wanted | None:
        is_asked = self.at is not None or self.revision is not None
        return Wanted(self.backup, self.at, self.revision) if is_asked else None

    @property
    def run_name(self) -> str:
        return self.NAME if self.prefix is None else FLOW

    def check(self) -> None:
        check_prefixes(self.prefix)
        if self.moment:
            self.moment.check()

    def old_keys(self, run: Run) -> Source:
        """Returns where a restore by prefix gets its keys."""
        if moment := self.moment:
            return Source(str(moment), lambda: nullcontext(past_at(run.cluster, moment)))

        def read() -> Past:
            pinned = replace(self, backup=resolved(run.cluster, self.backup))
            return past_in(run.cluster, pinned._source(run))

        return Source(self.backup, lambda: nullcontext(read()))

    def plan(self, run: Run) -> RestorePlan:
        """Fetches the backup and ties the run to it. Raises unless every host can take it."""
        plan = plan_restore(run, self._source(run))
        if self.moment:
            run.record.target[ASKED] = str(self.moment)
        return plan

    def _source(self, run: Run) -> Fetched:
        """Returns what the whole cluster is to be restored from."""
        return fetch_moment(run, self.moment) if self.moment else open_source(run, self.backup)
