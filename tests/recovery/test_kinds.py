"""A kind of change that is not known would be skipped by a resume and by a rollback."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "etcdlift"


@pytest.mark.parametrize("entry", ["etcdlift.cli.looking", "etcdlift.flows.status"])
def test_every_kind_of_change_is_declared_once_and_known_to_every_command(entry):
    source = "".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    declared = re.findall(r'^    KIND = "(.*?)"', source, re.MULTILINE)
    code = f"import {entry}; from etcdlift.cluster.state.journal import KINDS; print(*KINDS)"
    known = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=PACKAGE.parent).split()
    assert sorted(known) == sorted(declared)
