"""Runs work on several hosts at once, and retries."""

import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from etcdlift.errors import LiftError, Transient

T = TypeVar("T")
R = TypeVar("R")
_M_ARENA_MAX = -8


def share_memory_between_threads() -> None:
    """glibc keeps what each thread has freed apart, which nearly doubles our peak."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def attempt_each(work: Callable[[T], R], items: Iterable[T], limit: int = 16) -> list[R | LiftError]:
    """Runs `work` on the items in parallel. Returns each one's result or LiftError, in order."""

    def attempt(item: T) -> R | LiftError:
        try:
            return work(item)
        except LiftError as error:
            return error

    with ThreadPoolExecutor(limit) as pool:
        futures = [pool.submit(contextvars.copy_context().run, attempt, item) for item in items]
        return [future.result() for future in futures]


def each(work: Callable[[T], R], items: Iterable[T], limit: int = 16) -> list[R]:
    """Runs `work` on the items in parallel. Returns the results, or raises the first error once all end."""
    results = []
    for result in attempt_each(work, items, limit):
        if isinstance(result, LiftError):
            raise result
        results.append(result)
    return results


def together(*works: Callable[[], object]) -> None:
    """Runs the functions in parallel, and raises the first error once all end."""
    each(lambda work: work(), works)


@contextmanager
def head_start(work: Callable[[], object] | None) -> Iterator[None]:
    """Runs `work` in a thread during the block, and waits for it at the block's end.

    It is for work that a later step would otherwise do, so a Transient from it is dropped.
    """
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(contextvars.copy_context().run, work or (lambda: None))
        yield
        with suppress(Transient):
            future.result()


def keep_trying(attempt: Callable[[], R], seconds: float) -> R:
    """Repeats `attempt` while it raises Transient. The last such error is raised once the time is up."""
    deadline = time.monotonic() + seconds
    pause = 0.05
    while True:
        try:
            return attempt()
        except Transient:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)


class lazy(Generic[R]):
    """Like cached_property, which before Python 3.12 makes all instances wait for each other."""

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> R:
        name = self._compute.__name__
        known = vars(instance)
        with known.setdefault(f"_computing_{name}", threading.Lock()):
            if name not in known:
                known[name] = self._compute(instance)
            value: R = known[name]
            return value
