"""The time by etcd's clock, in which v2 states every expiry."""

import time

from etcdlift.base import Refused
from etcdlift.hosts import Host


class ServerClock:
    """`now` is never ahead of the host's clock, and at most `error` seconds behind it."""

    def __init__(self, host: Host) -> None:
        readings = []
        for _ in range(2):
            before = time.monotonic()
            text = host.run("date +%s.%N", "read the clock").text
            try:
                readings.append((float(text) - time.monotonic(), float(text) - before))
            except ValueError:
                raise Refused(
                    f"could not read the clock: date printed {text!r}",
                    host=host.name,
                    advice="install coreutils' `date` there, and keep the login's scripts from printing",
                ) from None
        self._offset = max(low for low, _ in readings)
        self.error = max(0, min(high for _, high in readings) - self._offset)

    def now(self) -> float:
        return time.monotonic() + self._offset
