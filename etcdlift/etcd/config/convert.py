"""Converts one config file to what a release needs, or makes a new one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from etcdlift.base import BadFile, Release
from etcdlift.etcd.config.env_render import render_env
from etcdlift.etcd.config.rules import BadSetting, Converged, Target, converge
from etcdlift.etcd.config.settings import SETTINGS, in_table_order, kind_of
from etcdlift.spec.formats.env_file import EnvFile, Reader, parse_env
from etcdlift.spec.formats.pod import Pod
from etcdlift.spec.formats.shell_script import UNKNOWN
from etcdlift.spec.formats.spelling import (
    effective_settings,
    flag_name,
    from_arguments,
    from_variables,
    from_yaml,
    is_true,
    yaml_nodes,
    yaml_path,
)
from etcdlift.spec.formats.yaml_edit import remove_key, rename_key, set_values
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.hosts import ConfigFormat

_GIVE_A_CONFIG = "give etcd's own environment file or YAML config"


def fresh_config(
    settings: Mapping[str, str], release: Release, form: ConfigFormat, defaults: Mapping[str, str]
) -> str:
    """Returns a new host's config. `settings` are by flag name, and may be another member's."""
    wanted = converge(settings, Target(release, defaults), yaml=form == "yaml").settings
    if form != "yaml":
        return render_env(wanted, form)
    values = {yaml_path(flag): _typed(flag, value, release) for flag, value in in_table_order(wanted).items()}
    return set_values("", "the new config", values)


def convert_env(text: str, source: str, reader: Reader, target: Target) -> tuple[str, Converged]:
    """Returns the environment file as the target needs it, and what changed."""
    old = parse_env(text, source, reader)
    settings = from_variables(old.values)
    if not settings:
        cause = "it sets no ETCD_ variable, so it is no etcd config"
        raise BadFile(source, None, cause, advice=_GIVE_A_CONFIG)
    with _with_line_numbers(source, {flag_name(a.name) or "": a.line for a in old.assignments}):
        result = converge(settings, target)
    result.notes += tidying_notes(old, reader)
    return render_env(result.settings, reader, old, result.renamed), result


def convert_pod(pod: Pod, target: Target) -> tuple[str, Converged]:
    """Returns the manifest with etcd's flags and variables converted. Every other line stays as it is."""
    if not (call := pod.etcd()):
        cause = "no container of this pod runs etcd"
        raise BadFile(pod.source, None, cause, advice="give etcd's own manifest")
    variables = pod.container.environment
    old = from_arguments(call.arguments)
    sourced = list(call.line.sourced) if call.line else []
    if elsewhere := [old["config-file"]] if "config-file" in old else sourced:
        what = f"this pod's etcd has its settings in {elsewhere[0]}"
        raise BadFile(pod.source, None, what, advice="give that file instead")
    settings = effective_settings(variables, old)
    computed = {flag: value for flag, value in settings.items() if UNKNOWN in value}
    with _with_line_numbers(pod.source, {flag: line for flag in settings if (line := pod.line_of(flag))}):
        result = converge(settings | dict.fromkeys(computed, "$"), target)
    wanted = {flag: computed.get(flag, value) for flag, value in result.settings.items()}

    def stays(name: str, value: str) -> bool:
        if (flag := flag_name(name)) in old:
            return target.release < (3, 4) and flag in wanted  # from then on, having both is fatal
        return not flag or wanted.get(flag, "") == value

    kept = {name: value for name, value in variables.items() if stays(name, value)}
    flags = {flag: value for flag, value in wanted.items() if flag in old or flag not in from_variables(kept)}
    if pod.container.image:
        result.notes.append(f"the image is still {pod.container.image}")
    return pod.with_settings(flags, kept, result.renamed).text, result


def tidying_notes(file: EnvFile, reader: Reader) -> list[str]:
    """Returns a note for each thing that rendering the file anew leaves out."""
    notes = []
    last = {assignment.name: assignment for assignment in file.assignments}
    for assignment in file.assignments:
        name = assignment.name
        if last[name] is not assignment:
            notes.append(f"{name} on line {assignment.line} is removed: line {last[name].line} overrides it")
        elif flag_name(name) and not assignment.value:
            notes.append(f"{name} on line {assignment.line} is removed: it is empty")
    if reader == "any" and any(assignment.exported for assignment in file.assignments):
        notes.append("`export` is left out, since systemd cannot read it: `--format shell` keeps it")
    return notes


def convert_yaml(text: str, source: str, target: Target) -> tuple[str, Converged]:
    """Returns the converted text and what changed. Every other line stays as it is."""
    document = read_yaml(text, source, last_wins=True)
    if isinstance(document, dict) and isinstance(document.get("services"), dict):
        raise BadFile(source, None, "this is a compose file, and no etcd config", advice=_GIVE_A_CONFIG)
    old = from_yaml(text, source)
    nodes = yaml_nodes(text, source)
    if not nodes.keys() & SETTINGS.keys():
        cause = "it has none of etcd's settings, so it is no etcd config"
        raise BadFile(source, None, cause, advice=_GIVE_A_CONFIG)
    with _with_line_numbers(source, {flag: node.line for flag, node in nodes.items()}):
        result = converge(old, target, yaml=True)
    now = {flag: (old.get(flag), node.value) for flag, node in nodes.items()}
    for flag, new in result.renamed.items():
        if flag in now and new not in now and yaml_path(flag)[:-1] == yaml_path(new)[:-1]:
            text = rename_key(text, source, yaml_path(flag), yaml_path(new)[-1])
            now[new] = now.pop(flag)
    for flag, value in result.settings.items():
        typed = _typed(flag, value, target.release)
        was, was_typed = now.get(flag, (None, None))
        retyped = flag in ("auto-compaction-retention", "log-outputs") and type(was_typed) is not type(typed)
        if was != value or retyped:
            text = set_values(text, source, {yaml_path(flag): typed})
    for flag in now:
        is_gone = flag in SETTINGS and SETTINGS[flag].is_gone_on(target.release)
        if flag not in result.settings and (flag in old or is_gone):
            text = remove_key(text, source, yaml_path(flag))
    return text, result


def _typed(flag: str, value: str, release: Release) -> object:
    kind = "number" if flag == "auto-compaction-retention" and release < (3, 3) else kind_of(flag)
    if kind == "switch":
        return is_true(value)
    if kind == "list":
        return value.split(",")
    is_duration = flag.endswith(("-time", "-timeout", "-interval", "-duration"))  # nanoseconds in YAML
    return int(value) if (kind == "number" or is_duration) and value.isdecimal() else value


@contextmanager
def _with_line_numbers(source: str, lines: Mapping[str, int]) -> Iterator[None]:
    try:
        yield
    except BadSetting as error:
        raise BadFile(source, lines.get(error.flag), error.what) from None
