"""The steps of a rollout."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from etcdlift.base import LiftError, each
from etcdlift.cluster.safe_points import SafePoints
from etcdlift.cluster.state.journal import new_id
from etcdlift.cluster.state.starts import Start
from etcdlift.operations.fleet.rollout import RolledOut, RolloutResult
from etcdlift.operations.fleet.rollout_plan import AT_ONCE, Planned, ill_health
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.report.page import render_page, write_private
from etcdlift.spec.base import format_duration
from etcdlift.spec.cluster import state_home
from etcdlift.tasks.cluster_runs import Place
from etcdlift.tasks.job import as_task
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.run_page import SERVER_FAULTS

TAG = "etcdlift-rollout"  # of each cluster's task, for a concurrency limit
_CHECK_EVERY = 15  # seconds, in the soak


class _Stop(threading.Event):
    """It is set by the first failure, and counts as set once the operator has asked to stop."""

    def __init__(self, safe_points: SafePoints) -> None:
        super().__init__()
        self._safe_points = safe_points

    def is_set(self) -> bool:
        return super().is_set() or self._safe_points.asked_to_stop


class Rollout:
    def __init__(self, recorder: Recorder, reason: str | None) -> None:
        self.safe_points = SafePoints(recorder)
        self.start = Start(way=recorder.way, reason=reason or "")
        self.entries: dict[str, RolledOut] = {}  # by the cluster's name
        self._recorder = recorder
        self._stop = _Stop(self.safe_points)

    @property
    def goes_on(self) -> bool:
        return not self._stop.is_set()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        began = time.monotonic()
        self._recorder.begin(title)
        ok = False
        try:
            yield
            ok = self.goes_on
        finally:
            self._recorder.end(title, "", time.monotonic() - began, ok)

    def list_clusters(self, planned: Sequence[Planned], stages: dict[str, list[Planned]]) -> None:
        stage_of = {one.name: stage for stage, own in stages.items() for one in own}
        for one in planned:
            entry = RolledOut(
                one.name, one.named.source, stage_of.get(one.name), "not begun", one.reviewed.id
            )
            self.entries[one.name] = entry if one.is_due else replace(entry, state="nothing to do")

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        self.safe_points.check()
        self._recorder.approve(plan, in_advance)
        self.start.approval = "in advance" if in_advance else self._recorder.way_of_asking
        self.start.approved_at = time.time()

    def upgrade(self, stage: str, clusters: Sequence[Planned], place: Place) -> None:
        """Upgrades the clusters side by side, and waits for all that have begun."""

        def upgrade_cluster(name: str) -> None:
            entry = self.entries[name]
            if not self.goes_on:
                return
            try:
                place.upgrade(by_name[name], f"Part of a rollout. {self.start}", entry, self._stop)
            except (LiftError, OSError, *SERVER_FAULTS) as error:
                entry.state = "failed"
                entry.summary = " ".join(str(error).split())
            self._recorder.say(f"{name}: {entry.state}. {entry.summary}")
            if entry.state == "failed":
                self._stop.set()

        by_name = {one.name: one for one in clusters}
        task = as_task(upgrade_cluster, "{name}: upgrade", retries=0, tags=[TAG])
        with self.step(f"Upgrade {stage}: {', '.join(by_name)}"):
            each(task, by_name, len(by_name))

    def watch(self, clusters: Sequence[Planned], seconds: float) -> None:
        """Checks the clusters' health for that long, and at least once."""
        end = time.monotonic() + seconds
        with self.step(
            f"Soak the canaries for {format_duration(seconds)}" if seconds else "Check their health"
        ):
            while self.goes_on:
                is_last = time.monotonic() >= end
                each(self._check_health, clusters, AT_ONCE)
                if is_last:
                    return
                pause = min(end, time.monotonic() + _CHECK_EVERY)
                while self.goes_on and time.monotonic() < pause:
                    time.sleep(0.2)

    def _check_health(self, planned: Planned) -> None:
        if fault := ill_health(planned.named):
            entry = self.entries[planned.name]
            entry.state = "unhealthy"
            entry.summary = f"It is upgraded, but not healthy: {fault}."
            self._stop.set()

    def report(self, result: RolloutResult, plan: Outcome) -> None:
        """Writes one page for all clusters, with what was approved."""
        path = state_home() / "_rollouts" / f"{new_id()}-rollout.html"
        approved = [replace(part, weight="detail") for part in plan.parts if not isinstance(part, Table)]
        words = replace(result.words, parts=[Lines("Approval", [str(self.start)]), *result.parts, *approved])
        verdict = "Done" if result.ok else "Failed"
        try:
            write_private(path, render_page(f"{verdict}: rollout", verdict, words))
        except OSError as error:
            self._recorder.say(f"Could not write the report: {error}")
            return
        result.report = str(path)
        self._recorder.say(f"Report: {path}")
