"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "etcdlift"
LAYERS = ["blocks", "tasks", "flows", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_layer_imports_one_above_it_and_the_engine_imports_no_prefect():
    wrong = []
    for folder in filter(Path.is_dir, PACKAGE.iterdir()):
        above = LAYERS[LAYERS.index(folder.name) + 1 :] if folder.name in LAYERS else LAYERS
        banned = tuple(f"etcdlift.{name}." for name in above) + ("prefect",) * (folder.name not in LAYERS)
        banned += ("etcdlift.lab.",) * (folder.name not in ("cli", "lab"))
        wrong += [
            (path, name) for path in folder.rglob("*.py") for name in imports(path) if name.startswith(banned)
        ]
    assert wrong == []


def test_the_verifier_imports_none_of_the_copys_logic():
    used = {
        name
        for file in ("expected", "judge", "verifier")
        for name in imports(PACKAGE / f"verification/{file}.py")
    }
    assert {name.split(".")[2] for name in used if name.startswith("etcdlift.migration")} == {
        "change_record",
        "clock",
    }


def test_help_imports_nothing_heavy():
    code = "import sys; from etcdlift.cli.main import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=PACKAGE.parent).split()
    assert "etcdlift.cli.commands.upgrade" in loaded
    assert not {"prefect", "grpc", "paramiko", "pydantic"} & set(loaded)
