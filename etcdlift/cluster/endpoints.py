"""Proves, from each client's host, that the etcd addresses in its config lead to this cluster and speak v3.

The requests carry the client's own certificates and no password, since an address may be anyone's.
"""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from etcdlift.base import BadFile, LiftError, Refused, Release, Transient, each, keep_trying, printable
from etcdlift.cluster.addresses import Endpoints, json_of
from etcdlift.cluster.client import Client
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member
from etcdlift.etcd.api import Api
from etcdlift.etcd.launch.client_tls import client_tls
from etcdlift.etcd.route import Route, TlsFiles
from etcdlift.etcd.v3 import Status
from etcdlift.hosts import Host, network, web
from etcdlift.spec.credentials import EtcdSecrets

CHECK = "endpoints"
UNPROVED = "unproved-endpoints"
_RETRY = 1  # seconds
_HAS_CN = "with auth on, v3's JSON gateway turns away a certificate that has a CN"
_USE_MEMBERS = "set it to the members' client URLs, and restart the client"


class Verdict(NamedTuple):
    # "untried" says nothing of the address: the client may reach it where we cannot.
    kind: Literal["proved", "wrong", "silent", "untried"]
    why: str = ""
    advice: str = ""


def gateway_root(release: Release) -> str:
    """Returns the first segment of the paths of v3's JSON gateway."""
    if release.series >= (3, 4):
        return "v3"
    return "v3beta" if release.series == (3, 3) else "v3alpha"


def check_endpoints(clients: Sequence[Client], member: Member, findings: Findings) -> None:
    """`member` is any healthy one."""

    def check(client: Client) -> None:
        config = client.config()
        assert config and client.profile.endpoints
        try:
            groups = client.profile.endpoints(config)
        except BadFile as error:
            _fail_unproved(error.what, client.name, findings)
            return
        status = member.api.v3.status()
        for group in groups:
            judge(group.setting, _try_all(client, group, member, status), client.name, findings)

    if known := [client for client in clients if client.profile.endpoints]:
        findings.attempt_each(CHECK, check, known)


def judge(setting: str, verdicts: Mapping[str, Verdict], host: str, findings: Findings) -> None:
    """Refuses an address that is wrong, and a group of which no address is proved."""
    if not verdicts:
        _fail_unproved(f"its config has no {setting}", host, findings)
    one_works = any(verdict.kind == "proved" for verdict in verdicts.values())
    for url, (kind, why, advice) in verdicts.items():
        what = printable(f"{url} in {setting} {why}")
        if kind == "wrong" or (kind == "silent" and not one_works):
            findings.fail(CHECK, what, host, advice=advice, waivable=True)
        elif not one_works:
            _fail_unproved(what, host, findings, advice)
        elif kind != "proved":
            findings.warn(CHECK, what, host, advice)


def _fail_unproved(why: str, host: str, findings: Findings, remark: str = "") -> None:
    """A v2 proxy or another cluster behind such an address would leave the client without its data."""
    advice = "write the members' client URLs out in its config, or make sure that it reaches their v3 API"
    advice = "; ".join(filter(None, (remark, advice)))
    findings.fail(UNPROVED, f"its way to etcd is not proved: {why}", host, advice=advice, waivable=True)


def _try_all(client: Client, group: Endpoints, member: Member, ours: Status) -> dict[str, Verdict]:
    tls = None
    if any(url.startswith("https") for url in group.urls):
        try:
            tls = client.tls(group.tls)
            tls.context()
        except Refused as error:
            advice = "the client needs its TLS files when it starts again"
            return dict.fromkeys(group.urls, Verdict("wrong", f"cannot be used: {error.what}", advice))
        if not tls.ca:  # the client trusts its host's CAs, of which we know only the members'
            tls = replace(tls, ca=client_tls(member.host, member.launch, member.spec.tls).ca)

    def try_one(url: str) -> Verdict:
        if not url.startswith(("http://", "https://")):
            return Verdict("untried", "is not tried, since it is no TCP address")
        verdict = _try(client.host, url, tls if url.startswith("https") else None, group.gateway, ours)
        return _excused(client.host, url, group, verdict) if verdict.kind == "silent" else verdict

    return dict(zip(group.urls, each(try_one, group.urls), strict=True))


