"""Makes the tables of checks in docs/commands.md, which tests.manual.commands writes.

The source gives each check's name and effect, and checks.toml gives its sentence.
"""

import ast
import importlib
import tomllib
from collections import defaultdict
from functools import cache
from operator import attrgetter
from pathlib import Path

ROOT = Path(__file__).parents[2]
SENTENCES = Path(__file__).with_suffix(".toml")
_METHODS = ("fail", "warn", "attempt", "attempt_each")  # of Findings; each takes the check's name first
_FINDINGS = "etcdlift.cluster.findings"
_ADMISSION = "etcdlift.etcd.config.admission"
_HEADINGS = {
    "refuses": "Checks that cannot be waived",
    "waivable": "Checks that can be waived",
    "partly waivable": "Checks that can be waived in part",
    "warns": "Checks that only warn",
}


def source_nodes():
    """Returns the syntax nodes of each module of the product, by the module's name."""
    folders = ("etcdlift", "flows", "tasks", "blocks")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    return {_module_of(file): list(ast.walk(ast.parse(file.read_text()))) for file in files}


def _module_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def _uses(nodes):
    """Yields each expression that names a check, with what is done with that check."""
    aliases = {}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(alias)], ast.IfExp(_, ast.Attribute(_, one), ast.Attribute(_, other))):
                aliases[alias] = {one, other}.intersection(_METHODS)
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(_, method), [name, *_], keywords) if method in _METHODS:
                is_waivable = "waivable=True" in map(ast.unparse, keywords)
                yield name, "waivable" if is_waivable else method
            case ast.Call(ast.Name(alias), [name, *_]):
                yield from ((name, method) for method in aliases.get(alias, ()))
            case ast.Compare(name, [ast.In() | ast.NotIn()], [ast.Attribute(_, "waive" | "waived")]):
                yield name, "looked up"
            case ast.Compare(name, [ast.In() | ast.NotIn()], [ast.Name("waive" | "waived")]):
                if ast.unparse(name).isupper():  # the others are addresses
                    yield name, "looked up"


def _names(expression, module, source):
    """Returns the names that an expression stands for. Raises if it cannot tell."""
    match expression:
        case ast.Constant(name):
            return [name]
        case ast.IfExp(_, one, other):
            return _names(one, module, source) + _names(other, module, source)
        case ast.Attribute(_, "check"):  # a finding that is only passed on
            return []
        case ast.Name("check"):
            names = [name for given in _given_to_check(module, source) for name in _names(*given, source)]
            assert names, f"nothing shows which names `check` holds in {module}"
            return names
    return [attrgetter(ast.unparse(expression))(importlib.import_module(module))]


def _given_to_check(module, source):
    """Yields each expression that a variable `check` in this module gets, and the module that has it."""
    for other, nodes in source.items():
        for node in nodes:
            match module, node:
                case _, ast.Assign([ast.Name("check")], name) if other == module:
                    yield name, other
                case "etcdlift.cluster.restart_checks", ast.Yield(ast.Tuple([name, _])):
                    if other == _ADMISSION:
                        yield name, other
                case "etcdlift.operations.migration.readers", (
                    ast.Call(ast.Attribute(_, "judge"), [_, name, *_])
                    | ast.Call(ast.Name("judge_unseen"), [_, _, name, *_])
                ) if ast.unparse(name) != "check":
                    yield name, other


def _effect(uses):
    """A failed `attempt` is never waived, which the page says once for all."""
    if "looked up" in uses:  # its own code reads `waive`
        return "waivable"
    if "waivable" in uses:
        return "partly waivable" if "fail" in uses else "waivable"
    return "warns" if uses == {"warn"} else "refuses"


def effects_in(source):
    """Returns the effect of each check, by its name."""
    uses = defaultdict(set)
    for module in source.keys() - {_FINDINGS}:
        for expression, use in _uses(source[module]):
            for name in _names(expression, module, source):
                uses[name].add(use)
    return {name: _effect(uses[name]) for name in sorted(uses)}


@cache
def effects():
    return effects_in(source_nodes())


def sentences():
    return tomllib.loads(SENTENCES.read_text())


def tables_text():
    """Returns a table for each effect."""
    said = sentences()
    tables = {
        effect: f"\n### {heading}\n\n| Check | Finds that |\n|---|---|\n"
        for effect, heading in _HEADINGS.items()
    }
    for name, effect in effects().items():
        tables[effect] += f"| `{name}` | {said[name]} |\n"
    return "".join(tables.values())
