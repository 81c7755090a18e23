"""Pieces etcd's start together from its unit or its pod, and the files that those name."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from etcdlift.base import Refused
from etcdlift.etcd.launch.startup import Startup, is_yaml
from etcdlift.hosts import Host
from etcdlift.hosts.runtime.engines import engine_for
from etcdlift.hosts.runtime.interface import ServiceFacts
from etcdlift.hosts.runtime.processes import etcd_under
from etcdlift.hosts.runtime.services import etcd_service
from etcdlift.hosts.runtime.wrappers import (
    ContainerRun,
    Definition,
    EnvSource,
    Fixed,
    Manifest,
    Sources,
    bundle_folder,
    read_bundle,
)
from etcdlift.spec.formats.container import Container, etcd_after, is_etcd, through_mounts
from etcdlift.spec.formats.env_file import Reader
from etcdlift.spec.formats.pod import Pod, read_pod
from etcdlift.spec.formats.shell_script import UNKNOWN, Line, ReadVariables, read_script
from etcdlift.spec.formats.spelling import flag_name
from etcdlift.spec.formats.unit_file import Command, Unit, expanded_words, find_command, parse_unit
from etcdlift.spec.hosts import EtcdHost

_USUAL_CONFIGS = ("/etc/etcd/etcd.conf", "/etc/default/etcd")


def read_startup(host: Host, spec: EtcdHost) -> Startup:
    """Reads etcd's unit or pod on the host, and every file that it takes settings from."""
    facts = etcd_service(host, spec.service).find_etcd(spec)
    sources = Sources(host)
    startup = _with_config(_assemble(facts, spec, sources), spec, sources)
    if (container := startup.container) and container.engine:
        engine = engine_for(host, container.engine)
        running = engine.instance_of(container)
        process = etcd_under(host, running.pid) if running and running.pid else None
        startup = replace(startup, engine=engine, running=running, process=process)
    return startup


def _assemble(facts: ServiceFacts, spec: EtcdHost, sources: Sources) -> Startup:
    startup = _in_pod(facts, *facts.pod, sources) if facts.pod else _in_unit(facts, spec, sources)
    if startup.container:
        _require_written_out(startup, startup.container)
    texts = {**facts.unit_files, **sources.texts} | ({facts.pod[0]: facts.pod[1].text} if facts.pod else {})
    return replace(startup, texts=texts, after=partial(_after, facts, spec, sources))


def _after(facts: ServiceFacts, spec: EtcdHost, sources: Sources, edits: Mapping[str, str]) -> Startup:
    drop_ins = f"/etc/systemd/system/{facts.unit}.d/"
    units = {
        path: text for path, text in edits.items() if path in facts.unit_files or path.startswith(drop_ins)
    }
    facts = replace(facts, unit_files=facts.unit_files | units)
    if facts.pod and (path := facts.pod[0]) in edits:
        facts = replace(facts, pod=(path, read_pod(edits[path], path) or facts.pod[1]))
    return _assemble(facts, spec, sources.with_texts(edits))


def _in_pod(facts: ServiceFacts, path: str, pod: Pod, sources: Sources) -> Startup:
    call = pod.etcd(_reader_in(pod.container, sources))
    if not call:
        advice = "have its `command` run etcd, or a shell script that is written out there and runs etcd once"
        raise Refused(f"cannot find etcd's command in {path}", advice=advice)
    return Startup(
        facts.name,
        facts.process,
        command=Command(call.program, (), call.arguments, pod.container),
        env_files=_sourced(call.line, pod.container, sources) if call.line else (),
        definition=Manifest(path, pod),
        engine=facts.engine,
        running=facts.running,
    )


def _reader_in(container: Container, sources: Sources) -> ReadVariables:
    return lambda file: sources.variables_in(through_mounts(file, container.volumes))


def _sourced(line: Line, container: Container, sources: Sources) -> tuple[EnvSource, ...]:
    """Returns the host's files whose variables a shell in the container hands on to this command."""
    paths = {through_mounts(path, container.volumes): whole for path, whole in line.sourced.items()}
    found = sources.env_files({path: "shell" for path in paths if path})
    return tuple(f for f in found if paths[f.path] or any(each.exported for each in f.content.assignments))


def _in_unit(facts: ServiceFacts, spec: EtcdHost, sources: Sources) -> Startup:
    unit = parse_unit(facts.unit_files, facts.specifiers)
    files = sources.env_files(dict.fromkeys(unit.environment_files, "systemd"))
    startup = Startup(facts.name, facts.process, facts.unit, unit, facts.unit_files, None, files)
    variables = startup.environment
    if folder := bundle_folder(expanded_words(unit.words, variables), unit.working_directory):
        return _in_bundle(startup, posixpath.join(folder, "config.json"), sources)
    if not (facts.unit or facts.process):  # another manager's `etcd` may be a script that runs a container
        unit = Unit(words=[spec.binary or "etcd"])
    if run := sources.container_run(unit, variables):
        return _in_container(startup, run, sources)
    return replace(startup, command=find_command(startup.unit.words, variables))


