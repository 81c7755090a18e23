"""Writes a member's new settings or image into its environment files and, where it must, its command.

The command is changed by a systemd drop-in, or else in its manifest, script or bundle.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from posixpath import basename

from etcdlift.base import Refused, Release
from etcdlift.etcd.config.env_render import render_env
from etcdlift.etcd.config.rules import Converged
from etcdlift.etcd.launch.startup import Startup
from etcdlift.hosts.runtime.wrappers import Definition, EnvSource, Manifest, Script
from etcdlift.spec.formats.container import is_etcd, split_image
from etcdlift.spec.formats.env_file import EnvFile
from etcdlift.spec.formats.spelling import flag_name, from_variables, variable_name
from etcdlift.spec.formats.text_file import unix_lines
from etcdlift.spec.formats.unit_file import DROP_IN_COMMENT, expanded_words, unit_word

CLASH_IS_FATAL = (3, 4)
_PACKAGED = ("/usr/lib/", "/usr/share/", "/lib/", "/run/")  # a package or a generator writes these again
_VERSION = re.compile(r"\d+\.\d+\.\d+")


def rewrite(startup: Startup, result: Converged, release: Release) -> dict[str, str]:
    """Returns the new text of each file that changes. A setting stays in its file if it can."""
    wanted = result.settings
    main = _main_file(startup)
    flags = _flags(startup, result, release, has_file=main is not None)
    in_variables = {flag: value for flag, value in wanted.items() if not flags.get(flag)}
    precedence = [source for source, _ in startup.variables]
    after_main = precedence[precedence.index(main.path) + 1 :] if main and main.path in precedence else []

    def must_remove(source: str, name: str, value: str) -> bool:
        if not (flag := flag_name(name)):
            return False
        if flag in flags:
            return release >= CLASH_IS_FATAL
        return value != wanted.get(flag, "") and (flag not in wanted or not main or source in after_main)

    files: dict[str, str] = {}
    elsewhere: dict[str, str] = {}
    unit_variables = dict(startup.unit.environment)
    given = dict(startup.container.environment) if startup.container else {}
    kept = dict(given)
    other_files = {file.path: file for file in startup.env_files if file is not main}
    for source, variables in startup.variables:
        if main and source == main.path:
            continue
        removed = {name for name, value in variables.items() if must_remove(source, name, value)}
        elsewhere |= from_variables({name: value for name, value in variables.items() if name not in removed})
        if removed and source in other_files:
            files[source] = _without(other_files[source], removed)
        elif removed & given.keys():
            if startup.container and startup.container.engine:
                raise _by_hand(startup, f"take {', '.join(sorted(removed))} out of the container's variables")
            kept = {name: value for name, value in kept.items() if name not in removed}
        elif removed:
            unit_variables = {name: value for name, value in unit_variables.items() if name not in removed}

    if main:
        own = from_variables(main.content.values)
        # A variable that a flag overrides stays as it is.
        for_main = {flag: value for flag, value in own.items() if flag in flags and flag in wanted}
        for_main |= {
            flag: value for flag, value in in_variables.items() if flag in own or elsewhere.get(flag) != value
        }
        for_main |= {flag: value for flag, value in own.items() if variable_name(flag) in startup.overridden}
        if for_main or own:
            text = render_env(for_main, main.reader, main.content, result.renamed)
            if text != main.text:
                files[main.path] = text
    in_unit = flags
    if (flags != startup.flags or kept != given) and (definition := _definition_for(startup)):
        edited = definition.rewritten(flags, kept, result.renamed)
        files[definition.path] = _defined(startup, edited, flags, files)
        in_unit = startup.flags
    if in_unit != startup.flags or unit_variables != startup.unit.environment:
        files[drop_in_path(startup)] = drop_in(startup, in_unit, unit_variables)
    if files and startup.container and startup.after:
        after = startup.after(files).container
        if not after or after.volumes != startup.container.volumes:
            raise _by_hand(startup, "write the mounts out, without etcd's own variables")
    return files


def _definition_for(startup: Startup) -> Definition | None:
    """Returns the file in which the flags change, or None for a drop-in."""
    command = startup.command
    script = startup.definition
    if command and command.container and command.container.engine and not startup.flags:
        last = script.line.argv[-1] if isinstance(script, Script) else command.head[-1]
        if not (command.container.entrypoint or is_etcd(last)):  # flags would replace the image's command
            raise _by_hand(startup, "name etcd's program after the image")
    return script


def _defined(startup: Startup, text: str | None, flags: Mapping[str, str], files: Mapping[str, str]) -> str:
    """Returns the definition's new text. Raises Refused if, read back, it gives other flags."""
    assert startup.after
    if text is None or startup.after({**files, startup.words_source: text}).flags != flags:
        raise _by_hand(startup, "; ".join(_steps(startup.flags, flags)))
    return text


