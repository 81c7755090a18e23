"""A journal of format 2 has no phases. Each kind of outage must be loaded on the right side of its commit."""

import pytest
from pydantic import RootModel

from etcdlift.cluster.state.envelope import encode
from etcdlift.cluster.state.journal import Journal
from etcdlift.operations.versions.member_upgrade import RestoreBeforeHop
from etcdlift.run.outage import Outage

RUNNING = {"m1": ["api"]}
WAVE = {"strategy": "online", "cut_over_at": None}
TURN = {"before": WAVE, "wave_number": 1, "revision": 5}


def entry(kind, state="started", key="", **data):
    return {"kind": kind, "state": state, "key": key, "data": data}


def run(flow, *changes, state="open"):
    return {"flow": flow, "state": state, "started": 1, "changes": changes}


def load(*runs, migration=None):
    return Journal.from_bytes(encode(RootModel({"runs": runs, "migration": migration}), 2), "journal")


CASES = {
    "before the cut-over": ([entry("downtime"), entry("cut-over")], WAVE, "stopping"),
    "after the cut-over": ([entry("downtime")], WAVE | {"cut_over_at": 1}, "committed"),
    "before the return": ([entry("return-downtime"), entry("turn-back", **TURN)], WAVE, "stopping"),
    "after the return": ([entry("return-downtime"), entry("turn-back", "done", **TURN)], None, "committed"),
    "an earlier return": ([entry("return-downtime"), entry("turn-back", "undone", **TURN)], WAVE, "stopping"),
    "a downgrade with nothing staged": ([entry("downgrade-outage")], None, "stopping"),
    "a downgrade with its data staged": ([entry("downgrade-outage", log_end=[2, 9])], None, "committed"),
    "an undo that stopped nothing": ([entry("undo", "done")], None, "done"),
    "an undo that found no client running": ([entry("undo", "done", running={})], None, "committed"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_outage_gets_its_phase(case):
    changes, migration, phase = CASES[case]
    (outage,) = load(run("upgrade", *changes), migration=migration).runs[0].all_of(Outage)
    assert outage.phase == phase


@pytest.mark.parametrize(
    ("fields", "phase"),
    [({"clients": RUNNING}, "stopping"), ({"clients": RUNNING, "rewinding": RUNNING}, "committed")],
)
def test_a_restore_before_a_hop_moves_to_the_rollback(fields, phase):
    upgrade = entry("upgrade-etcd", "done", "3.3", backup="b1", old_release="3.2.21", paused=True, **fields)
    journal = load(run("upgrade", upgrade, state="rolling-back"), run("rollback", entry("undo")))
    outage = journal.runs[1].find(RestoreBeforeHop, key="b1")
    assert (outage.phase, outage.running, outage.paused) == (phase, RUNNING, True)


def test_a_move_of_an_embedded_etcd_keeps_its_readiness_checks():
    move = entry("move-etcd", data_dir="/d", peer_urls=[], series=[3, 2], passed=["healthz"]) | {"host": "m1"}
    assert load(run("externalize", move)).runs[0].changes[0].passed == {"m1": ["healthz"]}


def test_a_cut_over_stays_committed_while_a_return_to_v2_has_taken_its_wave():
    """The return may yet go back to v3, and an uncommitted outage would then put the clients on v2."""
    upgrade = run("upgrade", entry("downtime"), entry("cut-over", "done"), state="rolling-back") | {"id": "u"}
    rollback = run("rollback", entry("return-downtime", key="u"), entry("turn-back", "done", "u", **TURN))
    assert load(upgrade, rollback).runs[0].changes[0].phase == "committed"
