"""The cluster that the public tasks are given. It keeps the promises whatever their order."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self

from pydantic import TypeAdapter, ValidationError

from etcdlift.base import LiftError, Refused
from etcdlift.concurrency import head_start
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.migration.move import Move
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.operation import UpgradeOperation
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.upgrade.reviewed import Reviewed
from etcdlift.tasks import migration
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.hops import hold_running_program, stage_binaries
from etcdlift.tasks.job import Job
from etcdlift.tasks.moving import move_for
from etcdlift.tasks.resume import resume_interrupted

_FRESH = 30  # seconds after a task, for which a plan that nobody has approved still holds


def checked(**parameters: Any) -> UpgradeOperation:
    """Returns an upgrade with these parameters, or refuses them. Prefect checks no task's parameters."""
    try:
        return TypeAdapter(UpgradeOperation).validate_python(parameters)
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise Refused(f"a parameter is not valid: {faults}", advice="correct the call") from None


class OpenCluster:
    """A cluster whose lock this process holds. Only `name` and `approve` are public."""

    def __init__(self, job: Job[UpgradeResult], operation: UpgradeOperation) -> None:
        self.name = job.cluster.spec.name
        self.job = job
        self.move: Move | None = None  # that of this opening's migration
        self.is_settled = False  # what follows a cut-over has been done
        self.is_concluded = False  # `migration.verify_cluster` has run since the last change
        self.is_converged = False  # the configs are as the present plan wants them
        self.known_plan: Plan | None = None  # each task takes its part out of it
        self.shown_plan = PlanResult()
        self.first_backup: Manifest | None = None  # the one that leads back to before the present plan
        self._is_approved = False
        self._asked: dict[str, Any] = {}  # the target's parameters that this opening was given
        self._reviewed = None if operation.plan is None else Reviewed.read(operation.plan)
        if self._reviewed:
            self._asked = self._reviewed.target.model_dump(exclude_defaults=True)
        self._was_resumed = job.run.recorded
        self._broken_by: BaseException | None = None
        self._is_closed = False
        self._idle_since = time.monotonic()
        self._turn = threading.Lock()
        job.run.not_after = operation.not_after

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> NoReturn:
        raise TypeError("an open cluster holds a lock and secrets, so it cannot leave its process")

    def __enter__(self) -> Self:
        resume_interrupted(self.job)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for a task that is at work. A failure that the user's code has caught is raised again."""
        safe_points = self.job.cluster.safe_points
        asked_before = safe_points.stop_requested
        safe_points.stop_requested |= kind is not None
        with self._turn:
            self._is_closed = True
        if kind:
            safe_points.stop_requested = asked_before
        elif isinstance(self._broken_by, LiftError):
            raise self._broken_by
        elif self._broken_by:
            raise RuntimeError(f"a task on {self.name} did not come to its end") from self._broken_by
        elif self.needs_closing and not self.is_concluded:
            self.conclude()
        self.job.result.summary = self.job.result.summary or "Nothing was changed."

    @property
    def is_complete(self) -> bool:
        """Whether the journal's run may end. A resumed one stays open until it has reached its target."""
        plan = self.known_plan
        left = plan is None or plan.move or plan.hops or plan.purge
        return not (self.job.run.record.unfinished or (self._was_resumed and left))

    @property
    def needs_closing(self) -> bool:
        run = self.job.run
        return run.changed or (run.recorded and self.is_complete)

    def approve(self) -> None:
        """Asks for approval now. Otherwise the first task that would change something asks."""
        with self.turn():
            self._approve(self.plan())

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Lets one task work at a time."""
        with self._turn:
            if self._is_closed:
                advice = "call each task within the `with` block, and wait there for those that you submit"
                raise Refused(f"{self.name} has been closed", advice=advice)
            if self._broken_by:
                advice = "open the cluster again, which resumes the run"
                raise Refused(f"an earlier task on {self.name} has failed half way", advice=advice)
            if not self._is_approved and time.monotonic() > self._idle_since + _FRESH:
                self.forget_plan()
            try:
                yield
            finally:
                self._idle_since = time.monotonic()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Goes round work after whose failure only a resume can tell how the cluster stands."""
        self.is_concluded = False
        try:
            yield
        except BaseException as error:
            self._broken_by = error
            if isinstance(error, LiftError):
                error.may_be_retried = False
            raise

    def forget_plan(self) -> None:
        """Has the next plan made from a new look at the cluster."""
        self.known_plan = None
        self._is_approved = False
        self.job.cluster.forget_agreement()
        for member in self.job.cluster.members:
            member.refresh()

    def plan(self, anew: bool = False, **wanted: Any) -> Plan:
        """Returns what is left to do, or raises Refused. A parameter of None keeps its value."""
        run = self.job.run
        wanted = {name: value for name, value in wanted.items() if value is not None}
        checked(cluster=self.name, **wanted)
        asked = self._asked | {name: value for name, value in wanted.items() if value != ""}
        if self.known_plan and (anew or asked != self._asked):
            self.forget_plan()
        if self.known_plan is None:
            before = dict(run.record.target)
            run.aim(**asked)
            # A new target must ask for the purge again.
            if asked.get("purge_v2") is False or ("to" in asked and "purge_v2" not in asked):
                run.aim(purge_v2=None)
                run.record.target.pop("purge_v2", None)
            try:
                self.known_plan = migration.plan_upgrade(self.job, self._reviewed)
            except LiftError:
                run.record.target = before
                raise
            self._asked = asked
            self.first_backup = None
            self.is_converged = False
            self.shown_plan = PlanResult()
            self.shown_plan.add_plan(self.known_plan)
        return self.known_plan

    def require_as_reviewed(self) -> None:
        if self._reviewed:
            self.plan()

    def _approve(self, plan: Plan) -> None:
        if plan.has_work and not self._is_approved:
            self.job.result.plan = self.shown_plan
            self.job.approve(self.shown_plan.proposal)
            self._is_approved = True

    def get_ready(self, plan: Plan) -> None:
        """Does once what must come before a plan's first change: approval, programs and backup."""
        job = self.job
        self._approve(plan)
        if plan.has_work and not self.first_backup:
            job.run.require_window("the upgrade")
            if plan.hops:
                stage_binaries(job, plan.hops)
            move = move_for(job, plan.move) if plan.move else None
            self.move = move or self.move
            with head_start(move.verifier.read_ahead if move else None):
                self.first_backup = back_up(job, reuse=True)
        if plan.replaced_on_disk:
            with self.changing():
                for member in plan.replaced_on_disk:
                    hold_running_program(job, member)
            plan.replaced_on_disk = []

    def conclude(self) -> None:
        migration.verify_cluster(self.job, self.move)
        self.is_concluded = True
