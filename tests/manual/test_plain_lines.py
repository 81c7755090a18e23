"""One statement does one thing. These are the forms that ruff has no rule against."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _is_text(node):
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _is_condition(node):
    is_bool_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bool"
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return isinstance(node, ast.Compare | ast.BoolOp) or is_bool_call or is_negation


def _objection(node):
    match node:
        case ast.Assign(targets=[ast.Tuple()], value=ast.Tuple(elts=values)):
            if not any(isinstance(value, ast.Starred) for value in values):
                return "two assignments in one statement"
        case ast.BinOp(op=ast.Mult() | ast.Add() | ast.Sub()) if any(
            map(_is_condition, (node.left, node.right))
        ):
            if not any(isinstance(side, ast.BoolOp) for side in (node.left, node.right)):
                return "arithmetic on a condition"
        case ast.AugAssign(value=ast.Compare()) if isinstance(node.op, ast.Add | ast.Sub):
            return "arithmetic on a condition"
        case ast.BoolOp(op=ast.And(), values=[*_, last]) if _is_text(last):
            return "`and` that chooses text"
        case ast.IfExp(body=ast.IfExp()) | ast.IfExp(orelse=ast.IfExp()):
            return "nested conditional expressions"
    return None


def objections(text):
    return [(node.lineno, why) for node in ast.walk(ast.parse(text)) if (why := _objection(node))]


@pytest.mark.parametrize(
    "line", ["a, b = x, y", "'s' * (n > 1)", "n -= n > 1", "note and ': '", "a if x else b if y else c"]
)
def test_each_form_is_found(line):
    assert objections(line)


def test_the_source_has_none_of_them():
    files = [
        file for folder in ("etcdlift", "flows", "tasks", "blocks") for file in (ROOT / folder).rglob("*.py")
    ]
    found = [
        f"{file.relative_to(ROOT)}:{line} {why}"
        for file in files
        for line, why in objections(file.read_text())
    ]
    assert not found, "\n".join(found)
