"""The migration's preflight: reads v2 once, and says whether and how it can move."""

from dataclasses import dataclass, field

from etcdlift.cluster.edits import FileEdit
from etcdlift.cluster.session import Session
from etcdlift.errors import Refused
from etcdlift.migration import checks, show
from etcdlift.migration.auth import check_auth
from etcdlift.migration.move import Move
from etcdlift.migration.policy import Policies, clamp
from etcdlift.preflight.findings import Findings
from etcdlift.report.outcome import Outcome
from etcdlift.spec.migration import Strategy
from etcdlift.versions.hop import v2_may_go

_REPAIR = "`etcdlift reattach-ttls` gives its keys their TTLs back"


@dataclass
class Survey:
    move: Move | None = None
    reason: str = ""  # why there is nothing to move
    shown: Outcome = field(default_factory=Outcome)
    v2_stays: bool = False
    v2_stored: bool = False


def read_policies(session: Session) -> Policies:
    """From the clients' configs, which must agree, and the cluster file."""
    configs = {client.name: client.config() for client in session.clients} or {"": None}
    found = {host: Policies(session.profile.layout(c), session.spec.migration) for host, c in configs.items()}
    (first, policies), *others = found.items()
    for host, other in others:
        if differing := sorted(_terms(other) ^ _terms(policies)):
            raise Refused(
                f"its config and {first}'s disagree: {', '.join(differing)}",
                host=host,
                advice="make them agree, or settle it under `migration` in the cluster file",
            )
    return policies


def _terms(policies: Policies) -> set[str]:
    rules = {f"{rule.spec.prefix} lives {clamp(rule.spec)} s" for rule in policies.rules}
    return rules | {f"{entry.policy} {entry.prefix}" for entry in policies.prefixes}


def survey(session: Session, findings: Findings, strategy: Strategy | None) -> Survey:
    journal = findings.attempt("journal", lambda: session.journal)
    policies = findings.attempt("ttl-rules", lambda: read_policies(session))
    served = findings.attempt_each("v2", lambda member: member.api.v2.enabled(), session.members)
    found = findings.attempt_each("clients", lambda c: (c.services, c.v3_edits())[1], session.clients)
    edits = [edit for own in found.values() for edit in own]
    if not (journal and policies) or len(served) < len(session.members):
        return Survey()
    result = Survey(v2_stays=bool(policies.left))
    if journal.migration and journal.cut_over:
        findings.attempt("journal", lambda: _require_cut_over(session))
        result.v2_stored = result.v2_stays or journal.migration.fenced or not journal.migration.v2_removed
        result.reason = "the cut-over is done, and nothing is copied from v2 after it"
        for edit in edits:
            findings.warn("clients", f"{edit.path} still names v2, whose data is stale", edit.host.name)
    elif not all(served.values()):
        result.reason = "the v2 API is off"
        serving = [member for member, on in served.items() if on]
        if (
            edits
            or journal.migration
            or (serving and not findings.attempt("v2", lambda: v2_may_go(session, serving[0])))
        ):
            off = ", ".join(member.name for member, on in served.items() if not on)
            findings.fail("v2", f"the v2 API is off on {off}", advice="set enable-v2 there, and restart etcd")
    else:
        strategy = strategy or session.spec.migration.strategy or session.profile.strategy
        findings.attempt(
            "v2-data", lambda: _read_v2(Move(session, policies, strategy), findings, edits, result)
        )
    return result


def _require_cut_over(session: Session) -> None:
    """Hosts that were reverted or reinstalled can have the same cluster id as before."""
    migration, revision = session.journal.migration, session.members[0].api.v3.revision()
    if migration and migration.seal and revision < (due := migration.seal.revision):
        raise Refused(
            f"the journal records a cut-over at v3 revision {due}, but the cluster is at {revision}",
            advice=f"if its data was put back by other means, rename journal.json in {session.spec.local_dir}"
            " and in each etcd host's state_dir",
        )


def _read_v2(move: Move, findings: Findings, edits: list[FileEdit], result: Survey) -> None:
    session = move.session
    move.mirror.refresh()
    tally = move.mirror.tally()
    move.total, size = tally.get("move", (0, 0))
    result.v2_stored = bool(tally)
    overlap = checks.overlap(move)
    reconfigured = bool(session.clients and session.profile.to_v3) and not edits
    if not session.journal.migration:
        if not (move.total or edits or "unfit" in tally):
            result.reason = "v2 holds no key to move"
            return
        if (reconfigured and overlap.neighbours) or (
            overlap.by_migrate and not edits and not overlap.v2_newer
        ):
            result.reason = f"another tool has moved this cluster to v3; {_REPAIR}"
            findings.warn("v3-conflicts", "another tool has moved this cluster to v3", advice=_REPAIR)
            return
    checks.check_keys(move, findings, overlap)
    checks.check_room(move, findings, size, overlap)
    checks.check_strategy(move, findings)
    if session.profile.check:
        findings.attempt(
            "clients", lambda: session.profile.check and session.profile.check(session, findings)
        )
    if not session.clients:
        findings.warn(
            "clients", "the cluster file lists no client: stop them first, and start them on v3 after"
        )
    result.move, result.shown = move, show.planned(move, size, edits)
    findings.remedies.absorb(check_auth(session, findings, move.strategy))
