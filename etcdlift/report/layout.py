"""What the terminal, the run's page and the HTML report share: equal diffs once, and tables that fit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from rich.cells import cell_len

from etcdlift.base import some
from etcdlift.report.outcome import Diff, Part, Table, Weight, cell_text

GAP = 2  # between columns, and before the first
_HOST = "<host>"


def by_weight(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: get_args(Weight).index(part.weight))


def grouped(parts: Iterable[Part], *, line_numbers: bool = True) -> list[Part]:
    """Returns the parts, with one diff for all hosts whose diffs are equal but for the host's own name."""
    result: list[Part] = []
    groups: list[tuple[int, list[Diff]]] = []  # each with its place in the result
    for part in parts:
        if not isinstance(part, Diff):
            result.append(part)
            continue
        diff = _bare(part, line_numbers)
        for at, group in groups:
            if all(other.hosts != diff.hosts for other in group) and (one := _one_for([diff, *group])):
                result[at] = one
                group.append(diff)
                break
        else:
            groups.append((len(result), [diff]))
            result.append(diff)
    return result


def _bare(diff: Diff, line_numbers: bool) -> Diff:
    left_out = (f"--- {diff.path}", f"+++ {diff.path}")
    lines = [line for line in diff.text.split("\n") if line not in left_out]
    return replace(diff, text="\n".join(line for line in lines if line_numbers or not line.startswith("@@")))


def _nameless(diff: Diff) -> Diff:
    name = re.compile(rf"(?<![^\W_]){re.escape(diff.hosts)}(?![^\W_])")
    return replace(diff, path=name.sub(_HOST, diff.path), text=name.sub(_HOST, diff.text))


def _one_for(diffs: Sequence[Diff]) -> Diff | None:
    """Tries two hosts' diffs as the pattern, since one's name may be an ordinary word too, as etcd3 is."""
    for pattern in (diffs[0], *map(_nameless, diffs[:2])):
        if all(
            (d.path, d.text) == tuple(t.replace(_HOST, d.hosts) for t in (pattern.path, pattern.text))
            for d in diffs
        ):
            return replace(pattern, hosts=some([diff.hosts for diff in diffs]))
    return None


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
