"""Checks what would keep a release on the way from starting on a host, or make its start harmful."""

import posixpath
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from shlex import join, quote
from typing import Literal

from etcdlift.base import LiftError, Refused, Release, each
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.cluster.stored_v2 import snapshot_and_log
from etcdlift.etcd import gates, records
from etcdlift.etcd.build import OLDEST_GO, STRICTEST_GO, Build
from etcdlift.etcd.launch.client_tls import client_tls
from etcdlift.etcd.snap import stored_paths
from etcdlift.hosts import Host
from etcdlift.operations.certificates import tls_facts, tls_rules
from etcdlift.operations.certificates.tls_rules import CERTIFICATES, CertificateFile, MemberTls, Problem
from etcdlift.operations.versions import images
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.sources import offered_build
from etcdlift.spec.binaries import BinarySource
from etcdlift.spec.formats.spelling import is_true

_V2_AUTH = b"/2/"
_LOCK_LISTS = (
    "/etc/yum/pluginconf.d/versionlock.list",
    "/etc/dnf/plugins/versionlock.list",
    "/etc/dnf/versionlock.toml",
    "/etc/zypp/locks",
)
_LOGIN = "the certificate with which etcdlift logs in (`etcd.tls`, else the member's own)"
Rejection = tuple[Literal["peer", "client port", "gateway", "etcdctl"], Problem]  # where it is met, and what


def check_hosts(members: Sequence[Member], hops: Sequence[Hop], findings: Findings) -> None:
    """Checks that each release would start on each member's directories, data and settings."""
    if hops and len(hops[-1].hosts) == len(members):  # a hop that has begun is safer finished
        _check_target(hops[-1].release, findings)
    for hop in hops:
        moved = [member for member in members if member.name in hop.hosts]
        if gates.demands_private_directories(hop.release):
            findings.attempt_each("directory-modes", partial(_check_modes, hop.release), moved)
        if hop.arrives_at(gates.V2_GONE) and gates.refuses_v2_auth_directories(hop.release):
            findings.attempt_each("versions", partial(_require_no_v2_auth, hop.release), moved)
        for member in moved:
            _check_force_new_cluster(member, findings)
            _check_advertised_urls(member, hop.release, findings)


def _check_target(release: Release, findings: Findings) -> None:
    if fixed := gates.first_without_corruption(release):
        what = f"the cluster would stay on etcd {release}, which can corrupt its data in ordinary use"
        advice = f"offer {fixed} or a later release under `binaries`, and go `--to` that"
        findings.fail(gates.TARGET_CORRUPTS, what, advice=advice, waivable=True)


def _check_modes(release: Release, member: Member) -> None:
    launch = member.launch
    inside = ["member", "member/snap"]
    for side, folder in (("", "fixtures/client"), ("peer-", "fixtures/peer")):
        if is_true(launch.settings.get(f"{side}auto-tls")) and f"{side}cert-file" not in launch.settings:
            inside.append(folder)
    paths = [launch.data_dir, *(f"{launch.data_dir}/{name}" for name in inside)]
    require_private(member.host, paths, release)


def require_private(host: Host, directories: Sequence[str], release: Release) -> None:
    """Raises Refused if one of the directories exists with a mode on which `release` does not start."""
    if not gates.demands_private_directories(release):
        return
    script = f"""for d in {join(directories)}; do
  if test -d "$d"; then stat -Lc %a -- "$d" || exit; else echo 700; fi
done"""
    modes = [int(mode, 8) & 0o777 for mode in host.run(script, "read the data directory's mode").text.split()]
    if wrong := {path: mode for path, mode in zip(directories, modes, strict=True) if mode != 0o700}:
        listing = ", ".join(f"{path} has {mode:04o}" for path, mode in wrong.items())
        what = f"etcd {release} starts only on directories of mode 0700, and {listing}"
        advice = f"run `{join(['chmod', '700', *wrong])}` there, or use a later patch"
        raise Refused(what, host=host.name, advice=advice)


def _require_no_v2_auth(release: Release, member: Member) -> None:
    """Raises Refused if the snapshot or log has v2 auth's directories. No API request removes them."""
    snapshot, log = snapshot_and_log(member)
    paths = stored_paths(snapshot, _V2_AUTH) if snapshot else ()
    requests = filter(None, map(records.v2_request, log.entries()))
    logged = (request.path for request in requests if request.method == b"PUT")
    if any(path.startswith(_V2_AUTH) for path in chain(paths, logged)):
        raise Refused(
            f"etcd {release} does not start on the directories that v2 auth leaves, even when they are empty",
            host=member.name,
            advice="offer 3.6.3 or a later patch under `binaries`, and go to that",
        )


