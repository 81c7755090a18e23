"""Patroni's own checks: for a move to v3, for a new release of etcd, and for its stop."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from cryptography import x509

from etcdlift.base import Refused, Release, printable, some
from etcdlift.cluster import Client, Findings, Member, pick
from etcdlift.cluster.endpoints import gateway_root
from etcdlift.cluster.profile import ClusterView
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.cluster.profiles.patroni.config import endpoints
from etcdlift.cluster.profiles.patroni.scope import Scope, State, scopes_of
from etcdlift.cluster.restart_checks import next_admission
from etcdlift.etcd import gates

_CHECK = "patroni"
_LOGS_IN_FOR_LEASES = Release(4, 1, 1)
_GATEWAY_LOGS_IN = (3, 3)
_GATEWAY_REFUSES_CN = (3, 4)
_CERTIFICATE = "patroni-certificate"
# Patroni keeps the gateway's path that it chose at its start, which before etcd 3.3 is /v3alpha. It
# chooses again only after a failed request, and never with `use_proxies` or `proxy`.
V3ALPHA_GONE = (3, 4)


def check(cluster: ClusterView, findings: Findings) -> None:
    """Runs every check for the Patroni clusters that are still on v2."""

    def check_scope(scope: Scope) -> None:
        state = scope.read(pick(cluster.members, leader=True).api)
        for problem, advice in objections(state, set(scope.clients)):
            findings.fail(_CHECK, f"in {printable(scope.path)}, {problem}", advice=advice)

    scopes = findings.attempt(_CHECK, lambda: scopes_of(cluster.clients)) or []
    if moving := [scope for scope in scopes if not scope.on_v3]:
        findings.attempt_each(_CHECK, check_scope, moving)
        _check_units(cluster, findings)
        leaving = [client for scope in moving for client in scope.clients.values()]
        findings.attempt_each("patroni-settings", lambda c: _check_settings(cluster, c, findings), leaving)
        findings.attempt_each("patroni-gateway", lambda m: _check_gateway(m, findings), cluster.members)
        check_releases(cluster, [member.api.v3.status().release for member in cluster.members], findings)


def check_stop(cluster: ClusterView, findings: Findings) -> None:
    """Fails where a stop would end PostgreSQL, or would leave out a member that the cluster file lacks."""
    _check_units(cluster, findings)
    api = pick(cluster.members, leader=True).api
    for scope in scopes_of(cluster.clients):
        if unlisted := set(scope.read(api).members) - set(scope.clients):
            findings.fail(
                "patroni-unlisted",
                f"in {printable(scope.path)}, the members {some(unlisted)} are not in the cluster file. "
                "They would not start again with the others, and may lose etcd",
                advice="list every Patroni host under `clients`",
                waivable=True,
            )


def check_other_scopes(members: Sequence[Member], clients: list[Client], findings: Findings) -> None:
    """Fails if a Patroni cluster of which no host is listed is on v3, under the default namespace."""
    listed = tuple(f"{scope.path}/" for scope in scopes_of(clients))
    unlisted = set()
    for found in pick(members, leader=True).api.v3.scan(b"/service/", b"/service0", 0):
        key = found.key.decode(errors="replace")
        if "/members/" in key and found.lease and b'"api_url"' in found.value and not key.startswith(listed):
            unlisted.add(key.partition("/members/")[0])
    if unlisted:
        findings.fail(
            "patroni-v3alpha",
            f"the Patroni in {some(unlisted)} is not in the cluster file. If it was started before etcd 3.3, "
            "it uses a path that 3.4 lacks, and will demote its primary",
            advice="list its hosts with `profile: patroni`; or go to 3.3 first, and restart it yourself",
            waivable=True,
        )


def check_releases(cluster: ClusterView, releases: Collection[Release], findings: Findings) -> None:
    """Fails where one of these releases would lock Patroni out."""
    _check_versions(cluster, releases, findings)
    if _gateway_will_refuse_names(cluster, releases):
        findings.attempt_each(_CERTIFICATE, lambda c: _check_certificate(c, findings), cluster.clients)


def _gateway_will_refuse_names(cluster: ClusterView, releases: Collection[Release]) -> bool:
    """Returns whether a hop makes the gateway begin to turn away certificates that have a CN."""
    strict = min((release for release in releases if release >= _GATEWAY_REFUSES_CN), default=None)
    older = [member for member in cluster.members if member.api.v3.status().release < _GATEWAY_REFUSES_CN]
    if not (strict and older and older[0].api.v3.auth_enabled()):
        return False
    return any("v3" in next_admission(member, strict, converted=True).takes_cn_as_user for member in older)


def _check_certificate(client: Client, findings: Findings) -> None:
    config = client.config()
    assert config
    (way,) = endpoints(config)
    if not (pem := client.tls(way.tls).cert):
        return
    try:
        subject = x509.load_pem_x509_certificate(pem).subject
    except ValueError:
        advice = "put a certificate in PEM form there"
        raise Refused(
            f"{way.tls.cert} holds no readable certificate", host=client.name, advice=advice
        ) from None
    if subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME):
        what = f"{way.tls.cert} has a CN, so with auth on, the gateway of 3.4 would turn Patroni away"
        advice = "give Patroni a certificate that has no CN, and restart it while it is paused"
        findings.fail(_CERTIFICATE, what, client.name, advice=advice, waivable=True)


def _check_versions(cluster: ClusterView, releases: Collection[Release], findings: Findings) -> None:
    """Fails where etcd would want a login for requests that this Patroni sends without one."""
    strict = min(filter(gates.wants_login_for_leases, releases), default=None)
    if not (strict and (api := pick(cluster.members, leader=True).api).v3.auth_enabled()):
        return
    for scope in scopes_of(cluster.clients):
        if old := older_than(_LOGS_IN_FOR_LEASES, scope.read(api)):
            findings.fail(
                "patroni-version",
                f"in {printable(scope.path)}, {some(old)} run a Patroni before {_LOGS_IN_FOR_LEASES}, which "
                f"can neither list members nor renew its lease on etcd {strict} with auth on",
                advice=f"upgrade Patroni to {_LOGS_IN_FOR_LEASES} or later first",
                waivable=True,
            )


def older_than(release: Release, state: State) -> list[str]:
    """Returns the members that do not say that they run this Patroni or a later one."""

    def version(member: dict[str, Any]) -> tuple[int, ...]:
        return tuple(map(int, re.findall("[0-9]{1,6}", str(member.get("version")))[:3]))

    return [name for name, member in state.members.items() if version(member) < release]


def objections(state: State, listed: set[str]) -> Iterator[tuple[str, str]]:
    """Yields each reason not to move a scope, with its advice."""
    if unlisted := set(state.members) - listed:
        yield (
            f"the members {some(unlisted)} would stay on v2 and could elect a second primary there",
            "list every Patroni host under `clients`",
        )
    if old := [name for name, m in state.members.items() if str(m.get("version", "1.")).startswith("1.")]:
        yield f"{some(old)} run a Patroni without etcd3 support", "upgrade Patroni to 2.0 or later first"
    if not state.paused:
        if absent := listed - set(state.members):
            yield f"{some(absent)} are not running as members", "start Patroni there, or pause the cluster"
        if not state.leader:
            yield "there is no leader", "wait until `patronictl list` shows one"
    if "failover" in state.entries and state.entries["failover"].value.strip("{} "):
        yield "a switchover or failover is pending", "let it finish, or cancel it with `patronictl flush`"


def _check_settings(cluster: ClusterView, client: Client, findings: Findings) -> None:
    """Fails where the renamed section would not bring this Patroni to v3, or not let it log in there."""
    variables = _variables_of(client)
    if for_v2 := [name for name in variables if name.startswith("PATRONI_ETCD_")]:
        findings.fail(
            "patroni-variables",
            f"Patroni runs with {some(for_v2)}, which apply only to v2 and are not rewritten",
            client.name,
            advice="move them into the `etcd` section of its config, and restart it while it is paused",
            waivable=True,
        )
    v3 = pick(cluster.members, leader=True).api.v3
    if not v3.auth_enabled():
        return
    has_user = YamlConfig(client.config()).get("etcd", "username").value
    if v3.status().release < _GATEWAY_LOGS_IN:
        what = "v3 auth is on, and Patroni cannot log in to an etcd before 3.3"
        advice = "leave its keys on v2 until `etcdlift upgrade --to 3.3` is done, and move them then"
        findings.fail("patroni-login", what, advice=advice, waivable=True)
    elif not (has_user or "PATRONI_ETCD3_USERNAME" in variables):
        what = "v3 auth is on, and Patroni has no user. The gateway takes no certificate's name for one"
        advice = "set `username` and `password` in the `etcd` section of its config"
        findings.fail("patroni-login", what, client.name, advice=advice, waivable=True)


def _variables_of(client: Client) -> list[str]:
    """Returns the names of the running Patroni's own variables. Their values stay on the host."""
    names: list[str] = []
    for service in client.services:
        if pid := service.pid():
            script = f"grep -zo '^PATRONI_[A-Z0-9_]*' /proc/{pid}/environ | tr '\\0' ' '"
            names += client.host.run(script, "read the names of Patroni's variables").text.split()
    return names


