"""Checks, before Ansible reads an inventory, for what it would expand without limit or silently misread."""

import math
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from etcdlift.base import BadFile
from etcdlift.spec.formats.text_file import unix_lines
from etcdlift.spec.formats.yaml_text import Node, check_limits, key_name, parse_tree

MAX_HOSTS = 10_000  # and groups
MAX_HOST_LINE = 16_384
_SECTION = re.compile(r"\[\s*([^:\]\s]+)\s*(?::\s*(\w+)\s*)?\]\s*(?:#.*)?")
_RANGE = re.compile(r"\[(?:(\d{0,9}):(\d{1,9})|([a-zA-Z]):([a-zA-Z]))(?::([1-9]\d{0,8}))?\]", re.ASCII)
_IPV6 = re.compile(r"\[[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*\]:\d+")


def prepare_ini(text: str, source: str) -> str:
    """Returns the text for Ansible, with an empty section for each child group that is never defined."""
    lines = [line.strip() for line in unix_lines(text).split("\n")]
    kind = "hosts"
    defined = {"all", "ungrouped"}
    children = []
    patterns = []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith(("#", ";")):
            continue
        if header := _SECTION.fullmatch(line):
            kind = header[2] or "hosts"
            if kind != "vars":
                defined.add(header[1])
            lines[number - 1] = f"[{header[1]}:{kind}]"  # Ansible takes no spaces in it
        elif line.startswith("[") and not (_RANGE.match(line) or _IPV6.match(line)):
            raise BadFile(source, number, "expected a section such as [etcd], alone on its line")
        elif kind == "children":
            children.append(line.split()[0])
        elif kind == "hosts":
            patterns.append((number, _host_pattern(line, source, number)))
    if len(defined.union(children)) > MAX_HOSTS:
        raise BadFile(source, None, f"it passes the limit of {MAX_HOSTS} groups")
    _check_patterns(patterns, source)
    return "\n".join([*lines, *(f"[{child}:hosts]" for child in children if child not in defined), ""])


def _host_pattern(line: str, source: str, number: int) -> str:
    if len(line) > MAX_HOST_LINE:
        raise BadFile(source, number, f"this host's line passes the limit of {MAX_HOST_LINE} characters")
    try:
        pattern = shlex.split(line, comments=True)[0]
    except ValueError:
        raise BadFile(source, number, "a quote is never closed") from None
    if "=" in pattern:  # Ansible would take a stray `password=...` for a host's name
        raise BadFile(source, number, "expected a host, then name=value pairs with no spaces around the =")
    return pattern


def prepare_yaml(text: str, source: str) -> str:
    """Returns the text for Ansible. Raises BadFile for a misplaced key, or a bad or huge range of hosts."""
    text = unix_lines(text)
    root = parse_tree(re.sub(r"(?<=\s)!(vault|unsafe)(?=\s)", "", text), source)
    _check_patterns(list(_yaml_patterns(root, source)), source)
    return text


def check_variable_files(folder: Path) -> None:
    """Raises BadFile if a file that Ansible may read from group_vars or host_vars passes a limit on YAML."""
    for top in ("group_vars", "host_vars"):
        for parent, _, names in os.walk(folder / top, followlinks=True):
            for path in (Path(parent, name) for name in sorted(names)):
                if path.is_file() and not path.name.startswith(".") and not path.name.endswith("~"):
                    with suppress(OSError):  # Ansible says so, if it needs the file
                        check_limits(path.read_text(encoding="utf-8", errors="replace"), str(path))


def _yaml_patterns(groups: Node, source: str) -> Iterator[tuple[int, str]]:
    _check_mapping(groups, "groups", source)
    for _, group in groups.entries().values():
        _check_mapping(group, "hosts, children and vars", source)
        for name, (line, value) in group.entries().items():
            if name == "children":
                yield from _yaml_patterns(value, source)
            elif name == "hosts" and isinstance(value.value, str):
                yield value.line, value.value
            elif name == "hosts":
                _check_mapping(value, "hosts, each written as `name:`", source)
                yield from ((at, host) for host, (at, _) in value.entries().items())
            elif name != "vars":  # Ansible would only warn, and lose the hosts
                cause = f"a group has hosts, children and vars, and no {key_name(name)!r}"
                raise BadFile(source, line, cause)


def _check_mapping(node: Node, of: str, source: str) -> None:
    if not isinstance(node.value, dict | None):
        raise BadFile(source, node.line, f"expected a mapping of {of}")


def _check_patterns(patterns: list[tuple[int, str]], source: str) -> None:
    total = 0
    for line, pattern in patterns:
        sizes = [] if _IPV6.match(pattern) else [_range_size(part) for part in _RANGE.finditer(pattern)]
        if 0 in sizes or (re.search(r"[\[\]]", _RANGE.sub("", pattern)) and not _IPV6.match(pattern)):
            raise BadFile(source, line, "a range must rise, and look like [1:3], [01:10] or [a:c]")
        if (total := total + math.prod(sizes)) > MAX_HOSTS:
            raise BadFile(source, line, f"this passes the limit of {MAX_HOSTS} host entries")


def _range_size(part: re.Match[str]) -> int:
    start, end, first_letter, last_letter, step = part.groups("")
    if first_letter:
        return len(range(ord(first_letter), ord(last_letter) + 1, int(step or 1)))
    if len(start) > 1 and start[0] == "0" and len(start) != len(end):  # uneven padding
        return 0
    return len(range(int(start or 0), int(end) + 1, int(step or 1)))
