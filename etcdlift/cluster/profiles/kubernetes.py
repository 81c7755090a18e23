"""kube-apiserver, whose flags are in an environment file, a unit, a script or a manifest."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from etcdlift.base import BadFile, some
from etcdlift.cluster import Client, Findings, pick
from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths, json_of, unless_success
from etcdlift.cluster.client import PROTOBUF, ConfigFile, Layout, Rule
from etcdlift.cluster.profile import ClusterView, Profile
from etcdlift.cluster.profiles._config import Setting, blanked
from etcdlift.hosts.web import Reply
from etcdlift.spec.formats.text_file import check_size, line_at
from etcdlift.spec.migration import PrefixPolicy, TtlRule

_QUOTED = r"""(?P<kept>(?<=[\s=])(?:"[^"\r\n]*"|'[^'\r\n]*'))"""  # a # inside quotes starts no comment
_COMMENT = re.compile(_QUOTED + r"|(?<![^\s\ufeff])#[^\r\n]*|(?<![^\r\n]);[^\r\n]*")
_FLOW_LIST = re.compile(r"""\b(command|args)"?:\s*\[""")
JSON = "application/json"
_ON_V2 = {"storage-backend": "etcd2", "storage-media-type": JSON}
_OVERRIDES = "etcd-overrides"
# Returns the values of --etcd-servers-overrides, and the URLs that are used for all other resources.
ReadOverrides = Callable[[ConfigFile], tuple[list[str], list[str]]]


def expiring(prefix: str, event_ttl: Setting) -> tuple[Rule, ...]:
    """Returns rules for the keys that any API server gives a TTL."""
    return (
        event_ttl.rule(f"{prefix}/events", absent=3600),
        Rule(TtlRule(prefix=f"{prefix}/masterleases", ttl=10), "defaulted: no setting controls it", None),
    )


def _uses(config: ConfigFile, flag: str) -> list[re.Match[str]]:
    """Returns each use of a flag outside comments. Group 1 is its value."""
    check_size(len(config.text), config.source)
    name = flag.replace("-", "[-_]")
    value = r"""([^\s"'\\]*)"""
    if _FLOW_LIST.search(config.text):  # a comma or a bracket at a word's end is the list's
        value = r"""((?:[^\s"'\\,\]]|,(?![\s"'-])|\](?=:))*)"""
    pattern = rf"""--{name}(?![\w-])(?:=|[ \t]*+)\\?["']?{value}"""
    return list(re.finditer(pattern, blanked(config.text, _COMMENT)))


def _flag(config: ConfigFile | None, flag: str) -> Setting:
    if not (config and (uses := _uses(config, flag))):
        return Setting(f"--{flag}", None, config.source if config else None)
    return _written_out(config, flag, uses[-1])


def _written_out(config: ConfigFile, flag: str, use: re.Match[str]) -> Setting:
    value = use[1]
    setting = Setting(f"--{flag}", value, config.source, line_at(config.text, use.start()))
    if not value or value.startswith(("-", ",")) or re.search("[$`%]", value):
        raise setting.bad(f"must have its value written out, as --{flag}=VALUE")
    return setting


def _layout(config: ConfigFile | None) -> Layout:
    prefix = _flag(config, "etcd-prefix").path("/registry")
    return Layout(
        (PrefixPolicy(prefix=prefix or "/", policy="copy"),), expiring(prefix, _flag(config, "event-ttl"))
    )


def _with_flag(flag: str, value: str, config: ConfigFile) -> str:
    """Returns the config's text with the flag set. A new flag goes in front of --etcd-servers."""
    text = config.text
    word = f"--{flag}={value}"
    if _flag(config, flag).value:
        for use in reversed(_uses(config, flag)):
            text = f"{text[: use.start(1)]}{value}{text[use.end(1) :]}"
        return text
    if servers := _uses(config, "etcd-servers"):
        at = servers[-1].start()
        lead = re.split("[\r\n]", text[:at])[-1]
        if item := re.fullmatch(r"""\s*- +(["']?)""", lead):
            newline = next((end for end in ("\r\n", "\r") if end in text), "\n")
            return f"{text[:at]}{word}{item[1]}{newline}{lead}{text[at:]}"
        if _FLOW_LIST.search(text) and (item := re.search(r"""[\[,]\s*(["']?)\Z""", text[:at][-500:])):
            return f"{text[:at]}{word}{item[1]}, {item[1]}{text[at:]}"
        if lead.endswith((" ", "\t", '="', "='")) or not lead:
            return f"{text[:at]}{word} {text[at:]}"
    raise BadFile(
        config.source,
        None,
        f"found neither --{flag} nor a place for it beside --etcd-servers",
        advice=f"give the file with kube-apiserver's flags as `config`, with --{flag}={_ON_V2[flag]} in it",
    )


def _to_protobuf(config: ConfigFile) -> str:
    if _flag(config, "storage-media-type").value != JSON:
        return config.text
    return _with_flag("storage-media-type", PROTOBUF, config)


def _overrides(config: ConfigFile) -> tuple[list[str], list[str]]:
    servers = [url for use in _uses(config, "etcd-servers") for url in use[1].split(",")]
    return [use[1] for use in _uses(config, "etcd-servers-overrides")], servers


def check_overrides(read: ReadOverrides, cluster: ClusterView, findings: Findings) -> None:
    """Fails if --etcd-servers-overrides keeps resources in another etcd, whose keys nobody copies to v3."""
    for client, config in findings.attempt_each(_OVERRIDES, Client.config, cluster.clients).items():
        if not config:
            continue
        overrides, servers = read(config)
        if not overrides:
            continue
        members = pick(cluster.members, leader=True).api.v3.members()
        if other := elsewhere(overrides, [*servers, *(url for m in members for url in m.clientURLs)]):
            what = f"etcd-servers-overrides keeps {some(other)}, which is not an address of this cluster"
            what += "; after the cut-over the API server would look for them in that etcd's v3 store"
            advice = "waive this if that data can be lost, as events can, or you move it in the same downtime"
            findings.fail(_OVERRIDES, what, client.name, advice=advice, waivable=True)


def elsewhere(overrides: Iterable[str], members: Iterable[str]) -> list[str]:
    """Returns "RESOURCE in SERVERS" for each override, written like /events#URL;URL, to another etcd."""
    known = set(map(_endpoint, members))
    found = []
    for override in filter(None, ",".join(overrides).split(",")):
        resource, _, urls = override.partition("#")
        servers = {_endpoint(url) for url in urls.split(";") if url}
        if not servers or servers - known:
            others = " and ".join(sorted(servers - known)) or "a server not written out"
            found.append(f"{resource} in {others}")
    return found


def _endpoint(url: str) -> str:
    """Returns the host and port, without any password."""
    return re.sub(r"^\w+://", "", url.strip()).rpartition("@")[2].rstrip("/").lower()


def _endpoints(config: ConfigFile) -> list[Endpoints]:
    tls = TlsPaths(*(_flag(config, f"etcd-{name}file").file() for name in ("ca", "cert", "key")))
    # Repeated uses of the flag add up.
    servers = [_written_out(config, "etcd-servers", use) for use in _uses(config, "etcd-servers")]
    urls = [url for setting in servers for url in setting.urls("https" if tls.ca else "http", 2379)]
    return [Endpoints("--etcd-servers", tuple(urls), tls)]


def api_probes(url: str, reader: TlsPaths) -> list[Probe]:
    """Returns any API server's health endpoint, and a read that it must pass on to etcd."""
    return [Probe(f"{url}/healthz"), Probe(f"{url}/api/v1/namespaces/default", _unless_namespace, reader)]


def _unless_namespace(reply: Reply) -> str | None:
    if reply.status in (401, 403):
        return f"it answers with HTTP {reply.status}, and wants a reader's `ready.cert` and `ready.key`"
    if problem := unless_success(reply):
        return problem
    return None if json_of(reply).get("kind") == "Namespace" else "it is no API server"


def _probes(config: ConfigFile) -> list[Probe]:
    """Asks the secure port, unless the flags open an insecure one. Only old releases have that unasked."""

    def either(flag: str, older: str) -> Setting:
        return _flag(config, flag if _uses(config, flag) else older)

    def probes_at(scheme: str, address: Setting, port: int) -> list[Probe]:
        if ":" in address.text(""):
            address = replace(address, value=f"[{address.value}]")
        return api_probes(address.listening(scheme, port), TlsPaths())

    insecure_port = either("insecure-port", "port")
    insecure = []
    if port := insecure_port.port(8080):
        insecure = probes_at("http", either("insecure-bind-address", "address"), port)
    if insecure and insecure_port.value:
        return insecure
    secure_port = _flag(config, "secure-port").port(6443)
    if not secure_port:
        return insecure
    secure = probes_at("https", either("bind-address", "public-address-override"), secure_port)
    if not insecure:
        return secure
    return [replace(own, without_login=other.url) for own, other in zip(secure, insecure, strict=True)]


PROFILE = Profile(
    layout=_layout,
    keeps_resource_versions=True,
    services=(("kube-apiserver",),),
    config_paths=(
        "/etc/kubernetes/apiserver",
        "/etc/default/kube-apiserver",
        "/etc/systemd/system/kube-apiserver.service",
    ),
    config_in_manifest=True,
    to_v3=partial(_with_flag, "storage-backend", "etcd3"),
    to_json=partial(_with_flag, "storage-media-type", JSON),
    to_protobuf=_to_protobuf,
    check=partial(check_overrides, _overrides),
    endpoints=_endpoints,
    probes=_probes,
)
