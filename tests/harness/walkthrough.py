"""Runs the commands of a walk-through in the manual, on a test's own cluster."""

import re
import shlex
from pathlib import Path

from ruamel.yaml import YAML

from etcdlift.cli.parser import build_parser

PAGE = Path(__file__).parents[2] / "docs/applications.md"


def section(heading):
    """Returns the text under a second-level heading, with its subsections."""
    _, text = PAGE.read_text().split(f"\n## {heading}\n")
    return text.partition("\n## ")[0]


class Walkthrough:
    """`run` takes a command's words and `expect`. A comment in the page gives an exit status other than 0."""

    def __init__(self, heading, run):
        text = section(heading)
        self._run = run
        self.files = [
            YAML(typ="safe").load(block) for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
        ]
        self.left = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
        self.for_later = re.findall(r"^\$ (.*)", text, re.MULTILINE)  # these need more than a test always has

    def next(self, file, *commands):
        """Runs the section's next lines, which must be these commands. Returns the last one's result."""
        for command in commands:
            line = self.left.pop(0)
            words = [
                str(file) if word == "prod.yaml" else word for word in shlex.split(line, comments=True)[1:]
            ]
            assert words[0] == command, line
            status = re.search(r"# .*exit status (\d)", line)
            if hasattr(build_parser().parse_args(words), "approved"):
                words.append("--yes")
            result = self._run(*words, expect=int(status[1]) if status else 0)
        return result
