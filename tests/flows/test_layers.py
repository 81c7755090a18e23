"""Imports point one way."""

import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "etcdlift"


def test_help_imports_nothing_heavy():
    code = "import sys; from etcdlift.cli.main import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=PACKAGE.parent).split()
    assert "etcdlift.cli.parser" in loaded
    assert not {"prefect", "grpc", "paramiko", "pydantic"} & set(loaded)


def test_the_flags_are_those_of_the_operations():
    from etcdlift.cli import flags

    assert flags.FILE.read_text() == flags.flags_text(), "run `make generate`"
