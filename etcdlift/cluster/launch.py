"""How a host runs its etcd member: programs, settings and folders, each with its source."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from shlex import quote
from urllib.parse import urlsplit

from etcdlift.cluster.probe import Answer, read_files
from etcdlift.cluster.startup import Startup, is_yaml, read_startup
from etcdlift.config.spelling import flag_name, from_arguments, from_variables, from_yaml, is_true
from etcdlift.errors import Refused
from etcdlift.etcd.release import Release
from etcdlift.remote.host import Host
from etcdlift.spec.hosts import ConfigFormat, EtcdHost

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "[::1]", "": "127.0.0.1"}


@dataclass(frozen=True)
class Launch:
    service: str
    name: str
    programs: tuple[str, str] | None  # etcd and etcdctl; None where only a stopped container has them
    installed: Release
    config: str | None
    config_format: ConfigFormat | None
    settings: Mapping[str, str] = field(repr=False)  # those of the running process, else of the next start
    sources: Mapping[str, str]
    data_dir: str
    wal_dir: str
    client_url: str
    pid: int | None
    startup: Startup = field(repr=False)
    configured: Mapping[str, str] = field(repr=False)  # the settings of the next start
    user: str = "root"  # the unit's

    @property
    def binary(self) -> str:
        return self._programs()[0]

    @property
    def etcdctl(self) -> str:
        """Beside etcd if none was found."""
        return self._programs()[1]

    def _programs(self) -> tuple[str, str]:
        if not self.programs:
            raise Refused(
                f"the container of {self.name} is stopped, and there is no etcd program outside {self.image}",
                advice="copy etcd and etcdctl out of the image, and set `binary` in the cluster file",
            )
        return self.programs

    @property
    def image(self) -> str | None:
        """Set where etcd runs in a container, so that replacing `binary` would not upgrade it."""
        container = self.startup.command and self.startup.command.container
        return container.image if container else None

    @property
    def forces_new_cluster(self) -> bool:
        return is_true(self.configured.get("force-new-cluster"))

    @property
    def config_files(self) -> list[str]:
        """Every file that has a say in how etcd starts."""
        paths = [*self.startup.unit_files, *(file.path for file in self.startup.env_files), self.config]
        return list(dict.fromkeys(filter(None, paths)))

    def path(self, setting: str) -> str | None:
        """The file that a setting names, as the host sees it."""
        return self.startup.on_host(self.settings[setting]) if setting in self.settings else None


def discover_launch(host: Host, spec: EtcdHost) -> Launch:
    """Works while etcd is stopped, and with no data directory."""
    try:
        return _discover(host, spec, read_startup(host, spec))
    except Refused as error:
        error.host = error.host or (None if error.what.startswith(host.name) else host.name)
        raise


def _discover(host: Host, spec: EtcdHost, startup: Startup) -> Launch:
    programs, installed = _find_programs(host, spec, startup)
    flags = {flag: value for flag, value in startup.flags.items() if value}
    configured = from_variables(startup.environment) | flags
    sources = {flag: source for source, values in startup.variables for flag in from_variables(values)}
    sources |= dict.fromkeys(flags, startup.unit.words_source if startup.command else "the command line")

    config_file = flags.get("config-file") or (configured.get("config-file") if installed >= (3, 4) else None)
    if not config_file and spec.config and is_yaml(spec.config, spec.config_format):
        config_file = spec.config
    config: str | None = None
    config_format: ConfigFormat | None = None
    if config_file:  # etcd then ignores every flag and variable
        config, config_format = startup.on_host(config_file), "yaml"
        text = read_files(host, [config]).get(config)
        if text is None:
            raise Refused(f"etcd is started with the config file {config}, which does not exist")
        settings = configured = from_yaml(text, f"{host.name}:{config}")
        sources = dict.fromkeys(settings, config)
    else:
        if file := startup.main_file:
            config, config_format = file.path, "systemd" if file.reader == "any" else file.reader
        settings, sources = _in_effect(startup, configured, sources)
    if not (settings or startup.command or startup.process):
        raise Refused("cannot find etcd's settings", advice="name its `config` in the cluster file")

    name = settings.get("name", "default")
    data_dir = spec.data_dir or startup.on_host(settings.get("data-dir", f"{name}.etcd"))
    data_dir = posixpath.normpath(data_dir)
    return Launch(
        service=startup.service,
        name=name,
        programs=programs,
        installed=installed,
        config=config,
        config_format=config_format,
        settings=settings,
        sources=sources,
        data_dir=data_dir,
        wal_dir=startup.on_host(settings["wal-dir"]) if "wal-dir" in settings else f"{data_dir}/member/wal",
        client_url=spec.client_url or own_client_url(settings),
        pid=startup.process.pid if startup.process else None,
        startup=startup,
        configured=configured,
        user=startup.unit.user,
    )


def _in_effect(
    startup: Startup, configured: dict[str, str], sources: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    if process := startup.process:
        flags = {flag: value for flag, value in from_arguments(process.arguments).items() if value}
        running = from_variables(process.variables) | flags
        return running, {
            flag: sources[flag] if configured.get(flag) == value else "the running process"
            for flag, value in running.items()
        }
    for file in startup.env_files:
        for assignment in file.content.assignments:
            if assignment.computed and flag_name(assignment.name):
                raise Refused(
                    f"etcd is stopped, and {assignment.name} ({file.path}, line {assignment.line}) is "
                    "computed when it starts",
                    advice="write the value out, or start etcd",
                )
    return configured, {flag: sources[flag] for flag in configured}


def own_client_url(settings: Mapping[str, str]) -> str:
    """An advertised URL that etcd listens on, since its certificate is made for that; else a listener."""
    listening, advertised = (
        [url.strip().rstrip("/") for url in settings.get(flag, "http://localhost:2379").split(",")]
        for flag in ("listen-client-urls", "advertise-client-urls")
    )
    try:
        listeners = [url for url in map(urlsplit, listening) if url.scheme in ("http", "https") and url.port]
        open_ports = {(url.scheme, url.port) for url in listeners if (url.hostname or "") in _LOOPBACK}
        for url in advertised:
            if (
                url in listening
                and (urlsplit(url).hostname or "") not in _LOOPBACK
                and url.startswith("http")
            ):
                return url
        named = [url for url in map(urlsplit, advertised) if (url.scheme, url.port) in open_ports]
    except ValueError:
        listeners = []
    if not listeners:
        raise Refused("listen-client-urls has no http or https URL with a port", advice="set `client_url`")
    # An advertised name may be a load balancer's, so an open port is dialled on loopback unless TLS forbids.
    first = next((url for url in named if url.scheme == "https"), listeners[0])
    address = _LOOPBACK.get(first.hostname or "")
    return f"{first.scheme}://{address}:{first.port}" if address else first.geturl()


def _find_programs(host: Host, spec: EtcdHost, startup: Startup) -> tuple[tuple[str, str] | None, Release]:
    command, process = startup.command, startup.process
    container = command and command.container
    inside = f"/proc/{process.pid}/root{process.program}" if process else None
    if spec.binary:
        candidates = [spec.binary]
    elif command:
        candidates = list(filter(None, [inside if container else command.program]))
    else:  # rootfs is where a runc system container keeps its files
        bundled = posixpath.join(startup.unit.working_directory, "rootfs/usr/bin/etcd")
        candidates = [bundled, process.program if process else "etcd"]
    version = '"$etcd" --version'
    if command and container:
        run = [
            container.engine,
            "run",
            "--rm",
            "--net=none",
            "--entrypoint",
            command.program,
            container.image,
        ]
        version = f"{quote(inside)} --version" if inside else " ".join(map(quote, [*run, "--version"]))
    script = f"""etcd=
for candidate in {" ".join(map(quote, candidates))}; do
  etcd=$(command -v "$candidate") && test -f "$etcd" && break; etcd=
done
printf %s "$etcd" | emit etcd; {version} 2>&1 | emit version
for ctl in "${{etcd%/*}}/etcdctl" "$(command -v etcdctl)"; do
  if test -x "$ctl"; then printf %s "$ctl" | emit etcdctl; break; fi
done"""
    answer = Answer(host, script, "ask etcd for its version")
    if candidates and not answer["etcd"]:
        raise Refused(
            f"there is no etcd program at {candidates[-1]}", advice="set `binary` to its path on the host"
        )
    said = re.search(r"etcd version:? *(\d\S*)", answer["version"], re.IGNORECASE)
    if not said:
        raise Refused(f"cannot read etcd's version: it says {answer['version'][:200]!r}")
    beside = posixpath.join(posixpath.dirname(answer["etcd"]), "etcdctl")
    programs = (answer["etcd"], spec.etcdctl or answer["etcdctl"] or beside)
    return programs if answer["etcd"] else None, Release.parse(said[1])
