"""Writes `flags.json`, the operations' command lines: python -m etcdlift.cli.flags

The parser reads that file and not the operations, since importing them takes ten times as long as `--help`.
It is built on argparse, since even the import of cyclopts takes longer than `--help` does.
"""

import json
from dataclasses import MISSING
from pathlib import Path
from typing import Any, get_args, get_origin

from etcdlift.operations.catalog import OPERATIONS
from etcdlift.operations.operation import Operation, Parameter

FILE = Path(__file__).with_suffix(".json")


def flags_text() -> str:
    """Returns what the file should hold."""
    return json.dumps({name: _command(kind) for name, kind in OPERATIONS.items()}, indent=1) + "\n"


def _command(kind: type[Operation[Any]]) -> dict[str, Any]:
    parameters = [parameter for parameter in kind.parameters() if parameter.option.in_terminal]
    return {
        "summary": kind.description().removesuffix(" Run it again to resume."),
        "takes_lock": not kind.ALWAYS_LOOKS,
        "can_look": kind.look is not Operation.look,
        "arguments": [_argument(parameter) for parameter in parameters],
    }


def _argument(parameter: Parameter) -> dict[str, Any]:
    """Returns the arguments for `add_argument`, with the type by its name."""
    option = parameter.option
    argument: dict[str, Any] = {"flags": [parameter.name], "help": option.help}
    if not option.positional:
        argument |= {"flags": parameter.flags, "dest": parameter.name}
        argument |= {"required": True} if parameter.default is MISSING else {"default": parameter.default}
    if option.unless:
        argument |= {"unless": option.unless, "default": parameter.default}
    if parameter.type is bool:
        return argument | {"action": "store_true"}
    value_type, *_ = get_args(parameter.type) or [parameter.type]  # without None
    if get_origin(value_type) is list:
        return argument | {"action": "append", "metavar": option.metavar}
    if choices := get_args(value_type):
        return argument | {"choices": choices}
    return argument | {"metavar": option.metavar, "type": "path" if option.is_path else value_type.__name__}


if __name__ == "__main__":
    FILE.write_text(flags_text())
