"""`defrag` on a cluster that an interrupted revision jump holds."""

import pytest

from tests.harness.cluster_file import configure


@pytest.mark.slow
def test_defrag_names_the_jump_and_changes_nothing(make_lab, lift, killer):
    lab = make_lab(
        profile="kubernetes", etcd="3.3", keys=5, tls=False, etcd_settings={"snapshot-count": "500"}
    )
    cluster = configure(lab, migration={"raise_revision": "jump"})
    killer.kill("upgrade", cluster, "--yes", at=("jump-member", 1, "before"))
    assert "NOSPACE" in lab.etcdctl("alarm", "list")
    said = lift("defrag", cluster, "--yes", "--compact", expect=2).err
    assert "revision jump" in said and "--quota" not in said
    assert "NOSPACE" in lab.etcdctl("alarm", "list")
