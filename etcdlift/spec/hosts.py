"""Hosts and their groups. A setting on a group holds for each of its hosts that does not override it."""

from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from etcdlift.spec.base import Duration, HostPath, Section

HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9_.:%-]*$", max_length=253)]
ServiceName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@-]*$")]
Url = Annotated[str, Field(pattern=r"^https?://[^\s,/]+:\d+$")]
ConfigFormat = Literal["systemd", "docker", "shell", "yaml"]


class Ssh(Section):
    """How to log in. What is left out comes from ssh_config, then from OpenSSH's defaults."""

    user: str | None = None
    """The account to log in as."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """The SSH port."""
    identity_file: str | None = None
    """A private key on the control machine."""
    config_file: str | None = None
    """An ssh_config to read in place of the user's and the system's."""
    known_hosts: str | None = None
    """The file of trusted host keys. A host that is not in it is refused."""
    jump: str | None = None
    """Jump hosts, written as for `ssh -J`."""
    sudo: bool | None = None
    """Whether commands run under sudo. By default they do, unless the account is root."""
    connect_timeout: Duration = 15
    """How long a login may take."""
    command_timeout: Duration = 600
    """How long a command may run."""
    credentials: str | None = None
    """The name of a saved SSH credentials block."""


class ServiceManager(Section):
    """What starts and stops services on a host."""

    kind: Literal["systemd", "supervisor", "commands"] = "systemd"
    """Which manager the host has."""
    supervisorctl: str = "supervisorctl"
    """For supervisor: the command, with any options that it needs."""
    start: str | None = None
    """For commands: a shell command that starts `{service}`."""
    stop: str | None = None
    """For commands: a shell command that returns once `{service}` has stopped."""
    status: str | None = None
    """For commands: exits 0 while `{service}` runs, and 1 or 3 when it does not."""
    logs: str | None = None
    """For commands: prints the last lines of the log of `{service}`."""

    @model_validator(mode="after")
    def _commands_are_complete(self) -> Self:
        if self.kind == "commands" and not (self.start and self.stop and self.status):
            raise ValueError("kind 'commands' needs start, stop and status")
        return self


class ClientTls(Section):
    """Files on the host with which to reach etcd's API."""

    ca: HostPath | None = None
    """The CA that signed etcd's server certificate."""
    cert: HostPath | None = None
    """A client certificate that etcd accepts."""
    key: HostPath | None = None
    """That certificate's key."""


class Switch(Section):
    """Commands that move a stopped client between etcd's APIs. Both must be safe to repeat."""

    to_v3: str = Field(min_length=1)
    """A shell command that makes the client use v3 from its next start. `true` if nothing is needed."""
    to_v2: str = Field(min_length=1)
    """A shell command that makes it use v2 again."""


class Ready(Section):
    """How a client is asked whether it is ready. A command or a URL replaces the profile's check."""

    command: str | None = Field(default=None, min_length=1)
    """A shell command that changes nothing, and exits 0 within 30 s once the client is ready."""
    url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#@]+([/?]\S*)?$")
    """A URL, asked from the client's host, that answers with a status from 200 to 299 once it is ready."""
    ca: HostPath | None = None
    """The CA that signed the client's server certificate. Without it, that certificate is not verified."""
    cert: HostPath | None = None
    """A certificate to present, to `url` or to the profile's check."""
    key: HostPath | None = None
    """That certificate's key."""
    timeout: Duration = 300
    """How long the client may take to become ready."""

    @field_validator("url")
    @classmethod
    def _has_host_and_port(cls, url: str | None) -> str | None:
        if url and (not urlsplit(url).hostname or urlsplit(url).port == 0):
            raise ValueError("must name a host, and a port other than 0")
        return url


class HostSettings(Section):
    ssh: Ssh = Ssh()
    """SSH settings that differ from the cluster's."""
    service_manager: ServiceManager = ServiceManager()
    """What starts and stops services."""
    state_dir: HostPath = "/var/lib/etcdlift"
    """Where the host keeps the journal, the lock and scratch files. Give each cluster on a host its own."""


class HostSpec(HostSettings):
    name: HostName
    """The host's name, also its address unless one is given."""
    address: HostName | None = None
    """The address or ssh_config alias to connect to."""


