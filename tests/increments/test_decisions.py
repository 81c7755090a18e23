"""Times, chains and retention, with no etcd."""

import random
import time
from contextlib import closing

import pytest

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord, StoreDigest
from etcdlift.etcd import v3_file
from etcdlift.etcd.channel import KeyValue
from etcdlift.etcd.v3_new_file import write_snapshot
from etcdlift.operations.backup.increments import changes
from etcdlift.operations.backup.increments.chain import IN_PLACE_OF_INCREMENT, Chain, Increment, link
from etcdlift.operations.backup.increments.changes import DELETE, PUT, Generation, Record, Unsound
from etcdlift.operations.backup.increments.placing import Known, choose_chain, known_from, place
from etcdlift.operations.backup.increments.reasons import chain_objection, stamp_objection
from etcdlift.operations.backup.increments.times import parse_time
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.retention import unwanted
from etcdlift.operations.backup.stamp import Stamp
from etcdlift.operations.rollback.runs import needed_backups
from etcdlift.spec.cluster import BackupSpec
from etcdlift.spec.schedules import Schedules

TWO = 1799460000  # 2027-01-09 02:00:00 UTC
NOW = TWO + 365 * 86400


def stamp(at, revision, **fields):
    usual = {"began": at, "ended": at + 0.1, "cluster_id": "a", "v3_revision": revision, "v3_keys": 1}
    usual |= {"raft_index": 9, "v2_index": 4, "started": {"etcd1": 1, "etcd2": 2}, "members": "m"}
    return Stamp(**usual | {"access": "x", "has_users": False} | fields)


def backup(at, revision, **fields):
    usual = {"id": f"b{at}", "created": at + 0.1, "cluster": "prod", "cluster_id": "a", "release": "3.4.16"}
    usual |= {"source": "etcd1", "members": {}, "migration": None, "v2_index": 4, "v3_keys": 1}
    usual |= {"v3_revision": revision, "v3_history": (revision, revision), "stamp": stamp(at, revision)}
    return Manifest(**usual | fields)


def chain(first, *later, **fields):
    """Each argument is a time and a revision."""
    tip = base = backup(*first, **fields)
    increments = []
    for at, revision in later:
        tip = Increment(
            id=f"i{at}", base=base.id, previous=tip.id, after=tip.v3_revision, stamp=stamp(at, revision)
        )
        increments.append(tip)
    return Chain(base, increments)


@pytest.fixture
def machine_zone():
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        set_zone("UTC")
        yield set_zone
    time.tzset()


@pytest.mark.parametrize(
    "typed",
    [
        "2027-01-09 02:00",
        "2027-01-09 02:00:00 UTC",
        " '2027-01-09  02:00:00 utc'\r\n",
        "2027-01-09t02:00:00z",
        "2027-01-09T02:00:00.000Z",
        "2027-01-09T03:00+01:00",
        "2027-01-08 21:00:00 -0500",
        "2027-01-09 03:00:00 +0100 CET",
        "2027-01-09 03:00 Europe/Berlin",
        "20270109T020000Z",
        "@1799460000",
        "8760h ago",
    ],
)
def test_a_time_is_read_as_people_type_it(machine_zone, typed):
    assert parse_time(typed, "UTC", NOW) == TWO
    parse_time(typed, None, NOW)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "not a date and time"),
        ("02:00", "not a date and time"),
        ("2027-01-09", "not a date and time"),
        ("01/09/2027 02:00", "not a date and time"),
        ("2027-02-30 02:00", "not a date and time"),
        ("812", "not a date and time"),
        ("soon ago", "not a date and time"),
        ("2027-01-09 02:00 CST", "no single time zone"),
        ("2027-01-09 02:00 pm", "no single time zone"),
        ("2027-01-09 02:00 Europe/Nowhere", "no single time zone"),
        ("2027-10-31 02:30 Europe/Berlin", "twice or never"),
        ("2027-03-28 02:30 Europe/Berlin", "twice or never"),
        ("2099-01-01 00:00Z", "in the future"),
    ],
)
def test_a_doubtful_time_is_refused(machine_zone, typed, cause):
    with pytest.raises(Refused, match=cause):
        parse_time(typed, "UTC", NOW)


def test_a_time_with_no_zone_needs_the_machine_and_the_cluster_file_to_agree(machine_zone):
    machine_zone("Europe/Berlin")
    assert parse_time("2027-01-09 03:00", "Europe/Berlin", NOW) == TWO
    with pytest.raises(Refused, match="this machine's time zone or in UTC"):
        parse_time("2027-01-09 03:00", "UTC", NOW)


