"""Prefect persists a flow's result by pickle, so that is where a secret or a connection would show."""

import io
import json
import pickle

from prefect import Flow

from etcdlift import results
from etcdlift.operations.upgrade.task_results import _KeyCount

PUBLIC = {getattr(results, name): name for name in results.__all__}


class _OnlyResults(pickle.Unpickler):
    def find_class(self, module, name):
        found = super().find_class(module, name)
        assert found in PUBLIC or found is _KeyCount, f"a result holds a {module}.{name}"
        return found


def assert_plain(result, secrets=()):
    """Fails unless the result, with its excluded fields, is only public records that quote no secret."""
    pickled = pickle.dumps(result)
    again = _OnlyResults(io.BytesIO(pickled)).load()
    assert again == result
    assert json.loads(again.model_dump_json(by_alias=True)) == json.loads(json.dumps(result.to_json()))
    assert [secret for secret in secrets if secret.encode() in pickled] == []


def collect_results(patch):
    """Returns a list that gets what each flow returns from now on."""
    returned = []
    call = Flow.__call__

    def watched(flow, *args, **kwargs):
        result = call(flow, *args, **kwargs)
        returned.append(result)
        return result

    patch.setattr(Flow, "__call__", watched)
    return returned
