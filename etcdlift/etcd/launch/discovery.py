"""Finds how a host starts etcd: its programs, its settings and its data directories."""

import posixpath
from collections.abc import Mapping
from shlex import quote

from etcdlift.base import Refused, Release
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.etcd.launch.assemble import read_startup
from etcdlift.etcd.launch.launch import Launch, WrongDirectory, unread_setting
from etcdlift.etcd.launch.programs import find_programs
from etcdlift.etcd.launch.startup import Startup, clean, is_yaml
from etcdlift.hosts import Host
from etcdlift.hosts.files import read_files
from etcdlift.hosts.runtime.processes import files_open_elsewhere
from etcdlift.spec.formats.container import Container, through_mounts
from etcdlift.spec.formats.spelling import (
    effective_settings,
    flag_name,
    from_arguments,
    from_variables,
    from_yaml,
)
from etcdlift.spec.hosts import ConfigFormat, EtcdHost

_NAME_THE_CONFIG = "name its `config` in the cluster file"


def discover_launch(host: Host, spec: EtcdHost) -> Launch:
    """Reads how etcd is started. It works while etcd is stopped, and with no data directory."""
    try:
        return _discover(host, spec, read_startup(host, spec))
    except Refused as error:
        if not (error.host or error.what.startswith(host.name)):
            error.host = host.name
        raise


def _discover(host: Host, spec: EtcdHost, startup: Startup) -> Launch:
    programs, installed, image_id = find_programs(host, spec, startup)
    flags = [flag for flag, value in startup.flags.items() if value]
    configured = effective_settings(startup.environment, startup.flags)
    sources = {flag: source for source, values in startup.variables for flag in from_variables(values)}
    sources |= dict.fromkeys(flags, startup.words_source if startup.command else "the command line")

    config_file, running_file = _config_files(spec, startup, installed)
    config: str | None = None
    config_format: ConfigFormat | None = None
    if config_file:  # etcd then ignores every flag and variable
        config = startup.on_host(config_file)
        config_format = "yaml"
        settings = configured = _read_yaml(host, config)
        sources = dict.fromkeys(settings, config)
    else:
        if file := startup.main_file:
            config = file.path
            config_format = "systemd" if file.reader == "any" else file.reader
        elif startup.definition:
            config = startup.definition.path
        settings, sources = _in_effect(startup, configured, sources)
    if running_file and running_file != config_file:  # its unit has been changed since it started
        path = startup.on_host(running_file)
        settings = _read_yaml(host, path)
        sources = dict.fromkeys(settings, path)
    if not (settings.keys() & SETTINGS.keys() or startup.command or startup.process):
        raise Refused("cannot find etcd's settings", advice=_NAME_THE_CONFIG)

    whole = startup.is_whole or bool(config_file)
    data_dir, wal_dir = _directories(host, spec, startup, settings, whole)
    return Launch(
        host_name=host.name,
        service=startup.service,
        programs=programs,
        installed=installed,
        config=config,
        config_format=config_format,
        settings=settings,
        sources=sources,
        data_dir=data_dir,
        wal_dir=wal_dir,
        given_url=spec.client_url,
        pid=startup.process.pid if startup.process else None,
        startup=startup,
        configured=configured,
        user=startup.unit.user,
        whole=whole,
        image_id=image_id,
    )


def _config_files(spec: EtcdHost, startup: Startup, installed: Release) -> tuple[str | None, str | None]:
    """Returns the YAML config of the next start and that of the running process, where there is one."""
    process = startup.process
    flags = from_arguments(process.arguments) if process else {}
    variables = from_variables(process.variables) if process else {}
    configured = from_variables(startup.environment)
    running = flags.get("config-file")
    coming = startup.flags.get("config-file")
    if installed >= (3, 4):
        running = running or variables.get("config-file")
        coming = coming or configured.get("config-file")
    if not startup.command:
        coming = coming or running
    gives_yaml = spec.config and is_yaml(spec.config, spec.config_format)
    if gives_yaml and not coming and spec.config != startup.words_source:
        if startup.is_whole and not (running or "config-file" in variables | configured):
            raise Refused(
                f"etcd does not read {spec.config}: it is started with no config-file",
                advice="leave `config` out, or name the environment file that etcd is started with",
            )
        coming = spec.config
    return coming, running