def _in_container(startup: Startup, run: ContainerRun, sources: Sources) -> Startup:
    container = run.container
    unit = startup.unit
    script = run.script
    source = script.path if script else unit.words_source
    if container.engine[0].endswith("podman") and unit.user not in ("root", "0"):
        what = f"{startup.service} runs podman as {unit.user}, whose containers and images root does not see"
        raise Refused(what, advice="have the unit run podman as root, and give podman the option --user")
    if not (found := etcd_after(container, run.words, 0)):
        advice = "have it run etcd itself, as the entrypoint or as the word after the image"
        raise Refused(f"cannot find etcd's command in the container that {source} runs", advice=advice)
    program, first = found
    engine = engine_for(sources.host, container.engine)
    named = {i: o for i, o in container.volumes.items() if o and not o.startswith("/") and UNKNOWN not in o}
    folders = {inner: engine.volume(name) or name for inner, name in named.items()}
    container = replace(container, volumes={**container.volumes, **folders})

    head = tuple(unit.words[:1])
    definition = _definition(startup, run, first)
    if not (definition or script) and (direct := find_command(unit.words, startup.environment)):
        head = direct.head
    elif script and unit.words[1:2] == [script.path]:
        head = tuple(unit.words[:2])
    files = (startup.env_files if container.inherits else ()) + sources.env_files(
        {path: "docker" for path in container.env_files if UNKNOWN not in path}
    )
    command = Command(program, head, tuple(run.words[first:]), container)
    return replace(startup, command=command, env_files=files, definition=definition)


def _definition(startup: Startup, run: ContainerRun, first: int) -> Definition | None:
    """Returns None where etcd's flags are the last words of the unit's command."""
    if run.is_stored or (run.script and run.script.path in startup.unit_files):
        return Fixed(startup.unit.words_source)
    if not run.script:
        return None
    script = replace(run.script, first_argument=run.script.after_image + first)
    return None if run.words[first:] and not script.has_own_flags else script


def _in_bundle(startup: Startup, path: str, sources: Sources) -> Startup:
    if not (text := sources.read([path]).get(path)):
        raise Refused(f"{startup.service} runs runc, and there is no {path}", advice="put that file back")
    bundle = read_bundle(path, text, startup.service)
    if (at := bundle.program_at) is None:
        raise Refused(f"cannot find etcd's command in {path}", advice="have `process.args` name etcd")
    container = bundle.container
    files: tuple[EnvSource, ...] = ()
    if at and (entry := sources.script(bundle.root + bundle.words[0])):  # it may read a file, or set defaults
        lines = read_script(entry[1], container.environment, bundle.words[1:], _reader_in(container, sources))
        if line := next((line for line in lines if is_etcd(line.argv[0])), None):
            files = _sourced(line, container, sources)
    program = bundle.words[at] if "/" in bundle.words[at] else f"/usr/bin/{bundle.words[at]}"
    command = Command(bundle.root + program, (), bundle.words[at + 1 :], container, is_complete=not at)
    return replace(startup, command=command, env_files=files, definition=bundle)


def _require_written_out(startup: Startup, container: Container) -> None:
    """Raises Refused if a fact that counts is worked out only when the container starts."""
    facts = {
        "image": [container.image],
        "container's name": [container.name or ""],
        "volumes": [*container.volumes, *container.volumes.values()],
        "environment file": container.env_files,
        "flags": startup.command.arguments if startup.command else (),
    }
    facts |= {name: [value] for name, value in container.environment.items() if flag_name(name)}
    for fact, values in facts.items():
        if any(UNKNOWN in value for value in values):
            raise Refused(
                f"etcd runs in a container, and {startup.words_source or 'its script'} works out its {fact} "
                "only as it starts",
                advice="write that out there",
            )


def _with_config(startup: Startup, spec: EtcdHost, sources: Sources) -> Startup:
    """Adds the environment file that the cluster file names or, if nothing names one, a usual one."""
    reader: Reader = spec.config_format if spec.config_format and spec.config_format != "yaml" else "shell"
    if not (spec.config or startup.command or startup.env_files):
        usual = sources.env_files(dict.fromkeys(_USUAL_CONFIGS, reader))
        return replace(startup, env_files=usual[:1], guessed=True)
    read = [*(file.path for file in startup.env_files), startup.words_source]
    if not spec.config or spec.config in read or is_yaml(spec.config, spec.config_format):
        return startup
    if startup.command:
        what = f"{spec.config} is missing, or {startup.unit_name or startup.service} does not read it"
        advice = "leave `config` out, so that it is found from the unit"
        raise Refused(what, host=sources.host.name, advice=advice)
    files = startup.env_files + sources.env_files({spec.config: reader})
    if not files:
        advice = "correct `config` in the cluster file, or leave it out"
        raise Refused(f"there is no file {spec.config}", host=sources.host.name, advice=advice)
    return replace(startup, env_files=files)
