"""Vault with etcd storage, configured in HCL or JSON."""

import re

from etcdlift.base import BadFile
from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths, json_of, unless_success
from etcdlift.cluster.client import ConfigFile, Layout
from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles._config import Setting, blanked
from etcdlift.hosts.web import Reply
from etcdlift.spec.formats.spelling import is_true
from etcdlift.spec.formats.text_file import check_size, line_at
from etcdlift.spec.migration import PrefixPolicy

_STRING = r'"(?:[^"\\\r\n]|\\.)*+"?+'
_COMMENT = re.compile(rf"(?P<kept>{_STRING})|(?:#|//)[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_BLOCK = re.compile(
    r'\b(?:ha_)?(?:storage|backend)"?[\s:=\[{]*+"?etcd"?[\s:=\[]*+\{' + rf'((?:{_STRING}|[^"{{}}])*+)\}}'
)
_FLAT = rf'(?:{_STRING}|[^"{{}}])'
_LISTENER = re.compile(r'\blistener"?[\s:=\[{]*+"?tcp"?[\s:=\[]*+\{' + rf"((?:{_FLAT}|\{{{_FLAT}*+\}})*+)\}}")
_FIELD = re.compile(rf'(?<!\w)"?(\w++)"?\s*+[:=]\s*+({_STRING}|[\w.]+)')


def _blocks(config: ConfigFile) -> list[tuple[re.Match[str], dict[str, re.Match[str]]]]:
    """Returns each etcd block (group 1 is its body) and its fields (group 2 is the value)."""
    check_size(len(config.text), config.source)
    code = blanked(config.text, _COMMENT)
    blocks = [(b, {f[1]: f for f in _FIELD.finditer(code, *b.span(1))}) for b in _BLOCK.finditer(code)]
    if not blocks:
        advice = "give the file that configures Vault's storage as `config` in the cluster file"
        raise BadFile(config.source, None, 'there is no complete `storage "etcd"` block', advice=advice)
    return blocks


def _setting(config: ConfigFile, fields: dict[str, re.Match[str]], name: str) -> Setting:
    if field := fields.get(name):
        return Setting(name, field[2].strip('"'), config.source, line_at(config.text, field.start()))
    return Setting(name, None, config.source)


def _path(config: ConfigFile, fields: dict[str, re.Match[str]]) -> str:
    return _setting(config, fields, "path").path("/" if "path" in fields else "/vault")


def _layout(config: ConfigFile | None) -> Layout:
    paths = {_path(config, fields) for _, fields in _blocks(config)} if config else {"/vault"}
    return Layout(
        tuple(PrefixPolicy(prefix=p or "/", policy="transform", transform="vault") for p in sorted(paths))
    )


def _to_v3(config: ConfigFile) -> str:
    text = config.text
    for block, fields in reversed(_blocks(config)):
        if api := fields.get("etcd_api"):
            if api[2].strip('"') not in ("3", "v3", "etcd3"):
                text = f'{text[: api.start(2)]}"v3"{text[api.end(2) :]}'
            continue
        in_json = ":" in text[block.start() : block.start(1)]
        entry = '"etcd_api": "v3"' if in_json else 'etcd_api = "v3"'
        if in_json and fields:
            entry += ","
        at = block.start(1)
        if line := re.match(r"[ \t]*+(\r\n|\n|\r)\s*?([ \t]*+)(?!\s)", block[1]):
            at += line.start(1)
            entry = line[1] + line[2] + entry
        else:
            entry = f" {entry} "
        text = text[:at] + entry + text[at:]
    return text


def _endpoints(config: ConfigFile) -> list[Endpoints]:
    groups = []
    for _, fields in _blocks(config):
        files = [_setting(config, fields, f"tls_{name}_file").file() for name in ("ca", "cert", "key")]
        urls = _setting(config, fields, "address").urls("http", 2379)
        groups.append(Endpoints("etcd `address`", urls, TlsPaths(*files)))
    return groups


def _probes(config: ConfigFile) -> list[Probe]:
    code = blanked(config.text, _COMMENT)
    if not (listener := _LISTENER.search(code)):
        return []
    fields = {field[1]: field for field in _FIELD.finditer(code, *listener.span(1))}
    scheme = "http" if is_true(_setting(config, fields, "tls_disable").text("")) else "https"
    return [Probe(f"{_setting(config, fields, 'address').listening(scheme, 8200)}/v1/sys/health", _objection)]


def _objection(reply: Reply) -> str | None:
    """Goes by the body, since a healthy standby answers with an error's status."""
    health = json_of(reply)
    if "sealed" not in health:
        return unless_success(reply) or "it is no Vault"
    if not health.get("initialized"):
        return "Vault finds none of its data: do not initialize it"
    return "Vault is sealed: unseal it" if health["sealed"] else None


PROFILE = Profile(
    layout=_layout,
    services=(("vault",),),
    config_paths=("/etc/vault.d/vault.hcl", "/etc/vault/config.hcl", "/etc/vault/vault.hcl"),
    to_v3=_to_v3,
    endpoints=_endpoints,
    probes=_probes,
    advice="Vault starts sealed: unseal each server once it has been started again. The run waits for that.",
)
