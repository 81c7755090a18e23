"""What changes access, what opens a cluster, and which run, policies and edits a rollback goes by."""

import pytest

from etcdlift.cluster.client import Layout
from etcdlift.cluster.state.journal import Journal, Migration, RunRecord
from etcdlift.cluster.write_counts import Unknown
from etcdlift.etcd import records
from etcdlift.etcd.access import Access, Auth
from etcdlift.operations.backup.losses import may_open
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.migration.kept import note_kept
from etcdlift.operations.rollback.runs import run_to_undo
from etcdlift.run.revert import merge
from etcdlift.spec.migration import MigrationSpec

OPEN = Access()
CLOSED = Access(v3=Auth(enabled=True))


@pytest.mark.parametrize(
    ("request_in_log", "name"),
    [
        (records.InternalRequest(auth_enable=b""), "v3 auth"),
        (records.InternalRequest(user_change_password={"name": b"app"}), "the v3 user app"),
        (records.InternalRequest(role_delete={"name": b"reader"}), "the v3 role reader"),
        (records.InternalRequest(put=b"key"), None),
        (records.V2Request(method=b"PUT", path=b"/2/enabled"), "v2 auth"),
        (records.V2Request(method=b"PUT", path=b"/2/enabled", prev_exist=0), None),
        (records.V2Request(method=b"DELETE", path=b"/2/roles/guest"), "the v2 role guest"),
        (records.V2Request(method=b"QGET", path=b"/2/users/app"), None),
        (records.V2Request(method=b"PUT", path=b"/1/2/users/app"), None),
    ],
)
def test_a_log_entry_names_what_it_changes_of_access(request_in_log, name):
    assert records.changed_access(records.Entry(data=request_in_log.SerializeToString())) == name


@pytest.mark.parametrize(
    ("then", "now", "logged", "restoring", "opens"),
    [
        (OPEN, CLOSED, ["v3 auth"], None, True),
        (CLOSED, CLOSED, ["the v3 user app"], None, False),
        (CLOSED, OPEN, ["v3 auth"], None, False),
        (OPEN, CLOSED, [], "a backup", True),
        (None, CLOSED, ["v3 auth"], None, True),
        (None, CLOSED, ["the v3 user app"], None, False),
        (None, CLOSED, Unknown(), None, True),
        (None, CLOSED, [], "a backup", True),
        (None, OPEN, Unknown(), "a backup", False),
        (OPEN, None, ["v3 auth"], None, True),
        (OPEN, None, [], None, False),
    ],
)
def test_what_is_not_known_may_open_a_closed_cluster(then, now, logged, restoring, opens):
    record = RunRecord(flow="upgrade", access=then, target={"id": restoring})
    assert may_open(record, now, logged) == opens


@pytest.mark.parametrize(
    ("runs", "undone"),
    [
        ("upgrade:done replace-member:done restart:done remove-member:done", "upgrade"),
        ("upgrade:rolled-back replace-member:done", None),
        ("upgrade:done replace-member:open", "replace-member"),
        ("replace-member:done", "replace-member"),
    ],
)
def test_a_rollback_passes_over_finished_repairs(runs, undone):
    pairs = (run.split(":") for run in runs.split())
    found = run_to_undo(Journal(runs=[RunRecord(flow=flow, state=state) for flow, state in pairs]))
    assert (found and found.flow) == undone


@pytest.mark.parametrize("today", ["copy", "skip", "leave"])
def test_a_past_waves_policies_do_not_depend_on_the_cluster_file(today):
    wave = Migration(
        strategy="online",
        clients={},
        on_v2=[("/left", True)],
        skipped=[("/app/*/tmp", True)],
        transformed=[("/vault/plain", False), ("/vault", True)],
    )
    wanted = {
        "/left/a": "leave",
        "/app/a/tmp/b": "skip",
        "/app/a": "copy",
        "/vault/a": "transform",
        "/vault/plain/a": "copy",
    }
    spec = MigrationSpec(prefixes=[{"prefix": path, "policy": today} for path in wanted])
    policies = Policies(Layout(), spec).as_moved_by(wave)
    assert {path: policies.policy(path).policy for path in wanted} == wanted


def test_the_revisions_of_many_kept_keys_become_one_range():
    journal = Journal()
    note_kept(journal, [7, 5, 6, 9])
    assert journal.kept_revisions == [(5, 7), (9, 9)]
    note_kept(journal, range(20, 2000, 2))
    assert journal.kept_revisions == [(5, 1998)]


@pytest.mark.parametrize(
    ("ours", "theirs", "merges"),
    [
        ("ETCD_ENABLE_V2=true\n", "ETCD_QUOTA_BACKEND_BYTES=1\n", True),
        ("enable-v2: true\n", "quota-backend-bytes: 1\n", True),
        ("  - --enable-v2=true\n", "  - --quota-backend-bytes=1\n", True),
        ("client-transport-security:\n", "  cert-file: a\n", False),
        ("ETCD_NAME=a\\\n", "ETCD_QUOTA_BACKEND_BYTES=1\n", False),
    ],
)
def test_a_setting_that_was_added_straight_after_ours_is_kept(ours, theirs, merges):
    old = "# etcd\n"
    assert merge(old + ours, old + ours + theirs, old) == (old + theirs if merges else None)


def test_lines_that_both_add_at_one_place_merge_unless_they_set_the_same():
    assert merge("", "ETCD_A=1\n", "ETCD_B=1\n") == "ETCD_A=1\nETCD_B=1\n"
    assert merge("", "ETCD_A=1\n", "ETCD_A=2\n") is None
