"""Checks of the hosts and the members, which most flows need."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import product

from cryptography import x509

from etcdlift.base import LiftError, Refused, Unreachable, keep_trying
from etcdlift.cluster import agreement, peer_links
from etcdlift.cluster.client import Client
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.healthy import FINISH_JUMP, is_held_for_jump, require_writes
from etcdlift.cluster.listed import Listing
from etcdlift.cluster.member import Member
from etcdlift.cluster.quorum import probe
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.cluster.too_old import TooOld, refuse_if_too_old
from etcdlift.cluster.topology import DO_THAT, count_problems
from etcdlift.etcd.gates import OLDEST
from etcdlift.etcd.v3 import Status
from etcdlift.hosts import Host, files

_TOOLS = "flock timeout sha256sum stat sync"
EXPIRING = timedelta(days=30)
_ELECTION = 6.0  # seconds that a member may need, if we came in the middle of one
RENEW = "run `etcdlift renew-certs CLUSTER`"
ROTATE_BY_HAND = (
    "etcdlift does not rotate a CA: sign the CA's certificate again with its own key and subject, put that "
    "in every member's and client's CA file, restart etcd, and then renew the certificates"
)


def check_cluster(cluster: Cluster, findings: Findings, *, any_count: bool = False) -> dict[str, Status]:
    """Returns each healthy member's status, by host. Run further checks only if all are healthy."""
    for problem in [] if any_count else count_problems(cluster.spec):
        findings.fail("topology", problem, advice=DO_THAT)
    nodes = [cluster.host(node) for node in cluster.spec.node_hosts]
    found, healthy = check_members(cluster, findings, [*(c.host for c in cluster.clients), *nodes])
    if healthy:
        findings.attempt("alarms", lambda: keep_trying(lambda: require_writes(list(healthy)), _ELECTION))
        check_agreement(cluster, findings)
    findings.attempt_each("certificates", lambda member: _check_certificates(member, findings), found)
    return {member.name: status for member, status in healthy.items()}


def check_agreement(cluster: Cluster, findings: Findings) -> None:
    """Refuses members that differ in v3, v2 or auth, and names those that a majority outvotes."""
    found = findings.attempt(agreement.CHECK, lambda: cluster.agreement)
    if not (found and found.problems):
        return
    if is_held_for_jump([*found.majority, *found.minority][0].api.v3):
        findings.fail(agreement.CHECK, "the members are in the middle of a revision jump", advice=FINISH_JUMP)
    else:
        findings.fail(agreement.CHECK, "; ".join(found.problems), advice=found.advice)


def check_members(
    cluster: Cluster, findings: Findings, other_hosts: Sequence[Host] = ()
) -> tuple[list[Member], dict[Member, Status]]:
    """Checks hosts, members and peer links. Returns the members that were found, and the healthy ones."""
    hosts = dict.fromkeys([*(member.host for member in cluster.members), *other_hosts])
    reached = findings.attempt_each("ssh", lambda host: _require_login(cluster, host), hosts)
    found = findings.attempt_each("etcd", lambda m: m.api, [m for m in cluster.members if m.host in reached])
    findings.attempt_each("services", lambda member: member.service.require_manageable(), found)
    healthy = findings.attempt_each("health", _probe_or_explain, found)
    if not healthy and len(cluster.members) > 1 and not findings.may_pass:
        advice = f"bring the members back; {IF_MAJORITY_IS_LOST}"
        findings.fail("health", "no member shows quorum", advice=advice)
    if healthy:
        findings.attempt("members", lambda: Listing(cluster).check_all(findings))
    if len(healthy) == len(cluster.members) and len({status.cluster_id for status in healthy.values()}) == 1:
        broken = findings.attempt(peer_links.CHECK, lambda: peer_links.broken_links(list(healthy), 2))
        for error in broken or ():
            advice = "check the firewall and the peer certificates"
            findings.fail(peer_links.CHECK, error.what, error.host, advice=advice, waivable=True)
    return list(found), healthy


