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
_SHARED = "\nThese options mean the same wherever a command does not say otherwise:\n\n"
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
    """Returns the lines of the options that mean the same in several commands."""
    flags = [a for command in commands for a in command._actions if a.option_strings]
    counts = Counter(_meaning(a) for a in flags if a.dest not in _EVERYWHERE)
    return [line for line, count in counts.items() if count > 1]


def _section(parser, shared):
    actions = [a for a in parser._actions if a.dest not in ("help", "json", "verbose")]
    words = [_spelled(a) if a.required else f"[{_spelled(a)}]" for a in actions]
    options = [_meaning(a) for a in actions if a.dest not in _EVERYWHERE and _meaning(a) not in shared]
    paragraphs = [
        f"\n## {parser.prog.removeprefix('etcdlift ')}\n",
        f"`{' '.join([parser.prog, *words])}`\n",
        f"{parser.description}\n",
        "".join(options),
    ]
    return "\n".join(paragraphs).rstrip() + "\n"


def page_text():
    head = PAGE.read_text().partition(_MARK)[0]
    commands = list(_commands(build_parser()))
    shared = _shared(commands)
    sections = [_section(command, shared) for command in commands]
    return "".join([head, _MARK, _SHARED, *shared, *sections, _CHECKS, checks.table_text()])


if __name__ == "__main__":
    PAGE.write_text(page_text())
