"""Readings as Prometheus metrics. What could not be read has no sample, since a zero would look well."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from etcdlift.base import Refused, printable
from etcdlift.operations.health.readings import SOURCES, Readings
from etcdlift.operations.health.words import health_outcome
from etcdlift.report.outcome import Lines, Outcome

Sample = tuple[Sequence[str], float | None]  # the labels' values, and the value if it is known


@dataclass(frozen=True)
class Gauge:
    name: str
    meaning: str
    labels: Sequence[str]  # besides `cluster`
    samples: Callable[[Readings], Iterable[Sample]]


GAUGES = (
    Gauge(
        "etcdlift_reading_timestamp_seconds",
        "When the reading of these metrics began.",
        (),
        lambda r: [((), r.began)],
    ),
    Gauge(
        "etcdlift_reading_success",
        "1 if the source could be read in full, else 0.",
        ("source",),
        lambda r: (((source,), source not in r.failures) for source in SOURCES),
    ),
    Gauge(
        "etcdlift_healthy",
        "1 if `etcdlift health` would exit 0, else 0.",
        (),
        lambda r: [((), health_outcome(r.health).ok)] if r.health else [],
    ),
    Gauge(
        "etcdlift_target_ready",
        "1 if the member, master or node is Ready, and 0 if it is not or that is unknown.",
        ("group", "host"),
        lambda r: (
            ((verdict.observation.group, verdict.observation.name), verdict.observation.is_ready)
            for verdict in (r.health.verdicts if r.health else ())
        ),
    ),
    Gauge(
        "etcdlift_last_backup_timestamp_seconds",
        "When this cluster's newest proven backup was taken, or 0 if it has none.",
        (),
        lambda r: [((), r.last_backup)],
    ),
    Gauge(
        "etcdlift_certificate_expiry_timestamp_seconds",
        "When a certificate or CA in etcd's config expires.",
        ("host", "path"),
        lambda r: (
            ((host, path), expiry.timestamp())
            for host, expiries in r.certificates.items()
            for path, expiry in expiries.items()
        ),
    ),
    Gauge(
        "etcdlift_database_bytes",
        "The size of a member's v3 database, as its quota counts it.",
        ("host",),
        lambda r: (((one.name,), one.db_size) for one in (r.health.metrics if r.health else ())),
    ),
    Gauge(
        "etcdlift_quota_bytes",
        "A member's quota, if it has one.",
        ("host",),
        lambda r: (((one.name,), one.quota) for one in (r.health.metrics if r.health else ())),
    ),
    Gauge(
        "etcdlift_drifted_files",
        "How many config files of an etcd host or a node differ from a fresh host's.",
        ("host",),
        lambda r: (((host,), count) for host, count in r.drifted_files.items()),
    ),
    Gauge(
        "etcdlift_v2_index",
        "The v2 store's index, which rises with each write and expiry. Absent once v2 is off.",
        (),
        lambda r: [((), r.v2_index)],
    ),
    Gauge(
        "etcdlift_v2_keys_written_since_cut_over",
        "How many migrated keys a client has since written in v2, up to 1001. Absent before the cut-over.",
        (),
        lambda r: [((), r.v2_written)],
    ),
)


class _Collector(Collector):
    def __init__(self, latest: Callable[[], Sequence[Readings]]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[GaugeMetricFamily]:
        clusters = self._latest()
        for gauge in GAUGES:
            family = GaugeMetricFamily(gauge.name, gauge.meaning, labels=("cluster", *gauge.labels))
            for readings in clusters:
                for labels, value in gauge.samples(readings):
                    if value is not None:
                        family.add_metric([readings.cluster, *map(printable, labels)], float(value))
            yield family


def registry_of(latest: Callable[[], Sequence[Readings]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Collector(latest))
    return registry


def text_file(output: str | None) -> Path | None:
    """Returns the file to write. Raises Refused unless its name is one that node_exporter reads."""
    if output and not output.endswith(".prom"):
        raise Refused(f"{output} does not end in .prom", advice="give a file such as etcdlift.prom")
    return Path(output).expanduser().absolute() if output else None


def unread(readings: Readings) -> list[str]:
    return [f"{source}: {cause}" for source, cause in readings.failures.items()]


def publish(readings: Readings, file: Path | None) -> Outcome:
    """Replaces the file in one step. Without one, the metrics are the outcome's output."""
    registry = registry_of(lambda: [readings])
    text = generate_latest(registry).decode()
    outcome = Outcome(ok=not readings.failures, data={"metrics": text, "unread": readings.failures})
    if file:
        try:
            write_to_textfile(str(file), registry)
        except OSError as error:
            advice = "give a file in a folder that exists, and that this user can write to"
            raise Refused(f"could not write {file}: {error.strerror}", advice=advice) from None
        outcome.summary = f"The metrics are in {file}."
    else:
        outcome.stdout = text
    if readings.failures:
        outcome.parts.append(Lines("Not read, and so left out", unread(readings), "lead"))
    return outcome
