"""The points at which a command may stop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from etcdlift.base import Stopped
from etcdlift.cluster.state.lock import ClusterLock
from etcdlift.report.operator import Observer


class SafePoints:
    def __init__(self, observer: Observer) -> None:
        self.stop_requested = False
        self.lock: ClusterLock | None = None
        self._observer = observer
        self._postponed = 0
        self._last_tick = 0.0

    @property
    def asked_to_stop(self) -> bool:
        return self.stop_requested or self._observer.wants_stop()

    def check(self) -> None:
        """Raises Stopped if the command has been asked to stop, or has lost its lock."""
        if not self._postponed and self.asked_to_stop:
            raise Stopped("stopped at a safe point, as asked")
        if self.lock:
            self.lock.check()

    def tick(self) -> None:
        """Calls `check` at most five times a second, so it is cheap enough for an inner loop."""
        if time.monotonic() - self._last_tick > 0.2:
            self._last_tick = time.monotonic()
            self.check()

    def sleep(self, seconds: float) -> None:
        """Waits that long, and can be stopped meanwhile."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(0.25, left))
            self.tick()

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Postpones a request to stop, for work such as starting what was stopped."""
        self._postponed += 1
        try:
            yield
        finally:
            self._postponed -= 1
