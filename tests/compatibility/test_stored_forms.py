"""What etcd and etcdlift keep on disk: logs, snapshots, journals and backups."""

import io
import json
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import LiftError, Refused
from etcdlift.cluster.state.copies import choose
from etcdlift.cluster.state.envelope import Damaged, decode, encode
from etcdlift.cluster.state.journal import KINDS, Journal, RunRecord
from etcdlift.etcd import records, snap, v2_store
from etcdlift.etcd.wal import Decoder, WalWriter
from etcdlift.hosts.patch import Patch
from etcdlift.operations.backup.retention import expired
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.rollback.runs import run_to_undo
from etcdlift.scratch_db import open_scratch_db
from etcdlift.spec.cluster import BackupSpec
from tests.harness import old_release

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SAMPLE = Path(__file__).parents[1] / "samples/journal-format-1.json"


def in_pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@seeded
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=8), st.integers(1, 64), st.data())
def test_a_log_reads_back_in_any_pieces_and_a_torn_one_up_to_the_tear(payloads, size, data):
    file = io.BytesIO()
    writer = WalWriter(file)
    for payload in payloads:
        writer.write(records.ENTRY, records.Entry(data=payload))

    def read(content):
        decoder = Decoder()
        found = [record for piece in in_pieces(content + bytes(64), size) for record in decoder.feed(piece)]
        return [
            records.Entry.FromString(record.data).data for record in found if record.type == records.ENTRY
        ]

    assert read(file.getvalue()) == payloads
    torn = read(file.getvalue()[: data.draw(st.integers(0, len(file.getvalue())))])
    assert torn == payloads[: len(torn)]


@seeded
@given(
    st.lists(st.tuples(st.text(max_size=8), st.sampled_from(["", '"Path":"/1/_x"', "\\"]))),
    st.integers(1, 40),
)
def test_every_path_in_a_snapshot_is_found_and_no_value_passes_for_one(nodes, size):
    store = json.dumps(
        [{"Path": f"/1/{name}", "Value": value} for name, value in nodes], separators=(",", ":")
    )
    assert list(snap.stored_paths(in_pieces(store.encode(), size))) == [f"/1/{n}".encode() for n, _ in nodes]
    assert snap.split(snap.join(store.encode(), b"metadata")) == (store.encode(), b"metadata")
    whole = snap.join(store.encode(), b"metadata" * 4)
    assert b"".join(snap.store_in(in_pieces(whole, size))) == store.encode()


def test_a_v2_store_is_cut_down_fenced_and_given_other_members():
    def store(member, keys):
        def node(path, below):
            children = below and {name: node(f"{path}/{name}", child) for name, child in below.items()}
            return {"Path": path, "Value": "", "Children": children}

        root = node("", {"0": {member: None}, "1": keys})
        return json.dumps({"Root": root, "CurrentIndex": 5}, separators=(",", ":")).encode()

    old = store("old", {"stay": {"a": None}, "go": {"b": None}})
    kept = v2_store.reduced(old, lambda path, _: path.startswith("/stay"), [("/go", "fence")], 9)
    result = b"".join(v2_store.spliced(store("new", {"x": None}), in_pieces(kept, 7)))
    assert list(snap.stored_paths([result]))[1:] == [
        b"/0",
        b"/0/new",
        b"/1",
        b"/1/stay",
        b"/1/stay/a",
        b"/1/go",
    ]
    assert json.loads(result)["CurrentIndex"] == 9


def v2_json(path, depth=0):
    """A store as etcd writes it, with one key, `depth` directories below `path`."""
    paths = ["/1", *(f"/1{path}" + "/d" * level for level in range(depth + 1))]
    heads = (f'"{path.rpartition("/")[2]}":{{"Path":"{path}","Value":"","Children":' for path in paths)
    tree = "{".join(heads) + "null}" + "}}" * (depth + 1)
    return f'{{"Root":{{"Path":"/","Children":{{{tree}}}}},"CurrentIndex":5}}'.encode()


def test_a_v2_store_of_any_depth_is_kept_byte_for_byte():
    store = v2_json("/Children", 3000)
    assert v2_store.reduced(store, lambda *_: True, [], 0) == store


def test_a_v2_store_is_not_rewritten_with_a_name_that_json_has_changed():
    for name in ("/real\ufffd", "/text\\\\ufffd"):
        assert b"/1" + name.encode() in v2_store.reduced(v2_json(name), lambda *_: True, [], 0)
    assert b"ller" not in v2_store.reduced(v2_json("/m\\ufffdller"), lambda *_: False, [], 0)
    with pytest.raises(LiftError, match="not UTF-8"):
        v2_store.reduced(v2_json("/m\\ufffdller"), lambda *_: True, [], 0)


def test_a_journal_of_format_1_opens_whole():
    journal = Journal.from_bytes(SAMPLE.read_bytes(), "sample")
    assert journal.cut_over and journal.runs[0].find(MigrationOutage).state == "done"
    stored = json.loads(SAMPLE.read_bytes())["body"]
    assert {type(change) for run in journal.runs for change in run.changes} <= set(KINDS.values())
    stored["migration"]["on_v2"] = []
    assert journal.model_dump(mode="json", exclude_unset=True) == stored


def test_a_journal_of_format_2_opens_whole():
    content = SAMPLE.with_name("journal-format-2.json").read_bytes()
    journal = Journal.from_bytes(content, "sample")
    assert [wave.scope.reaches(["/second"]) for wave in journal.moved_waves] == [False, True]
    assert journal.members == ["etcd1"] and journal.runs[-1].access and journal.leases.revisions
    assert {type(change) for run in journal.runs for change in run.changes} <= set(KINDS.values())
    assert journal.model_dump(mode="json", exclude_unset=True) == json.loads(content)["body"]


