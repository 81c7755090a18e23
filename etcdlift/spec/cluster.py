"""The cluster file as a whole."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

import pyrage
from pydantic import AfterValidator, Field, field_validator, model_validator

from etcdlift.spec import hosts
from etcdlift.spec.base import Duration, Section
from etcdlift.spec.binaries import BinarySource
from etcdlift.spec.health import HealthPolicy
from etcdlift.spec.hooks import Hooks
from etcdlift.spec.migration import MigrationSpec, Prefix
from etcdlift.spec.registry import Registry
from etcdlift.spec.schedules import Schedules

PROFILE_NAMES = ("coredns", "flannel", "generic", "kubernetes", "openshift", "patroni", "vault")
PROFILES = Registry("profile", PROFILE_NAMES)
ProfileName = Annotated[str, AfterValidator(PROFILES.validate)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]*$", max_length=63)]


class ApplicationSpec(hosts.ClientGroup):
    """One of several applications that share the cluster."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)
    """The application's name in plans and reports."""
    profile: ProfileName = "generic"
    """What kind of application it is."""
    prefixes: list[Prefix] = Field(default_factory=list)
    """The v2 paths of its keys, which decide its wave. By default the profile finds them."""

    @model_validator(mode="after")
    def _prefixes_are_known(self) -> Self:
        if self.profile == "generic" and not self.prefixes:
            raise ValueError("give its `prefixes`, since the profile 'generic' does not know them")
        return self


def _recipient(text: str) -> str:
    """Returns an age public key as age writes it. No error quotes the text, which may be a private key."""
    if "AGE-SECRET-KEY" in text.upper():
        raise ValueError("this is a private key: take it out, and give what `age-keygen -y FILE` prints")
    try:
        return str(pyrage.x25519.Recipient.from_str(text.strip()))
    except pyrage.RecipientError:
        raise ValueError(
            "this is not an age public key, or it has a typing error: "
            "give the 62 characters from age1 on that `age-keygen -y FILE` prints"
        ) from None


class BackupSpec(Section):
    """Backups and their retention."""

    url: str | None = None
    """A folder on the control machine or an fsspec URL. By default `backups` in the state directory."""
    store: str | None = None
    """The name of a saved backup store block, in place of `url`."""
    keep: int | None = Field(default=None, ge=1)
    """After a new backup, delete all but this many."""
    max_age: Duration | None = None
    """After a new backup, delete those older than this."""
    recipients: list[Annotated[str, AfterValidator(_recipient)]] = Field(default_factory=list)
    """age public keys (`age1...`). Backups are encrypted so that the identity of any one opens them."""
    unencrypted: bool = False
    """Whether backups may go to a store that is no local folder although there are no `recipients`."""


class ClusterSpec(Section):
    """One etcd cluster and the hosts that use it. It holds no secret."""

    format: Literal[1, 2] = 2
    """The version of this file format. Format 2 only adds keys, so a file of format 1 is read as it is."""
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)
    """The cluster's name in journals, backups and Prefect."""
    extends: str | None = Field(default=None, exclude=True)
    """A shared file whose settings hold unless this file gives others. Its path is relative to this file."""
    labels: dict[Label, Label] = Field(default_factory=dict)
    """Names and values by which `survey` and `rollout` choose clusters, such as `{site: east}`."""
    profile: ProfileName = "generic"
    """The application on the cluster, whose hosts are `masters` and `clients`."""
    ssh: hosts.Ssh = hosts.Ssh()
    """SSH settings for every host."""
    etcd: hosts.EtcdGroup = hosts.EtcdGroup()
    """The etcd hosts."""
    masters: hosts.ClientGroup = hosts.ClientGroup()
    """OpenShift or Kubernetes masters."""
    clients: hosts.ClientGroup = hosts.ClientGroup()
    """Hosts of any other application. They are handled like masters."""
    applications: list[ApplicationSpec] = Field(default_factory=list)
    """Further applications, each with its own profile, hosts and prefixes."""
    nodes: hosts.NodeGroup = hosts.NodeGroup()
    """OpenShift nodes."""
    migration: MigrationSpec = MigrationSpec()
    """How v2 data moves to v3."""
    backup: BackupSpec = BackupSpec()
    """Backups and their retention."""
    binaries: BinarySource = BinarySource()
    """Where new etcd binaries come from."""
    health: HealthPolicy = HealthPolicy()
    """When a host counts as unhealthy."""
    schedules: Schedules = Schedules()
    """When served flows run by themselves."""
    hooks: Hooks = Hooks()
    """Your own commands, which run before and after an outage and each member's restart."""
    waive: list[str] = Field(default_factory=list)
    """Names of preflight checks whose findings you accept."""
    state_dir: str | None = None
    """The control machine's folder for journal and reports. By default ~/.local/state/etcdlift/NAME."""
    lock_timeout: Duration = Field(default=60, ge=3)
    """How long after its last heartbeat this run's lock may be taken from another machine."""

    @field_validator("applications")
    @classmethod
    def _names_differ(cls, applications: list[ApplicationSpec]) -> list[ApplicationSpec]:
        names = [application.name for application in applications]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two applications are named {twice!r}: give each its own name")
        return applications

    @model_validator(mode="after")
    def _hooks_name_listed_hosts(self) -> Self:
        for name, hook in self.hooks.listed:
            if hook.host and hook.host not in self.listed_hosts:
                raise ValueError(f"hooks.{name}: {hook.host!r} is no listed host: list it, or name another")
        return self

    @property
    def listed_hosts(self) -> dict[str, hosts.HostSpec]:
        """Every host by its name. One that has several roles is given as a member, if it is one."""
        every = (*self.node_hosts, *self.client_hosts, *self.new_etcd_hosts, *self.etcd_hosts)
        return {host.name: host for host in every}

    @property
    def etcd_hosts(self) -> list[hosts.EtcdHost]:
        return [hosts.inherit(host, self.etcd, self.ssh) for host in self.etcd.hosts]

    @property
    def new_etcd_hosts(self) -> list[hosts.EtcdHost]:
        return [hosts.inherit(host, self.etcd, self.ssh) for host in self.etcd.new_hosts]

    @property
    def client_hosts(self) -> list[hosts.ClientHost]:
        return [host for _, own in self.hosts_by_application for host in own]

    @property
    def hosts_by_application(self) -> list[tuple[ApplicationSpec, list[hosts.ClientHost]]]:
        """The top-level `profile`, `masters` and `clients` come first, unless only `applications` is used."""

        def hosts_of(*groups: hosts.ClientGroup) -> list[hosts.ClientHost]:
            return [hosts.inherit(host, group, self.ssh) for group in groups for host in group.hosts]

        listed = [(application, hosts_of(application)) for application in self.applications]
        top_level = hosts_of(self.masters, self.clients)
        if listed and not top_level and self.profile == "generic":
            return listed
        first = ApplicationSpec.model_construct(name=self.profile, profile=self.profile)
        return [(first, top_level), *listed]

    @property
    def node_hosts(self) -> list[hosts.NodeHost]:
        return [hosts.inherit(host, self.nodes, self.ssh) for host in self.nodes.hosts]

    @property
    def local_dir(self) -> Path:
        """The control machine's folder for this cluster's journal and reports."""
        if self.state_dir:
            return Path(self.state_dir).expanduser()
        return state_home() / self.name


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "etcdlift").expanduser()
