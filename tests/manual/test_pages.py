"""The manual against the product: its reference, its commands and its links."""

import re
import shlex

import pytest

from etcdlift.cli.parser import build_parser
from tests.manual import commands, python_page

ROOT = commands.PAGE.parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_is_that_of_the_parser():
    assert commands.PAGE.read_text() == commands.page_text(), "run `python -m tests.manual.commands`"


def test_the_python_page_has_every_public_name():
    from etcdlift import blocks, errors, tasks

    text = python_page.PAGE.read_text()
    assert text == python_page.page_text(), "run `python -m tests.manual.python_page`"
    kinds = [
        name
        for name, value in vars(errors).items()
        if isinstance(value, type) and issubclass(value, Exception)
    ]
    assert [name for name in (*tasks.__all__, *blocks.__all__, *kinds) if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    text = page.read_text()
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL):
        for line in re.findall(r"^ *(?:\$ )?etcdlift ([^>\n]*)", block, re.MULTILINE):
            build_parser().parse_args(shlex.split(line, comments=True))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
