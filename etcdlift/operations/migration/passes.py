"""Copying in passes, from v2 to v3 or back.

The first pass copies every key while the clients run. Each later one copies only what has changed since,
so the last, for which the clients stop, is short.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from etcdlift.base import LiftError, Refused, some
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.operations.verification.back import BackVerifier
from etcdlift.operations.verification.verifier import Mismatch, Verifier
from etcdlift.run.run import Run

_ROUNDS_AHEAD = 3
_CLOCK_LIFE = 15  # seconds for which a reading of a host's clock is used
_IN_FLIGHT = 0.15  # seconds for a stopped client's last request to land


class CopyInPasses(ABC):
    """One attempt. Call `copy` and `verify_ahead`, stop the clients, and call `copy` and `verify_rest`."""

    SHORT_ROUND: ClassVar[float]  # seconds; after such a round, the one in the downtime is shorter still
    MISMATCH_ADVICE: ClassVar[str]
    verifier: Verifier | BackVerifier

    def __init__(self, run: Run) -> None:
        self.run = run
        self._clocks: dict[Member, tuple[float, ServerClock]] = {}

    @abstractmethod
    def copy(self, *, last: bool = False) -> int:
        """Makes one pass, and returns how many keys it wrote or deleted. `last` is one in the downtime."""

    @abstractmethod
    def check(self) -> list[Mismatch]:
        """Compares the two stores: every key at first, and after that those that have changed."""

    @abstractmethod
    def verify_rest(self) -> int:
        """Verifies the keys that have changed since the last check, and returns how many."""

    @abstractmethod
    def _unexcused(self, found: list[Mismatch]) -> list[Mismatch]:
        """Returns the mismatches that no client's write since the last pass explains."""

    def verify_ahead(self) -> int:
        """Verifies every key while the clients run, and catches up with them. Returns how many keys."""
        self.check()
        checked = self.verifier.checked
        self._prepare_downtime()
        before = math.inf
        for number in range(_ROUNDS_AHEAD):
            began = time.monotonic()
            self._catch_up(first=number == 0)
            found = self.check()
            took = time.monotonic() - began
            if took < self.SHORT_ROUND or took >= before:  # under a rate limit, the rounds can grow
                break
            before = took
        self._require_none(self._unexcused(found))
        return checked

    def _prepare_downtime(self) -> None:  # noqa: B027
        """May do what would otherwise lengthen the downtime, once the whole copy has been checked."""

    def _catch_up(self, *, first: bool) -> None:
        """Makes one of the passes just before the downtime."""
        self.copy()

    def _rate(self, *, last: bool) -> int | None:
        """Returns the limit in keys a second. The downtime has none."""
        return None if last else self.run.spec.migration.rate_limit

    def _leader(self) -> Member:
        return pick(self.run.members, leader=True)

    def _clock_of(self, member: Member) -> ServerClock:
        read_at, clock = self._clocks.get(member, (0.0, None))
        if not clock or time.monotonic() - read_at > _CLOCK_LIFE:
            read_at = time.monotonic()
            clock = ServerClock(member.host)
            self._clocks[member] = (read_at, clock)
        return clock

    def _require_none(self, found: Sequence[Mismatch]) -> None:
        if found:
            error = LiftError(f"verification failed: {some(found)}", advice=self.MISMATCH_ADVICE)
            error.details["mismatches"] = [mismatch.to_json() for mismatch in found[:100]]
            raise error


def start_quiet_period(cluster: Cluster) -> float:
    """Waits for the stopped clients' last requests. Returns when the period ends, by `time.monotonic`."""
    ends = time.monotonic() + cluster.spec.migration.quiet_period
    time.sleep(_IN_FLIGHT)
    return ends


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def still_written(api: str, keys: Collection[str], remedy: str) -> Refused:
    """Returns the refusal for keys that were written in the quiet period."""
    error = Refused(
        f"{api} is still being written, although the listed clients are stopped: {some(keys)}",
        advice=f"stop that client too, or {remedy}, and run this again",
    )
    error.details["keys"] = sorted(keys)[:100]
    return error