def check_switches(clients: Sequence[Client], findings: Findings) -> None:
    """Fails for each listed client that a migration cannot move to v3."""
    for client in clients:
        if client.moved_by_hand:
            what = "its services will stay stopped after the cut-over, since nothing moves them to v3"
            advice = "give `switch` commands in the cluster file, or be ready to move and start them yourself"
            findings.fail("unswitched", what, client.name, advice=advice, waivable=True)


def _if_gone(name: str) -> str:
    return f"if it is gone for good, run `etcdlift remove-member CLUSTER {name}`"


def _require_login(cluster: Cluster, host: Host) -> None:
    try:
        _require_tools(host)
    except Unreachable as error:
        is_member = any(member.name == host.name for member in cluster.members)
        way_out = (
            _if_gone(host.name) if is_member else "if it is gone for good, take it out of the cluster file"
        )
        error.advice = "; ".join(filter(None, (error.advice, way_out)))
        raise


def _require_tools(host: Host) -> None:
    script = f'for tool in {_TOOLS}; do command -v "$tool" >/dev/null || echo "$tool"; done'
    if missing := host.run(script, "log in").text.split():
        advice = "install util-linux, coreutils"
        raise Refused(f"it lacks {', '.join(missing)}", host=host.name, advice=advice)


def _probe_or_explain(member: Member) -> Status:
    try:
        if (release := member.api.v3.status().release) < OLDEST:
            raise TooOld(release, member.name)
        return keep_trying(lambda: probe(member), _ELECTION)
    except Refused:
        raise
    except LiftError as error:
        refuse_if_too_old(member)
        if any(expiry <= datetime.now(UTC) for expiry in certificate_expiries(member).values()):
            what = "etcd cannot be asked, since a certificate has expired"
            raise Refused(what, host=member.name, advice=RENEW) from None
        running = member.service.is_running()
        cause = error.what if running else f"its service {member.service.name} is not running"
        advice = f"start or repair it, or use `etcdlift replace-member`; {_if_gone(member.name)}"
        if running and member.launch.config_format == "yaml":  # which shows only the next start's URL
            edited = f"if you have edited its client URL in {member.launch.config}, restart it by hand"
            advice = f"{edited}, one member at a time; otherwise {advice}"
        raise Refused(f"the member is unhealthy: {cause}", host=member.name, advice=advice) from None


def certificate_expiries(member: Member) -> dict[str, datetime]:
    """Returns when each certificate file expires, by path. A CA bundle lasts as long as its latest CA."""
    expiries = {}
    for path, is_ca in _certificate_files(member).items():
        try:
            chain = x509.load_pem_x509_certificates(files.read(member.host, path))
        except ValueError:
            advice = "put a certificate in PEM form there"
            raise Refused(f"{path} holds no readable certificate", host=member.name, advice=advice) from None
        expiries[path] = max(c.not_valid_after_utc for c in (chain if is_ca else chain[:1]))
    return expiries


def _certificate_files(member: Member) -> dict[str, bool]:
    """Returns, by path, whether the file holds CAs."""
    flags = product(("", "peer-"), ("cert-file", "client-cert-file", "trusted-ca-file", "ca-file"))
    named = [(member.launch.path(side + flag), flag.endswith("ca-file")) for side, flag in flags]
    named += [(member.spec.tls.cert, False), (member.spec.tls.ca, True)]
    return {path: is_ca for path, is_ca in named if path}


def _check_certificates(member: Member, findings: Findings) -> None:
    for path, expiry in certificate_expiries(member).items():
        left = expiry - datetime.now(UTC)
        when = f"{expiry:%Y-%m-%d %H:%M} UTC"
        advice = ROTATE_BY_HAND if _certificate_files(member)[path] else RENEW
        if left < timedelta(days=1):
            what = f"{path} {'expires' if left > timedelta() else 'expired'} at {when}"
            findings.fail("certificates", what, member.name, advice=advice, waivable=True)
        elif left < EXPIRING:
            findings.warn("certificates", f"{path} expires at {when}", member.name, advice)
