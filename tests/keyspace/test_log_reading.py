"""The log reader on files that etcd wrote: no gap where there is none, and no silence where there is one."""

import itertools
import shutil

import pytest

from etcdlift.etcd import records
from etcdlift.etcd.v3 import rpc
from etcdlift.etcd.wal import Decoder, LogGap, WalReader, WalWriter
from etcdlift.operations.keyspace.change_record import ChangeRecord
from tests.harness.engine import open_cluster
from tests.harness.stores import V2
from tests.harness.writers import fill_log_segment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def written(make_module_lab):
    """A host, and the two log segments of its stopped etcd."""
    lab = make_module_lab(members=1, tls=False, keys=20)
    segments = fill_log_segment(lab)
    for number in range(5):
        V2(lab).put("/last", str(number))
    lab.hosts[0].stop()
    with open_cluster(lab.cluster_file) as cluster:
        yield cluster.members[0].host, *segments


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # segments are 64 MB each


def indexes(reader):
    return [entry.index for entry in reader.entries()]


def ends(segment, kind):
    """Returns the offset after each record of that kind."""
    decoder = Decoder()
    return [decoder.offset for record in decoder.feed(segment.read_bytes()) if record.type == kind]


def first_index(segment):
    return int(segment.stem[17:], 16)


def test_a_segment_that_is_purged_after_it_was_read_to_its_end_leaves_no_gap(written, folder):
    host, first, second = written
    shutil.copy(first, folder)  # as listed just before the cut
    reader = WalReader(host, str(folder), 0)
    assert indexes(reader) == list(range(1, first_index(second)))
    shutil.copy(second, folder)
    (folder / first.name).unlink()
    assert indexes(reader)[0] == first_index(second)


def test_a_segment_that_is_purged_half_read_is_a_gap_however_often_it_is_asked(written, folder):
    host, first, second = written
    (folder / first.name).write_bytes(first.read_bytes()[:100_000])
    reader = WalReader(host, str(folder), 0)
    assert indexes(reader)
    shutil.copy(second, folder)
    (folder / first.name).unlink()
    for _ in range(2):
        with pytest.raises(LogGap):
            indexes(reader)


def test_a_half_written_record_is_read_once_it_is_whole(written, folder):
    host, _, second = written
    whole, after = second.read_bytes()[:3_000_000], first_index(second) - 1
    start, end = ends(second, records.ENTRY)[1:3]
    expected = indexes(WalReader(host, str(second.parent), after))
    for cut, zeros in ((start + 3, 4096), (end - 20, 4096), (end - 20, 0)):
        (folder / second.name).write_bytes(whole[:cut] + bytes(zeros))
        reader = WalReader(host, str(folder), after)
        early = indexes(reader)
        (folder / second.name).write_bytes(whole)
        assert (early, indexes(reader)) == (expected[:2], expected[2:])


def test_a_damaged_record_does_not_pass_for_the_end_of_the_log(written, folder):
    host, _, second = written
    content = bytearray(second.read_bytes()[:3_000_000])
    content[ends(second, records.ENTRY)[2] - 20] ^= 1
    (folder / second.name).write_bytes(content)
    with pytest.raises(LogGap, match="damaged"):
        indexes(WalReader(host, str(folder), first_index(second) - 1))


class TailDies:
    """The real host, on which `tail` once ends early, as when it is killed. The pipe hides its status."""

    def __init__(self, host):
        self.name, self.run, self._host, self._calls = host.name, host.run, host, itertools.count()

    def stream(self, script, what):
        return self._host.stream(f"{script} | head -c 900" if next(self._calls) == 0 else script, what)


def test_a_read_that_is_cut_short_is_not_the_end_of_a_segment(written):
    host, first, second = written
    found = indexes(WalReader(TailDies(host), str(first.parent), 0))
    assert found == list(range(1, len(found) + 1)) and len(found) > first_index(second)


@pytest.mark.parametrize(
    ("log", "after", "expected"),
    [
        ("1:1 2:1 3:1 2:2 3:2 snapshot:3:2", 0, [1, 2, 3, 2, 3]),  # a new leader replaced entries
        ("1:1 2:1 3:1 1:2 2:2 3:2", 2, [3, 3]),
        ("1:1 2:1", 7, []),  # the member has not reached the index
        ("1:1 snapshot:5:2 6:2", 5, [6]),
        ("1:1 2:1 3:1 4:1 snapshot:3:2 4:2", 1, None),  # a snapshot replaced entries, unseen
    ],
)
def test_replaced_entries_are_a_gap_only_if_their_successors_are_missing(
    written, folder, log, after, expected
):
    with (folder / f"{0:016x}-{0:016x}.wal").open("wb") as file:
        writer = WalWriter(file)
        for *snapshot, index, term in (word.split(":") for word in log.split()):
            kind, message = (
                (records.SNAPSHOT, records.SnapshotMark) if snapshot else (records.ENTRY, records.Entry)
            )
            writer.write(kind, message(index=int(index), term=int(term)))
    reader = WalReader(written[0], str(folder), after)
    if expected is None:
        with pytest.raises(LogGap):
            indexes(reader)
    else:
        assert indexes(reader) == expected


@pytest.fixture(scope="module")
def sent_a_snapshot(make_module_lab):
    """Two records and their mark, after which their member missed /written and was sent a snapshot."""
    lab = make_module_lab(tls=False, keys=0, etcd_settings={"snapshot-count": "1000"})
    with open_cluster(lab.cluster_file) as cluster:
        one, other = ChangeRecord(cluster.members), ChangeRecord(cluster.members)
        mark = max(one.mark(), other.mark())
        follower, leader = lab.host(one.member.name), lab.leader()
        follower.stop()
        V2(lab, leader).put("/written", "x")
        v3 = next(member for member in cluster.members if member.name == leader.name).api.v3
        entry = rpc.AlarmRequest(action=rpc.AlarmRequest.GET)
        list(v3.pipeline("Alarm", itertools.repeat(entry, 6500), 200))  # etcd keeps 5000 for followers
        follower.start()
        lab.wait_healthy()
        yield follower, one, other, mark


def test_the_record_goes_on_in_another_log_when_its_member_is_sent_a_snapshot(sent_a_snapshot):
    _, record, _, mark = sent_a_snapshot
    record.mark()
    assert record.since(mark) == {"/written"}


def test_a_gap_in_a_minority_of_the_logs_hides_no_write(sent_a_snapshot):
    _, _, record, mark = sent_a_snapshot
    record.read_all_logs()
    assert record.since(mark) == {"/written"}


def test_a_received_snapshot_is_a_gap_even_before_any_entry_follows_it(sent_a_snapshot, folder):
    follower, _, record, mark = sent_a_snapshot
    (segment,) = follower.data_dir.glob("member/wal/*.wal")
    (folder / segment.name).write_bytes(segment.read_bytes()[: ends(segment, records.SNAPSHOT)[1]])
    with pytest.raises(LogGap):
        indexes(WalReader(record.member.host, str(folder), mark))
