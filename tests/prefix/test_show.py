"""`backup --show` on a real cluster."""

import pytest

from etcdlift.flows.backup import backup
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def test_it_shows_names_counts_and_what_differs_but_no_value(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    v2 = V2(lab)
    for name in ("same", "changed", "deleted", "_hidden"):
        v2.put(f"/app/two/{name}", "secret-1")
        lab.etcdctl("put", f"/app/three/{name}", "secret-1")
    lab.etcdctl("put", "/app/three/gone-before", "secret-1")
    lab.etcdctl("del", "/app/three/gone-before")
    taken = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    for name in ("changed", "created"):
        v2.put(f"/app/two/{name}", "secret-2")
        lab.etcdctl("put", f"/app/three/{name}", "secret-2")
    v2.send("DELETE", "/app/two/deleted")
    lab.etcdctl("del", "/app/three/deleted")

    ran = lift("backup", lab.cluster_file, "--show", "latest", "--json")
    counts = {"in_backup": 4, "deleted": 1, "changed": 1, "created": 1}
    assert [row for row in ran.json["shown"]["prefixes"] if row["prefix"].startswith("/app")] == [
        {"prefix": "/app/two/", "store": "v2", **counts},
        {"prefix": "/app/three/", "store": "v3", **counts},
    ]
    text = lift("backup", lab.cluster_file, "--show", taken, "--prefix", "/app/two").out
    assert "/app/two/_hidden" in text
    assert "/app/three" not in text
    assert "secret" not in text + ran.out + ran.err

    # The flow's form has the same parameters.
    shown = backup(str(lab.cluster_file), show=taken, prefix=["/app/three"]).shown
    assert {key.name.rpartition("/")[2]: key.now for key in shown.names} == {
        "_hidden": "same",
        **{name: name for name in ("same", "changed", "deleted", "created")},
    }
    assert [entry.id for entry in backup(str(lab.cluster_file), only_lists=True).backups] == [taken]

    assert "only with --show" in lift("backup", lab.cluster_file, "--prefix", "/app", expect=2).err
    assert "no backup" in lift("backup", lab.cluster_file, "--show", "nonesuch", expect=2).err
    lab.hosts[0].stop("etcd")
    shown = lift("backup", lab.cluster_file, "--show", taken, "--prefix", "/app", "--json").json["shown"]
    assert not shown["compared"]
    assert [(row["in_backup"], row["deleted"]) for row in shown["prefixes"]] == [(4, None), (4, None)]
