"""Reads and rewrites Patroni's config: its keys, its etcd, and the REST API that says if it is ready."""

import json
from typing import Any

from etcdlift.base import BadFile, printable
from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths, json_of, unless_success
from etcdlift.cluster.client import ConfigFile, Layout
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.hosts.web import Reply
from etcdlift.spec.formats.yaml_edit import rename_key
from etcdlift.spec.migration import PrefixPolicy


def layout(config: ConfigFile | None) -> Layout:
    """Skips the leader and member keys, which each member writes again under its own lease."""
    settings = YamlConfig(config)
    namespace = settings.get("namespace").path("/service")
    path = settings.get("scope").path("")
    own = namespace or path  # at the root, other keys are not Patroni's
    scope = own + "/*" * max(1, path.count("/")) if namespace else own
    if settings.get("citus").value:
        scope += "/*"  # the Citus group
    skipped = [PrefixPolicy(prefix=f"{scope}/{name}", policy="skip") for name in ("leader", "members")]
    copied = PrefixPolicy(prefix=own or "/", policy="copy")
    return Layout((copied, *skipped), own=namespace + path if path else None)


def to_v3(config: ConfigFile) -> str:
    settings = YamlConfig(config)
    if not (config.is_part or settings.get("etcd").value or settings.get("etcd3").value):
        advice = "move Patroni's etcd settings from its environment into this file"
        raise BadFile(config.source, None, "there is neither an `etcd` nor an `etcd3` section", advice=advice)
    return rename_key(config.text, config.source, ("etcd",), "etcd3")


def merge(parts: list[ConfigFile]) -> str:
    """Returns, as JSON, the settings that Patroni gets from the files of a config directory."""
    merged: dict[str, Any] = {}
    for part in parts:
        merged = _overlaid(merged, YamlConfig(part).get().value)
    return json.dumps(merged, ensure_ascii=False)


def _overlaid(earlier: Any, later: Any) -> Any:
    """Mappings are merged key by key, a null removes its key, and any other value replaces the earlier."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    merged = earlier | {name: _overlaid(earlier.get(name), value) for name, value in later.items()}
    return {name: value for name, value in merged.items() if value is not None}


def endpoints(config: ConfigFile) -> list[Endpoints]:
    settings = YamlConfig(config)
    section = "etcd" if settings.get("etcd").value else "etcd3"
    choices = [settings.get(section, name) for name in ("proxy", "url", "hosts", "host")]  # Patroni's order
    given = next((setting for setting in choices if setting.value), choices[2])
    scheme = settings.get(section, "protocol").text("http")
    urls = given.urls(scheme, settings.get(section, "port").port(2379))
    ca, cert, key = (settings.get(section, name).file() for name in ("cacert", "cert", "key"))
    return [Endpoints(given.name, urls, TlsPaths(ca, cert, key or cert), gateway=True)]


def probes(config: ConfigFile) -> list[Probe]:
    """Returns the request by which Patroni's REST API says whether it is ready."""
    settings = YamlConfig(config)
    if not (address := settings.get("restapi", "listen")).value:
        return []
    url = address.listening("https" if settings.get("restapi", "certfile").value else "http", 8008)
    tls = TlsPaths()
    if settings.get("restapi", "verify_client").value == "required":
        section = "ctl" if settings.get("ctl", "certfile").value else "restapi"
        cert, key = (settings.get(section, name).file() for name in ("certfile", "keyfile"))
        tls = TlsPaths(None, cert, key or cert)
    return [Probe(f"{url}/patroni", _objection, tls)]


def _objection(reply: Reply) -> str | None:
    member = json_of(reply)
    if "state" not in member:
        return unless_success(reply) or "it is no Patroni"
    if member["state"] != "running":
        return f"PostgreSQL's state is {printable(member['state'])[:40]}"
    return "Patroni has not reached etcd" if member.get("dcs_last_seen") == 0 else None