class TestPlacing:
    FIRST = chain((100, 10), (200, 10), (300, 25), (400, 30))

    def known(self, *more, now=None):
        present = [Known.of(now, "now")] if now else []
        return [*known_from([self.FIRST, *more], Journal()), *present]

    @pytest.mark.parametrize(("moment", "revision"), [(100, 10), (150, 10), (300, 25), (400, 30), (450, 30)])
    def test_a_time_is_placed_by_a_stamp_of_that_second_or_by_two_alike(self, moment, revision):
        assert place(moment, self.known(now=stamp(500, 30))).revision == revision

    @pytest.mark.parametrize(
        ("moment", "now", "nearest"),
        [
            (50, None, [None, 10]),
            (250, None, [10, 25]),
            (299, None, [10, 25]),
            (301, None, [25, 30]),
            (450, None, [30, None]),
            (450, stamp(500, 31), [30, 31]),
            (450, stamp(500, 30, v2_index=5), [30, 30]),
            (450, stamp(500, 30, started={"etcd1": 460}), [30, 30]),  # it may have been ahead, and come back
        ],
    )
    def test_any_other_time_gets_the_nearest_revisions(self, moment, now, nearest):
        with pytest.raises(Refused, match="etcd keeps no times") as refusal:
            place(moment, self.known(now=now))
        assert list(refusal.value.details.values()) == nearest
        assert all(f"--revision {revision}" in refusal.value.advice for revision in filter(None, nearest))

    def test_the_journal_gives_a_nearer_revision_but_places_nothing(self):
        run = RunRecord(flow="defrag", started=210, ended=240, target={"served": {"numbers": {"v3": 25}}})
        with pytest.raises(Refused, match=r"before: revision 25 .*the end of `defrag`"):
            place(250, list(known_from([self.FIRST], Journal(runs=[run]))))

    def test_a_revision_comes_from_etcd_then_from_an_earlier_backup_then_from_a_later_one(self):
        later = chain((600, 50), v3_history=(20, 50))
        chains = [self.FIRST, later]
        assert choose_chain(chains, 25, 60, is_live=True) is None
        assert choose_chain(chains, 25, 60, is_live=False) is self.FIRST
        assert choose_chain(chains, 31, None, is_live=False) is later

    def test_a_gap_is_answered_with_both_of_its_ends(self):
        with pytest.raises(Refused, match=r"(?s)before: revision 30, .*after: revision 50, "):
            choose_chain([self.FIRST, chain((600, 50))], 40, 60, is_live=False)

    @pytest.mark.parametrize(
        ("later", "now", "is_live"), [([chain((600, 12), (700, 40))], 40, False), ([], 27, True)]
    )
    def test_a_revision_that_was_used_twice_is_not_chosen(self, later, now, is_live):
        with pytest.raises(Refused, match="used twice"):
            choose_chain([self.FIRST, *later], 25, now, is_live=is_live)
        assert choose_chain([self.FIRST], 25, 1, is_live=False) is self.FIRST

    def test_a_backup_gives_no_revision_from_before_its_copy_was_whole(self):
        moved = Migration(strategy="online", cut_over_at=1, seal=StoreDigest(revision=40, keys=1, digest=""))
        assert chain((600, 50), v3_history=(1, 50), migration=moved).first == 40


class TestChains:
    WHOLE = chain((100, 10), (200, 12), (300, 12), (400, 30))

    @pytest.mark.parametrize(
        ("changed", "last", "fault"),
        [
            ({}, 30, ""),
            ({"i200": None}, 10, "the increment i200 is damaged"),
            ({"i400": None}, 12, "the increment i400 is damaged"),
            ({"i300": "gone"}, 12, "the increment i300 is missing"),
            (
                {"i400": WHOLE.increments[2].model_copy(update={"after": 11})},
                12,
                "the increment i400 does not follow",
            ),
            ({"x": chain((1, 30), (2, 31)).increments[0]}, 30, "the increment b1 is missing"),
        ],
    )
    def test_a_chain_ends_at_its_first_fault(self, changed, last, fault):
        found = {one.id: one for one in reversed(self.WHOLE.increments)} | changed
        linked = link(self.WHOLE.base, {name: one for name, one in found.items() if one != "gone"})
        assert (linked.last, linked.fault) == (last, fault)

    @pytest.mark.parametrize(
        ("now", "why"),
        [
            ({"cluster_id": "b"}, "has been replaced"),
            ({"v3_revision": 9}, "has gone back"),
            ({"raft_index": 8}, "has gone back"),
            ({"started": {"etcd1": 7, "etcd2": 8}}, "every member has restarted"),
            ({"started": {}}, "every member has restarted"),
            ({"members": "other"}, "the members have changed"),
            ({"access": "other"}, "users or roles have changed"),
            ({"access": ""}, "could not be read"),
            ({"v3_revision": 200_000}, "revisions have passed"),
        ],
    )
    def test_what_makes_no_revision_needs_a_full_backup(self, now, why):
        assert why in stamp_objection(stamp(1, 10), stamp(2, 20, **now), "b1")
        assert not stamp_objection(stamp(1, 10), stamp(2, 20, started={"etcd1": 1, "etcd2": 8}), "b1")

    def test_a_base_must_still_describe_the_cluster(self):
        assert not chain_objection(self.WHOLE, Journal(), [])
        assert "recipients" in chain_objection(self.WHOLE, Journal(), ["age1"])
        assert "migration" in chain_objection(self.WHOLE, Journal(migration=Migration(strategy="online")), [])
        assert "no increments" in chain_objection(chain((1, 1), stamp=None), Journal(), [])