def _steps(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    steps = [f"remove --{flag}" for flag in old if new.get(flag) != old[flag]]
    return steps + [f"add --{flag}={value}" for flag, value in new.items() if old.get(flag) != value]


def drop_in_path(startup: Startup) -> str:
    return f"/etc/systemd/system/{startup.unit_name}.d/zz-etcdlift.conf"


def _main_file(startup: Startup) -> EnvSource | None:
    """Returns the file for settings: a new one if the unit names one that is missing and has no flags."""
    if startup.main_file or startup.flags or startup.container or not startup.unit.environment_files:
        return startup.main_file
    return EnvSource(startup.unit.environment_files[-1], "systemd", "", EnvFile(()))


def _flags(startup: Startup, result: Converged, release: Release, has_file: bool) -> dict[str, str]:
    old = startup.flags
    wanted = result.settings
    variables = startup.environment
    outdated = [flag for flag, value in old.items() if wanted.get(flag, "") != value]
    twice = [flag for flag in old if variable_name(flag) in variables]
    if has_file:
        if not (outdated or (twice and release >= CLASH_IS_FATAL)):
            return old
        new = {flag: value for flag, value in old.items() if value and flag not in outdated + twice}
    else:
        given = from_variables(variables)
        order = [*(result.renamed.get(flag, flag) for flag in old), *wanted]
        new = {f: wanted[f] for f in order if f in wanted and (f in old or given.get(f) != wanted[f])}
    if new != old and not startup.command:
        steps = _steps(old, new)
        moved = {variable_name(flag): wanted[flag] for flag in wanted if has_file and flag not in new}
        steps += [f"set {name}={moved[name]} in its config" for name in moved if name not in variables]
        raise _by_hand(startup, "; ".join(steps))
    if twice and release >= CLASH_IS_FATAL:
        note = f"{', '.join(twice)}: set as both flag and variable, which is fatal from etcd 3.4"
        result.notes.append(note)
    return new


def _by_hand(startup: Startup, steps: str) -> Refused:
    return Refused(
        f"the command that starts {startup.service} must change, and it is no plain ExecStart",
        advice=f"in that command, {steps}; then restart this member and run again",
    )


def _without(file: EnvSource, names: set[str]) -> str:
    spans = [range(a.line, a.last_line + 1) for a in file.content.assignments if a.name in names]
    lines = enumerate(unix_lines(file.text).split("\n"), 1)
    return "\n".join(line for number, line in lines if not any(number in span for span in spans))


def drop_in(
    startup: Startup, flags: Mapping[str, str], variables: Mapping[str, str], *, new_command: bool = False
) -> str:
    """Returns the text of etcdlift's systemd drop-in, which gives the unit these flags and variables."""
    path = drop_in_path(startup)
    unit = startup.unit
    for other in list(startup.unit_files)[1:]:
        if basename(other) > basename(path):
            advice = "rename it, so that it sorts first"
            raise Refused(f"{other} would override the drop-in {path}", advice=advice)
    lines = [DROP_IN_COMMENT, "[Service]"]
    if variables != unit.environment or "\nEnvironment=\n" in startup.unit_files.get(path, ""):
        lines += ["Environment=", *(f"Environment={unit_word(f'{n}={v}')}" for n, v in variables.items())]
    if startup.definition and unit.words_source == path:
        lines += ["ExecStart=", f"ExecStart={unit.privileges}{' '.join(map(unit_word, unit.words))}"]
    elif startup.command and (new_command or flags != startup.flags or unit.words_source == path):
        head = unit.privileges + " ".join(map(unit_word, startup.command.head))
        arguments = [unit_word(f"--{flag}={value}".replace("$", "$$")) for flag, value in flags.items()]
        lines += ["ExecStart=", "ExecStart=" + " \\\n  ".join([head, *arguments])]
    return "\n".join(lines) + "\n"


def with_image(startup: Startup, edits: Mapping[str, str], image: str) -> dict[str, str]:
    """Returns the edits, with those that change the image. Raises Refused if no way changes only that."""
    assert startup.after
    before = startup.after(edits)
    assert before.container
    if before.container.image == image:
        return dict(edits)
    for more in _ways(before, image):
        after = startup.after({**edits, **more})
        if after.container and after.container.image == image and _settings(after) == _settings(before):
            return {**edits, **more}
    raise Refused(
        f"found no place in which to change the image {before.container.image}",
        advice=f"have {before.words_source} use `run` with the image written out, or give `binaries.install`",
    )


def _settings(startup: Startup) -> object:
    return startup.flags, {name: value for name, value in startup.environment.items() if _is_setting(name)}


def _is_setting(name: str) -> bool:
    is_of_image = "_IMAGE" in name or name.endswith(("_VERSION", "_VER", "_TAG"))
    return name.startswith("ETCD_") and not is_of_image


def _ways(startup: Startup, image: str) -> Iterator[dict[str, str]]:
    """Yields edits that may do it, the plainest first."""
    assert startup.command and startup.container
    if isinstance(startup.definition, Manifest):
        yield {startup.definition.path: startup.definition.pod.with_image(image).text}
        return
    old = startup.container.image
    parts = dict(zip(split_image(old), split_image(image), strict=True))
    versions = [_VERSION.search(split_image(each)[1]) for each in (old, image)]
    if versions[0] and versions[1]:
        parts.setdefault(versions[0][0], versions[1][0])
    parts = {was: new for was, new in parts.items() if was and was != new}
    parts[old] = image
    editable = {path: text for path, text in startup.texts.items() if not path.startswith(_PACKAGED)}
    yield _replaced(editable, {old: image}, r"(?<![\w./:@-])")
    yield _replaced(editable, parts, r"""(?:(?<==)|(?<==["'])|(?<=:-))""")
    if not startup.unit_name:
        return
    path = drop_in_path(startup)
    variables = {name: parts.get(value, value) for name, value in startup.unit.environment.items()}
    yield {path: drop_in(startup, startup.flags, variables)}
    if not startup.definition:
        known = startup.unit.environment | startup.environment
        head = [image if expanded_words([word], known) == [old] else word for word in startup.command.head]
        changed = replace(startup, command=replace(startup.command, head=tuple(head)))
        yield {path: drop_in(changed, startup.flags, startup.unit.environment, new_command=True)}


def _replaced(texts: Mapping[str, str], values: Mapping[str, str], lead: str) -> dict[str, str]:
    pattern = re.compile(lead + f"({'|'.join(map(re.escape, values))})" + r"(?![\w./:@-])")
    new = {path: pattern.sub(lambda match: values[match[1]], text) for path, text in texts.items()}
    return {path: text for path, text in new.items() if text != texts[path]}
