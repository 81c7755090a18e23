"""Imports point one way."""

import subprocess
import sys
from dataclasses import is_dataclass
from pathlib import Path
from typing import ClassVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from etcdlift.cli.parser import build_parser
from etcdlift.operations.catalog import OPERATIONS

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
    from prefect._flow_run_suspension import FlowRunSuspensionRequest
    from prefect.blocks.core import Block
    from prefect.context import FlowRunContext
    from prefect.runner._state_proposer import StateProposer

    from etcdlift import prefect_private

    assert callable(Block._to_block_document) and callable(Block._from_block_document)
    assert callable(prefect_private.load_server())
    assert callable(FlowRunSuspensionRequest.raise_if_requested) and callable(StateProposer.propose_cancelled)
    assert "flow_run_suspension_request" in FlowRunContext.model_fields
    prefect_private.flush()


def test_no_model_in_a_result_has_a_field_named_keys():
    """Prefect calls dict() on each model that a flow returns, and such a field would fail the run."""

    def models_in(annotation):
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield annotation
        is_record = isinstance(annotation, type) and (
            is_dataclass(annotation) or issubclass(annotation, BaseModel)
        )
        for inner in get_type_hints(annotation).values() if is_record else get_args(annotation):
            if get_origin(inner) is not ClassVar:
                yield from models_in(inner)

    models = {model for operation in OPERATIONS.values() for model in models_in(operation.RESULT)}
    assert len(models) > len(OPERATIONS) / 2
    assert [model.__name__ for model in models if "keys" in model.model_fields] == []


def test_a_path_is_made_absolute_and_an_empty_one_stays_empty():
    parse = build_parser().parse_args
    assert parse(["health", "prod.yaml", "--policy", "a.yaml"]).policy == str(Path.cwd() / "a.yaml")
    assert parse(["health", "prod.yaml", "--policy", ""]).policy == ""
