import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from prefect import Flow

from etcdlift.base import LiftError, Release, Stopped, Transient, counted, some
from etcdlift.cluster import Cluster
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.rehearsal import programs, source
from etcdlift.operations.rehearsal.from_images import FromImages
from etcdlift.operations.rehearsal.private_copy import PrivateCopy
from etcdlift.operations.rehearsal.programs import NotToBeHad, Programs
from etcdlift.operations.rehearsal.result import Rehearsal, Stage, as_on_hosts
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.report.outcome import Step
from etcdlift.report.result import Result
from etcdlift.tasks.job import Job, JobOperator, step

R = TypeVar("R", bound=Result)


class CopyOperator(JobOperator):
    """Passes the steps of a flow that runs on the copy on to the rehearsal's own operator."""

    def __init__(self, job: Job, copy: PrivateCopy) -> None:
        self.copy = copy
        self._job = job  # the rehearsal's own; `self.job` is that of the flow that runs on the copy

    def own_cluster(self) -> Cluster:
        return self.copy.open(self)

    @property
    def plan(self) -> PlanResult | None:
        """The plan that was approved, if the last flow was an upgrade. It is there even if that failed."""
        return self.job.result.plan if self.job and isinstance(self.job.result, UpgradeResult) else None

    def run(self, flow: Flow[..., R], **parameters: Any) -> R:
        """Runs a flow's steps within this flow run, so that a failure on the copy is no failed upgrade."""
        work: Callable[..., R] = inspect.unwrap(flow.fn)
        return work(self, "the copy", **parameters)

    def begin(self, title: str) -> None:
        self._job.operator.begin(f"Copy: {title}")

    def end(self, title: str, note: str, seconds: float, ok: bool) -> None:
        title = f"Copy: {title}"
        note = as_on_hosts(note, self.copy)
        now = time.time()
        self._job.steps.append(Step(title, now - seconds, now, note, ok))
        self._job.operator.end(title, note, seconds, ok)

    def say(self, text: str) -> None:
        self._job.operator.say(f"Copy: {as_on_hosts(text, self.copy)}")

    def progress(self, done: int, total: int) -> None:
        self._job.operator.progress(done, total)

    def wants_stop(self) -> bool:
        return self._job.cluster.safe_points.asked_to_stop


@step("Open the backup")
def open_backup(job: Job, name: str, place: Path) -> Fetched:
    """Checks every byte, and takes the real members' addresses out of the copy of its data."""
    store, manifest = source.find_backup(job.cluster, name)
    job.note(f"{manifest.id}, taken {manifest.when}")
    return source.open_backup(job.cluster, store, manifest, place)


@step("Find the programs")
def find_programs(
    job: Job, result: Rehearsal, backup: Fetched, to: str | None, place: Path, *, asks_hosts: bool
) -> Programs:
    """Returns those to start on. A release on the way that cannot be unpacked is a fault of the upgrade."""
    images = FromImages.of(job.cluster) if asks_hosts else None
    start = Release.parse(backup.manifest.release)
    # An older backup's release is no hop, so it is no fault if its image cannot be had.
    running = images if images and images.member.launch.installed == start else None
    result.programs = [programs.obtain(job.cluster.spec.binaries, start, place / "programs", running)]
    try:
        result.programs += programs.offer(job.cluster, start, to, place, images)
    except (NotToBeHad, Stopped, Transient):
        raise
    except LiftError as error:
        result.add_error("upgrade", error)
    job.note(", ".join(str(found.used) for found in result.programs))
    return result.programs[0]


@step("Start the copy on the backup", retry=False)
def load_copy(job: Job, copy: PrivateCopy) -> None:
    """Restores the backup on every member of the copy, and compares them with its manifest."""
    copy.load(CopyOperator(job, copy))
    job.note(f"{counted(len(copy.hosts), 'member')} of etcd {copy.programs.used}")


@step("Compare the copy with how it began")
def require_as_before(job: Job, copy: PrivateCopy, before: dict[str, object]) -> None:
    """Requires the releases and configs that the copy had before the upgrade."""
    if differing := [name for name, now in copy.state().items() if now != before[name]]:
        raise LiftError(f"the rollback did not bring these back: {some(differing)}")


@contextmanager
def stage(job: Job, result: Rehearsal, name: Stage) -> Iterator[None]:
    """Times the block, and takes an error in it for a fault that the rehearsal has found."""
    began = time.monotonic()
    try:
        yield
    except Stopped:
        job.cluster.safe_points.stop_requested = True
        raise Stopped("stopped, as asked", advice="run it again to rehearse on the same backup") from None
    except LiftError as error:
        result.add_error(name, error)
    finally:
        result.seconds[name] = time.monotonic() - began