class EtcdSettings(HostSettings):
    service: ServiceName | None = None
    """etcd's service. By default the static pod that runs etcd, or the unit etcd, etcd_container,
    etcd2 or etcd-member."""
    config: HostPath | None = None
    """etcd's environment file or YAML config. By default the one that its unit names."""
    config_format: ConfigFormat | None = None
    """What reads that file."""
    binary: HostPath | None = None
    """The etcd program."""
    etcdctl: HostPath | None = None
    """The etcdctl program. By default the one beside etcd."""
    etcdutl: HostPath | None = None
    """The etcdutl program, which 3.6 and later need. By default one of the running minor beside etcdctl,
    on the PATH, or from `binaries`."""
    data_dir: HostPath | None = None
    """etcd's data directory, as the host sees it."""
    client_url: Url | None = None
    """Where the host reaches its own member."""
    peer_url: Url | None = None
    """Where the other members reach a new host."""
    tls: ClientTls = ClientTls()
    """Client TLS files. By default etcd's own CA, and its peer or server certificate."""


class ClientSettings(HostSettings):
    services: list[ServiceName] | None = None
    """The services that use etcd, in starting order. By default the profile finds them."""
    config: HostPath | None = None
    """The client's config file. By default the profile's."""
    env_file: HostPath | None = None
    """A file that sets Patroni's etcd addresses as variables. By default those that its unit names."""
    switch: Switch | None = None
    """For a profile that rewrites no config. Without it, the services stay stopped after the cut-over."""
    ready: Ready = Ready()
    """How the client is asked whether it is ready."""


class NodeSettings(HostSettings):
    service: ServiceName | None = None
    """The node's service. By default origin-node or atomic-openshift-node."""
    config: HostPath = "/etc/origin/node/node-config.yaml"
    """The node's config file."""
    containerized: bool | None = None
    """Whether OpenShift runs from an image on this host."""
    openshift_binary: HostPath | None = None
    """The openshift program. By default /usr/bin/openshift, then /usr/local/bin/openshift."""
    sysconfig_dir: HostPath = "/etc/sysconfig"
    """Where a containerized host records its image version."""


class EtcdHost(EtcdSettings, HostSpec):
    """A host that runs an etcd member."""


class ClientHost(ClientSettings, HostSpec):
    """A host that runs clients of etcd."""


class NodeHost(NodeSettings, HostSpec):
    """An OpenShift node."""


def _name_alone(value: object) -> object:
    return {"name": value} if isinstance(value, str | float) else value


class EtcdGroup(EtcdSettings):
    """The etcd cluster."""

    hosts: list[Annotated[EtcdHost, BeforeValidator(_name_alone)]] = Field(default_factory=list)
    """The members' hosts, each a name or a mapping."""
    new_hosts: list[Annotated[EtcdHost, BeforeValidator(_name_alone)]] = Field(default_factory=list)
    """Hosts for `scale-up` to join, or for `replace-member --with` to move a member to."""
    ca_key: HostPath | None = None
    """The key of etcd's CA, on a member or a master, with which certificates are issued and renewed."""
    credentials: str | None = None
    """The name of a saved etcd credentials block."""


class ClientGroup(ClientSettings):
    """Hosts whose services are stopped for the cut-over and moved to v3."""

    hosts: list[Annotated[ClientHost, BeforeValidator(_name_alone)]] = Field(default_factory=list)
    """Each a name or a mapping."""


class NodeGroup(NodeSettings):
    """OpenShift nodes, whose configs are kept in step with their version."""

    hosts: list[Annotated[NodeHost, BeforeValidator(_name_alone)]] = Field(default_factory=list)
    """Each a name or a mapping."""
    batch_size: int = Field(default=10, ge=1, le=100)
    """How many nodes are handled at once."""


H = TypeVar("H", bound=HostSpec)
HOST_LISTS = ("hosts", "new_hosts")


def inherit(host: H, group: HostSettings, ssh: Ssh) -> H:
    """Returns the host with what it leaves out filled in from its group and the cluster's SSH settings.

    Nested settings are inherited key by key, but a service manager that names its kind stands alone.
    """
    merged: dict[str, Any] = {"ssh": given(ssh)}
    for layer in (given(group), given(host)):
        for key, value in layer.items():
            if key in type(host).model_fields:
                by_key = isinstance(value, dict) and "kind" not in value
                merged[key] = (merged.get(key) or {}) | value if by_key else value
    return type(host).model_validate(merged)


def given(section: Section) -> dict[str, Any]:
    """Returns the settings that were written out, also those that equal their default."""
    return section.model_dump(exclude_unset=True, exclude=set(HOST_LISTS))
