"""Sends many requests in batches, no faster than a rate limit."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from etcdlift.base import each

T = TypeVar("T")
_AT_ONCE = 32
_BATCH = 500


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def paced(batches: Iterable[list[T]], rate: int | None) -> Iterator[list[T]]:
    """Yields the batches, with pauses that keep them to `rate` items a second."""
    for batch in batches:
        began = time.monotonic()
        yield batch
        if rate:
            time.sleep(max(0, began + len(batch) / rate - time.monotonic()))


def each_paced(
    work: Callable[[T], object], items: Iterable[T], tick: Callable[[], None], rate: int | None = None
) -> None:
    """Runs `work` on the items in parallel, and calls `tick` after each batch."""
    for batch in paced(in_batches(items, min(_BATCH, rate or _BATCH)), rate):
        each(work, batch, _AT_ONCE)
        tick()
