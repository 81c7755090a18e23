"""Has ansible-inventory read an inventory, so that ranges and variables mean what they mean to Ansible."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etcdlift.base import BadFile, Refused
from etcdlift.operations.inventory.prepare import check_variable_files, prepare_ini, prepare_yaml
from etcdlift.spec.formats.text_file import read_text
from etcdlift.spec.formats.yaml_text import looks_like_yaml

_TIMEOUT = 120
_ERROR = re.compile(
    r"(?:Failed to parse .*plugin:|\[ERROR\]:|ERROR!) *"
    r"(?P<cause>.*?(?:Section (?P<section>\S+).*)?)(?:, got: ?(?P<got>.*))?$",
    re.MULTILINE,
)
_WARNING = re.compile(r"""^\[WARNING\]: *([^'"=\n]+)""", re.MULTILINE)
_SEE_WHY = "correct what `ansible-inventory -i FILE --list` complains of"


@dataclass(frozen=True)
class Inventory:
    groups: dict[str, dict[str, list[str]]]  # each with its own hosts and children
    variables: dict[str, dict[str, Any]]  # by host
    warnings: Sequence[str] = ()  # Ansible's own

    def hosts(self, group: str) -> list[str]:
        """Returns the group's hosts, with those of its children."""
        names = [group]
        for name in names:
            names += [child for child in self.groups.get(name, {}).get("children", []) if child not in names]
        hosts = (host for name in names for host in self.groups.get(name, {}).get("hosts", []))
        return list(dict.fromkeys(hosts))


def read_inventory(path: Path) -> Inventory:
    """Returns an inventory's groups and variables, as Ansible reads them."""
    source = str(path)
    text = read_text(path)
    if text.startswith(("#!", "$ANSIBLE_VAULT")):
        advice = "save it with `ansible-inventory -i FILE --list --yaml`, and give that file"
        raise BadFile(source, 1, "scripts and encrypted inventories are not read", advice=advice)
    plugin = "yaml" if looks_like_yaml(text) else "ini"
    prepare = prepare_yaml if plugin == "yaml" else prepare_ini
    check_variable_files(path.absolute().parent)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"inventory.{plugin}")
        copy.write_text(prepare(text, source), encoding="utf-8")
        listing, warnings = _list(copy, plugin, path)
    variables = listing.pop("_meta")["hostvars"]
    if not any(group.get("hosts") for group in listing.values()):
        advice = "give an inventory with an `etcd` or a `masters` group"
        raise BadFile(source, None, "it lists no hosts", advice=advice)
    return Inventory(listing, variables, warnings)


def _list(copy: Path, plugin: str, original: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns Ansible's listing and its warnings. Those are cut where they begin to quote."""
    if not importlib.util.find_spec("ansible"):
        raise Refused("reading an inventory needs ansible-core", advice="pip install 'etcdlift[inventory]'")
    # The playbook folder is where Ansible looks for group_vars and host_vars.
    command = [sys.executable, "-P", "-W", "ignore", "-m", "ansible.cli.inventory", "--list"]
    command += ["-i", str(copy), "--playbook-dir", str(original.absolute().parent)]
    settings = {"INVENTORY_ENABLED": plugin, "INVENTORY_UNPARSED_FAILED": "true", "INVENTORY_EXPORT": "false"}
    settings |= {"HOME": str(copy.parent), "NOCOLOR": "true", "VERBOSITY": "0"}
    environment = os.environ | {f"ANSIBLE_{name}": value for name, value in settings.items()}
    if sys.platform == "linux":
        environment["LC_ALL"] = "C.UTF-8"  # Ansible refuses to run under any other encoding
    try:
        done = subprocess.run(command, input=b"", capture_output=True, env=environment, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        cause = f"Ansible did not read it within {_TIMEOUT} s"
        advice = "give an inventory with only this cluster's hosts, or write the cluster file yourself"
        raise BadFile(str(original), None, cause, advice=advice) from None
    if done.returncode:
        raise _failure(done, copy, str(original))
    listing: dict[str, Any] = json.loads(done.stdout, object_hook=lambda o: o.get("__ansible_unsafe", o))
    said = done.stderr.decode(errors="replace").replace(str(copy), str(original))
    return listing, list(dict.fromkeys(map(str.strip, _WARNING.findall(said))))


def _failure(done: subprocess.CompletedProcess[bytes], copy: Path, source: str) -> BadFile:
    """Returns Ansible's error without the text that it quotes, which may hold passwords."""
    found = _ERROR.search(done.stderr.decode(errors="replace"))
    cause = found["cause"].replace(str(copy), source) if found else f"exit status {done.returncode}"
    cause = re.sub(r"""(alias|tag|handle|character|entry:|base \d+:|float:) ['"].*""", r"\1", cause)
    cause = cause.rstrip(":")
    # Ansible names no line of an INI file, so this looks for the only one that has what it quotes.
    quoted = (found["got"] or found["section"]) if found else None
    lines = enumerate(copy.read_text(encoding="utf-8").split("\n"), 1)
    matching = [number for number, line in lines if quoted and quoted in (line, *line.split())]
    if len(matching) == 1:
        return BadFile(source, matching[0], cause.removeprefix("Failed to parse inventory: "))
    advice = "set ANSIBLE_VAULT_PASSWORD_FILE" if "vault" in cause.lower() else _SEE_WHY
    cause = f"Ansible cannot read it, or its group_vars and host_vars: {cause}"
    return BadFile(source, None, cause, advice=advice)
