"""Which keys a rollback may delete, how its losses add up, and what it reads from an unserved v2 store."""

import json
import random
from types import SimpleNamespace

import pytest

from etcdlift.cluster.state.journal import MOST_PATHS, Journal, Migration, RunRecord, StoreDigest
from etcdlift.cluster.write_counts import Unknown, most, to_json
from etcdlift.operations.keyspace.ownership import Ownership
from etcdlift.operations.keyspace.unserved import _permanent_keys
from etcdlift.spec.migration import FENCE

COPIED = {"strategy": "online", "revisions": [(10, 20)], "roots": ["/service"]}
CUT_OVER = COPIED | {"seal": StoreDigest(revision=30, keys=0, digest="")}


def kv(key, created, modified=None):
    return SimpleNamespace(key=key.encode(), create_revision=created, mod_revision=modified or created)


@pytest.mark.parametrize(
    ("migration", "kvs", "handling"),
    [
        (COPIED, [kv("/service/ours/a", 15)], "deleted"),
        (COPIED, [kv("/service/ours/a", 15, 40)], "kept"),
        (CUT_OVER, [kv("/service/ours/a", 15, 40)], "deleted"),
        (CUT_OVER, [kv("/service/ours/a", 15, 25)], "kept"),
        (CUT_OVER, [kv("/service/ours/new", 40)], "deleted"),
        (CUT_OVER, [kv("/service/theirs/new", 40)], "named"),
        (CUT_OVER, [kv("/service/ours/old", 5), kv("/service/ours/new", 40)], "named"),
        (CUT_OVER | {"shared": ["/service"]}, [kv("/service/ours/new", 40)], "named"),
        (CUT_OVER | {"shared": [f"/{n}" for n in range(MOST_PATHS)]}, [kv("/service/ours/new", 40)], "named"),
        (CUT_OVER | {"on_v2": [("/service/*/new", True)]}, [kv("/service/ours/new", 40)], "named"),
        (CUT_OVER | {"roots": ["/"]}, [kv("/newcomer/a", 40)], "named"),
        (CUT_OVER | {"shared": ["/old"]}, [kv("/old/new", 40)], "kept"),
    ],
)
def test_a_key_is_deleted_only_if_it_is_shown_to_be_ours(migration, kvs, handling):
    delete, unproved = Ownership(Migration(**migration)).divide(kvs, {"/service/ours"})
    assert delete == (kvs[-1:] if handling == "deleted" else [])
    assert unproved == ([kvs[-1].key] if handling == "named" else [])


def test_an_unknown_count_never_becomes_a_number():
    unknown = Unknown("the log is gone")
    assert [3 + unknown, unknown + 0, most([5, unknown, 0])] == [unknown] * 3
    assert (bool(unknown), to_json(unknown), most([]), most([2, 5])) == (True, None, 0, 5)


def test_health_passes_do_not_push_out_the_run_that_a_rollback_would_undo():
    journal, upgrade = Journal(), RunRecord(flow="upgrade", state="done")
    for run in (upgrade, *(RunRecord(flow="health", state="done") for _ in range(30))):
        journal.put_last(run)
    assert journal.runs[0] is upgrade and len(journal.runs) == 12


@pytest.mark.parametrize("seed", range(20))
def test_a_snapshots_permanent_keys_are_found_however_it_is_cut_into_pieces(seed):
    chance, never = random.Random(seed), "0001-01-01T00:00:00Z"

    def node(path, value="", expires=never, children=None):
        times = {"CreatedIndex": 4, "ModifiedIndex": 5, "ExpireTime": expires}
        return {"Path": path, **times, "Value": value, "Children": children}

    odd = ['"Path":"/1/fake', '"Children":null', "\\", "é\n", FENCE, ""]
    keys = {f"/{n}{chance.choice(odd)}": chance.choice(odd) for n in range(20)}
    nodes = [node(f"/1{path}", value) for path, value in keys.items()]
    nodes += [
        node("/1/expires", expires="2030-01-01T00:00:00Z"),
        node("/1/empty", children={}),
        node("/2/user"),
    ]
    data = json.dumps(node("/1", children=dict(enumerate(nodes))), separators=(",", ":")).encode()
    size = chance.randint(1, 90)
    found = _permanent_keys(data[at : at + size] for at in range(0, len(data), size))
    assert dict(found) == {path.encode(): value == FENCE for path, value in keys.items()}
