"""Runs that meet a member which has lost its data, or a site which has lost its journals."""

import shutil
import time
from random import Random

import pytest

from tests.harness.cluster_file import configure
from tests.harness.journals import lose_journals
from tests.harness.masters import await_writes
from tests.harness.stores import V2, lease, v3_store
from tests.soak.traits import Site
from tests.soak.trial import trial

pytestmark = pytest.mark.slow


def test_a_member_that_is_down_is_named_at_once_and_the_advice_ends_the_rollback(make_lab, lift):
    lab = make_lab(profile="openshift", tls=False, keys=10)
    cluster = configure(lab)
    lift("config", cluster, "--apply", "--yes")  # so that the rollback has no member to restart
    lift("upgrade", cluster, "--yes")
    lost = lab.hosts[0]
    lost.stop()
    shutil.rmtree(lost.data_dir / "member")

    said = lift("rollback", cluster, "--yes", "--discard-writes", expect=1).err
    assert said.count("... Verify") == 1
    assert f"`etcdlift replace-member CLUSTER {lost.name}`" in said
    lift("replace-member", cluster, lost.name, "--yes")
    assert "is rolled back" in lift("rollback", cluster, "--yes").out
    await_writes(lab, 2)


def test_a_cut_over_that_no_journal_knows_is_not_taken_for_nothing_to_undo(make_lab, lift):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=10)
    cluster = configure(lab)
    assert "no run to roll back" in lift("rollback", cluster, "--yes").out
    lift("upgrade", cluster, "--yes")
    lost = lose_journals(lab)

    refused = lift("rollback", cluster, "--yes", "--keep-writes", expect=2)
    assert "put the lost journal.json back" in refused.err
    (lab.folder / "state/journal.json").write_bytes(lost)
    assert "writes are kept" in lift("rollback", cluster, "--yes", "--keep-writes").out
    await_writes(lab, 2)


def test_migrated_keys_get_their_deadlines_back_with_no_journal(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    cluster = configure(lab)
    V2(lab).put("/lab/token", "value", ttl=400)
    deadline = time.time() + 400
    lift("upgrade", cluster, "--yes")
    lose_journals(lab)
    time.sleep(10)
    lift("restart", cluster, "--yes")
    _, earliest, latest = lease(lab, v3_store(lab)["/lab/token"]["lease"])
    assert earliest < deadline + 6
    assert latest > deadline - 2


@pytest.mark.parametrize("profile", ["generic", "openshift"])  # by `switch` commands, and by a config
def test_a_restore_with_no_journal_puts_the_clients_where_their_keys_are(make_lab, killer, profile):
    site = Site(members=1, profile=profile)
    with trial(site, make_lab, killer, Random(0), f"no journal, {profile}", "this test") as operator:
        operator.carry_out(["upgrade"])
        lose_journals(operator.lab)
        operator.carry_out(["backup"])
        for backup, api in zip(operator.backups[:2], (2, 3), strict=True):
            _, ran = operator.carry_out(["restore", backup])
            assert (ran.status, operator.judge.api()) == (0, api)