def _read_yaml(host: Host, path: str) -> dict[str, str]:
    text = read_files(host, [path]).get(path)
    if text is None:
        advice = "put that file back; a backup has it under configs/"
        raise Refused(f"etcd is started with the config file {path}, which does not exist", advice=advice)
    settings = from_yaml(text, f"{host.name}:{path}")
    if settings.get("kind") == "Pod":
        raise Refused(
            f"cannot read etcd's settings: {path} is the manifest of a static pod that was not found running",
            advice="leave `config` and `service_manager` out, and keep the manifest in the kubelet's folder",
        )
    if not settings.keys() & SETTINGS.keys():
        raise Refused(f"{path} holds no etcd setting", advice=_NAME_THE_CONFIG)
    return settings


def _directories(
    host: Host, spec: EtcdHost, startup: Startup, settings: Mapping[str, str], whole: bool
) -> tuple[str, str]:
    """Returns the data and WAL directories as the host sees them. Raises Refused if etcd uses others."""
    named = settings.get("data-dir", f"{settings.get('name', 'default')}.etcd" if whole else "")
    if not (named or spec.data_dir):
        raise unread_setting(host.name, "data-dir", "set `data_dir` in the cluster file")
    own = startup.on_host(named) if named.startswith("/") or not spec.data_dir else None
    data_dir = clean(spec.data_dir or own or "")
    wal_dir = startup.on_host(settings["wal-dir"]) if "wal-dir" in settings else f"{data_dir}/member/wal"
    if own and "wal-dir" in settings and wal_dir.startswith(f"{own}/"):
        wal_dir = data_dir + wal_dir.removeprefix(own)
    for path in (data_dir, wal_dir):
        if not path.startswith("/"):
            what = f"etcd keeps data in the container volume {path}, whose place on the host is not known"
            raise Refused(what, advice="set `data_dir` in the cluster file, or mount a folder of the host")
    if (container := startup.container) and not spec.data_dir:
        _require_mounted(startup, container, settings.get("wal-dir", named))
        _require_mounted(startup, container, named)
    if startup.process and (container or own != data_dir):
        require_in_use(host, startup.process.pid, data_dir, wal_dir)
    elif own and own != data_dir and not container:
        _require_same(host, own, data_dir, startup.is_whole)
    return data_dir, wal_dir


def _require_mounted(startup: Startup, container: Container, path: str) -> None:
    folder = startup.process.folder if startup.process else container.folder or "/"
    inside = clean(posixpath.join(folder, path))
    if through_mounts(inside, container.volumes) is None:
        raise WrongDirectory(
            f"etcd keeps data in {inside} of its container, where {startup.words_source} mounts nothing",
            advice="if the host has that data, set `data_dir`; else a stop loses it, so first mount a folder "
            "of the host there and use `etcdlift replace-member`, on one host at a time",
        )


def require_in_use(host: Host, pid: int, data_dir: str, wal_dir: str) -> None:
    """Raises Refused if the etcd with this process id has its data open in other directories."""
    if paths := files_open_elsewhere(host, pid, data_dir, wal_dir):
        raise WrongDirectory(
            f"etcd has {paths[0]} open, which is not in {wal_dir if paths[0].endswith('.wal') else data_dir}",
            host=host.name,
            advice="set `data_dir` in the cluster file to where the host sees etcd's data, or leave it out",
        )


def _require_same(host: Host, own: str, given: str, direct: bool) -> None:
    """Raises unless a stopped etcd's data-dir is the given one. Only a `direct` start shares our paths."""
    script = f"""own={quote(own)}; given={quote(given)}
if test "$own" -ef "$given" || test "$(readlink -m "$own")" = "$(readlink -m "$given")"; then echo same
elif test -d "$own/member" || {{ test -d "$own" && ! test -d "$given"; }}; then echo other; fi"""
    found = host.run(script, "look at the data directory").text
    if found == "other" or (direct and found != "same"):
        raise WrongDirectory(
            f"etcd's data-dir is {own}, but the cluster file's `data_dir` is {given}",
            advice="leave `data_dir` out, or make the two agree",
        )


def _in_effect(
    startup: Startup, configured: dict[str, str], sources: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the settings of the running process, else of the next start, and the source of each."""
    if process := startup.process:
        running = effective_settings(process.variables, from_arguments(process.arguments))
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
