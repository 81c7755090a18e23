"""Whose a backup is, which one is the latest, and which ones retention spares."""

import json
from pathlib import Path

import pytest

from etcdlift.base import Refused
from etcdlift.cluster.state.copies import choose, drop_identity_if_moved, of_other_hosts
from etcdlift.cluster.state.envelope import decode, encode
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord
from etcdlift.hosts.login import ways_to_name
from etcdlift.operations.backup.catalogue import Catalogue, Site, in_history, owner_of
from etcdlift.operations.backup.history import Position, backup_to_compare, shortfall
from etcdlift.operations.backup.manifest import FORMAT, Manifest
from etcdlift.operations.backup.operation import BackupResult, add_backup
from etcdlift.operations.backup.retention import at_risk, needed_to_undo, unwanted
from etcdlift.operations.backup.store import BackupStore, is_local
from etcdlift.operations.rollback.runs import needed_backups
from etcdlift.run.stage_data import MemberRecord
from etcdlift.run.swap_data import SwapData
from etcdlift.spec.cluster import BackupSpec
from etcdlift.spec.hosts import HostSpec

HERE, THERE, DEFAULT = "http://10.0.0.1:2380", "http://10.9.9.9:2380", "http://localhost:2380"
OURS, THEIRS = {"identity": "us", "hosts": ["here"]}, {"identity": "them", "hosts": ["there"]}
SAVED = {"identity": "us", "sequence": 3, "cluster_ids": ["a", "b"]}


def backup(second=1, peer=HERE, host="etcd1", **fields):
    usual = {"id": f"20260101T0000{second:02}Z-0000", "created": second, "cluster": "prod", "cluster_id": "a"}
    usual |= {"release": "3.2.21", "source": host, "v2_index": 1, "v3_revision": 1, "v3_keys": 0}
    members = {host: MemberRecord(peer_urls=[peer], owner="etcd:etcd")}
    return Manifest(**usual | {"members": members, "migration": None} | fields)


def site(journal=SAVED, peer=HERE):
    return Site("prod", Journal(**journal), ["here"], {"etcd1": [peer]})


@pytest.mark.parametrize(
    ("manifest", "journal", "owner"),
    [
        (backup(**OURS), SAVED, "this"),
        (backup(**OURS | {"hosts": ["replaced"], "cluster_id": "rebuilt"}), SAVED, "this"),
        (backup(**OURS, cluster="staging"), SAVED, "other"),
        (backup(**THEIRS), SAVED, "other"),  # although cluster id, host name and peer URL are ours
        (backup(**THEIRS), {}, "other"),
        (backup(**OURS), {}, "this"),  # the journal is lost
        (backup(**OURS), SAVED | {"identity": "set up anew"}, "unknown"),
        # From here on the backups are of the first release.
        (backup(), SAVED, "this"),
        (backup(), {}, "this"),
        (backup(peer=THERE), SAVED, "other"),  # a copy of our data, or one that we once restored
        (backup(peer=THERE), {}, "other"),
        (backup(host="drill1"), SAVED, "unknown"),
        (backup(cluster_id="earlier"), SAVED, "unknown"),
        (backup(), SAVED | {"former_identities": ["original"]}, "unknown"),
    ],
)
def test_a_backup_belongs_to_an_identity(manifest, journal, owner):
    assert owner_of(manifest, site(journal), [manifest]) == owner


def test_a_host_that_a_cluster_has_left_gives_no_claim_to_its_backups():
    then, now = backup(1, identity="them", hosts=["here", "there"]), backup(2, **THEIRS)
    assert owner_of(then, site({}), [then, now]) == "other"


def test_a_cluster_id_that_others_have_too_shows_nothing():
    old, twin = backup(1), backup(2, **THEIRS, cluster_ids=["a"])
    assert owner_of(old, site(), [old, twin]) == "unknown"
    assert (
        owner_of(old, site(SAVED | {"runs": [RunRecord(flow="config", backups=[old.id])]}), [twin]) == "this"
    )
    assert owner_of(backup(peer=DEFAULT), site(peer=DEFAULT), []) == "unknown"


def catalogue(*manifests, damaged=()):
    return Catalogue("store", site(), {m.id: m for m in manifests}, [backup(n).id for n in damaged])


