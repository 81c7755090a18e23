"""The cluster file's JSON Schema and its reference tables, both made from the models.

After changing a model, run `python -m tests.cluster_file.reference` in a checkout.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etcdlift.spec.cluster import PROFILES, ClusterSpec
from etcdlift.spec.hooks import HOOK_NAMES
from etcdlift.spec.migration import TRANSFORMS
from etcdlift.spec.registry import NAME, Registry

SCHEMA_FILE = Path(__file__).parents[2] / "etcdlift/spec/cluster.schema.json"
HEADING = "## Every key\n"
_TEXT_OR_MAPPING = ("EtcdHost", "ClientHost", "NodeHost")
_TYPES = {"string": "text", "integer": "number", "number": "number", "boolean": "true or false"}
_THEIRS = "a name from another package"
_DURATION = ["90s", "10m"]  # the examples of every duration, which the page explains once
_SCHEDULE = ["5m", "0 2 * * *"]  # likewise
Schema = dict[str, Any]


def _names(registry: Registry) -> list[Schema]:
    """An editor offers our names. Which others exist depends on the machine, so any name is valid."""
    return [{"enum": list(registry.ours)}, {"type": "string", "pattern": NAME, "title": _THEIRS}]


def _model_schema() -> Schema:
    schema = ClusterSpec.model_json_schema()
    for section in (schema, schema["$defs"]["ApplicationSpec"]):
        section["properties"]["profile"]["anyOf"] = _names(PROFILES)
    schema["$defs"]["PrefixPolicy"]["properties"]["transform"]["anyOf"] = [
        *_names(TRANSFORMS),
        {"type": "null"},
    ]
    for section in (schema, *schema["$defs"].values()):
        for field in section["properties"].values():
            field.pop("title", None)
            if isinstance(field.get("default"), dict):  # a section's defaults stand on its own keys
                del field["default"]
    return schema


def schema_text() -> str:
    schema = _model_schema()
    for name in _TEXT_OR_MAPPING:
        host = schema["$defs"][name]
        schema["$defs"][name] = {"anyOf": [host["properties"]["name"], host]}
    hook = schema["$defs"]["Hook"]
    schema["$defs"]["Hook"] = {"anyOf": [hook["properties"]["command"], hook]}
    for name in HOOK_NAMES:  # one command needs no list
        listed = schema["$defs"]["Hooks"]["properties"][name]
        schema["$defs"]["Hooks"]["properties"][name] = {"anyOf": [listed["items"], listed]}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


def tables_text() -> str:
    schema = _model_schema()
    return HEADING + "".join(_tables(schema, "", schema["$defs"], {}, {}))


def _tables(
    section: Schema, path: str, models: Schema, seen: dict[str, str], shown: dict[str, Schema]
) -> Iterator[str]:
    """Yields the section's table, then those below it. A model is shown once, where it first occurs.

    `seen` has the path of each such model, and `shown` the keys of each table so far, by its path.
    """
    fields = section["properties"]
    like, shared = _most_alike(fields, shown)
    shown[path] = fields
    rows, below = [], []
    for key, field in fields.items():
        if key in shared:
            continue
        model = _model_of(field)
        if model and model not in seen:
            seen[model] = f"{path}.{key}".lstrip(".") + "[]" * (field.get("type") == "array")
            below.append(model)
        default = "required" if key in section.get("required", ()) else _default(field)
        meaning = " ".join((models.get(model or "", {}) | field).get("description", "").split())
        rows.append([f"`{key}`", _type(field, seen), default, meaning])
    yield f"\n### {f'`{path}`' if path else 'Top level'}\n\n"
    if shared:
        yield f"{', '.join(f'`{key}`' for key in shared)}: as in {_link(like)}.\n\n"
    yield _table(rows)
    for model in below:
        if model not in _TEXT_OR_MAPPING:
            yield from _tables(models[model], seen[model], models, seen, shown)


def _table(rows: list[list[str]]) -> str:
    """Leaves out the column of defaults if no key has one."""
    lines = [["Key", "Value", "Default", "Meaning"], *rows]
    if not any(default for _, _, default, _ in rows):
        lines = [[key, value, meaning] for key, value, _, meaning in lines]
    head, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return head + "|---" * len(lines[0]) + "|\n" + "".join(body)


def _most_alike(fields: Schema, shown: dict[str, Schema]) -> tuple[str, list[str]]:
    """Returns the earlier table with which these fields share most keys, and those keys."""
    alike = [
        (path, [key for key in fields if other.get(key) == fields[key]]) for path, other in shown.items()
    ]
    path, keys = max(alike, key=lambda one: len(one[1]), default=("", []))
    return (path, keys) if len(keys) > 1 else ("", [])


def _link(path: str) -> str:
    return f"[{path}](#{path.replace('.', '').replace('[]', '').lower()})"


def _model_of(field: Schema) -> str | None:
    options = (field, field.get("items", {}), *field.get("anyOf", ()))
    return next((option["$ref"].rpartition("/")[2] for option in options if "$ref" in option), None)


def _type(field: Schema, seen: dict[str, str]) -> str:
    if field.get("title") == _THEIRS:
        return _THEIRS
    if field.get("examples") == _DURATION:
        return "duration"
    if field.get("examples") == _SCHEDULE:
        return "schedule"
    if "examples" in field:
        return "like " + " or ".join(f"`{example}`" for example in field["examples"])
    if "anyOf" in field:
        return " or ".join(_type(option, seen) for option in field["anyOf"] if option.get("type") != "null")
    if field.get("type") == "array":
        return f"list of {_type(field['items'], seen)}"
    if model := _model_of(field):
        return "[hosts](#overrides)" if model in _TEXT_OR_MAPPING else _link(seen[model])
    if "enum" in field or "const" in field:
        return ", ".join(f"`{choice}`" for choice in field.get("enum") or [field["const"]])
    return _TYPES.get(field.get("type", ""), "mapping")


def _default(field: Schema) -> str:
    value = field.get("default")
    if value is None or value == []:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    page = Path("docs/cluster-file.md")
    page.write_text(page.read_text().partition(HEADING)[0] + tables_text())
    SCHEMA_FILE.write_text(schema_text())
