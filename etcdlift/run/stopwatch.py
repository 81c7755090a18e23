"""Times the clients' downtime, for the outages whose journal entries hold no such times."""

import time


class Stopwatch:
    def __init__(self) -> None:
        self.periods: list[tuple[float, float]] = []  # when each began and ended
        self._since: float | None = None

    def start(self) -> None:
        """Begins a period, unless one has begun."""
        self._since = self._since or time.time()

    def stop(self) -> None:
        """Ends the period, if one has begun."""
        if self._since:
            self.periods.append((self._since, time.time()))
        self._since = None
