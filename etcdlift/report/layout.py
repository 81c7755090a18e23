"""What the terminal, the run's page and the HTML report share: equal diffs once, and tables that fit."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from rich.cells import cell_len

from etcdlift.base import some
from etcdlift.report.outcome import Diff, Part, Table, Weight, cell_text

GAP = 2  # between columns, and before the first
_HOST = "<host>"


def utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(moment))


def by_weight(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: get_args(Weight).index(part.weight))


def grouped(parts: Iterable[Part], *, line_numbers: bool = True) -> list[Part]:
    """Returns the parts, with one diff for all hosts whose diffs are equal but for the host's own name."""
    bare = [_bare(part, line_numbers) if isinstance(part, Diff) else part for part in parts]
    forms = _best_forms([part for part in bare if isinstance(part, Diff)])
    result: dict[object, Part] = {}
    hosts: dict[tuple[Diff, int], list[str]] = {}
    repeats = Counter[Diff]()  # a host's second equal diff, as in a later hop, is shown again
    for number, part in enumerate(bare):
        if not isinstance(part, Diff):
            result[number] = part
            continue
        repeats[part] += 1
        group = forms[part], repeats[part]
        hosts.setdefault(group, []).append(part.hosts)
        result.setdefault(group, part)
    shared = {group: replace(group[0], hosts=some(names)) for group, names in hosts.items() if names[1:]}
    return list((result | shared).values())


def _bare(diff: Diff, line_numbers: bool) -> Diff:
    left_out = (f"--- {diff.path}", f"+++ {diff.path}")
    lines = [line for line in diff.text.split("\n") if line not in left_out]
    return replace(diff, text="\n".join(line for line in lines if line_numbers or not line.startswith("@@")))


def _best_forms(diffs: Sequence[Diff]) -> dict[Diff, Diff]:
    """Returns for each diff the form, as it is or with a blank for the host's name, that most others have."""
    own = {diff: (replace(diff, hosts=""), _nameless(diff)) for diff in diffs}
    uses = Counter(form for forms in own.values() for form in dict.fromkeys(forms))
    # A host's name may be an ordinary word too, as etcd3 is. Then only the other hosts' form fits its diff.
    common = [form for form, _ in uses.most_common(20)]
    return {
        diff: max(
            [exact, *(f for f in (nameless, *common) if _named(f, diff.hosts) == diff)], key=uses.__getitem__
        )
        for diff, (exact, nameless) in own.items()
    }


def _nameless(diff: Diff) -> Diff:
    name = re.compile(rf"(?<![^\W_]){re.escape(diff.hosts)}(?![^\W_])")
    return replace(diff, hosts="", path=name.sub(_HOST, diff.path), text=name.sub(_HOST, diff.text))


def _named(form: Diff, host: str) -> Diff:
    return replace(form, hosts=host, path=form.path.replace(_HOST, host), text=form.text.replace(_HOST, host))


def cells(table: Table) -> list[list[str]]:
    """Returns the headings and the rows as text, without the columns that no row fills."""
    rows = [list(map(cell_text, row)) for row in (table.columns, *table.rows)]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:]) or not table.rows]
    return [list(row) for row in zip(*columns, strict=True)]


def widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def fits(rows: Sequence[Sequence[str]], width: int) -> bool:
    return sum(GAP + column for column in widths(rows)) <= width


def records(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a line for each row, for where the table would be too wide."""
    (_, *headings), *body = rows
    return [
        f"{first}  " + "; ".join(f"{name}: {cell}" for name, cell in zip(headings, rest, strict=True) if cell)
        for first, *rest in body
    ]