def _check_units(cluster: ClusterView, findings: Findings) -> None:
    findings.attempt_each("patroni-kill-mode", lambda client: check_unit(client, findings), cluster.clients)


def check_unit(client: Client, findings: Findings) -> None:
    """Fails if stopping Patroni's service would end PostgreSQL too."""
    for service in client.services:
        if mode := service.kills_children():
            findings.fail(
                "patroni-kill-mode",
                f"{service.name} has {mode}, so stopping it would end PostgreSQL too",
                client.name,
                advice="set KillMode=process in a drop-in and run `systemctl daemon-reload`",
                waivable=True,
            )


def _check_gateway(member: Member, findings: Findings) -> None:
    root = gateway_root(member.api.v3.status().release)
    status = member.api.v2.gateway_status(f"/{root}/maintenance/status")
    if status == 400 and member.launch.client_url.startswith("https") and member.api.v3.auth_enabled():
        return  # it turns away our certificate for its CN. The check `endpoints` tries Patroni's own.
    if status not in (200, 401):
        findings.fail(
            "patroni-gateway",
            f"Patroni reaches v3 through etcd's JSON gateway, which answers with HTTP {status}",
            member.name,
            advice="set enable-grpc-gateway, and under TLS give etcd a certificate that has clientAuth too",
            waivable=True,
        )
