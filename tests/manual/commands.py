"""Writes docs/commands.md from the parser and the checks: python -m tests.manual.commands"""

import argparse
from collections import Counter
from pathlib import Path

from etcdlift.cli.parser import build_parser
from tests.manual import checks

PAGE = Path(__file__).parents[2] / "docs/commands.md"
_MARK = "<!-- From here on, `make generate` writes this page. -->\n"
_EVERYWHERE = (
    "help",
    "json",
    "verbose",
    "yes",
    "approved",
    "dry_run",
    "reason",
    "cluster",
)  # the page's head has these
_OF_A_CHANGE = ("approved", "dry_run", "reason")  # the head calls these CHANGE-OPTIONS
_SHARED = "\nThese arguments mean the same wherever a command does not say otherwise:\n\n"
_CHECKS = """
## Checks

A refusal names its check, and says what to do. To accept what a waivable check finds, add its name to
`waive` in the cluster file:

```yaml
waive: [disk, "v2-readers:10.0.0.7"]
```

`v2-readers`, `v3-watchers` and `connected-clients` can be waived for one address, as here. A waiver seldom
helps where a check could not look at all. Some checks that refuse also warn of lesser findings.
"""


def _commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from list(_commands(command)) or [command]


def _spelled(action):
    value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join(filter(None, [*action.option_strings[:1], value])) + "..." * (action.nargs == "+")


def _meaning(action):
    return f"- `{_spelled(action)}`: {action.help}\n"


def _shared(commands):
    """Returns the lines of the arguments that mean the same in several commands."""
    actions = [a for command in commands for a in command._actions]
    counts = Counter(_meaning(a) for a in actions if a.dest not in _EVERYWHERE)
    repeated = [a for a in actions if counts[_meaning(a)] > 1]
    return list(dict.fromkeys(_meaning(a) for a in repeated if a.metavar != "HOST"))  # a lab's, or a member's


def _usage(actions):
    own = [a for a in actions if a.dest not in _OF_A_CHANGE]
    has_all = len(actions) - len(own) == len(_OF_A_CHANGE)
    words = [_spelled(a) if a.required else f"[{_spelled(a)}]" for a in (own if has_all else actions)]
    return [*words, "[CHANGE-OPTIONS]"] if has_all else words


def _section(parser, shared):
    actions = [a for a in parser._actions if a.dest not in ("help", "json", "verbose")]
    options = [_meaning(a) for a in actions if a.dest not in _EVERYWHERE and _meaning(a) not in shared]
    paragraphs = [
        f"\n## {parser.prog.removeprefix('etcdlift ')}\n",
        f"`{' '.join([parser.prog, *_usage(actions)])}`\n",
        f"{parser.description}\n",
        "".join(options),
    ]
    return "\n".join(paragraphs).rstrip() + "\n"


def page_text():
    head = PAGE.read_text().partition(_MARK)[0]
    commands = list(_commands(build_parser()))
    shared = _shared(commands)
    sections = [_section(command, shared) for command in commands]
    return "".join([head, _MARK, _SHARED, *shared, *sections, _CHECKS, checks.tables_text()])


if __name__ == "__main__":
    PAGE.write_text(page_text())
