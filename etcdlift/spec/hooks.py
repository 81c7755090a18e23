"""The operator's own commands, which run before and after an outage and a member's restart."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from etcdlift.spec.base import Duration, Section
from etcdlift.spec.hosts import HostName

HOOK_NAMES = ("before_outage", "after_outage", "before_restart", "after_restart")
_LONGEST_COMMAND = 16_000  # characters
_LONGEST_TIMEOUT = 86_400  # seconds
_MOST_COMMANDS = 20


class Hook(Section):
    """One shell command. It must be safe to repeat."""

    command: str = Field(max_length=_LONGEST_COMMAND, repr=False)
    """What `sh` runs. An exit status other than 0 is a failure."""
    name: str | None = Field(default=None, pattern=r"^[^\x00-\x1f\x7f]+$", max_length=80)
    """What plans and errors call it. By default its program, since the arguments may be secret."""
    host: HostName | None = None
    """The listed host to run it on. By default it runs on the control machine."""
    timeout: Duration = Field(default=300, gt=0, le=_LONGEST_TIMEOUT)
    """After this time it is killed with its process group, and has failed."""

    @field_validator("command")
    @classmethod
    def _is_runnable(cls, command: str) -> str:
        if not command.strip():
            raise ValueError("must not be empty")
        if "\0" in command:
            raise ValueError("must not hold a NUL character")
        return command

    @property
    def label(self) -> str:
        """Its name, or else its first word if that can only be a program."""
        program = re.match(r"\s*([\w./~+-]{1,80})(\s|;|$)", self.command, re.ASCII)
        return self.name or (program[1] if program else "a shell command")


def _command_alone(value: object) -> object:
    return {"command": value} if isinstance(value, str | float) else value


def _one_alone(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Commands = Annotated[list[Annotated[Hook, BeforeValidator(_command_alone)]], BeforeValidator(_one_alone)]


class Hooks(Section):
    """Commands that run around an outage and around each member's restart."""

    before_outage: Commands = Field(default_factory=list, max_length=_MOST_COMMANDS)
    """Runs before the clients stop. A command, a mapping, or a list of either."""
    after_outage: Commands = Field(default_factory=list, max_length=_MOST_COMMANDS)
    """Runs once they run again, also after a failure or a kill."""
    before_restart: Commands = Field(default_factory=list, max_length=_MOST_COMMANDS)
    """Runs before one member stops."""
    after_restart: Commands = Field(default_factory=list, max_length=_MOST_COMMANDS)
    """Runs once it runs again or has been removed, also after a failure or a kill."""
    folder: str | None = None
    """Where commands run on the control machine. By default the cluster file's folder."""

    def named(self, name: str) -> list[Hook]:
        """Returns the commands of one of `HOOK_NAMES`."""
        return list(getattr(self, name))

    @property
    def listed(self) -> list[tuple[str, Hook]]:
        """Every command, with its hook's name."""
        return [(name, hook) for name in HOOK_NAMES for hook in self.named(name)]
