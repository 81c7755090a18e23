"""What all parts of the judge share: the verdict, and patience with an etcd that is slow to answer."""

import calendar
import time

from tests.soak.wire import NoAnswer

PATIENCE = 30  # seconds


class Guilty(AssertionError):
    pass


def patiently(look, timeout):
    """Returns what `look` returns once etcd answers it. Raises its last NoAnswer if that takes too long."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return look()
        except NoAnswer:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def soon(look, what, timeout=None):
    """Like `patiently`, where no answer is a fault."""
    try:
        return patiently(look, timeout or PATIENCE)
    except NoAnswer as fault:
        raise Guilty(f"{what}: {fault}") from None


def time_of(identifier):
    """Returns when a backup or a run began, to the second, as its id says."""
    return calendar.timegm(time.strptime(identifier[:15], "%Y%m%dT%H%M%S"))
