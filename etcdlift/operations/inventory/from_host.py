"""Makes a cluster file from one member. It connects only to that host, and to the members that it names."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from etcdlift.base import LiftError, Refused, attempt_each, counted, printable, some
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.profiles import load_profile
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.inventory.cluster_file import as_yaml
from etcdlift.operations.usage.survey import Usage, survey_usage
from etcdlift.spec.cluster import ClusterSpec

_LOGIN = re.compile(
    r"(?:(?P<user>[\w.-]+)@)?(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?"
)
# By the name that `v2-usage` gives an application. The first that is found becomes the profile.
_PROFILES = {
    "OpenShift": "openshift",
    "Kubernetes": "kubernetes",
    "Patroni": "patroni",
    "Vault": "vault",
    "flannel": "flannel",
    "SkyDNS or CoreDNS": "coredns",
}
_IN_V3 = {b"/openshift.io": "OpenShift", b"/registry": "Kubernetes"}
_MOST_MEMBERS = 9


@dataclass
class Found:
    spec: ClusterSpec
    text: str
    members: list[tuple[str, ...]]  # each one's name, release, service and config
    notes: list[str] = field(default_factory=list)


def from_host(login: str, name: str, profile: str | None, ssh_config: str | None) -> Found:
    """`login` is [USER@]HOST[:PORT]."""
    address, ssh = _parse(login)
    document = CommentedMap(name=name, profile=profile or "generic")
    if ssh := ssh | ({"config_file": ssh_config} if ssh_config else {}):
        document["ssh"] = ssh
    document["etcd"] = {"hosts": [address]}
    with _opened(document) as cluster:
        v3 = cluster.members[0].api.v3
        status = v3.status()
        listed = sorted(member_list.read(v3), key=lambda entry: (entry.id != status.member_id, entry.name))
    if len(listed) > _MOST_MEMBERS:
        what = f"etcd lists more than the limit of {_MOST_MEMBERS} members"
        raise Refused(what, host=address, advice="write the cluster file yourself")
    document["etcd"]["hosts"] = hosts_of(listed, address)
    with _opened(document) as cluster:
        pairs = list(zip(cluster.members, listed, strict=True))
        seen = attempt_each(lambda pair: _describe(*pair), pairs)
        notes = [f"{one.headline} ({one.advice})" for one in seen if isinstance(one, LiftError)]
        try:
            usage = survey_usage(cluster, 0)
            applications = _applications(cluster, usage)
        except LiftError as error:
            notes.append(f"the profile and the clients could not be guessed: {error.headline}")
        else:
            notes += _guess(document, usage, applications, profile)
    return Found(
        _validated(document), as_yaml(document), [one for one in seen if isinstance(one, tuple)], notes
    )


def _parse(login: str) -> tuple[str, dict[str, Any]]:
    if not (found := _LOGIN.fullmatch(login.strip())):
        advice = "write it like etcd1, admin@etcd1, etcd1:2222 or [2001:db8::1], with no password"
        raise Refused("--host is not of the form [USER@]HOST[:PORT]", advice=advice)
    ssh = {"user": found["user"], "port": int(found["port"]) if found["port"] else None}
    return found["v6"] or found["host"], {key: value for key, value in ssh.items() if value is not None}


def hosts_of(listed: list[ListedMember], given: str) -> list[dict[str, str]]:
    """Returns each member's entry. The first is on the given host, and each other at its peer URL's."""
    addresses = [given, *map(_address, listed[1:])]
    uses = Counter(entry.name for entry in listed)
    hosts = []
    for entry, address in zip(listed, addresses, strict=True):
        is_usable = uses[entry.name] == 1 and re.fullmatch(r"\w[\w.-]{0,62}", entry.name, re.ASCII)
        name = entry.name if is_usable and entry.name != "default" else address
        hosts.append({"name": name} if name == address else {"name": name, "address": address})
    return hosts


def _address(entry: ListedMember) -> str:
    for url in (*entry.peer_urls, *entry.client_urls):
        with suppress(ValueError):
            if (host := urlsplit(url).hostname) and not _is_local(host):
                return host
    name = printable(entry.name) or f"{entry.id:x}"
    raise Refused(
        f"the member {name} has only loopback URLs, so its host is not known",
        advice="write the cluster file yourself, as docs/cluster-file.md shows",
    )


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"


def _validated(document: dict[str, Any]) -> ClusterSpec:
    try:
        return ClusterSpec.model_validate(document)
    except ValidationError as failure:
        error = failure.errors()[0]
        what = f"{printable(str(error['input'])[:80])!r} cannot be the cluster file's {error['loc'][-1]}"
        raise Refused(f"{what}: {error['msg']}", advice="correct it, or write the file yourself") from None


def _opened(document: dict[str, Any]) -> Cluster:
    cluster = Cluster(_validated(document), load_profile)
    cluster.make_read_only(logs_in_once=True)
    return cluster


def _describe(member: Member, entry: ListedMember) -> tuple[str, ...]:
    status = member.api.v3.status()
    if status.member_id != entry.id:
        what = "its address leads to another etcd member"
        raise Refused(what, host=member.name, advice="correct its `address` in the cluster file")
    return member.name, str(status.release), member.service.name, member.launch.config or "its flags"


def _applications(cluster: Cluster, usage: Usage) -> set[str]:
    v3 = cluster.members[0].api.v3
    in_v3 = {name for prefix, name in _IN_V3.items() if v3.count(prefix + b"/", prefix + b"0")}
    return in_v3 | {use.application for use in usage.prefixes if use.application}


def _guess(document: CommentedMap, usage: Usage, applications: set[str], given: str | None) -> list[str]:
    """Adds a profile and clients to the document, each with a comment that says why. Returns notes."""
    likely = next((name for name in _PROFILES if name in applications), "")
    profile = document["profile"] = given or _PROFILES.get(likely, "generic")
    if not given:
        why = f"etcd has the keys of {likely}" if likely else "no known application has keys here"
        document.yaml_add_eol_comment(f"a guess: {why}", "profile")
    counts = Counter[str]()
    for caller in usage.connections:
        counts[caller.hosts[0] if caller.hosts else caller.address] += caller.connections
    members = {host["name"]: host for host in document["etcd"]["hosts"]}
    clients = CommentedSeq()
    for number, (host, count) in enumerate(sorted(counts.items())):
        clients.append(CommentedMap(members.get(host) or {"name": host}))
        clients[number].yaml_add_eol_comment(
            f"a guess: it has {counted(count, 'connection')} to etcd", "name"
        )
    section = "masters" if profile in ("openshift", "kubernetes") else "clients"
    notes = [
        "a client that holds no connection just now is not found: `etcdlift v2-usage --watch 10m` shows more"
    ]
    if clients:
        document[section] = {"hosts": clients}
        notes.insert(
            0, f"the hosts under `{section}` are guesses, and were not logged in to as clients: check each"
        )
    if clients and profile == "generic":
        notes.append("give each client its `services` and its `switch`, or take it out")
    if others := applications - {likely, "Kubernetes" if likely == "OpenShift" else ""}:
        notes.append(f"etcd also seems to have the keys of {some(others)}: list each under `applications`")
    return notes
