"""One host whose services use etcd, and what a profile says of its services, config and keys."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from etcdlift.base import Refused, each, lazy
from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths
from etcdlift.etcd.route import TlsFiles
from etcdlift.hosts import Host, files
from etcdlift.hosts.files import FileEdit
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.kubelet import next_version
from etcdlift.hosts.runtime.services import service_on
from etcdlift.spec.cluster import ApplicationSpec
from etcdlift.spec.formats.container import through_mounts
from etcdlift.spec.hosts import ClientHost
from etcdlift.spec.migration import PrefixPolicy, TtlRule

PROTOBUF = "application/vnd.kubernetes.protobuf"  # the form in which an API server stores best


@dataclass(frozen=True)
class Rule:
    """A TTL rule and where its value was read."""

    spec: TtlRule
    source: str
    configured: float | None  # None where the application's config is silent


@dataclass(frozen=True)
class Layout:
    """Where an application keeps its keys."""

    prefixes: tuple[PrefixPolicy, ...] = ()
    rules: tuple[Rule, ...] = ()
    own: str | None = None  # this client's part, where `prefixes` also cover others of its kind


@dataclass(frozen=True)
class ConfigFile:
    """A client's config. `source` names it in messages."""

    text: str
    source: str
    is_part: bool = False  # one file of a directory, so it need not have every setting


@dataclass(frozen=True)
class ClientProfile:
    # Given None where the cluster file lists no client, or the profile has no config.
    layout: Callable[[ConfigFile | None], Layout] = lambda _: Layout()
    # Sets of services in starting order. The first set that a host has is taken.
    services: tuple[tuple[str, ...], ...] = ()
    config_paths: tuple[str, ...] = ()
    config_in_manifest: bool = False  # as a static pod, it has its settings in its manifest
    # Where the config may be a directory: the endings of the files that count, and the text that they give.
    part_suffixes: tuple[str, ...] = ()
    merge_parts: Callable[[list[ConfigFile]], str] | None = None
    # Returns the text unchanged once the client is on v3.
    to_v3: Callable[[ConfigFile], str] | None = None
    # For an API server: returns the text with which it stores JSON, the only form that its v2 backend reads.
    to_json: Callable[[ConfigFile], str] | None = None
    # Returns the text with which one that stores JSON stores protobuf. Any other text stays as it is.
    to_protobuf: Callable[[ConfigFile], str] | None = None
    # Where the config says that etcd is, and the requests by which the application says that it is ready.
    endpoints: Callable[[ConfigFile], list[Endpoints]] | None = None
    probes: Callable[[ConfigFile], list[Probe]] | None = None
    # Settings, by flag name, that a fresh etcd host of this application has.
    etcd_defaults: Mapping[str, str] = field(default_factory=dict)


class Client:
    """A host that is listed for two applications is two clients."""

    def __init__(
        self, spec: ClientHost, host: Host, profile: ClientProfile, application: ApplicationSpec
    ) -> None:
        self.name = spec.name
        self.spec = spec
        self.host = host
        self.profile = profile
        self.passed_checks: set[str] = set()  # the readiness checks that this command has seen pass
        self.application = application
        self.keeps_json = False  # the move to v3 also sets the storage media type

    @lazy
    def services(self) -> list[Runtime]:
        """The host's services that use etcd, in starting order."""
        choices = self.profile.services if self.spec.services is None else [tuple(self.spec.services)]
        for names in choices:
            services = [service_on(self.host, name) for name in names]
            if all(service.exists() for service in services):
                return services
        looked_for = "; ".join(" and ".join(names) for names in choices)
        raise Refused(
            f"found none of these services: {looked_for}" if choices else "its services are not known",
            host=self.name,
            advice="list the host's services that use etcd under `services` in the cluster file",
        )

    @lazy
    def config_path(self) -> str | None:
        """The client's config file, or None if the profile rewrites none."""
        if self.spec.config or not self.profile.config_paths:
            return self.spec.config
        with suppress(Refused):  # whoever needs its services is told
            if self.profile.config_in_manifest and self.services and self.services[0].manifest:
                return self.services[0].manifest
        for path in self.profile.config_paths:
            if files.exists(self.host, path):
                return path
        raise Refused(
            f"found no config at {' or '.join(self.profile.config_paths)}",
            host=self.name,
            advice="give its path as `config` in the cluster file",
        )

    @property
    def moved_by_hand(self) -> bool:
        """Whether only the operator can move this client between the APIs."""
        return not (self.profile.to_v3 or self.spec.switch)

    def is_among(self, services: Mapping[str, Sequence[str]]) -> bool:
        """Returns whether one of these services, given by host, is this client's. It asks no host."""
        choices = self.profile.services if self.spec.services is None else [self.spec.services]
        own = {name for names in choices for name in names}
        return self.name in services and not (own and own.isdisjoint(services[self.name]))

    @lazy
    def config_parts(self) -> list[str]:
        """The files of a config that is a directory, in the order in which they are read. Otherwise none."""
        path = self.config_path
        suffixes = self.profile.part_suffixes
        if not (path and suffixes) or (found := files.files_in(self.host, path)) is None:
            return []
        if not (parts := [file for file in found if file.endswith(suffixes)]):
            what = f"the directory {path} has no file that ends in {' or '.join(suffixes)}"
            raise Refused(what, host=self.name, advice="correct `config` in the cluster file")
        return parts

    def config_part(self, path: str) -> ConfigFile:
        return ConfigFile(files.read_text(self.host, path), f"{self.name}:{path}", is_part=True)

    def config(self) -> ConfigFile | None:
        path = self.config_path
        if self.profile.merge_parts and self.config_parts:
            merged = self.profile.merge_parts(each(self.config_part, self.config_parts, 4))
            return ConfigFile(merged, f"{self.name}:{path} (its files merged)")
        if not path:
            return None
        return ConfigFile(files.read_text(self.host, next_version(self.host, path)), f"{self.name}:{path}")

    def owned_prefixes(self) -> list[str]:
        """Returns where the client keeps its keys: nowhere, if its profile does not know."""
        if self.application.prefixes:
            return self.application.prefixes
        layout = self.profile.layout(self.config())
        return [layout.own] if layout.own else [p.prefix for p in layout.prefixes if p.policy != "skip"]

    def path_on_host(self, path: str) -> str:
        """Returns a path from the client's config as the host sees it."""
        if not path.startswith("/"):
            return posixpath.join(posixpath.dirname(self.config_path or ""), path)
        with suppress(Refused):
            mounts = self.services[0].mounts() if self.services else {}
            return through_mounts(path, mounts) or path
        return path

    def tls(self, paths: TlsPaths) -> TlsFiles:
        def read(path: str | None) -> bytes | None:
            return files.read(self.host, self.path_on_host(path)) if path else None

        return TlsFiles(read(paths.ca), read(paths.cert), read(paths.key))

    def v3_edits(self) -> list[FileEdit]:
        """Returns the edits that move the client to v3: none if it is there, or the profile cannot."""
        config = self.config() if self.profile.to_v3 else None
        if not (config and self.config_path and self.profile.to_v3):
            return []
        new = self.profile.to_v3(config)
        if new == config.text:
            return []
        if self.keeps_json and self.profile.to_json:
            new = self.profile.to_json(ConfigFile(new, config.source))
        if not self.config_parts:
            return [FileEdit(self.host, self.config_path, config.text, new)]
        parts = {path: self.config_part(path) for path in self.config_parts}
        texts = ((path, part.text, self.profile.to_v3(part)) for path, part in parts.items())
        return [FileEdit(self.host, path, old, new) for path, old, new in texts if new != old]
