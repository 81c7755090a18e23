"""Validates YAML against a pydantic model, and reports every fault with its line."""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from etcdlift.base import BadFile
from etcdlift.spec.formats.text_file import read_text
from etcdlift.spec.formats.yaml_text import Node, key_name, parse_tree, resolve

M = TypeVar("M", bound=BaseModel)
Location = Sequence[int | str]
_MOST_SHOWN = 20
_NAME_PATTERN = re.compile(r"\^\[A-Za-z0-9.*?\]\[A-Za-z0-9(?P<signs>.*)\]\*\$")
_CAUSES = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "list_type": "must be a list",
    "string_type": "must be text",
}


class _Number(float):
    """A number or a boolean that `coerce_numbers_to_str` turns into the text as typed: 1.10, 007 or true."""

    text: str

    def __str__(self) -> str:
        return self.text


def _scalar(text: str) -> object:
    value = resolve(text)
    if isinstance(value, int | float):
        value = _Number(value)
        value.text = text
    return value


def read_tree(path: Path) -> Node:
    """Reads a local YAML file for `validate_tree`. Its numbers keep the text that was typed."""
    return parse_tree(read_text(path), str(path), _scalar)


def validate_tree(model: type[M], root: Node, source: str) -> M:
    """Returns the model. Raises one BadFile that lists the faults, each with its line."""
    require_mapping(root, source)
    return validate_value(model, root.value, lambda _: (source, root))


def require_mapping(root: Node, source: str) -> None:
    if not isinstance(root.value, dict):
        cause = "the file is empty" if root.value is None else "expected lines of the form `key: value`"
        raise BadFile(source, root.line, cause)


def validate_value(model: type[M], value: object, file_of: Callable[[Location], tuple[str, Node]]) -> M:
    """Does the same for values from several files. `file_of` returns the one that gives a setting."""
    try:
        return model.model_validate(value)
    except ValidationError as failure:
        errors = failure.errors()

    def fault(error: ErrorDetails) -> tuple[str, int, str]:
        source, root = file_of(error["loc"])
        return source, _line_of(root, error["loc"]), _cause(model, error)

    faults = sorted(set(map(fault, errors[:1000])))
    (source, line, cause), *rest = faults[:_MOST_SHOWN]
    cause += "".join(f"\n{name}, line {number}: {text}" for name, number, text in rest)
    if len(faults) > _MOST_SHOWN:
        cause += f"\nand {len(errors) - _MOST_SHOWN} more"
    raise BadFile(source, line, cause)


def _line_of(node: Node, location: Location) -> int:
    """Returns the line of the location, or of its nearest parent that is written out."""
    line = node.line
    for step in location:
        if isinstance(step, str) and step in node.pairs:
            key, node = node.pairs[step]
            line = key.line
        elif isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            line = node.line
        else:
            break
    return line


def _cause(model: type[BaseModel], error: ErrorDetails) -> str:
    location = error["loc"]
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{key_name(step)}" for step in location)
    where = where.lstrip(".")
    if error["type"] == "extra_forbidden":
        keys = _keys_at(model, location[:-1])
        close = difflib.get_close_matches(str(location[-1]).lower(), [key.lower() for key in keys], n=1)
        meant = [key for key in keys if key.lower() in close]
        hint = f"did you mean {meant[0]!r}?" if meant else f"the keys here are {', '.join(keys)}"
        return f"unknown key {where!r}: {hint}"
    if error["type"] == "missing":
        return f"{where!r} is missing"
    cause = _CAUSES.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    if name := _NAME_PATTERN.fullmatch(error.get("ctx", {}).get("pattern", "")):
        signs = " ".join(name["signs"])
        cause = f"must begin with a letter or digit, and hold only the letters A to Z, digits and {signs}"
    return f"{where}: {cause}" if where else cause


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    models = [model]
    for step in location:
        fields = [f for m in models for name, f in m.model_fields.items() if step in (name, f.alias)]
        models = [inner for f in fields for inner in _models_in(f.annotation)] or models
    return sorted({f.alias or name for m in models for name, f in m.model_fields.items()})


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
