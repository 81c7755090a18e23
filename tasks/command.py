"""A command line that advice quotes, as an operation with values for its parameters."""

import shlex
from dataclasses import dataclass
from typing import Self

from etcdlift.operations.catalog import OPERATIONS
from etcdlift.operations.operation import Parameter

Argument = tuple[Parameter, str | None]  # no value for a switch, or where the advice leaves it open


@dataclass(frozen=True)
class Command:
    name: str
    arguments: list[Argument]

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """Returns None unless the line is an operation's command, with only arguments that it takes.

        Advice may leave out the program's name before a command that has flags.
        """
        try:
            words = shlex.split(line)
        except ValueError:
            return None
        if words[:1] == ["etcdlift"]:
            words.pop(0)
        elif " --" not in line:
            return None
        if not words or words[0] not in OPERATIONS:
            return None
        name = words.pop(0)
        positional = [parameter for parameter in OPERATIONS[name].parameters() if parameter.option.positional]
        arguments: list[Argument] = []
        while words:
            word = words.pop(0)
            flag, _, value = word.partition("=")
            if parameter := flags_of(name).get(flag):
                if not value and parameter.type is not bool and words and not words[0].startswith("--"):
                    value = words.pop(0)
                arguments.append((parameter, value or None))
            elif positional and not word.startswith("-"):
                arguments.append((positional.pop(0), word))
            else:
                return None
        return cls(name, arguments)


def flags_of(command: str) -> dict[str, Parameter]:
    """Returns an operation's parameters by their flags."""
    named = [parameter for parameter in OPERATIONS[command].parameters() if not parameter.option.positional]
    return {flag: parameter for parameter in named for flag in parameter.flags}
