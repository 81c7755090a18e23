"""The interface through which a program is run on a host.

To add a runtime, subclass `Runtime` in a module of its own and list it in `services.RUNTIMES`. The cluster
file accepts the names in `spec.hosts.ServiceManager.kind`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.hosts.host import Result
from etcdlift.hosts.runtime.engines import Engine, Instance
from etcdlift.hosts.runtime.processes import Process, etcd_under
from etcdlift.spec.formats.pod import Pod
from etcdlift.spec.formats.spelling import with_logins
from etcdlift.spec.hosts import ConfigFormat, EtcdHost

_LOGGED_SETTING = re.compile(
    r"(environment variable \w+=).*"
    r'|("(?:variable-value|environment-variable|[\w-]*(?:token|password)|discovery-url)":")(?:[^"\\]|\\.)*'
)


@dataclass(frozen=True)
class ServiceFacts:
    """What a runtime knows of etcd's service: its process, and the unit or pod that defines it."""

    name: str
    process: Process | None
    unit: str | None = None  # its full name under systemd
    unit_files: dict[str, str] = field(default_factory=dict)  # the unit, then its drop-ins, in order
    specifiers: dict[str, str] = field(default_factory=dict)
    pod: tuple[str, Pod] | None = None  # a static pod, with its manifest's path
    engine: Engine | None = None  # that pod's
    running: Instance | None = None  # that pod's container


class Runtime(ABC):
    """One named service on one host. The defaults suit a manager whose services the operator defines."""

    start_delay: ClassVar[float] = 0  # seconds that may pass between `start` and the service running
    env_format: ClassVar[ConfigFormat | None] = None  # how this runtime parses an environment file
    manifest: str | None = None  # a static pod's

    def __init__(self, host: Host, name: str) -> None:
        self.host = host
        self.name = name

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_running(self) -> bool: ...

    @abstractmethod
    def start(self) -> None:
        """Starts the service, and does not wait until it is ready. It is safe to repeat."""

    @abstractmethod
    def stop(self) -> None:
        """Returns once the service has stopped. It is safe to repeat."""

    @abstractmethod
    def _log_script(self, lines: int) -> str: ...

    def log_tail(self, lines: int = 15) -> str:
        return without_secrets(self.host.run(self._log_script(lines), "read the log", check=False).text)

    def pid(self) -> int | None:
        """Returns the main process, if it runs and the manager knows it."""
        return None

    def runs_or_restarts(self) -> bool:
        """Returns whether the service runs, or its manager is about to start it again."""
        return self.is_running()

    def stopped_along(self) -> list[str]:
        """Returns the running services that the manager stops whenever this one stops."""
        return []

    def kills_children(self) -> str | None:
        """Returns the setting, if any, by which a stop also ends the processes that the service started."""
        return None

    def mounts(self) -> Mapping[str, str]:
        """Returns the host's paths by the container's, if the service runs in one."""
        return {}

    def environment_files(self) -> list[str]:
        """Returns the files known to set the service's variables. A later one overrides an earlier."""
        return []

    def require_manageable(self) -> None:  # noqa: B027
        """Raises Refused if the service could not be stopped and started now."""

    def find_etcd(self, spec: EtcdHost) -> ServiceFacts:
        """Returns etcd's process, if it runs, and what the manager knows of how it is started."""
        pid = self.pid()
        return ServiceFacts(self.name, etcd_under(self.host, pid) if pid else None)

    # The rest serves to install etcd on an empty host.

    def require_installable(self) -> None:
        """Raises Refused unless the service is defined already, or `definition` can define it."""
        if not self.exists():
            advice = "define it in the host's service manager, and leave it stopped"
            raise Refused(f"there is no service {self.name}", host=self.host.name, advice=advice)

    def definition(self, user: str, binary: str, config: str, form: ConfigFormat) -> dict[str, str]:
        """Returns the files, by path, that define etcd's service. If there are any, it will run as `user`."""
        return {}

    def reload(self) -> None:  # noqa: B027
        """Makes the manager read the definitions again."""

    def set_enabled(self, enabled: bool) -> None:  # noqa: B027
        """Sets whether a reboot starts the service."""

    def _unknown(self, result: Result) -> Refused:
        said = result.stderr or result.text or f"exit status {result.status}"
        return Refused(
            f"cannot tell the state of the service {self.name}: {said}",
            host=self.host.name,
            advice="check `service` and `service_manager` in the cluster file, "
            "and that the SSH account may use them",
        )


def without_secrets(log: str) -> str:
    """Takes stored values and settings out of a log. etcd logs a slow request whole, and each variable."""
    text = "\n".join(line for line in log.split("\n") if not re.search("took too long|Val:|value:", line))
    return with_logins(_LOGGED_SETTING.sub(r"\1\2<hidden>", text), "<hidden>@")
