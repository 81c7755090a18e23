"""What can be wrong with members that are Ready. None of it is remediated."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from etcdlift.base import LiftError, Unreachable, attempt_each, some
from etcdlift.cluster import Cluster, Member, serves_v2
from etcdlift.cluster.agreement import compare_members
from etcdlift.cluster.checks import EXPIRING, certificate_expiries
from etcdlift.cluster.healthy import FINISH_JUMP, is_held_for_jump
from etcdlift.cluster.lost import returned_problems
from etcdlift.cluster.peer_links import broken_links
from etcdlift.cluster.state.journal import Migration
from etcdlift.operations.health.health_pass import HealthPass
from etcdlift.operations.health.history import write_local
from etcdlift.operations.health.policy import Verdict
from etcdlift.operations.keyspace.stray_writes import ADVICE, Reading, read_stray_writes
from etcdlift.run.client_state import api_faults, in_one_line
from etcdlift.spec.health import HealthPolicy

DEFAULT_QUOTA = 2 << 30
_FULL = 0.8  # of the quota
_FAR_BEHIND = 5000  # entries: past this a follower needs a whole snapshot


@dataclass(frozen=True)
class Metrics:
    """What is measured of a member that answers."""

    name: str
    cluster_id: str
    leader: bool
    raft_index: int
    db_size: int
    quota: int | None
    certificates: dict[str, datetime] = field(default_factory=dict)
    release: str = ""


def _read_metrics(member: Member) -> Metrics:
    status = member.api.v3.status()
    quota = int(member.launch.settings.get("quota-backend-bytes", "0"), 0) or DEFAULT_QUOTA
    facts = (status.cluster_id, status.leads, status.raft_index, status.db_size)
    expiries = certificate_expiries(member)
    return Metrics(member.name, *facts, quota if quota > 0 else None, expiries, str(status.release))


def raft_lag(one: Metrics, everyone: Sequence[Metrics]) -> int:
    return max(other.raft_index for other in everyone if other.cluster_id == one.cluster_id) - one.raft_index


def metric_problems(everyone: Sequence[Metrics], now: datetime) -> list[str]:
    """Returns what the members' figures show to be wrong, such as a member that lags."""
    found = []
    if len({one.cluster_id for one in everyone}) > 1:
        listing = ", ".join(f"{one.name} is in {one.cluster_id}" for one in everyone)
        found.append(f"the hosts are not one cluster: {listing}")
    for one in everyone:
        if (behind := raft_lag(one, everyone)) > _FAR_BEHIND:
            found.append(f"{one.name}: it is {behind} raft entries behind")
        if one.quota and one.db_size >= _FULL * one.quota:
            what = f"its database fills {one.db_size / one.quota:.0%} of the quota"
            found.append(f"{one.name}: {what} (`etcdlift defrag CLUSTER --compact` makes room)")
        for path, expiry in one.certificates.items():
            if expiry - now < EXPIRING:
                tense = "expires" if expiry > now else "expired"
                when = f"{expiry:%Y-%m-%d %H:%M} UTC"
                found.append(f"{one.name}: {path} {tense} at {when} (see `etcdlift renew-certs CLUSTER`)")
    return found


@dataclass(frozen=True)
class Diagnosis:
    policy: HealthPolicy
    verdicts: list[Verdict]
    metrics: list[Metrics]  # of the members that answer
    problems: list[str]  # those that are never remediated

    @property
    def is_healthy(self) -> bool:
        return not self.problems and all(verdict.observation.is_ready for verdict in self.verdicts)


def diagnose(cluster: Cluster, health_pass: HealthPass) -> Diagnosis:
    """Adds to a pass what only the members' own answers show: alarms, lag, hashes and v2 writes."""
    answering = [cluster.member(seen.name) for seen in health_pass.members if seen.answers]
    ready = [cluster.member(seen.name) for seen in health_pass.members if seen.is_ready]
    results = attempt_each(_read_metrics, answering)
    metrics = [result for result in results if isinstance(result, Metrics)]
    problems = [] if ready else ["no member has quorum"]
    problems += [result.headline for result in results if isinstance(result, LiftError)]
    problems += metric_problems(metrics, datetime.now(UTC))
    try:
        if ready:
            problems += [f"etcd has raised {alarm}" for alarm in ready[0].api.v3.alarms()]
            problems += _data_problems(ready, len(cluster.members))
        if "peer-links" not in cluster.spec.waive:
            problems += [error.headline for error in broken_links(ready, 2)]
    except LiftError as error:
        problems.append(f"alarms, hashes and peer links are not known: {error.headline}")
    if len(ready) == len(health_pass.members):
        problems += _v2_problems(cluster)
    if ready:  # a client that is out of reach is Unknown already
        problems += [in_one_line(f) for f in api_faults(cluster) if not isinstance(f, Unreachable)]
    with suppress(LiftError):  # without the journal, hosts are Unknown already
        problems += returned_problems(cluster)
    problems += health_pass.problems
    return Diagnosis(cluster.spec.health, health_pass.verdicts, metrics, list(dict.fromkeys(problems)))


def _data_problems(ready: Sequence[Member], size: int) -> list[str]:
    """Returns how the members' data differs. In a revision jump it does so by design."""
    if is_held_for_jump(ready[0].api.v3):
        return [FINISH_JUMP]
    found = compare_members(ready, size)
    if not found.problems:
        return []
    return [*found.problems[:-1], f"{found.problems[-1]} ({found.advice})"]


def _v2_problems(cluster: Cluster) -> list[str]:
    """Returns a problem if v2 has been written since the cut-over, or if that cannot be told."""
    try:
        paths = v2_written_since_cut_over(cluster, cluster.members[0])
    except LiftError as error:
        return [f"whether v2 is still written is not known: {error.headline}"]
    return [f"a client has written to v2 since the cut-over: {some(paths)} ({ADVICE})"] if paths else []


def v2_written_since_cut_over(cluster: Cluster, member: Member) -> list[str] | None:
    """Returns the paths of every wave, or None before the first cut-over or with v2 off."""
    waves = cluster.journal.moved_waves
    if not (waves and serves_v2(member)):
        return None
    return [path for wave in waves for path in _v2_writes(cluster, member, wave)]


def _v2_writes(cluster: Cluster, member: Member, wave: Migration) -> list[str]:
    """Each pass reads on from where the last one ended."""
    file = cluster.spec.local_dir / (f"v2-writes-{wave.number}.json" if wave.previous else "v2-writes.json")
    last = None
    with suppress(OSError, ValueError, TypeError):
        last = Reading(**json.loads(file.read_text()))
    reading = read_stray_writes(cluster, member, wave, last)
    with suppress(OSError):  # without the file, the next pass only reads more
        write_local(file, json.dumps(asdict(reading)).encode())
    return reading.paths
