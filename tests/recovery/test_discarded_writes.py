"""The plan of a restore counts, by prefix, the writes that it discards."""

import pytest

from etcdlift.operations.prefix.comparison import Group
from etcdlift.operations.restore.discards import Discards
from tests.harness.cluster_file import configure
from tests.harness.stores import V2


def test_no_prefix_is_left_out_of_a_long_list():
    discards = Discards([Group(f"/p{number}", "v3", 5, 1, 1, 1) for number in range(12)])
    lines, table = discards.parts
    assert lines.lines[-1] == "6 keys under 2 more prefixes"
    assert [row[0] for row in table.rows] == ["/p10", "/p11"]
    assert "36 keys" in discards.stakes


def test_a_count_that_is_not_whole_is_not_given_as_the_loss():
    assert "3 keys" not in Discards([Group("/p", "v3", 5, 1, 1, 1)], ["more"]).stakes


@pytest.mark.slow
def test_both_stores_are_counted_with_their_deletes(make_lab, lift, tmp_path):
    def counts(source):
        ran = lift("restore", lab.cluster_file, source, "--yes", "--json")
        rows = ran.json["discarded_writes"]["prefixes"]
        found = {
            (r["prefix"].rstrip("/"), r["store"]): (r["created"], r["changed"], r["deleted"]) for r in rows
        }
        return found, " ".join(ran.err.split())

    lab = make_lab(members=1, keys=0, tls=False)
    v2 = V2(lab)
    for name in ("same", "changed", "deleted"):
        v2.put(f"/old/{name}", "then")
        lab.etcdctl("put", f"/new/{name}", "then")
    lab.etcdctl("put", "/quiet/key", "then")
    lift("backup", lab.cluster_file)
    lab.etcdctl("snapshot", "save", str(tmp_path / "plain.db"))
    v2.put("/old/changed", "stored-value")
    v2.put("/old/_hidden", "stored-value")
    v2.send("DELETE", "/old/deleted")
    for name in ("changed", "one", "two"):
        lab.etcdctl("put", f"/new/{name}", "stored-value")
    lab.etcdctl("del", "/new/deleted")

    found, said = counts("latest")
    assert found == {("/old", "v2"): (1, 1, 1), ("/new", "v3"): (2, 1, 1)}
    assert "in v3: 2 created, 1 changed, 1 deleted" in said and "stored-value" not in said

    configure(lab, waive=["snapshot-v2"])
    assert counts(tmp_path / "plain.db")[0] == {("/old", "v2"): (3, 0, 0)}

    lab.hosts[0].stop()
    found, said = counts("latest")
    assert found == {} and "cannot be counted without quorum" in said and "etcdlift recover" in said
