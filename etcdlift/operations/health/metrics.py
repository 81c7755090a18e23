"""Reads a cluster as Prometheus metrics. What could not be read has no sample, since 0 would look healthy."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from prometheus_client import CollectorRegistry, generate_latest, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from etcdlift.base import LiftError, Refused, Stopped, attempt_each, printable
from etcdlift.cluster import Cluster, Findings, serves_v2
from etcdlift.cluster.checks import certificate_expiries
from etcdlift.operations.backup.catalogue import read_catalogue, read_without_hosts
from etcdlift.operations.drift.find import find_drift
from etcdlift.operations.health.diagnosis import diagnose, v2_written_since_cut_over
from etcdlift.operations.health.health_pass import run_pass
from etcdlift.operations.operation import Operation, Option
from etcdlift.report.outcome import Lines
from etcdlift.report.result import Result


@dataclass(frozen=True)
class Gauge:
    name: str
    meaning: str
    labels: tuple[str, ...] = ()  # besides `cluster`


BEGAN = Gauge("etcdlift_reading_timestamp_seconds", "When the reading of these metrics began.")
SUCCESS = Gauge("etcdlift_reading_success", "1 if the source could be read in full, else 0.", ("source",))
HEALTHY = Gauge("etcdlift_healthy", "1 if `etcdlift health` would exit 0, else 0.")
READY = Gauge(
    "etcdlift_target_ready",
    "1 if the member, master or node is Ready, and 0 if it is not or that is unknown.",
    ("group", "host"),
)
BACKUP = Gauge(
    "etcdlift_last_backup_timestamp_seconds",
    "When this cluster's newest proven backup was taken, or 0 if it has none.",
)
EXPIRY = Gauge(
    "etcdlift_certificate_expiry_timestamp_seconds",
    "When a certificate or CA in etcd's config expires.",
    ("host", "path"),
)
DATABASE = Gauge(
    "etcdlift_database_bytes", "The size of a member's v3 database, as its quota counts it.", ("host",)
)
QUOTA = Gauge("etcdlift_quota_bytes", "A member's quota, if it has one.", ("host",))
DRIFT = Gauge(
    "etcdlift_drifted_files",
    "How many config files of an etcd host or a node differ from a fresh host's.",
    ("host",),
)
V2_INDEX = Gauge(
    "etcdlift_v2_index",
    "The v2 store's index, which rises with each write and expiry. Absent once v2 is off.",
)
V2_WRITTEN = Gauge(
    "etcdlift_v2_keys_written_since_cut_over",
    "How many migrated keys a client has since written in v2, up to 1001. Absent before the cut-over.",
)
RELEASE = Gauge("etcdlift_release_info", "1 for the etcd release that a member runs.", ("host", "release"))
V2_SERVED = Gauge("etcdlift_v2_served", "1 if etcd serves its v2 store, else 0.")
CUT_OVER = Gauge("etcdlift_waves_cut_over", "How many waves of clients etcdlift has moved from v2 to v3.")
GAUGES = (
    *(BEGAN, SUCCESS, HEALTHY, READY, BACKUP, EXPIRY, DATABASE, QUOTA, DRIFT),
    *(RELEASE, V2_SERVED, CUT_OVER, V2_INDEX, V2_WRITTEN),
)


@dataclass
class Readings:
    """What was measured of one cluster."""

    cluster: str
    failures: dict[str, str] = field(default_factory=dict)  # why a source could not be read, by source
    samples: dict[Gauge, dict[tuple[str, ...], float]] = field(default_factory=dict)  # by label values

    def __post_init__(self) -> None:
        self.set(BEGAN, time.time())
        for source in SOURCES:
            self.set(SUCCESS, source not in self.failures, source)

    def set(self, gauge: Gauge, value: float, *labels: str) -> None:
        self.samples.setdefault(gauge, {})[labels] = value

    def get(self, gauge: Gauge, *labels: str) -> float | None:
        return self.samples.get(gauge, {}).get(labels)


def take_readings(cluster: Cluster) -> Readings:
    """Reads every source. One that fails does not keep the others from being read."""
    cluster.require_hosts()
    readings = Readings(cluster.spec.name)
    for source, read in SOURCES.items():
        try:
            read(cluster, readings)
        except Stopped:
            raise
        except LiftError as error:
            readings.failures[source] = error.headline
            readings.set(SUCCESS, False, source)
    return readings


def _read_health(cluster: Cluster, readings: Readings) -> None:
    found = diagnose(cluster, run_pass(cluster))
    readings.set(HEALTHY, found.is_healthy)
    for verdict in found.verdicts:
        seen = verdict.observation
        readings.set(READY, seen.is_ready, seen.group, seen.name)
    for member in found.metrics:
        readings.set(RELEASE, 1, member.name, member.release)
        readings.set(DATABASE, member.db_size, member.name)
        if member.quota:
            readings.set(QUOTA, member.quota, member.name)


def _read_backups(cluster: Cluster, readings: Readings) -> None:
    readings.set(BACKUP, newest_backup(cluster))


def newest_backup(cluster: Cluster) -> float:
    """Returns when the newest backup that is not marked was taken, or 0. Each was proven as it was stored."""
    try:
        catalogue = read_catalogue(cluster)
    except LiftError:  # its age matters most when the hosts are gone
        catalogue = read_without_hosts(cluster)
    return max((manifest.created for manifest in catalogue.good.values()), default=0)


def _read_certificates(cluster: Cluster, readings: Readings) -> None:
    """Reads the files, since a member with an expired certificate does not answer."""
    results = attempt_each(certificate_expiries, cluster.members)
    for member, expiries in zip(cluster.members, results, strict=True):
        if isinstance(expiries, dict):
            for path, expiry in expiries.items():
                readings.set(EXPIRY, expiry.timestamp(), member.name, path)
    if errors := [result for result in results if isinstance(result, LiftError)]:
        raise errors[0]


def _read_drift(cluster: Cluster, readings: Readings) -> None:
    findings = Findings(cluster.spec.waive)
    drift = find_drift(cluster, findings)
    failed = {finding.host for finding in findings.errors}
    drifted = [edit.host.name for edit in drift.edits]
    for version in drift.versions:
        if version.host not in failed:
            readings.set(DRIFT, drifted.count(version.host), version.host)
    findings.require_none()


def _read_v2(cluster: Cluster, readings: Readings) -> None:
    ready = (member for member in cluster.members if readings.get(READY, "member", member.name))
    member = next(ready, cluster.members[0])
    is_served = serves_v2(member)
    readings.set(V2_SERVED, is_served)
    readings.set(CUT_OVER, len(cluster.journal.moved_waves))
    if not is_served:
        return
    readings.set(V2_INDEX, member.api.v2.index())
    paths = v2_written_since_cut_over(cluster, member)
    if paths is not None:
        readings.set(V2_WRITTEN, len(paths))


SOURCES: dict[str, Callable[[Cluster, Readings], None]] = {
    "health": _read_health,
    "backups": _read_backups,
    "certificates": _read_certificates,
    "drift": _read_drift,
    "v2": _read_v2,
}


class _Collector(Collector):
    def __init__(self, latest: Callable[[], Sequence[Readings]]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[GaugeMetricFamily]:
        clusters = self._latest()
        for gauge in GAUGES:
            family = GaugeMetricFamily(gauge.name, gauge.meaning, labels=("cluster", *gauge.labels))
            for readings in clusters:
                for labels, value in readings.samples.get(gauge, {}).items():
                    family.add_metric([readings.cluster, *map(printable, labels)], float(value))
            yield family


def registry_of(latest: Callable[[], Sequence[Readings]]) -> CollectorRegistry:
    """Returns a Prometheus registry that calls `latest` at each scrape."""
    registry = CollectorRegistry()
    registry.register(_Collector(latest))
    return registry


def unread(readings: Readings) -> list[str]:
    """Returns a line for each source that could not be read."""
    return [f"{source}: {cause}" for source, cause in readings.failures.items()]


class MetricsResult(Result):
    metrics: str | None = None  # in Prometheus's text format
    unread: dict[str, str] | None = None  # why a source could not be read, by source


def publish(readings: Readings, file: Path | None) -> MetricsResult:
    """Replaces the file in one step. Without one, the metrics are the command's output."""
    registry = registry_of(lambda: [readings])
    text = generate_latest(registry).decode()
    result = MetricsResult(ok=not readings.failures, metrics=text, unread=readings.failures)
    if file:
        try:
            write_to_textfile(str(file), registry)
        except OSError as error:
            advice = "give a file in a folder that exists, and that this user can write to"
            raise Refused(f"could not write {file}: {error.strerror}", advice=advice) from None
        result.summary = f"The metrics are in {file}."
    else:
        result.stdout = text
    if readings.failures:
        result.parts.append(Lines("Not read, and so left out", unread(readings), "lead"))
    return result


@dataclass(frozen=True)
class MetricsOperation(Operation[MetricsResult]):
    """Reads health, backups, certificates, quota, drift and v2 writes, as Prometheus metrics."""

    NAME = "metrics"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Read the metrics"

    output: Annotated[
        str | None,
        Option(
            "A .prom file for node_exporter's textfile collector. It is replaced in one step.",
            "FILE",
            flags=("--output", "-o"),
        ),
    ] = None

    def check(self) -> None:
        if self.output and not self.output.endswith(".prom"):  # node_exporter reads no other
            raise Refused(f"{self.output} does not end in .prom", advice="give a file such as etcdlift.prom")

    def look(self, cluster: Cluster) -> MetricsResult:
        file = Path(self.output).expanduser().absolute() if self.output else None
        return publish(take_readings(cluster), file)
