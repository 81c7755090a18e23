"""The gate before 3.6, on the files of a real 3.5. Its own --v2-deprecation=write-only is 3.6's rule."""

import pytest

from etcdlift.base import Refused, Release
from etcdlift.cluster.stored_v2 import remaining_v2, replays_v2_requests, stored_v2
from etcdlift.operations.versions.hop import prepare
from etcdlift.operations.versions.planner import Hop
from etcdlift.run.raft_snapshots import leave_v2_behind
from tests.harness.cluster_file import set_section
from tests.harness.engine import open_run

pytestmark = pytest.mark.live


def test_v2_data_is_found_in_log_and_snapshot_and_is_gone_after_a_purge(make_lab):
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False, etcd_settings={"snapshot-count": "500"})
    host = lab.hosts[0]
    lab.etcdctl("set", "/app/key", "1", api=2)
    lab.etcdctl("set", "/_hidden", "1", api=2)
    lab.etcdctl("update", "/never-set", "1", api=2, check=False)
    with open_run(lab.cluster_file) as run:
        member = run.members[0]
        found = remaining_v2(member)
        assert (found.names, found.in_snapshot) == ("/_hidden, /app", 0)
        with pytest.raises(Refused, match=r"etcd1: .*/_hidden, /app(?s:.*)purge-v2"):
            leave_v2_behind(run.members)
        assert (stored_v2(member).in_snapshot, stored_v2(member).in_log) == (2, 0)

        for words in ("rm -r /app", "rm /_hidden"):
            lab.etcdctl(*words.split(), api=2)
        assert stored_v2(member) and not remaining_v2(member).roots
        run.begin("upgrade")
        prepare(run, Hop(Release(3, 5, 32), Release(3, 6, 13), ("etcd1",), keep_v2=False, reason=""))
        assert not stored_v2(member) and not member.api.v2.enabled() and member.api.v3.revision() == 1

    host.stop()
    host.etcd_config.write_text(host.etcd_config.read_text() + "ETCD_V2_DEPRECATION=write-only\n")
    assert lab.start_member(host)


@pytest.mark.slow
def test_before_3_7_a_snapshot_is_forced_over_the_entries_that_3_5_wrote(make_lab):
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False, etcd_settings={"snapshot-count": "500"})
    hop = Hop(Release(3, 6, 13), Release(3, 7, 1), ("etcd1",), keep_v2=False, reason="")
    with open_run(lab.cluster_file) as run:
        run.begin("upgrade")
        assert replays_v2_requests(run.members[0])  # its own attributes, and the cluster version
        assert prepare(run, hop).endswith("after a forced snapshot")
        assert not replays_v2_requests(run.members[0]) and "forced" not in prepare(run, hop)


def test_3_6_is_refused_for_v2_data_that_is_stored_while_v2_is_off(make_lab, lift):
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False)
    host = lab.hosts[0]
    lab.etcdctl("set", "/forgotten/key", "1", api=2)
    lab.etcdctl("role", "add", "reader", api=2)
    host.stop()
    host.etcd_config.write_text(host.etcd_config.read_text().replace("ETCD_ENABLE_V2=true\n", ""))
    assert lab.start_member(host)
    set_section(
        lab, binaries={"install": "false {version}", "stage": "false", "releases": ["3.5.32", "3.6.13"]}
    )
    said = lift("upgrade", lab.cluster_file, "--to", "3.6", "--yes", expect=2).err
    assert "/forgotten, auth/roles/reader" in " ".join(said.split()) and "purge-v2" in said
