"""Shows the commands and flags in advice as the UI has them: as deployments and parameters.

Only a command or a flag that an operation declares is replaced. The sentence around it stays as it is.
"""

import re
from dataclasses import dataclass, replace
from typing import get_args

from etcdlift.operations.catalog import OPERATIONS
from etcdlift.operations.operation import Parameter
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.tasks.command import Command, flags_of

# Text in backticks, or a flag with the word after it.
_QUOTED_OR_FLAG = re.compile(r"`([^`]*)`|(?<![^\s(])(--[a-z0-9-]+)(?![=\w-])(?: (\w+(?:\.\d+)*))?")


@dataclass(frozen=True)
class UiWords:
    command: str = ""  # that of the run, whose flags its advice names
    served: str = ""  # the cluster's block, if `serve` has named the deployments after it

    def outcome(self, outcome: Outcome) -> Outcome:
        return replace(
            outcome, summary=self.text(outcome.summary), parts=list(map(self._part, outcome.parts))
        )

    def text(self, text: str) -> str:
        return _QUOTED_OR_FLAG.sub(self._replacement, text)

    def _part(self, part: Part) -> Part:
        if isinstance(part, Lines):
            shown = self._verbatim if part.verbatim else self.text
            return replace(part, title=self.text(part.title), lines=list(map(shown, part.lines)))
        if isinstance(part, Table):
            rows = [list(map(self._cell, row)) for row in part.rows]
            return replace(part, title=self.text(part.title), rows=rows)
        return part

    def _verbatim(self, line: str) -> str:
        command = Command.parse(line) if line.startswith("etcdlift ") else None
        return self._deployment(command) if command else line

    def _cell(self, cell: object) -> object:
        return self.text(cell) if isinstance(cell, str) and "`etcdlift " in cell else cell

    def _replacement(self, found: re.Match[str]) -> str:
        quoted, flag, word = found.groups()
        if quoted is not None:
            if command := Command.parse(quoted):
                return self._deployment(command)
            flag, _, word = quoted.partition(" ")
        parameter = self._parameter(flag)
        if not parameter:
            return found[0]
        if word and (quoted or _is_value(parameter, word)):
            return _setting(parameter, word)
        if quoted:
            return f"`{parameter.name}`"
        named = f"the parameter `{parameter.name}`"
        return f"{named} {word}" if word else named

    def _parameter(self, flag: str) -> Parameter | None:
        """Returns the run's own parameter with that flag, or else the one that all operations mean by it."""
        if not flag.startswith("--"):
            return None
        meant = {name: parameter for name in OPERATIONS if (parameter := flags_of(name).get(flag))}
        if self.command in meant:
            return meant[self.command]
        by_name = {parameter.name: parameter for parameter in meant.values()}
        return by_name.popitem()[1] if len(by_name) == 1 else None

    def _deployment(self, command: Command) -> str:
        settings = []
        for parameter, value in command.arguments:
            # A served deployment has its cluster filled in, and CLUSTER is only a blank.
            if parameter.name != "cluster" or not (self.served or value == "CLUSTER"):
                settings.append(_setting(parameter, value))
        name = f"the flow `etcdlift-{command.name}`"
        if self.served:
            name = f"the deployment `{self.served} {command.name}`"
        return f"{name} with {' and '.join(settings)}" if settings else name


def _setting(parameter: Parameter, value: str | None) -> str:
    if parameter.type is bool:
        return f"`{parameter.name}` on"
    return f"`{parameter.name}` = {value}" if value else f"`{parameter.name}`"


def _is_value(parameter: Parameter, word: str) -> bool:
    """Returns whether the word after an unquoted flag is its value, and not the rest of the sentence."""
    if parameter.type is bool:
        return False
    choices = [choice for kind in get_args(parameter.type) for choice in get_args(kind)]
    return word[0].isdigit() or word == parameter.option.metavar or word in choices
