"""Writes docs/commands.md from the parser: python -m tests.manual.commands"""

import argparse
from pathlib import Path

from etcdlift.cli.parser import build_parser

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


def _commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from list(_commands(command)) or [command]


def _spelled(action):
    value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join(filter(None, [*action.option_strings[:1], value])) + "..." * (action.nargs == "+")


def _section(parser):
    actions = [action for action in parser._actions if action.dest != "help"]
    words = [
        _spelled(a) if a.required else f"[{_spelled(a)}]"
        for a in actions
        if a.dest not in ("json", "verbose")
    ]
    options = [f"- `{_spelled(a)}`: {a.help}\n" for a in actions if a.dest not in _EVERYWHERE]
    usage = f"`{' '.join([parser.prog, *words])}`"
    return (
        "\n".join(
            [
                f"\n## {parser.prog.removeprefix('etcdlift ')}\n",
                f"{usage}\n",
                f"{parser.description}\n",
                "".join(options),
            ]
        ).rstrip()
        + "\n"
    )


def page_text():
    head = PAGE.read_text().partition(_MARK)[0]
    return head + _MARK + "".join(map(_section, _commands(build_parser())))


if __name__ == "__main__":
    PAGE.write_text(page_text())
