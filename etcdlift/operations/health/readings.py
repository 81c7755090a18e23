"""What is measured of a cluster for monitoring. Each source is read by itself, and may fail alone."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from etcdlift.base import LiftError, Stopped, attempt_each
from etcdlift.cluster import Cluster, Findings, Member, serves_v2
from etcdlift.cluster.checks import certificate_expiries
from etcdlift.cluster.drift import find_drift
from etcdlift.operations.backup.catalogue import read_catalogue, read_without_hosts
from etcdlift.operations.health.diagnosis import Diagnosis, diagnose, v2_written_since_cut_over
from etcdlift.operations.health.health_pass import run_pass


@dataclass
class Readings:
    """What could not be read is None or left out, and its source is in `failures`."""

    cluster: str
    began: float = field(default_factory=time.time)
    health: Diagnosis | None = None
    last_backup: float | None = None  # 0 if there is none
    certificates: dict[str, dict[str, datetime]] = field(default_factory=dict)  # by host, then by path
    drifted_files: dict[str, int] = field(default_factory=dict)  # by host
    v2_index: int | None = None
    v2_written: int | None = None  # keys, since the cut-over
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by source


def take_readings(cluster: Cluster) -> Readings:
    cluster.require_hosts()
    readings = Readings(cluster.spec.name)
    for source, read in SOURCES.items():
        try:
            read(cluster, readings)
        except Stopped:
            raise
        except LiftError as error:
            readings.failures[source] = error.headline
    return readings


def _health(cluster: Cluster, readings: Readings) -> None:
    readings.health = diagnose(cluster, run_pass(cluster))


def _backups(cluster: Cluster, readings: Readings) -> None:
    """A backup is stored only once it is proven, so the newest that is not marked is the last good one."""
    try:
        catalogue = read_catalogue(cluster)
    except LiftError:  # its age matters most when the hosts are gone
        catalogue = read_without_hosts(cluster)
    readings.last_backup = max((manifest.created for manifest in catalogue.good.values()), default=0)


def _certificates(cluster: Cluster, readings: Readings) -> None:
    """Reads the files, also of members that do not answer, as one with an expired certificate does not."""
    results = attempt_each(certificate_expiries, cluster.members)
    for member, result in zip(cluster.members, results, strict=True):
        if isinstance(result, dict):
            readings.certificates[member.name] = result
    if error := next((result for result in results if isinstance(result, LiftError)), None):
        raise error


def _drift(cluster: Cluster, readings: Readings) -> None:
    findings = Findings(cluster.spec.waive)
    drift = find_drift(cluster, findings)
    unread = {finding.host for finding in findings.errors}
    drifted = [edit.host.name for edit in drift.edits]
    looked_at = (version.host for version in drift.versions if version.host not in unread)
    readings.drifted_files = {host: drifted.count(host) for host in looked_at}
    findings.require_none()


def _v2(cluster: Cluster, readings: Readings) -> None:
    member = _ready_member(cluster, readings)
    if serves_v2(member):
        readings.v2_index = member.api.v2.index()
        paths = v2_written_since_cut_over(cluster, member)
        readings.v2_written = None if paths is None else len(paths)


def _ready_member(cluster: Cluster, readings: Readings) -> Member:
    """Returns the first member that is Ready, or the first of all if none is."""
    seen = (verdict.observation for verdict in (readings.health.verdicts if readings.health else ()))
    ready = (cluster.member(one.name) for one in seen if one.group == "member" and one.is_ready)
    return next(ready, cluster.members[0])


SOURCES: dict[str, Callable[[Cluster, Readings], None]] = {
    "health": _health,
    "backups": _backups,
    "certificates": _certificates,
    "drift": _drift,
    "v2": _v2,
}
