"""Words as a single HTML file, which needs no script and no network."""

import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from etcdlift.report import layout
from etcdlift.report.outcome import Diff, Outcome, cell_text
from etcdlift.version import __version__


def render_page(title: str, verdict: str, outcome: Outcome, template: str = "", **more: Any) -> str:
    """`template` is the text of one that extends page.html.j2, and `more` has what that one needs."""
    environment = Environment(
        loader=PackageLoader("etcdlift.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else cell_text(value),
    )
    parts = layout.grouped(layout.by_weight(outcome.parts))
    page = environment.from_string(template) if template else environment.get_template("page.html.j2")
    return page.render(
        title=title,
        verdict=verdict,
        version=__version__,
        heading=outcome.heading,
        message=outcome.summary.removeprefix("Done: "),
        parts=[(type(part).__name__, part) for part in parts if not isinstance(part, Diff)],
        diffs=[part for part in parts if isinstance(part, Diff)],
        **more,
    )


def write_private(path: Path, text: str) -> None:
    """Writes a new file in a folder of the state directory, for this user alone."""
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
