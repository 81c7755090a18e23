"""Writes the last section of docs/python.md from the flows: python -m tests.manual.python_page"""

import inspect
import textwrap
from pathlib import Path

from etcdlift import results
from etcdlift.flows.rollout import rollout
from etcdlift.flows.survey import survey
from etcdlift.operations.catalog import OPERATIONS

PAGE = Path(__file__).parents[2] / "docs/python.md"
_MARK = "\n## Every flow\n"


def page_text():
    public = {getattr(results, name): name for name in reversed(results.__all__)}
    rows = []
    for command, operation in OPERATIONS.items():
        names = [p.name for p in operation.parameters() if p.option.in_flow]
        assert names[0] == "cluster"
        parameters = ", ".join(names[1:])
        rows.append(f"| `{command.replace('-', '_')}({parameters})` | `{public[operation.RESULT]}` |")
    returned = {public[operation.RESULT] for operation in OPERATIONS.values()}
    for flow in (survey, rollout):
        signature = inspect.signature(flow.fn)
        result = public[signature.return_annotation]
        returned.add(result)
        rows.append(f"| `{flow.fn.__name__}({', '.join(list(signature.parameters)[1:])})` | `{result}` |")
    others = ", ".join(f"`{name}`" for name in results.__all__ if name not in returned)
    section = [
        "The flow NAME is `etcdlift.flows.NAME.NAME`. Each takes `cluster` first, or a fleet's `clusters`.\n"
        "[The commands](commands.md) explain the parameters.",
        "\n".join(["| Flow | Returns |", "|---|---|", *rows]),
        textwrap.fill(
            f"`etcdlift.results` also has their bases, the tasks' results and the records within: {others}.",
            120,
        ),
    ]
    return PAGE.read_text().partition(_MARK)[0] + _MARK + "\n" + "\n\n".join(section) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page_text())
