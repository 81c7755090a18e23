"""The etcd addresses in Patroni's YAML and in its variables: reading them, and replacing some.

Each address keeps its spelling, with any login in it. Only its host and its port change.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from etcdlift.cluster import Client, FileEdit
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles._config import YamlConfig
from etcdlift.etcd.urls import port_of
from etcdlift.hosts import files
from etcdlift.spec.formats.yaml_edit import remove_key, set_values

Redirect = Callable[[str], str]  # given a URL, returns the one to use in its place
Settings = Mapping[str, Any]  # of one section, `etcd` or `etcd3`
Variables = Mapping[tuple[str, str], str]  # by section and setting

SECTIONS = ("etcd", "etcd3")
_PLACES = ("proxy", "url", "hosts", "host")  # Patroni takes the first that is set
_NAMES = (*_PLACES, "port", "protocol", "srv")
_VARIABLE = "PATRONI_(ETCD3?)_(PROXY|URL|HOSTS|HOST|PORT|PROTOCOL|SRV)="
_ADDRESS = re.compile(
    r"""(?P<before>(?:(?P<scheme>\w+)://)?(?:[^\s,'"/]+@)?)"""
    r"(?P<host>\[[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*\]|[\w.-]+)(?::(?P<port>\d+))?"
    r"""(?P<after>/[^\s,'"\]]*)?"""
)
# A whole assignment in quotes, as a unit has it, or else a value that is quoted or has no space.
_ASSIGNMENT = re.compile(
    rf"""#[^\r\n]*|^[ \t]*;[^\r\n]*|(?P<quote>["'])?\b{_VARIABLE}"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote))[^\r\n])*|(?:"[^"]*"|'[^']*'|,[ \t]+|[^\s;])*))""",
    re.MULTILINE,
)


def urls_of(settings: Settings) -> list[str]:
    """Returns the URLs that Patroni starts with. There are none if it finds them in the DNS."""
    name = next((name for name in _PLACES if settings.get(name)), None)
    if not name or settings.get("srv"):
        return []
    return [_url(found, name, settings) for found in _ADDRESS.finditer(_text(settings[name]))]


def redirected(settings: Settings, redirect: Redirect) -> dict[str, Any]:
    """Returns the settings that change, with their new values."""
    changed: dict[str, Any] = {}
    for name in filter(settings.get, _PLACES):
        value = settings[name]
        if isinstance(value, list):
            new: Any = [_redirected_text(str(item), name, settings, redirect) for item in value]
        else:
            new = _redirected_text(str(value), name, settings, redirect)
        if _text(new) != _text(value):
            changed[name] = new
    if settings.get("port") and [name for name in _PLACES if settings.get(name)] == ["host"]:
        # Beside `host`, `port` counts even if that has a port of its own.
        port = next((port_of(redirect(url)) for url in urls_of(settings)), None)
        if port and str(port) != _port(settings):
            changed["port"] = port
    return changed


def variables_in(text: str) -> dict[tuple[str, str], str]:
    """Returns the last value that a unit, a script or an environment file gives each variable."""
    return {_key(found): found["value"] for found in _ASSIGNMENT.finditer(text) if found["value"] is not None}


def with_variables(text: str, old: Variables, new: Variables) -> str:
    """Returns the text with the `new` values in each assignment that has the `old` one."""

    def replace(found: re.Match[str]) -> str:
        if found["value"] is None or _key(found) not in new or found["value"] != old[_key(found)]:
            return found[0]
        return found[0].removesuffix(found["value"]) + new[_key(found)]

    return _ASSIGNMENT.sub(replace, text)


def with_addresses_of(now: ConfigFile, then: ConfigFile) -> str:
    """Returns the config of `then`, which names v2, with the addresses that `now` has for v3."""
    text = then.text
    present = {name: YamlConfig(now).get("etcd3", name).value for name in (*_PLACES, "port")}
    if not any(present.get(name) for name in _PLACES):
        return text
    text = set_values(text, then.source, {("etcd", name): value for name, value in present.items() if value})
    for name in (name for name, value in present.items() if not value):
        text = remove_key(text, then.source, ("etcd", name))
    return text


class PatroniFiles:
    """The files from which one Patroni will take its etcd addresses at its next start."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._config = YamlConfig(client.config())
        paths = [path for service in client.services for path in service.environment_files()]
        found = files.read_files(client.host, paths) if paths else {}
        self._env_texts = {path: files.read_text(client.host, path) for path in paths if path in found}
        if path := client.spec.env_file:
            self._env_texts[path] = files.read_text(client.host, path)
        self._variables: dict[tuple[str, str], str] = {}
        for text in self._env_texts.values():
            self._variables |= variables_in(text)
        self._running = _running_variables(client)

    @property
    def can_be_paused(self) -> bool:
        """The pause is written through the API that the YAML names, so that must be the one in use."""
        on_v2 = any(section == "etcd" for section, _ in {**self._variables, **self._running})
        return not on_v2 or bool(self._config.get("etcd").value)

    def urls(self, redirect: Redirect = str, *, running: bool = False) -> list[list[str]]:
        """Returns each section's URLs once the files are edited. With `running`, the process's variables win.

        A variable that no known file sets cannot be edited, and so stays as the process has it.
        """
        groups = []
        for section in SECTIONS:
            fixed = {
                name: value
                for (own, name), value in self._running.items()
                if own == section and (running or (own, name) not in self._variables)
            }
            settings = self._settings(section) | fixed
            if settings:
                groups.append(urls_of(settings | redirected(settings, redirect) | fixed))
        return groups

    def edits(self, redirect: Redirect) -> list[FileEdit]:
        client = self._client
        changed = {
            (section, name): value
            for section in SECTIONS
            for name, value in redirected(self._settings(section), redirect).items()
        }
        in_variables = {key: str(value) for key, value in changed.items() if key in self._variables}
        texts = {
            path: (text, with_variables(text, self._variables, in_variables))
            for path, text in self._env_texts.items()
        }
        in_yaml = {key: value for key, value in changed.items() if key not in self._variables}
        for path in reversed(client.config_parts or [str(client.config_path)]):  # the last one counts
            part = client.config_part(path)
            here = {key: in_yaml.pop(key) for key in list(in_yaml) if YamlConfig(part).get(*key).value}
            texts[path] = (part.text, _with_values(part, here))
        return [FileEdit(client.host, path, old, new) for path, (old, new) in texts.items() if new != old]

    def _settings(self, section: str) -> dict[str, Any]:
        given = {name: self._config.get(section, name).value for name in _NAMES}
        given |= {name: value for (own, name), value in self._variables.items() if own == section}
        return {name: value for name, value in given.items() if value}


def _with_values(part: ConfigFile, values: Mapping[tuple[str, str], Any]) -> str:
    return set_values(part.text, part.source, {tuple(key): value for key, value in values.items()})


def _running_variables(client: Client) -> dict[tuple[str, str], str]:
    variables = {}
    for pid in filter(None, (service.pid() for service in client.services)):
        script = f"grep -zE '^{_VARIABLE}' /proc/{pid}/environ; test $? -le 1"
        printed = client.host.run(script, "read Patroni's etcd addresses").text
        for section, name, value in re.findall(f"{_VARIABLE}([^\0]+)", printed):
            variables[section.lower(), name.lower()] = value
    return variables


def _key(found: re.Match[str]) -> tuple[str, str]:
    return found[2].lower(), found[3].lower()


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _port(settings: Settings) -> str:
    return str(settings.get("port") or 2379).strip("\"'").removesuffix(".0")


def _url(found: re.Match[str], name: str, settings: Settings) -> str:
    if name in ("proxy", "url"):
        return f"{found['scheme'] or 'http'}://{found['host']}:{found['port'] or 2379}"
    scheme = found["scheme"] or str(settings.get("protocol") or "http").strip("\"'")
    port = _port(settings) if name == "host" and settings.get("port") else found["port"] or _port(settings)
    return f"{scheme}://{found['host']}:{port}"


def _redirected_text(text: str, name: str, settings: Settings, redirect: Redirect) -> str:
    def replace(found: re.Match[str]) -> str:
        old = _url(found, name, settings)
        new = redirect(old)
        scheme, _, address = new.partition("://")
        if new == old or not old.startswith(f"{scheme}://"):  # another scheme needs other TLS settings
            return found[0]
        port_is_elsewhere = port_of(new) == port_of(old) or (name == "host" and settings.get("port"))
        if port_is_elsewhere and not found["port"]:
            address = address.rpartition(":")[0]
        return f"{found['before']}{address}{found['after'] or ''}"

    return _ADDRESS.sub(replace, text)
