"""Rewords advice for the UI, where there are no commands and no flags."""

import re
from dataclasses import replace

from etcdlift.operations.catalog import OPERATIONS
from etcdlift.report.outcome import Lines, Outcome

_BY_FLAG = {
    parameter.flags[0]: parameter.name
    for operation in OPERATIONS.values()
    for parameter in operation.parameters()
    if parameter.option.in_flow
}
_NO_FLOW = re.compile(r"etcdlift (init|serve|lab|demo|convert-config|backup.* --list)\b")
_FLAG = r"(?<![^\s(])(--[a-z0-9-]+)(?![=\w])(?: (online|rebuild|[A-Z]+|\d\w*(?:\.\d+)*)\b)?"


def for_the_ui(text: str) -> str:
    """Names a flow in the place of each of our commands, and a parameter in that of each of its flags."""

    def parameter(flag: re.Match[str]) -> str:
        name = _BY_FLAG.get(flag[1])
        value = flag[2]
        return f"the parameter `{name}`{f' set to {value}' if value else ''}" if name else flag[0]

    def reworded(piece: str) -> str:
        if piece.startswith("`--") and piece.strip("`").split()[0] in _BY_FLAG:
            piece = piece.strip("`")
        if not piece.startswith("`"):
            return re.sub(_FLAG, parameter, piece)
        command = re.fullmatch(r"`etcdlift ([a-z0-9-]+)(.*?)( --.*)?`", piece)
        if not command or _NO_FLOW.search(piece):
            return piece
        flags = " and ".join(map(parameter, re.finditer(_FLAG, command[3] or "")))
        words = f"the {command[1]} flow"
        if command[2]:
            words += f" ({command[2].strip()})"
        return f"{words} with {flags}" if flags else words

    return "".join(map(reworded, re.split("(`[^`]*`)", text)))


def outcome_for_the_ui(outcome: Outcome) -> Outcome:
    parts = [
        replace(part, lines=list(map(for_the_ui, part.lines)))
        if isinstance(part, Lines) and not part.verbatim
        else part
        for part in outcome.parts
    ]
    return replace(outcome, summary=for_the_ui(outcome.summary), parts=parts)
