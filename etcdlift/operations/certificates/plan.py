"""Plans a renewal. It needs only SSH, since expired certificates shut etcdlift out of etcd's API."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from etcdlift.base import LiftError, Refused, Unreachable, attempt_each, some
from etcdlift.cluster import Cluster, Findings, Member, has_quorum
from etcdlift.cluster.checks import check_members
from etcdlift.cluster.quorum import followers_first
from etcdlift.cluster.restart_checks import check_restart
from etcdlift.operations.certificates import install, tls_facts, tls_rules
from etcdlift.operations.certificates.held import LOGIN, ROLES, Holder, can_be_asked, read_holder
from etcdlift.operations.certificates.install import ReplaceCertificates
from etcdlift.operations.certificates.successors import NEWEST, Renewer, Replacement, ending_cas
from etcdlift.operations.certificates.supplied import read_supplied
from etcdlift.operations.certificates.tls_rules import CERTIFICATES, CertificateFile, MemberTls, Problem
from etcdlift.operations.upkeep.checks import allow_lack_of_space
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run.member_restart import restart_outage
from etcdlift.run.run import Change, Run
from etcdlift.spec.formats.certificates import DEFAULT_DAYS

_JUST_RENEWED = 24 * 3600  # seconds


@dataclass(frozen=True)
class Renewal:
    """The plan of `renew-certs`."""

    findings: Findings
    replacements: Sequence[Replacement]
    members: Sequence[Member]  # those with work, in order
    restarts: Sequence[Member]  # as far as can be told in advance
    starts: Sequence[Member]
    expired: bool
    has_quorum: bool  # as far as etcdlift can see
    unreached: Sequence[LiftError]
    ending_cas: Sequence[Refused]  # they fail the run once all else is done

    @property
    def batches(self) -> list[Sequence[Member]]:
        """One member after the other. After an expiry all go together, since one alone may find no peer."""
        return [self.members] if self.expired else [[member] for member in self.members]

    def of(self, member: Member) -> list[Replacement]:
        return [one for one in self.replacements if one.old.host == member.name]

    def words(self, cluster_size: int) -> Outcome:
        steps = ["Back up" if self.has_quorum else "Take no backup, since etcd cannot be asked for one"]
        if self.replacements:
            steps.append("Replace these files, and keep the old ones beside them")
        if self.starts:
            steps.append(f"Start etcd, which is stopped: {some([member.name for member in self.starts])}")
        if self.restarts:
            steps.append(f"Restart etcd, one at a time: {', '.join(member.name for member in self.restarts)}")
            if self.expired:
                steps.append("Writes may pause meanwhile, since a member cannot join peers that have expired")
        steps.append("See what each member serves, and restart one that has not taken up its new certificate")
        steps += restart_outage(cluster_size)
        parts = [*self.findings.parts, table_of(self.replacements), Lines("Steps", steps, "lead")]
        return Outcome("Renew the certificates.", parts=parts)


def table_of(replacements: Sequence[Replacement]) -> Table:
    rows = []
    for one in replacements:
        dates = [f"{cert.expiry:%Y-%m-%d}" for cert in (one.old.leaf, one.leaf)]
        gains = [*one.gained, "a new key"] if one.key else one.gained
        rows.append((one.old.host, one.old.path, *dates, ", ".join(gains)))
    return Table("Certificates", ("Host", "File", "Was until", "Until", "Gains"), rows)


def plan_renewal(run: Run) -> Renewal:
    """Plans what the run's target asks for: `folder`, or else `days` and `if_due`."""
    target = run.record.target
    findings = Findings(run.spec.waive)
    findings.checked.append(CERTIFICATES)
    holders, unreached = _read_holders(run.cluster)
    for error in unreached:
        findings.warn("ssh", f"its certificates stay as they are: {error.what}", error.host)
    if folder := target.get("folder"):
        replacements = read_supplied(Path(folder), holders, [error.host for error in unreached], findings)
        after = _with_sources(_replaced(holders, replacements))
    else:
        holders = _with_sources(holders)
        renewer = Renewer(run.cluster, holders, target.get("days", DEFAULT_DAYS))
        replacements = renewer.replacements(_just_renewed(run), bool(target.get("if_due")), findings)
        after = _replaced(holders, replacements)
    _judge(after, replacements, findings)
    return _schedule(run, holders, replacements, findings, unreached)


