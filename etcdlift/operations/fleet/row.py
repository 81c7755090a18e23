"""One cluster's row in a survey, and the step that is next for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from etcdlift.base import LiftError, Release, attempt_each, each
from etcdlift.cluster import Cluster
from etcdlift.cluster.checks import EXPIRING, certificate_expiries
from etcdlift.cluster.listed import listing_problems
from etcdlift.etcd import gates
from etcdlift.operations.fleet.naming import Named, Unread
from etcdlift.operations.health.metrics import newest_backup
from etcdlift.operations.upgrade.status import member_status
from etcdlift.operations.usage.survey import survey_usage

R = TypeVar("R")
RECENT = 2 * 86400  # seconds, in which a daily backup has had two chances


@dataclass
class ClusterRow:
    """A fact that could not be read is None, and `problems` says why."""

    name: str
    source: str
    labels: dict[str, str] = field(default_factory=dict)
    reachable: bool = False  # at least one etcd host
    releases: list[str] = field(default_factory=list)  # oldest first
    members: int | None = None
    healthy_members: int | None = None
    healthy: bool = False  # as `status` judges it
    listed_clients: int | None = None
    v2_keys_not_moved: int | None = None  # also those with the policy `leave`
    v2_keys_left: int | None = None  # only those
    v2_in_use: bool | None = None
    certificate_expires: float | None = None  # the first; None also without TLS
    newest_backup: float | None = None  # 0 if there is none
    open_run: str | None = None  # the command that goes on with it
    lock: str | None = None
    problems: list[str] = field(default_factory=list)
    next: str = ""


def read_row(named: Named | Unread) -> ClusterRow:
    if isinstance(named, Unread):
        name = named.source.rpartition("/")[2]
        return ClusterRow(name, named.source, problems=[named.error.headline], next=named.error.advice)
    spec = named.spec
    row = ClusterRow(named.title, named.source, dict(spec.labels), members=len(spec.etcd_hosts))
    row.listed_clients = len(spec.client_hosts)
    try:
        with named.look_at() as cluster:
            cluster.require_hosts()
            _read(cluster, row)
    except LiftError as error:
        row.problems.append(error.headline)
    row.problems = list(dict.fromkeys(row.problems))
    row.next = next_step(row, time.time())
    return row


def _read(cluster: Cluster, row: ClusterRow) -> None:
    def attempt(read: Callable[[Cluster], R]) -> R | None:
        try:
            return read(cluster)
        except LiftError as error:
            row.problems.append(error.headline)
            return None

    # All hosts are tried at once, so that those which never answer share one timeout.
    hosts = [member.host for member in cluster.members] + [client.host for client in cluster.clients]
    logins = attempt_each(lambda host: host.ping(), hosts)
    row.problems += [login.headline for login in logins if isinstance(login, LiftError)]
    row.reachable = any(isinstance(login, float) for login in logins[: len(cluster.members)])
    if row.reachable:
        members = each(member_status, cluster.members)
        row.problems += [f"{member.host}: {member.problem}" for member in members if member.problem]
        row.healthy_members = sum(member.healthy for member in members)
        row.releases = sorted({member.release for member in members if member.release}, key=Release.parse)
        row.certificate_expires = _first_expiry(cluster, row)
        if journal := attempt(lambda cluster: cluster.journal):
            row.open_run = next((record.resumed_by for record in journal.open_runs), None)
        row.lock = str(holder) if (holder := cluster.lock_holder()) else None
    if row.releases:
        mismatches = attempt(listing_problems)
        row.problems += mismatches or []
        row.healthy = row.healthy_members == row.members and mismatches == []
        if usage := attempt(lambda cluster: survey_usage(cluster, 0)):
            row.v2_keys_not_moved = usage.totals.unmoved + usage.totals.left
            row.v2_keys_left = usage.totals.left
            row.v2_in_use = usage.in_use or (None if usage.unseen else False)
    row.newest_backup = attempt(newest_backup)


def _first_expiry(cluster: Cluster, row: ClusterRow) -> float | None:
    found = attempt_each(certificate_expiries, cluster.members)
    row.problems += [one.headline for one in found if isinstance(one, LiftError)]
    return min(
        (at.timestamp() for one in found if isinstance(one, dict) for at in one.values()), default=None
    )


def next_step(row: ClusterRow, now: float) -> str:
    """Returns the most urgent one. Each is a command for this cluster, or begins with a verb."""
    current = gates.name_of(gates.NEWEST_TESTED)
    expires = row.certificate_expires
    to_move = (row.v2_keys_not_moved or 0) - (row.v2_keys_left or 0)
    steps = (
        (not row.reachable, "bring its hosts within reach"),
        (row.lock, "wait for the run in progress"),
        (row.open_run, f"`etcdlift {row.open_run}`"),
        (expires and expires - now < EXPIRING.total_seconds(), "`etcdlift renew-certs`"),
        (not row.healthy, "`etcdlift status`"),
        (row.problems, "mend what could not be read"),
        (now - (row.newest_backup or 0) > RECENT, "`etcdlift backup`"),
        (to_move and not row.listed_clients, "`etcdlift v2-usage`, and list its clients"),
        (to_move, "`etcdlift plan`"),
        (row.v2_in_use or row.v2_keys_left, "`etcdlift v2-usage`"),
        (
            row.releases and Release.parse(row.releases[0]) < gates.NEWEST_TESTED,
            f"`etcdlift plan --to {current}`",
        ),
    )
    return next((step for is_due, step in steps if is_due), "none")