class TestRetention:
    def test_frequent_full_backups_push_out_only_each_other(self):
        nightly = [backup(at, 1) for at in (1, 2, 3)]
        frequent = [backup(at, 1, reason=IN_PLACE_OF_INCREMENT) for at in (4, 5, 6)]
        own = {manifest.id: manifest for manifest in (*nightly, *frequent)}
        assert unwanted(own, BackupSpec(keep=2), [], 10) == ["b1", "b4"]

    def test_a_backup_is_as_old_as_its_last_increment(self):
        own = {manifest.id: manifest for manifest in (backup(1, 1), backup(2, 1), backup(900, 1))}
        assert unwanted(own, BackupSpec(max_age=500), [], 1000, {"b2": 800}) == ["b1"]

    def test_the_base_of_an_unfinished_restore_is_needed(self):
        assert "b1" in needed_backups(Journal(runs=[RunRecord(flow="restore", target={"id": "b1@25"})]))


def event(kind, revision, created=0, version=0):
    return Record(kind, KeyValue(key=b"k", mod_revision=revision, create_revision=created, version=version))


class TestFiles:
    @pytest.mark.parametrize("revisions", [[12], [11, 13], [10, 11, 12], [11], [11, 12, 11], [11, 12, 13]])
    def test_every_revision_must_be_there_in_turn(self, tmp_path, revisions):
        changes.write(tmp_path / "file", [event(PUT, revision) for revision in revisions])
        with pytest.raises(Unsound):
            list(changes.events(tmp_path / "file", 10, 12))

    def test_a_file_that_is_cut_anywhere_is_noticed(self, tmp_path):
        records = [event(PUT, 11), event(DELETE, 11), event(PUT, 12)]
        changes.write(tmp_path / "file", records)
        assert list(changes.events(tmp_path / "file", 10, 12)) == records
        whole = (tmp_path / "file").read_bytes()
        for size in range(len(whole)):
            (tmp_path / "file").write_bytes(whole[:size])
            with pytest.raises(Unsound):
                list(changes.events(tmp_path / "file", 10, 12))

    @pytest.mark.parametrize(
        ("before", "change"),
        [
            (None, event(DELETE, 9)),
            (None, event(PUT, 9, 5, 2)),
            (Generation(5, 1), event(PUT, 9, 9, 1)),
            (Generation(5, 1), event(PUT, 9, 5, 3)),
        ],
    )
    def test_an_event_of_another_history_does_not_replay(self, before, change):
        with pytest.raises(Unsound):
            changes.apply(before, change)

    @pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 130, 20_000])
    def test_a_new_snapshot_holds_what_was_written(self, tmp_path, count):
        draw = random.Random(count)
        sizes = [0, 30, 1000, 4064, 9000] if count < 1000 else [300]
        entries = [(v3_file.place(number + 1), draw.randbytes(draw.choice(sizes))) for number in range(count)]
        with (tmp_path / "db").open("w+b") as file:
            write_snapshot(file, v3_file.Form("<", 4096), {b"meta": [], b"key": iter(entries)})
        with closing(v3_file.entries(tmp_path / "db", b"key")) as read:
            assert list(read) == entries
        assert v3_file.history_of(tmp_path / "db") == (1, max(count, 1))


def test_increments_are_a_second_schedule_of_the_backup_flow(tmp_path):
    from etcdlift.flows.catalog import deployments
    from etcdlift.spec.cluster import ClusterSpec

    def scheduled(schedules):
        spec = ClusterSpec(name="prod", etcd={"hosts": ["a"]}, schedules=schedules)
        (deployment,) = (one for one in deployments("prod", spec) if one.name == "prod backup")
        return [schedule.parameters for schedule in deployment.schedules]

    assert scheduled(Schedules()) == [{}]
    assert scheduled(Schedules(incremental="2m")) == [{}, {"incremental": True}]
