"""The metrics of `serve`. A scrape gets the last readings, so it never waits for a host or reaches one."""

import contextvars
import re
import threading
import traceback
from collections.abc import Mapping
from typing import Self

from prometheus_client import start_http_server

from etcdlift.base import LiftError, Refused
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.operations.health.metrics import SOURCES, Readings, registry_of, take_readings, unread
from etcdlift.report.console import TerminalOperator
from etcdlift.spec.base import parse_duration

_LISTEN = re.compile(r"(?:(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>[\w.-]+))?:)?(?P<port>\d{1,5})", re.ASCII)


def parse_listen(text: str) -> tuple[str, int]:
    """Returns the address and the port. Without an address it is loopback."""
    found = _LISTEN.fullmatch(text.strip())
    if not found or int(found["port"]) > 65535:
        advice = "give --metrics a port, or an address and a port: 9479, 10.0.0.5:9479 or [::1]:9479"
        raise Refused(f"{text[:60]!r} is not where metrics can listen", advice=advice)
    return found["v6"] or found["host"] or "127.0.0.1", int(found["port"])


def parse_interval(text: str) -> float:
    try:
        if (seconds := parse_duration(text)) >= 1:
            return seconds
    except ValueError:
        pass
    advice = "give --metrics-interval a second or more, as in 30s or 5m"
    raise Refused(f"{text[:60]!r} is not an interval for metrics", advice=advice)


class MetricsServer:
    """It listens as soon as it is made, so that a port which is taken is refused before Prefect starts."""

    def __init__(self, listen: str, interval: str) -> None:
        (address, port) = parse_listen(listen)
        self._interval = parse_interval(interval)
        self._latest: dict[str, Readings] = {}
        self._ended = threading.Event()
        registry = registry_of(lambda: list(self._latest.values()))
        try:
            self._server, _ = start_http_server(port, address, registry)
        except (OSError, UnicodeError) as error:
            advice = "give --metrics a free port, and an address that this machine has"
            raise Refused(f"metrics cannot listen on {listen}: {error}", advice=advice) from None
        self.url = (
            f"http://{f'[{address}]' if ':' in address else address}:{self._server.server_port}/metrics"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._server.shutdown()
        self._server.server_close()

    def watch(self, names: Mapping[str, str]) -> None:
        """Reads each cluster from now on, in its own thread. `names` has their names by block or file."""
        for cluster, name in names.items():
            work = (self._keep_reading, cluster, name)
            threading.Thread(target=contextvars.copy_context().run, args=work, daemon=True).start()

    def _keep_reading(self, cluster: str, name: str) -> None:
        operator = TerminalOperator()
        said = list[str]()
        while not self._ended.is_set():
            readings = self._latest[cluster] = _read(cluster, name)
            for line in unread(readings):
                if line not in said:
                    operator.say(f"The metrics of {name} lack {line}")
            said = unread(readings)
            self._ended.wait(self._interval)


def _read(cluster: str, name: str) -> Readings:
    """Loads the cluster anew, as a flow run does, so that an edit of its block counts."""
    try:
        spec, credentials = resolve_cluster(cluster)
        with Cluster(spec, load_profile, credentials) as opened:
            return take_readings(opened)
    except LiftError as error:
        cause = error.headline
    except Exception as error:  # as when Prefect's server is away; the next reading may succeed
        traceback.print_exc()
        cause = type(error).__name__
    return Readings(name, failures=dict.fromkeys(SOURCES, cause))