def test_latest_passes_over_only_what_is_older_or_anothers():
    ours = backup(5, **OURS)
    assert catalogue(backup(4, host="drill1"), ours, backup(6, **THEIRS), damaged=[3]).latest() == ours.id


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (catalogue(backup(5, **OURS), damaged=[6]), "is damaged"),
        (catalogue(backup(5, **OURS), backup(6, host="drill1")), "may be this cluster's too"),
        (catalogue(backup(5, **OURS, doubts={"history": "why"})), "is marked"),
        (catalogue(backup(5, **THEIRS)), "can be shown to be this cluster's"),
    ],
)
def test_latest_in_doubt_is_refused_with_the_ids_to_choose_from(found, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        found.latest()
    assert all(f"\n{name}: " in refusal.value.what for name in found.readable)


def test_a_deletion_goes_by_the_manifests_as_they_are_at_that_moment(tmp_path):
    old, new = backup(1, **OURS), backup(2, **OURS)
    store, listed = BackupStore(str(tmp_path), {}), catalogue(old, new)
    for manifest in (old, new):
        (tmp_path / manifest.id).mkdir()
        (tmp_path / manifest.id / "manifest.json").write_bytes(encode(manifest))
    assert list(at_risk(store, listed, old.id, new.id)) == []
    (tmp_path / old.id / "manifest.json").write_bytes(encode(backup(1, **THEIRS)))
    (risk,) = at_risk(store, listed, old.id, new.id)
    assert risk.what == f"{old.id} is another cluster's"
    store.delete(new.id)
    with pytest.raises(Refused, match="there is no backup"):
        list(at_risk(store, listed, old.id, new.id))


@pytest.mark.parametrize(
    ("runs", "needed"),
    [
        ("config:done upgrade:done health:done health:done", [1, 3]),
        ("upgrade:done rollback:done health:done", [0, 1, 2]),  # that rollback was refused at the last moment
        ("config:done upgrade:rolled-back rollback:done", [2]),
        ("config:done config:open upgrade:done scale-up:done", [1, 2, 3]),
        ("config:done upgrade:rolling-back rollback:open", [1, 2]),
    ],
)
def test_whatever_a_rollback_can_reach_keeps_its_backups(runs, needed):
    pairs = (run.split(":") for run in runs.split())
    journal = Journal(
        runs=[RunRecord(id=str(n), flow=f, state=s, backups=[str(n)]) for n, (f, s) in enumerate(pairs)]
    )
    before = journal.model_dump()
    assert sorted(map(int, needed_backups(journal))) == needed
    assert journal.model_dump() == before


def test_a_restore_that_is_unfinished_keeps_its_backup():
    assert "x" in needed_backups(Journal(runs=[RunRecord(flow="restore", target={"id": "x"})]))


def test_the_ways_back_outlast_the_journals_runs():
    moved = Migration(strategy="online", cut_over_at=1)
    own = {
        "given up": backup(reason="before upgrade"),
        "on v2": backup(reason="before upgrade"),
        "purge": backup(reason="before purge-v2", migration=moved),
        "again": backup(reason="before upgrade", migration=moved),
        "first hop": backup(reason="before 3.2.21 to 3.3.27", migration=moved),
        "last hop": backup(reason="before 3.3.27 to 3.4.37", release="3.3.27", migration=moved),
        "nightly": backup(reason="backup", release="3.4.37", migration=moved),
    }
    assert set(needed_to_undo(own, moved.model_copy(update={"v2_removed": True}))) == {
        "on v2",
        "purge",
        "last hop",
    }
    assert needed_to_undo(own | {"rolled back": backup(reason="backup")}, None) == {}


def test_a_clone_of_the_hosts_can_roll_back_but_owns_none_of_the_originals_backups():
    journal, original = Journal(**THEIRS), backup(**THEIRS)
    assert not in_history(original, Journal(**SAVED))
    drop_identity_if_moved(journal, ["there", "added"])
    assert journal.identity == "them"
    drop_identity_if_moved(journal, ["here"])
    assert in_history(original, journal)
    assert owner_of(original, Site("prod", journal, ["here"], {}), [original]) == "other"


def test_a_local_journal_of_other_hosts_is_passed_over():
    copies = [encode(Journal(**fields)) for fields in (THEIRS, OURS, {})]
    assert [of_other_hosts(copy, ["here"]) for copy in (*copies, b"torn")] == [True, False, False, False]


def test_a_journal_that_holds_only_an_identity_does_not_block_an_etcd_that_was_set_up_anew():
    assert choose({}, {"local": encode(Journal(**SAVED))}, ["new"]) == (None, ["local"])
    with pytest.raises(Refused, match="belongs to cluster a, b"):
        choose({}, {"local": encode(Journal(**SAVED, runs=[RunRecord(flow="upgrade")]))}, ["new"])


def test_a_host_is_known_by_where_ssh_leads(tmp_path, ssh_on_path):
    def names(address, config=""):
        file = tmp_path / f"config-{len(config)}"
        file.write_text(config)
        return ways_to_name(
            HostSpec(name="etcd1", address=address, ssh={"config_file": str(file), "port": 9})
        )

    assert names("127.0.0.1") & names("localhost") & names("alias", "Host alias\nHostName 127.0.0.1")
    assert not names("127.0.0.1") & names("127.0.0.2")
    assert not names("127.0.0.1") & names("127.0.0.1", "Host 127.0.0.1\nProxyJump 127.0.0.3")


@pytest.mark.parametrize("mark", [{"alarms": ["CORRUPT"]}, {"doubts": {"history": "it has gone back"}}])
def test_a_marked_backup_is_not_the_latest_and_takes_no_good_ones_place(mark):
    first, marked, last = backup(1, **OURS), backup(2, **OURS, **mark), backup(3, **OURS)
    assert catalogue(first, marked).latest() == first.id
    own = catalogue(first, marked, last).own
    assert unwanted(own, BackupSpec(keep=2), [], now=4) == []
    assert unwanted(own, BackupSpec(keep=1), [], now=4) == [first.id, marked.id]


@pytest.mark.parametrize(
    ("swaps", "live_id", "compared"),
    [
        ([], "b", 20),
        ([], "a", 20),  # emptied after a restore and its next backup
        ([SwapData(started=30, ended=31, state="done")], "c", None),
        ([SwapData(started=30, ended=31, state="done")], "a", 20),  # emptied after a restore
        ([SwapData(started=14, ended=15, state="done")], "b", 20),
        ([SwapData(started=14, ended=25, state="undone")], "a", 10),
        ([SwapData(started=24, ended=25, state="undone")], "b", 20),
        ([SwapData(started=4, ended=25, state="undone")], "a", None),
    ],
)
def test_data_is_compared_with_the_last_backup_that_it_has_grown_from(swaps, live_id, compared):
    newest_first = [backup(20, cluster_id="b", cluster_ids=["a", "b"]), backup(10, cluster_ids=["a"])]
    assert getattr(backup_to_compare(newest_first, swaps, live_id), "created", None) == compared


@pytest.mark.parametrize(
    ("revision", "index", "store"), [(5, 9, ""), (6, None, ""), (4, 9, "v3 revision"), (7, 8, "v2 index")]
)
def test_either_store_can_show_that_data_has_gone_back(revision, index, store):
    found = shortfall(backup(v3_revision=5, v2_index=9), Position("a", revision, index))
    assert store in found and bool(found) == bool(store)


@pytest.mark.parametrize(
    ("url", "local"),
    [
        ("/srv/backups", True),
        ("file:///srv/backups", True),
        ("s3://bucket/etcd", False),
        ("sftp://host/srv", False),
        ("filecache::s3://bucket/etcd", False),
    ],
)
def test_only_a_folder_on_this_machine_is_local(url, local):
    assert is_local(url) == local


def test_a_manifest_of_format_3_opens_whole_and_a_reader_of_format_2_refuses_it():
    content = (Path(__file__).parents[1] / "samples/backup-format-3-manifest.json").read_bytes()
    manifest = decode(Manifest, content, "the sample", FORMAT)
    assert manifest.model_dump(mode="json", exclude_unset=True) == json.loads(content)["body"]
    assert len(manifest.marks) == 2
    with pytest.raises(Refused, match="has format 3"):
        decode(Manifest, content, "the sample", 2)


def test_the_backups_of_one_run_share_a_table():
    result = BackupResult()
    taken = [backup(second) for second in range(4)]
    for manifest in taken:
        add_backup(result, "/backups", manifest)
    (table,) = result.parts
    assert table.title == "Backups in /backups, each proven by starting it"
    assert [row[0] for row in table.rows] == [manifest.id for manifest in taken]
