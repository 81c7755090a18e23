"""The `verify` command: whether v3 holds what it should, at whatever stage the migration is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from etcdlift.base import counted, some, to_bytes
from etcdlift.cluster import Cluster, Findings, Member, differences, pick, serves_v2
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.digest import digest_of_unchanged, digests_of
from etcdlift.cluster.listed import listing_problems
from etcdlift.cluster.state.journal import Migration, StoreDigest
from etcdlift.etcd.v3 import Compacted
from etcdlift.operations.keyspace import own_leases
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.policy import Policies, policies_after, read_policies
from etcdlift.operations.keyspace.stray_writes import settled, stray_writes
from etcdlift.operations.keyspace.unserved import missing_from_v3
from etcdlift.operations.operation import Operation
from etcdlift.operations.result import CheckedResult
from etcdlift.operations.verification.expected import Expectations
from etcdlift.operations.verification.verifier import Mismatch, Verifier
from etcdlift.report.outcome import Lines
from etcdlift.run.client_state import api_faults, in_one_line

_MOST_SETTLED = 10_000  # keys that are looked up one by one
_LISTED = 100
_AFTER_CUT_OVER = "was written to v2 after the cut-over"


@dataclass
class Audit:
    problems: list[str] = field(default_factory=list)  # with a member or the store as a whole
    mismatches: list[Mismatch] = field(default_factory=list)  # of single keys
    notes: list[str] = field(default_factory=list)  # on what was compared
    blocked_by: Findings | None = None  # set if a member did not answer, so that nothing was compared

    @property
    def count(self) -> int:
        return len(self.problems) + len(self.mismatches)

    @property
    def failure(self) -> str | None:
        if self.blocked_by:
            return "Not verified: every member must answer"
        if self.count:
            return f"Verification failed with {counted(self.count, 'mismatch', 'mismatches')}"
        return None


class VerifyResult(CheckedResult):
    mismatch_count: int | None = None
    problems: list[str] | None = None
    notes: list[str] | None = None
    mismatches: list[dict[str, str | None]] | None = None  # the first hundred


@dataclass(frozen=True)
class VerifyOperation(Operation[VerifyResult]):
    """Compares v3 with v2 and the members with each other, and fails on a mismatch."""

    NAME = "verify"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Verify"

    def look(self, cluster: Cluster) -> VerifyResult:
        found = audit(cluster)
        result = VerifyResult(summary=f"{found.failure or 'Verified'}.")
        if findings := found.blocked_by:
            result.add_findings(findings)
            result.may_pass = False  # a member that does not answer is reported at once
            result.failure_status = 3 if {error.check for error in findings.errors} == {"health"} else 2
            return result
        listed = found.mismatches[:_LISTED]
        result.mismatch_count = found.count
        result.problems = found.problems
        result.notes = found.notes
        result.mismatches = [mismatch.to_json() for mismatch in listed]
        result.parts.append(Lines("Verification", found.notes))
        if found.count:
            result.ok = False
            result.parts.append(Lines("Mismatches", [*found.problems, *map(str, listed)], "lead"))
        return result


def audit(cluster: Cluster, waves: Sequence[Migration] = ()) -> Audit:
    """Compares the members with each other, and each of these waves, by default all, with its source."""
    findings = Findings(cluster.spec.waive)
    if waves:  # a purge asks, in a run that may have restarted members since they were compared
        cluster.forget_agreement()
    if len(check_cluster(cluster, findings, any_count=True)) < len(cluster.members):
        return Audit(blocked_by=findings)
    latest = cluster.journal.migration
    result = Audit(list(cluster.agreement.problems))
    if not waves:
        result.problems += listing_problems(cluster)
        result.problems += map(in_one_line, api_faults(cluster))
    v2_served = all(map(serves_v2, cluster.members))
    chosen: Sequence[Migration | None] = waves or (latest.waves if latest else ())
    for wave in chosen or [None]:
        found = _audit_wave(cluster, wave, v2_served)
        label = f"wave {wave.number}: " if wave and latest and latest.previous else ""
        result.problems += [problem for problem in found.problems if problem not in result.problems]
        result.mismatches += found.mismatches
        result.notes += [label + note for note in found.notes]
    if not waves and own_leases.may_exist(cluster.journal):
        _audit_deadlines(cluster, result)
    if latest and latest.left:
        result.notes.append(f"these prefixes are still on v2, and were not compared: {some(latest.left)}")
    return result


def _audit_deadlines(cluster: Cluster, result: Audit) -> None:
    """Names the keys that will outlast their deadlines. It is a fault if an etcdlift run caused that."""
    runs = [run for run in cluster.journal.runs if any(change.changes_cluster for change in run.changes)]
    by_us: list[bytes] = []
    by_etcd: list[bytes] = []
    for lease, kvs in own_leases.Reading(cluster).due():
        if lease.is_too_late:
            in_a_run = any(run.started <= lease.started <= (run.ended or math.inf) for run in runs)
            (by_us if in_a_run else by_etcd).extend(kv.key for kv in kvs)
    late = "keys will outlast their deadlines"
    if by_us:
        remedy = "finish the open run" if cluster.journal.open_runs else "run `etcdlift reattach-ttls`"
        result.problems.append(f"since a run's election, these {late} until you {remedy}: {some(by_us)}")
    if by_etcd:
        remedy = "run `etcdlift reattach-ttls`"
        result.notes.append(f"since an election, these {late} unless you {remedy}: {some(by_etcd)}")


def _audit_wave(cluster: Cluster, migration: Migration | None, v2_served: bool) -> Audit:
    """Compares v3 with v2 or, once v2 is gone, with the recorded digest."""
    problems: list[str] = []
    mismatches: list[Mismatch] = []
    notes: list[str] = []
    if migration and migration.seal and (migration.v2_removed or migration.v2_overwritten or not v2_served):
        problems, note = check_digest(cluster.members, migration.seal)
        notes.append(note)
    elif v2_served:
        mismatches = _against_v2(cluster, migration, notes)
    else:
        notes.append("v2 is off, so the members were only compared with each other")
        moved = migration and migration.cut_over_at
        if not moved and (missing := missing_from_v3(cluster.members[0], _policies(cluster, migration))):
            problems.append(f"the v2 store is not served, and holds keys that v3 lacks: {some(missing)}")
    if migration and migration.cut_over_at:
        named = {mismatch.path for mismatch in mismatches}
        others = (path for path in stray_writes(cluster, migration) if path not in named)
        mismatches += [Mismatch(to_bytes(path), _AFTER_CUT_OVER, path=path) for path in others]
        if digest := migration.seal:
            later = cluster.members[0].api.v3.revision() - digest.revision
            renewals = cluster.journal.leases.revisions
            later -= sum(high - low + 1 for low, high in renewals if low > digest.revision)
            after = f"after the cut-over's ({digest.revision})"
            own = counted(later, f"revision {after} is a client's", f"revisions {after} are clients'")
            notes.append(f"the {own} own")
    return Audit(problems, mismatches, notes)


def _policies(cluster: Cluster, wave: Migration | None) -> Policies:
    """Until its cut-over, a wave takes whatever the cluster file does not leave of the paths on offer."""
    if wave and wave.cut_over_at:
        return policies_after(cluster, wave)
    policies = read_policies(cluster)
    return policies.within(wave.offered) if wave else policies


def check_digest(members: list[Member], digest: StoreDigest) -> tuple[list[str], str]:
    """Compares each member with the digest that was taken when v3 was verified against v2.

    Returns the problems, and a note on what could be compared.
    """
    revision = digest.revision
    try:
        found = list(digests_of((member.api.v3 for member in members), revision))
    except Compacted:
        found = [digest_of_unchanged(member.api.v3, revision) for member in members]
        if any(own.keys != digest.keys for own in found):  # clients have changed or deleted some since
            note = "the cut-over's revision has been compacted, so only the members can be compared"
            return differences(members, v2=False), note
    problems = [
        f"{member.name} does not hold what was verified at revision {revision} ({counted(own.keys, 'key')})"
        for member, own in zip(members, found, strict=True)
        if own != digest
    ]
    keys = counted(digest.keys, f"key at revision {revision} was", f"keys at revision {revision} were")
    note = f"{keys} compared with their digest on each member"
    return problems, note


def _against_v2(cluster: Cluster, recorded: Migration | None, notes: list[str]) -> list[Mismatch]:
    migration = recorded.model_copy(deep=True) if recorded else Migration(strategy="other tool")
    cut_at = migration.seal.revision if migration.seal and migration.cut_over_at else 0
    policies = _policies(cluster, recorded)
    leader = pick(cluster.members, leader=True)
    Ledger(migration).read_markers(leader.api.v3)
    if cut_at or migration.cluster_id not in ("", leader.api.v3.status().cluster_id):
        migration.term = 0  # a restore may have restarted the leases, and the count of terms with them
    expected = Expectations(
        ChangeRecord(cluster.members), policies.prefixes, cluster.tick, policies.transform
    )
    rules = [rule.spec for rule in policies.rules]
    verifier = Verifier(expected, rules, cluster.limits, migration, cluster.tick)
    stores = {member.name: member.api.v3 for member in cluster.members}
    clock = ServerClock(leader.host)
    try:
        found = verifier.check(stores, clock, cut_at)
    except Compacted:
        found = verifier.check(stores, clock)
        gone = [m for m in found if not (m.host or m.revision or m.modified > migration.v2_index)]
        found = [m for m in found if m.host or 0 < m.revision <= cut_at or m.modified > migration.v2_index]
        notes.append(
            "the cut-over's revision has been compacted: "
            f"{counted(len(gone), 'key is', 'keys are')} taken as deleted since"
        )
    keys = counted(verifier.checked, "key, with value and lease, was", "keys, with values and leases, were")
    notes.append(f"{keys} compared with v2 on each member")
    if not recorded:
        notes.append("etcdlift has not migrated this cluster")
        return found
    if cut_at:  # a prefix that has been given back to v2 has a stale copy, which nobody reads
        found = [m for m in found if m.host or policies.policy(m.path).policy != "leave"]
        fenced = settled(leader, [m.path for m in found if not m.host][:_MOST_SETTLED])
        found = [m for m in found if m.host or m.path not in fenced]
    problem = _AFTER_CUT_OVER if cut_at else "was written to v2 after the last copy"
    late = [m._replace(problem=problem) for m in found if m.modified > migration.v2_index]
    return [mismatch for mismatch in found if mismatch.modified <= migration.v2_index] + late
