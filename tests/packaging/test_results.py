"""`etcdlift.results` names all that the flows return. Their real results are checked on the tours."""

import threading
from dataclasses import MISSING, is_dataclass
from pathlib import Path
from typing import ClassVar, get_args, get_origin, get_type_hints

import pytest
from pydantic import BaseModel

from etcdlift import results
from etcdlift.operations.catalog import OPERATIONS
from tests.harness.results import PUBLIC, assert_plain


def records_in(annotation):
    is_class = isinstance(annotation, type)
    if is_class and annotation.__module__.startswith("etcdlift"):
        yield annotation
    is_record = is_class and (is_dataclass(annotation) or issubclass(annotation, BaseModel))
    for inner in get_type_hints(annotation).values() if is_record else get_args(annotation):
        if get_origin(inner) is not ClassVar:
            yield from records_in(inner)


def test_the_result_of_every_flow_is_public_with_all_that_it_holds():
    tops = [*(operation.RESULT for operation in OPERATIONS.values()), *PUBLIC]
    held = {record for top in tops for record in records_in(top)}
    assert results.Finding in held
    assert held - set(PUBLIC) == set(), "add these to etcdlift/results.py"


def test_a_result_with_a_secret_or_a_live_object_in_an_excluded_field_is_noticed():
    def showing(cell):
        return results.Result(parts=[results.Table("Title", ["Column"], [[cell]])])

    assert_plain(showing("plain"), ["hunter2"])
    assert_plain(results.MigrateResult(keys=3))
    for cell in ("hunter2", Path("/etc"), threading.Lock()):
        with pytest.raises((AssertionError, TypeError)):
            assert_plain(showing(cell), ["hunter2"])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_mypy_sees_each_flows_parameters_and_result_in_the_wheel(installed):
    """Strict mypy reports an `ignore` that is not needed, so each wrong call must be an error."""
    lines = ["from typing import assert_type", "from etcdlift import results"]
    for command, operation in OPERATIONS.items():
        name = command.replace("-", "_")
        parameters = [parameter for parameter in operation.parameters() if parameter.option.in_flow]
        given = [f"{p.name}={'x' if p.default is MISSING else p.default!r}" for p in parameters]
        call = f"{name}({', '.join(given)})"
        lines += [
            f"from etcdlift.flows.{name} import {name}",
            f"assert_type({call}, results.{PUBLIC[operation.RESULT]})",
            f"{call.replace('cluster=', 'clutser=')}  # type: ignore",
            call.replace("cluster='x'", "cluster=1") + "  # type: ignore",
        ]
    (program := installed.folder / "typed_calls.py").write_text("\n".join(lines) + "\n")
    installed.python("-m", "mypy", "--strict", program)