def _check_force_new_cluster(member: Member, findings: Findings) -> None:
    """Fails if a start script may set it. A hop takes it out of the known files, but cannot edit that."""
    launch = member.launch
    unexplained = (
        is_true(launch.settings.get("force-new-cluster")) and "force-new-cluster" not in launch.configured
    )
    if unexplained and not launch.startup.command and len(member.api.v3.members()) > 1:
        findings.fail(
            "force-new-cluster",
            "etcd was started with force-new-cluster, which no known file sets; "
            "if its next start has it too, it throws the other members out",
            member.name,
            advice="take it out of whatever starts etcd, and restart this member",
            waivable=True,
        )


def _check_advertised_urls(member: Member, release: Release, findings: Findings) -> None:
    for flag in ("advertise-client-urls", "initial-advertise-peer-urls"):
        if release >= (3, 4) and "://:" in member.launch.configured.get(flag, ""):
            findings.fail(
                "hop-config",
                f"{flag} has a URL without a host, and from 3.4 on etcd does not start with that",
                member.name,
                advice=f"write this host's address before the port, in {member.launch.sources.get(flag)}",
            )


def check_programs(
    cluster: Cluster, findings: Findings, running: Mapping[str, Release], hops: Sequence[Hop]
) -> list[Member]:
    """Returns the members whose etcd on disk is not the running one, and can get the running one back."""
    source = cluster.spec.binaries
    by_rename = bool(hops) and not (source.install or source.image)
    moved = [member for member in cluster.members if any(member.name in hop.hosts for hop in hops)]
    if moved:
        findings.attempt_each("binaries", partial(_check_source, source, findings), moved)
    held = []
    for member in cluster.members:
        if member.launch.image and not source.install:
            if not _is_between_images(cluster, member):
                images.check_tag(member, running[member.name], findings)
            images.check_probes(member, hops, findings)
            continue
        if member.launch.installed == running[member.name]:
            continue
        what = f"{member.launch.binary} is {member.launch.installed}, but {running[member.name]} still runs"
        if by_rename and member.launch.pid:
            held.append(member)
            findings.warn("installed-version", what, member.name, "the running one goes back until its hop")
        elif by_rename:
            advice = "there would be no way back: put the running one there again"
            findings.fail("installed-version", what, member.name, advice=advice)
        else:
            findings.warn("installed-version", what, member.name)
    return held


def _is_between_images(cluster: Cluster, member: Member) -> bool:
    """Returns whether a killed hop has given the member its new image, and not yet restarted it."""
    changes = (change for record in cluster.journal.open_runs for change in upgrades_in(record))
    return any(change.host == member.name and change.state == "started" for change in changes)


def _check_source(source: BinarySource, findings: Findings, member: Member) -> None:
    images.require_fitting_source(source, member)
    if source.install or source.image:
        return
    launch = member.launch
    advice = "give `binaries.install`, a command that installs a release"
    binary = quote(launch.binary)
    script = f"""file=$(readlink -f {binary}); test -w "${{file%/*}}" || exit 1
{{ rpm -qf "$file" >/dev/null && rpm -qf --qf '%{{NAME}}' "$file" ||
  dpkg-query -S "$file" | tail -n 1 | cut -d: -f1; }} 2>/dev/null"""
    result = member.host.run(script, f"look at {launch.binary}", check=False)
    if not result.ok:
        folder = posixpath.dirname(launch.binary)
        raise Refused(f"{folder}, which holds etcd, cannot be written", host=member.name, advice=advice)
    if result.text and not _is_held(member.host, result.text):
        findings.fail(
            "package",
            f"{launch.binary} belongs to the package {result.text}, whose next update would overwrite it "
            "with a release that may not start on the data",
            member.name,
            advice=f"hold it there with `apt-mark hold {result.text}` or `yum versionlock {result.text}`, "
            f"or {advice}",
            waivable=True,
        )


def _is_held(host: Host, package: str) -> bool:
    """Returns whether apt, yum, dnf or zypper has been told to leave the package as it is."""
    name = package.replace(".", "[.]").replace("+", "[+]")
    lock_line = f'^([0-9]+:)?{name}-[0-9*]|^name = "{name}"|^solvable_name: {name}$'
    script = f"""dpkg-query -W -f '${{db:Status-Want}}\\n' {quote(package)} | grep -qx hold ||
grep -qsE {quote(lock_line)} {join(_LOCK_LISTS)}"""
    return host.run(script, f"see whether {package} is held", check=False).ok


