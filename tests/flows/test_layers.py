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


def test_bash_completes_a_command_and_its_flags():
    script = subprocess.check_output([sys.executable, "-m", "etcdlift", "completion", "bash"], text=True)

    def completed(*words):
        typed = f"COMP_WORDS=(etcdlift {' '.join(words)}); COMP_CWORD={len(words)}"
        ask = f'{script}\n{typed}; _shtab_etcdlift; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=ask, text=True, capture_output=True).stdout.split()

    assert completed("rollb") == ["rollback"]
    assert completed("rollback", "--keep") == ["--keep-writes"]


def test_prefect_still_has_the_private_names_that_are_used():
    from prefect.blocks.core import Block

    from etcdlift import prefect_private

    assert callable(Block._to_block_document) and callable(Block._from_block_document)
    assert callable(prefect_private.load_server())
    prefect_private.flush()
