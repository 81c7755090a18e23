"""Writes an environment file from the template, with what the operator had put in the old one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from etcdlift.base import Refused
from etcdlift.etcd.config.settings import SETTINGS, in_table_order
from etcdlift.spec.formats.env_file import Assignment, EnvFile, Reader, parse_env, quote_value
from etcdlift.spec.formats.spelling import flag_name, variable_name

_TEMPLATES = Environment(loader=PackageLoader(__package__, ""), trim_blocks=True, undefined=StrictUndefined)
# Other variables come first, since a shell may build settings from them.
_SECTIONS = ("environment", *dict.fromkeys(setting.section for setting in SETTINGS.values()), "unknown")
_HEADING = re.compile(rf"# ?\[({'|'.join(_SECTIONS)}|clustering|profiling|auth)\]", re.IGNORECASE)
# Packages and installers ship settings commented out, with these values. They are not the operator's words.
_PLACEHOLDER = re.compile(
    r"""#ETCD_\w+=("?)(|false|0|default|off|simple|basic)\1"""
    r"""|#ETCD_(SNAPSHOT_COUNT(ER)?="?100000?|MAX_(SNAPSHOTS|WALS)="?5|HEARTBEAT_INTERVAL="?100"""
    r"""|ELECTION_TIMEOUT="?1000|DISCOVERY_FALLBACK="?proxy|PROXY_\w+="?(1|5|30)000|MAX_REQUEST_BYTES="?1572864"""
    r"""|GRPC_KEEPALIVE_\w+="?(5s|2h0m0s|20s)|(STRICT_RECONFIG_CHECK|ENABLE_V2)="?true"""
    r"""|INITIAL_CLUSTER_STATE="?new|INITIAL_CLUSTER_TOKEN="?etcd-cluster"""
    r"""|\w+="?(default=)?http://localhost:23(79|80))"?"""
)


class _Line(NamedTuple):
    name: str
    written: str
    comments: list[str]
    exported: bool


def render_env(
    settings: Mapping[str, str],
    reader: Reader,
    old: EnvFile | None = None,
    renamed: Mapping[str, str] | None = None,
) -> str:
    """Returns `old` with `settings` for its ETCD_ variables. Its other variables and its comments stay."""
    old = old or EnvFile(())
    before = {assignment.name: assignment for assignment in old.assignments}
    values = {name: value for name, value in old.values.items() if not flag_name(name)}
    values |= {variable_name(flag): value for flag, value in in_table_order(settings).items()}
    successors = {variable_name(flag): variable_name(new) for flag, new in (renamed or {}).items()}
    before = {successors[name]: before[name] for name in before if name in successors} | before
    opening, comments, closing = _place_comments(old, values, successors)
    exports = reader == "shell" and any(assignment.exported for assignment in old.assignments)

    template = _TEMPLATES.get_template("etcd.conf.j2")
    for keep_references in (True, False):  # a reference may now stand above what it refers to
        sections: dict[str, list[_Line]] = {section: [] for section in _SECTIONS}
        for name, value in values.items():
            reference = _reference_to_keep(before.get(name), value, keep_references)
            written = reference or quote_value(name, value, reader)
            exported = exports and (name not in before or before[name].exported)
            sections[_section(name)].append(_Line(name, written, comments[name], exported))
        text = template.render(opening=opening, sections=sections, closing=closing)
        if parse_env(text, "the new config", reader).values == values:
            return text
    raise Refused(
        "the config's variables are built from each other, and would change in a new order",
        advice="write their values out",
    )


def _reference_to_keep(old: Assignment | None, value: str, keep_references: bool) -> str | None:
    if old and old.value == value and (old.computed or (keep_references and re.search("[$`]", old.written))):
        return old.written
    return None


def _section(name: str) -> str:
    if not (flag := flag_name(name)):
        return "environment"
    return SETTINGS[flag].section if flag in SETTINGS else "unknown"


def _place_comments(
    old: EnvFile, values: Mapping[str, str], successors: Mapping[str, str]
) -> tuple[list[str], dict[str, list[str]], list[str]]:
    """Returns the opening comments, those of each variable, and the closing ones.

    A comment stays with the variable below it, or, if that is gone, with the next one.
    """
    first = old.assignments[0].comments if old.assignments else old.closing_comments
    start = next((at for at, comment in enumerate(first) if _HEADING.fullmatch(comment)), len(first))
    placed: dict[str, list[str]] = defaultdict(list)
    waiting: list[str] = []
    for position, assignment in enumerate(old.assignments):
        waiting += _operators_comments(assignment.comments[0 if position else start :])
        if (name := successors.get(assignment.name, assignment.name)) in values:
            placed[name] += waiting
            waiting = []
    closing = old.closing_comments[0 if old.assignments else start :]
    return _operators_comments(first[:start]), placed, waiting + _operators_comments(closing)


def _operators_comments(comments: Iterable[str]) -> list[str]:
    # Under older systemd, a backslash would carry a comment on over the setting that now follows it.
    stripped = (comment.rstrip("\\ \t") for comment in comments)
    return [c for c in stripped if c != "#" and not _HEADING.fullmatch(c) and not _PLACEHOLDER.fullmatch(c)]