def test_a_journal_of_format_3_opens_whole():
    content = SAMPLE.with_name("journal-format-3.json").read_bytes()
    journal = Journal.from_bytes(content, "sample")
    assert journal.runs[-1].unfinished[-1].kind == "restore-before-hop"
    assert journal.model_dump(mode="json", exclude_unset=True) == json.loads(content)["body"]


@pytest.mark.parametrize(
    ("killed_in", "kind", "committed"),
    [
        ("cut-over, before", "downtime", False),
        ("cut-over, after", "downtime", True),
        ("rebuild, before", "downtime", False),
        ("return to v2, before", "return-downtime", False),
        ("return to v2, after", "return-downtime", True),
        ("downgrade, before", "downgrade-outage", False),
        ("downgrade, after", "downgrade-outage", True),
        ("rollback past a hop, before", "restore-before-hop", False),
        ("restore, before", "stop-clients", False),
        ("externalize, before", "move-etcd", False),
    ],
)
def test_an_outage_of_release_e3e3db5_is_on_the_right_side_of_its_commit(killed_in, kind, committed):
    content = json.dumps(old_release.sample("e3e3db5", "journals")[killed_in]).encode()
    journal = Journal.from_bytes(content, "sample")
    changes = [change for run in journal.runs for change in run.changes]
    (outage,) = [change for change in changes if change.kind == kind]
    assert outage.is_committed == committed
    assert [change.kind for change in changes if change.model_extra] == []  # every field is understood


def test_a_journal_is_saved_in_a_format_that_an_earlier_etcdlift_refuses():
    saved = Journal.from_bytes(SAMPLE.read_bytes(), "sample").to_bytes()
    assert Journal.from_bytes(saved, "saved").cut_over
    with pytest.raises(Refused, match="format 3"):
        decode(Journal, saved, "saved", newest=1)
    with pytest.raises(Refused, match="format 3"):
        decode(Journal, saved, "saved", newest=2)


def test_any_cut_of_a_journal_is_seen():
    content = SAMPLE.read_bytes()
    for damaged in [
        *(content[:at] for at in range(0, len(content) - 1, 37)),
        content.replace(b'"done"', b'"open"', 1),
    ]:
        with pytest.raises(Damaged):
            decode(Journal, damaged, "sample")


def test_with_etcd_down_the_hosts_outvote_a_local_journal_of_another_cluster():
    ours = [encode(Journal(id="ours", sequence=number, cluster_ids=["a"])) for number in (7, 8)]
    local = {"local": encode(Journal(id="theirs", sequence=99, cluster_ids=["b"]))}
    journal, distrusted = choose({"h1": ours[0], "h2": ours[1]}, local, live_ids=())
    assert (journal.id, journal.sequence, distrusted) == ("ours", 8, ["local"])


@pytest.mark.parametrize(
    ("runs", "undone"),
    [
        ("upgrade:done health:done", "upgrade"),
        ("upgrade:done restart:done defrag:done", "upgrade"),
        ("upgrade:open restart:done", "upgrade"),
        ("upgrade:done restart:open", "restart"),
        ("config:done upgrade:rolled-back", None),
        ("upgrade:open replace-member:done", "upgrade"),
        ("config:open upgrade:done", "upgrade"),
        ("config:open upgrade:rolled-back", "config"),
        ("config:rolling-back upgrade:open", "config"),
    ],
)
def test_runs_are_undone_from_the_last(runs, undone):
    journal = Journal(
        runs=[RunRecord(flow=run.split(":")[0], state=run.split(":")[1]) for run in runs.split()]
    )
    assert getattr(run_to_undo(journal), "flow", None) == undone


def test_a_resumed_run_becomes_the_last():
    journal = Journal(runs=[RunRecord(flow="config"), RunRecord(flow="upgrade", state="done")])
    journal.put_last(journal.runs[0])
    assert [run.flow for run in journal.runs] == ["upgrade", "config"]


def test_the_journal_forgets_old_runs_but_no_open_one():
    journal = Journal(runs=[RunRecord(flow="upgrade")])
    for _ in range(30):
        journal.put_last(RunRecord(flow="health", state="done"))
    assert len(journal.runs) < 15 and journal.runs[0].flow == "upgrade"


@pytest.mark.parametrize(
    ("policy", "needed", "doomed"),
    [
        ({}, [], []),
        ({"keep": 2}, [], ["z", "a"]),
        ({"keep": 2}, ["a"], ["z"]),
        ({"max_age": 25}, [], ["z", "a"]),
        ({"max_age": 1}, [], ["b", "z", "a"]),
    ],
)
def test_retention_goes_by_recorded_time_and_keeps_the_newest(policy, needed, doomed):
    assert expired({"a": 60, "b": 80, "m": 90, "z": 70}, BackupSpec(**policy), needed, now=100) == doomed


@pytest.mark.parametrize("length", [700_000, 1_500_000, 2_000_001])
def test_a_patch_sends_only_what_differs(tmp_path, length):
    old, new = tmp_path / "old", tmp_path / "new"
    content = random.Random(1).randbytes(2_000_001)
    old.write_bytes(content[:1_500_000])
    new.write_bytes(b"changed" + content[7:length])
    patch = Patch(old, new)
    data = b"".join(patch.data())
    subprocess.run(["sh", "-ec", patch.script(str(old))], input=data, check=True)
    assert old.read_bytes() == new.read_bytes() and len(data) < length


def test_a_working_table_that_runs_out_of_room_says_where_to_make_some():
    db = open_scratch_db("PRAGMA max_page_count=3; CREATE TABLE t (value)")
    with pytest.raises(LiftError, match="SQLITE_TMPDIR"):
        db.executemany("INSERT INTO t VALUES (?)", [[bytes(100_000)]])
