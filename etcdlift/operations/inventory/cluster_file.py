"""Makes a cluster file from an inventory's groups and variables. Only the variables named here are read."""

import difflib
import io
import os
import re
import shlex
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from etcdlift.base import BadFile
from etcdlift.operations.inventory.reader import Inventory
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.formats.spelling import is_true

Groups = dict[tuple[str, str], tuple[str, ...]]  # by the cluster file's section and key

_ETCD_GROUPS: Groups = {("etcd", "hosts"): ("etcd", "etcd_cluster"), ("etcd", "new_hosts"): ("new_etcd",)}
# As openshift-ansible, kubespray and autobase name them. The first profile that has a host is taken.
_PROFILE_GROUPS: dict[str, Groups] = {
    "openshift": {("masters", "hosts"): ("masters",), ("nodes", "hosts"): ("nodes",)},
    "kubernetes": {("masters", "hosts"): ("kube_control_plane", "kube-master", "kube_master")},
    "patroni": {("clients", "hosts"): ("postgres_cluster", "master", "replica")},
}
# Where both spellings are set, Ansible's SSH connection takes the first.
_SSH: dict[str, tuple[str, ...]] = {
    "user": ("ansible_ssh_user", "ansible_user"),
    "port": ("ansible_ssh_port", "ansible_port"),
    "identity_file": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
    "sudo": ("ansible_become", "ansible_sudo"),
}
_CONTAINERIZED = ("openshift_is_containerized", "containerized")
_SSH_ARGUMENTS = ("ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_ssh_args")
_PASSWORDS = {
    "ETCDLIFT_SSH_PASSWORD": ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password"),
    "ETCDLIFT_SUDO_PASSWORD": ("ansible_become_password", "ansible_become_pass", "ansible_sudo_pass"),
}
_JUMP = re.compile(
    r"(?:^|\s)(?:-J\s*|-o\s*ProxyJump[=\s])(\S+)|ProxyCommand[=\s]ssh(?: -q| -W \[?%h\]?:%p)* ([^\s-]\S*)"
    r"(?: -q| -W \[?%h\]?:%p)*(?:$| -o)",
    re.IGNORECASE,
)


class ClusterFile:
    """The cluster file for an inventory. `notes` tells the operator what was not taken over."""

    def __init__(self, inventory: Inventory, source: str, name: str, profile: str | None) -> None:
        self._inventory = inventory
        self._source = source
        self.notes = [f"Ansible warns: {warning}" for warning in inventory.warnings]
        likely = _likely_profile(inventory)
        groups = _ETCD_GROUPS | _PROFILE_GROUPS.get(likely, {})
        entries = {
            place: [self._entry(host, place[0]) for host in _hosts(inventory, names)]
            for place, names in groups.items()
        }
        self._document: dict[str, Any] = {"name": name, "profile": profile or likely}
        if shared := _take_shared_ssh([entry for group in entries.values() for entry in group]):
            self._document["ssh"] = shared
        for (section, key), found in entries.items():
            if hosts := [entry if len(entry) > 1 else entry["name"] for entry in found]:
                self._document.setdefault(section, {})[key] = hosts
        if not entries["etcd", "hosts"]:
            unread = inventory.groups.keys() - {name for names in groups.values() for name in names}
            for close in difflib.get_close_matches("etcd", unread, n=1):
                self._note(f"the group {close} is not read: did you mean etcd?")
        self.spec = self._validated()

    @property
    def text(self) -> str:
        return as_yaml(self._document)

    def _entry(self, host: str, section: str) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": host}
        if (address := self._variable(host, "ansible_ssh_host", "ansible_host")) not in (None, host):
            entry["address"] = address
        if section == "nodes" and (given := self._variable(host, *_CONTAINERIZED)):
            entry["containerized"] = is_true(given)
        ssh: dict[str, Any] = {}
        for key, names in _SSH.items():
            if value := self._variable(host, *names):
                ssh[key] = _typed(key, value)
        if jump := self._jump(host):
            ssh["jump"] = jump
        variables = self._inventory.variables.get(host, {})
        for substitute, names in _PASSWORDS.items():
            for name in variables.keys() & names:
                self._note(f"{name} is not written out: set {substitute}, or use an SSH credentials block")
        for name in variables:
            if name != name.lower() and name.lower().startswith("ansible_"):
                self._note(f"{name} is not read, by Ansible either: did you mean {name.lower()}?")
        for name, usual in (("ansible_connection", "ssh"), ("ansible_become_method", "sudo")):
            if variables.get(name, usual) not in (usual, "smart", "paramiko"):
                self._note(f"{name} is not carried over: etcdlift always uses {usual}")
        return entry | {"ssh": ssh}

    def _variable(self, host: str, *names: str) -> str | None:
        variables = self._inventory.variables.get(host, {})
        for name in names:
            if (value := variables.get(name)) not in (None, ""):
                if isinstance(value, dict | list) or "{{" in str(value):
                    cause = f"{name} of {host} is a template, encrypted or a collection: write its value out"
                    raise BadFile(self._source, None, cause)
                text = re.sub(r"\s+[#;].*", "", str(value)).strip()  # [x:vars] leaves a comment in the value
                if re.search(r"\s\w+=", text):
                    cause = f"{name} of {host} runs on into another variable: give each a line of its own"
                    raise BadFile(self._source, None, cause)
                return text
        return None

    def _jump(self, host: str) -> str | None:
        variables = self._inventory.variables.get(host, {})
        given = " ".join(str(variables.get(name) or "") for name in _SSH_ARGUMENTS)
        try:
            found = _JUMP.search(" ".join(shlex.split(given)))
        except ValueError:
            found = None
        if found and "{{" not in given:
            return found[1] or found[2]
        if given.strip():
            self._note("extra SSH arguments are not carried over: put those that are needed in ssh_config")
        return None

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _validated(self) -> ClusterSpec:
        try:
            return ClusterSpec.model_validate(self._document)
        except ValidationError as failure:
            error = failure.errors()[0]
            where = ".".join(str(step) for step in error["loc"])
            shown = re.sub(r"(?s)^.*@", "...@", str(error["input"]))  # an address may come with a password
            cause = f"{shown[:80]!r} cannot be the cluster file's {where}: {error['msg']}"
            raise BadFile(self._source, None, cause.replace("Value error, ", "")) from None


def as_yaml(document: dict[str, Any]) -> str:
    yaml = YAML()
    text = io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return text.getvalue()


def _hosts(inventory: Inventory, groups: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(host for group in groups for host in inventory.hosts(group)))


def _likely_profile(inventory: Inventory) -> str:
    for profile, groups in _PROFILE_GROUPS.items():
        # Many kinds of inventory have a group `master`, so that one is no sign.
        if any(inventory.hosts(name) for names in groups.values() for name in names if name != "master"):
            return profile
    return "generic"


def _typed(key: str, value: str) -> object:
    if key == "sudo":
        return is_true(value)
    if key == "port" and value.isdecimal():
        return int(value)
    if key == "identity_file" and not value.startswith("~"):
        return os.path.abspath(value)  # Ansible reads it from the working directory
    return value


def _take_shared_ssh(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Moves out of the entries the settings that all of them have."""
    first = entries[0]["ssh"] if entries else {}
    shared = {key: value for key, value in first.items() if all(e["ssh"].get(key) == value for e in entries)}
    for entry in entries:
        if own := {key: value for key, value in entry.pop("ssh").items() if key not in shared}:
            entry["ssh"] = own
    return shared