def _try(host: Host, url: str, tls: TlsFiles | None, gateway: bool, ours: Status) -> Verdict:
    def over_v3() -> str | None:
        return _id_over_gateway(host, url, tls, ours.release) if gateway else _id_over_grpc(host, url, tls)

    found = failure = None
    try:
        found = keep_trying(over_v3, _RETRY)
    except LiftError as error:
        failure = error.what
    if not found:
        try:
            reply = web.request(host, f"{url}/v2/members", tls.context() if tls else None)
            found = reply.headers.get("X-Etcd-Cluster-ID")
        except web.NoForwarding as error:
            return Verdict("untried", f"is not tried: {error.what}")
        except Transient as error:
            failure = failure and error.what  # HTTP words a fault of TLS better than gRPC does
    return verdict_on(found, failure, ours.cluster_id)


def verdict_on(found: str | None, v3_failure: str | None, ours: str) -> Verdict:
    """Judges an address by the cluster id that it gave through either API, and by how v3 failed there."""
    if found and found != ours:
        why = f"leads to another etcd cluster, {found}, and this one is {ours}"
        return Verdict("wrong", why, f"list only this cluster's clients, or {_USE_MEMBERS}")
    if v3_failure == _HAS_CN:
        advice = "give the client a certificate that has no CN, and restart it"
        return Verdict("wrong", f"cannot be used: {_HAS_CN}", advice)
    if found and v3_failure:
        why = f"speaks v2 and not v3, as a v2 proxy does ({v3_failure})"
        return Verdict("wrong", why, f"put `etcd gateway` in the proxy's place, or {_USE_MEMBERS}")
    if v3_failure:
        advice = "check the address, the firewall and the client's certificates"
        return Verdict("silent", f"does not answer from this host: {v3_failure}", advice)
    return (
        Verdict("proved") if found else Verdict("untried", "speaks v3, but names its cluster only to a user")
    )


def _excused(host: Host, url: str, group: Endpoints, silent: Verdict) -> Verdict:
    """Returns "untried" in the place of a silence that only etcdlift may meet."""
    if "CERTIFICATE_VERIFY_FAILED" in silent.why and not group.tls.ca:
        return Verdict("untried", "is not tried, since the config names no CA for it")
    name = urlsplit(url).hostname or ""
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return silent
    if network.look_up(host, None, [name]).addresses_of(name):
        return silent
    advice = "unless the client runs in a container that knows the name, it will not start again"
    return Verdict("untried", "is not tried, since the host does not know that name", advice)


def _id_over_grpc(host: Host, url: str, tls: TlsFiles | None) -> str | None:
    """Returns the cluster's id, or None if etcd gives it only to a user."""
    with closing(Api(Route(host, url, tls, EtcdSecrets()))) as api:
        try:
            return api.v3.status().cluster_id
        except Refused:
            return None
        except LiftError:
            raise Transient("gRPC gets no answer") from None


def _id_over_gateway(host: Host, url: str, tls: TlsFiles | None, release: Release) -> str | None:
    target = f"{url}/{gateway_root(release)}/maintenance/status"
    reply = web.request(host, target, tls.context() if tls else None, post=b"{}")
    header = json_of(reply).get("header")
    if isinstance(header, dict) and (number := str(header.get("cluster_id"))).isdecimal():
        return f"{int(number):x}"
    if reply.status in (401, 403) or b"user name is empty" in reply.body:
        return None
    if b"CommonName of client" in reply.body:
        raise LiftError(_HAS_CN)
    raise LiftError(f"v3's JSON gateway answers with HTTP {reply.status}")