def _schedule(
    run: Run,
    holders: Sequence[Holder],
    replacements: Sequence[Replacement],
    findings: Findings,
    unreached: Sequence[LiftError],
) -> Renewal:
    """Orders the members, and foresees their restarts. Raises Refused if any check has failed."""
    stale = [h.member for h in holders if any(port.is_stale for port in h.ports)]
    locked = [h.member for h in holders if any(port.serves_expired for port in h.ports)]
    answering = followers_first([h.member for h in holders if can_be_asked(h.ports)])
    in_order = dict.fromkeys([*locked, *(h.member for h in holders if h.member not in answering), *answering])
    busy = {one.old.host for one in replacements} | {change.host for change in run.record.all_of(Change)}
    members = [member for member in in_order if member.name in busy or member in stale]

    ended = {one.old.host for one in replacements if one.old.leaf.expiry <= datetime.now(UTC)}
    ended |= {change.host or "" for change in run.record.all_of(ReplaceCertificates) if change.after_expiry}
    starts = [member for member in members if member.name in ended and install.stopped_by_expiry(run, member)]
    expired = bool(locked or ended)

    read_by_etcd = {one.old.host for one in replacements if one.old.roles != (LOGIN,)}

    def needs_restart(member: Member) -> bool:
        if member in stale:
            return True
        return member.name in read_by_etcd and not install.reloads(install.process_release(member))

    restarts = [member for member in members if member.service.is_running() and needs_restart(member)]
    ending = ending_cas(holders, replacements)
    report = findings.warn if members else findings.fail
    for error in ending:
        report(CERTIFICATES, error.what, advice=error.advice)
    findings.attempt_each("restart", partial(install.require_same_start, len(run.members)), restarts)
    if restarts and not expired:
        check_members(run.cluster, findings)
        findings.attempt_each("restart", lambda member: check_restart(member, findings), restarts)
    findings.require_none()
    quorum = has_quorum(answering)
    if quorum and not expired:
        allow_lack_of_space(run, findings)
    run.may_be_full = True
    return Renewal(findings, replacements, members, restarts, starts, expired, quorum, unreached, ending)


def _read_holders(cluster: Cluster) -> tuple[list[Holder], list[LiftError]]:
    """Leaves out hosts that SSH does not reach, since removing their members needs working certificates."""
    results = attempt_each(read_holder, cluster.members)
    errors = [result for result in results if isinstance(result, LiftError)]
    if refusal := next((error for error in errors if not isinstance(error, Unreachable)), None):
        raise refusal
    return [result for result in results if isinstance(result, Holder)], errors


def _with_sources(holders: Sequence[Holder]) -> list[Holder]:
    """Adds where peers connect from: for all members, else for those that answer, else for none."""
    oldest = min(holder.member.launch.installed for holder in holders)
    for group in (holders, [h for h in holders if any(port.served for port in h.ports)]):
        with suppress(Refused):
            facts = tls_facts.with_sources([h.member for h in group], [h.tls for h in group], oldest)
            known = {fact.host: fact for fact in facts}
            return [replace(holder, tls=known.get(holder.member.name, holder.tls)) for holder in holders]
    return list(holders)


def _just_renewed(run: Run) -> set[str]:
    """Returns the serial numbers of the last day's renewals, unless this run asks for another life."""
    since = time.time() - _JUST_RENEWED
    recent = [record for record in run.journal.runs if record is run.record or (record.ended or 0) > since]
    if days := run.record.target.get("days"):
        recent = [record for record in recent if record.target.get("days", DEFAULT_DAYS) == days]
    return {serial for record in recent for c in record.all_of(ReplaceCertificates) for serial in c.serials}


def _replaced(holders: Sequence[Holder], replacements: Sequence[Replacement]) -> list[Holder]:
    """Returns the holders with the TLS facts that they will have."""

    def after(tls: MemberTls) -> MemberTls:
        own = [one for one in replacements if one.old.host == tls.host]
        new = {role: CertificateFile(one.old.path, one.chain) for one in own for role in one.old.roles}
        return replace(tls, files={**tls.files, **{f: new[role] for f, role in ROLES.items() if role in new}})

    return [replace(holder, tls=after(holder.tls)) for holder in holders]


def _judge(after: Sequence[Holder], replacements: Sequence[Replacement], findings: Findings) -> None:
    """Fails on what the installed etcd would reject of the new files, and warns of what a later one would."""
    facts = [holder.tls for holder in after]
    new = {(one.old.host, one.old.path) for one in replacements}
    logins = {r.old.host: CertificateFile(r.old.path, r.chain) for r in replacements if LOGIN in r.old.roles}
    installed = tls_facts.installed_builds([holder.member for holder in after])
    reported: list[Problem] = []
    for builds in (installed, dict.fromkeys(installed, NEWEST)):
        problems = tls_rules.peer_problems(facts, builds)
        for fact in facts:
            problems += tls_rules.client_port_problems(fact, logins.get(fact.host), builds[fact.host])
            problems += tls_rules.etcdctl_problems(fact, builds[fact.host])
        for problem in problems:
            if (problem.host, problem.path) in new and problem not in reported:
                reported.append(problem)
                what = f"{problem.build} would reject the new {problem.path}: it {problem.fault}"
                advice = problem.remedy(renewable=False) if problem.fault.ca else tls_rules.FROM_ELSEWHERE
                if builds is installed:
                    findings.fail(CERTIFICATES, what, problem.host, advice=advice, waivable=True)
                else:
                    findings.warn(CERTIFICATES, what, problem.host, advice)
