"""Reads the advice in a command's --json. All of it is pure."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

_FLAGS = json.loads((Path(__file__).parents[2] / "etcdlift/cli/flags.json").read_text())
_COMMAND = re.compile(
    r"`etcdlift ([^`]*)`"
    r"(?: with (--[a-z0-9-]+|\d{8}T[\w.-]*\w))?"  # a flag, or a backup's id
    r"(?:[^;`]*or with (--[a-z-]+))?"
)
_PLACEHOLDER = re.compile(r"[A-Z]+")
_IN_THE_PROBLEM = "do that, and run this again"

# What may be waived, since it does no harm that the judge would see.
HARMLESS = {
    "auth-guest": "the soak's clients log in to v3",
    "auth-leases": "no client of the soak touches another's lease",
    "certificates": "they outlast the history",
    "v2-members-api": "nobody but the operator changes the members",
    "target-corrupts": "the soak's writes are too few to meet those faults of etcd",
    "unproved-endpoints": "the judge sees for itself whether each client writes",
}


class Complaint(NamedTuple):
    check: str
    host: str | None
    what: str
    advice: str

    @property
    def text(self):
        return f"{self.what} ({self.advice})"


def complaints(output):
    """Returns each error finding. Where there is none, it returns the error itself, if any."""
    errors = [finding for finding in output.get("findings") or [] if finding["level"] == "error"]
    found = [_complaint(one["check"], one["host"], one["message"], one["advice"]) for one in errors]
    if not found and output.get("next"):
        what = output.get("error") or output.get("summary", "")
        found.append(_complaint("", output.get("host"), what, output["next"]))
    return found


def _complaint(check, host, what, advice):
    return Complaint(check, host, what, what if advice == _IN_THE_PROBLEM else advice)


def gist(found):
    """Returns what two tellings of the same trouble share."""
    return sorted({(one.check, one.host or "", re.sub(r"\w*\d\w*", "", one.advice)) for one in found})


def commands(advice):
    """Returns the words of each etcdlift command that is offered, in order, and without the cluster."""
    found = []
    for quoted, first, second in _COMMAND.findall(advice):
        words = [word for word in shlex.split(quoted) if word != "CLUSTER"]
        endings = [ending for ending in (first, second) if ending]
        found += [[*words, ending] for ending in endings] or [words]
    return found


def why_unusable(words):
    """Returns why etcdlift would not take the command, or "". An argument may be left to the operator."""
    if not words or words[0] not in _FLAGS:
        return "there is no such command"
    arguments = _FLAGS[words[0]]["arguments"]
    flags = {flag for argument in arguments for flag in argument["flags"]}
    unknown = [word for word in words if word.startswith("--") and word not in flags]
    return f"it has no {unknown[0]}" if unknown else ""


def is_complete(words):
    if any(_PLACEHOLDER.fullmatch(word) for word in words):
        return False
    if words[0] in ("restore", "replace-member", "remove-member"):
        return len(words) > 1
    return words[-1] not in ("--to", "--quota")


def amended(words, advice):
    """Returns the same command with the flag that the advice adds, changes or takes away, or None."""
    if flag := re.match(r"add (--purge-v2)\b", advice):
        return [*words, flag[1]]
    if flag := re.search(r"leave out (--users)\b", advice):
        return [word for word in words if word != flag[1]]
    setting = re.search(r"(?:use |go `)(--strategy|--to) (online|\d[\d.]*\d)", advice)
    if setting and setting[1] in words:
        place = words.index(setting[1]) + 1
        return [*words[:place], setting[2], *words[place + 1 :]]
    return None


def etcdctl_commands(advice):
    """Returns the words of each v3 etcdctl command that the advice says to run, with no condition."""
    quoted = re.findall(r"(?:^|; then )run `(?:ETCDCTL_API=3 )?etcdctl ([^`]*)`", advice)
    return [shlex.split(command) for command in quoted]


def harmless_waivers(advice):
    return [check for check in re.findall(r"add (\S+) to `waive`", advice) if check in HARMLESS]


def prefixes_to_decide(advice):
    return list(dict.fromkeys(re.findall(r"`- \{prefix: (/[^,]*), policy:", advice)))


def etcd_settings(advice):
    """Returns the settings that every member is to get before a restart."""
    return dict(re.findall(r"set (enable-v2|snapshot-count) to (\w+)(?: or less)? on every member", advice))
