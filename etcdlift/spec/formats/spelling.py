"""One setting has three spellings: a flag, a variable and a YAML key. The flag's name is the common one."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from etcdlift.base import BadFile
from etcdlift.spec.formats.yaml_text import Node, parse_tree

_TLS_FILES = ("cert-file", "key-file", "ca-file", "trusted-ca-file", "client-cert-file", "client-key-file")
_TLS = (*_TLS_FILES, "client-cert-auth", "auto-tls")
_CLIENT = "client-transport-security"
_PEER = "peer-transport-security"
_YAML_PATHS: dict[str, tuple[str, ...]] = {
    **{key: (_CLIENT, key) for key in _TLS},
    **{f"peer-{key}": (_PEER, key) for key in _TLS},
    "client-cert-allowed-hostname": (_CLIENT, "allowed-hostname"),
    "peer-cert-allowed-hostname": (_PEER, "allowed-hostname"),
    "peer-cert-allowed-cn": (_PEER, "allowed-cn"),
    "peer-skip-client-san-verification": (_PEER, "skip-client-san-verification"),
    "socket-reuse-address": ("socket-options", "reuse-address"),
    "socket-reuse-port": ("socket-options", "reuse-port"),
    "experimental-snapshot-catchup-entries": ("experimental-snapshot-catch-up-entries",),
}
_YAML_FLAGS = {path: flag for flag, path in _YAML_PATHS.items()}


def variable_name(flag: str) -> str:
    return "ETCD_" + flag.upper().replace("-", "_")


def flag_name(variable: str) -> str | None:
    """Returns the flag that the variable sets, or None if etcd does not read it."""
    flag = variable.removeprefix("ETCD_").lower().replace("_", "-")
    return flag if flag and variable_name(flag) == variable else None


def split_pairs(words: Iterable[str]) -> dict[str, str]:
    """Returns the values of `name=value` words by name. A word with no = has an empty value."""
    parts = (word.partition("=") for word in words if word)
    return {name: value for name, _, value in parts}


def effective_settings(variables: Mapping[str, str], flags: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that etcd takes from both: a flag wins, and an empty value sets nothing."""
    return from_variables(variables) | {flag: value for flag, value in flags.items() if value}


def from_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings by flag name, without empty variables, which etcd ignores."""
    return {flag: value for name, value in variables.items() if value and (flag := flag_name(name))}


def from_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """Returns the settings by flag name. A word after a flag is its value, and a flag alone is true."""
    settings: dict[str, str] = {}
    waiting = None
    for word in arguments:
        if word.startswith("-") and not word[1:2].isdigit():
            flag, sign, value = word.lstrip("-").partition("=")
            settings[flag.lower()] = value if sign else "true"
            waiting = None if sign else flag.lower()
        elif waiting:
            settings[waiting] = word
            waiting = None
    settings.pop("", None)
    return settings


def argument_changes(
    arguments: Sequence[str], wanted: Mapping[str, str], renamed: Mapping[str, str]
) -> tuple[dict[int, str | None], list[str]]:
    """Returns the words to replace or remove, by position, and those to add, for the flags to be `wanted`."""
    present = from_arguments(arguments)
    missing = {flag: value for flag, value in wanted.items() if present.get(flag) != value}
    changed: dict[int, str | None] = {}
    flag = ""
    for at, word in enumerate(arguments):
        is_flag = bool(named := from_arguments([word]))
        flag = next(iter(named), flag)
        if flag and present[flag] != wanted.get(flag):
            successor = renamed.get(flag, flag)
            in_place = is_flag and successor in missing
            changed[at] = f"--{successor}={missing.pop(successor)}" if in_place else None
    return changed, [f"--{flag}={value}" for flag, value in missing.items()]


def yaml_path(flag: str) -> tuple[str, ...]:
    """Returns the keys that lead to the setting in a YAML config."""
    return _YAML_PATHS.get(flag, (flag,))


def yaml_nodes(text: str, source: str) -> dict[str, Node]:
    """Returns each setting's node by flag name. Like etcd, ignores a TLS key outside its section."""
    root = parse_tree(text, source)
    if not isinstance(root.value, dict):
        raise BadFile(source, root.line, "expected etcd settings, as lines of the form `key: value`")
    found = {}
    for name, (_, node) in root.entries().items():
        if isinstance(node.value, dict):
            for key, (_, inner) in node.entries().items():
                if flag := _YAML_FLAGS.get((name, key)):
                    found[flag] = inner
        elif name not in _YAML_PATHS:
            found[_YAML_FLAGS.get((name,), name)] = node
    return found


def from_yaml(text: str, source: str) -> dict[str, str]:
    """Returns a YAML config's settings by flag name, each as the text that its flag would take."""
    settings = {flag: _as_text(node.value, node.text) for flag, node in yaml_nodes(text, source).items()}
    return {flag: value for flag, value in settings.items() if value}


def _as_text(value: object, written: str = "") -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    if isinstance(value, bool):
        return json.dumps(value)
    return "" if value is None else written or str(value)


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "t", "true", "yes", "on", "y")


def with_logins(urls: str, replacement: str) -> str:
    """Returns the text with the `user:password@` of each URL in it replaced."""
    return re.sub(r"(?<=://)(?:(?!://).)*@", replacement, urls)