def check_certificates(cluster: Cluster, hops: Sequence[Hop], findings: Findings) -> None:
    """Adds a finding for each fault, at the first release that has it."""
    members = cluster.members
    hops = [hop for hop in hops if hop.hosts]
    if not hops:
        return
    findings.checked.append(tls_rules.PEER_CERTIFICATES)
    try:
        facts = tls_facts.with_sources(members, tls_facts.read_members(members), hops[0].release)
        logins = dict(zip((m.name for m in members), each(_login_certificate, members), strict=True))
        has_patroni = any(application.spec.profile == "patroni" for application in cluster.applications)
        reported: list[Rejection] = []
        running = Build.upstream(hops[0].source)
        without_gateway = [fact.host for fact in facts if tls_rules.gateway_problems(fact, running)]
        for hop in hops:
            judge = partial(_judge, facts, logins, hop.hosts)
            lenient = judge(Build(hop.release, OLDEST_GO))
            strict = judge(Build(hop.release, STRICTEST_GO))
            build = Build.upstream(hop.release)
            if lenient != strict:  # only then is the Go version worth a download
                build = offered_build(cluster.spec.binaries, hop.release)
            new = [rejection for rejection in judge(build) if rejection not in reported]
            reported += new
            for rejection in new:
                _report(findings, rejection, facts, has_patroni, without_gateway)
            if build.assumed and hop is hops[-1]:
                for where, problem in strict:
                    if where == "peer" and (where, problem) not in reported:
                        _warn_of_newer_go(findings, problem, facts, build)
    except LiftError as error:
        findings.fail(tls_rules.PEER_CERTIFICATES, error.what, error.host, advice=error.advice, waivable=True)


def _login_certificate(member: Member) -> CertificateFile | None:
    if not member.launch.client_url.startswith("https"):
        return None
    pem = client_tls(member.host, member.launch, member.spec.tls).cert
    return tls_facts.certificate_file(member.name, _LOGIN, pem) if pem else None


def _judge(
    facts: Sequence[MemberTls], logins: dict[str, CertificateFile | None], hosts: Sequence[str], build: Build
) -> list[Rejection]:
    """Returns what is rejected once `hosts` run this build."""
    moved = [fact for fact in facts if fact.host in hosts]
    return [
        *(("peer", p) for p in tls_rules.peer_problems(facts, dict.fromkeys(hosts, build))),
        *(
            ("client port", p)
            for m in moved
            for p in tls_rules.client_port_problems(m, logins[m.host], build)
        ),
        *(("gateway", p) for m in moved for p in tls_rules.gateway_problems(m, build)),
        *(("etcdctl", p) for m in moved for p in tls_rules.etcdctl_problems(m, build)),
    ]


def _report(
    findings: Findings,
    found: Rejection,
    facts: Sequence[MemberTls],
    needs_gateway: bool,
    without_gateway: Sequence[str],
) -> None:
    """`without_gateway` are the hosts whose gateway does not work now, so that no client can rely on it."""
    where, problem = found
    if where == "peer":
        tls_rules.report_peer_problems(findings, [problem], facts)
    elif where == "client port":
        findings.fail(CERTIFICATES, str(problem), problem.host, advice=problem.remedy(), waivable=True)
    elif where == "gateway":
        what = f"etcd's HTTP gateway to v3, which Patroni uses, will not work, since {problem}"
        if problem.host in without_gateway and not needs_gateway:
            findings.warn(CERTIFICATES, what, problem.host, problem.remedy())
        else:
            check = CERTIFICATES if needs_gateway else "gateway"
            findings.fail(check, what, problem.host, advice=problem.remedy(), waivable=True)
    else:
        what = f"the etcdctl of {problem}; so will other clients that are built with that Go"
        advice = problem.remedy("a SAN for each of advertise-client-urls")
        findings.warn(CERTIFICATES, what, problem.host, advice)


def _warn_of_newer_go(findings: Findings, risk: Problem, facts: Sequence[MemberTls], build: Build) -> None:
    """Warns of what only a newer Go than upstream's rejects. Distributions often build with one."""
    what = (
        f"{risk.path} {risk.fault}. {build} takes it, but the program on offer could not be asked "
        "for its Go, and one built with a newer Go may not"
    )
    findings.warn(tls_rules.PEER_CERTIFICATES, what, risk.host, tls_rules.peer_remedy(risk, facts))
