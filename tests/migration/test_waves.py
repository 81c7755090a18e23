"""Two applications on one host and one etcd, which move in two waves."""

import shlex
import time

import pytest

from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure, editing, leave_on_v2
from tests.harness.stores import V2, lease, revision, v3_store


class Site:
    """Each application's `switch` commands note their API in its file."""

    def __init__(self, make_lab, **options):
        self.lab = lab = make_lab(members=1, tls=False, keys=0, **options)
        self.file, self.v2 = configure(lab), V2(lab)
        for name in ("shop", "mail"):
            add_client(lab, name, "exec sleep 9999", None)
            switch = {f"to_{api}": f"echo {api} >> {lab.folder}/{name}.api" for api in ("v2", "v3")}
            as_application(lab, name, prefixes=[f"/apps/{name}"], switch=switch)
            for key in ("plain", "_hidden/key"):
                self.v2.put(f"/apps/{name}/{key}", name)
        for name in ("shop", "mail"):  # so close together that they share a lease
            self.v2.put(f"/apps/{name}/expiring", name, ttl=900_000)
        leave_on_v2(lab, "/apps/mail")

    def state(self, name):
        """Its process, the APIs that it was switched to, and its v3 keys with their revisions and leases."""
        switched = self.lab.folder / f"{name}.api"
        keys = {key: kv for key, kv in v3_store(self.lab).items() if key.startswith(f"/apps/{name}/")}
        return self.lab.hosts[0].pid(name), switched.exists() and switched.read_text().split(), keys

    def in_v2(self, name):
        return sorted(key for key in self.v2.store([f"/apps/{name}/_hidden"]) if f"/{name}/" in key)


def prefixes(status):
    return {entry["prefix"]: (entry["state"], entry["wave"]) for entry in status["prefixes"]}


def keys_of(name):
    return [f"/apps/{name}/{key}" for key in ("_hidden/key", "expiring", "plain")]


@pytest.mark.live
def test_a_prefix_that_loses_its_leave_policy_moves_and_the_first_wave_is_not_touched(make_lab, lift):
    site = Site(make_lab)
    lab, waiting = site.lab, site.state("mail")
    first = lift("upgrade", site.file, "--yes", "--json").json
    assert site.state("mail") == waiting and sorted(site.state("shop")[2]) == keys_of("shop")
    assert prefixes(lift("status", site.file, "--json").json) == {
        "/apps/mail": ("on v2", None),
        "/apps/shop": ("moved", 1),
    }
    lab.etcdctl("put", "/apps/shop/plain", "newer than v2")
    lab.etcdctl("del", "/apps/shop/_hidden/key")
    moved = site.state("shop")

    leave_on_v2(lab)
    refused = lift("preflight", site.file, "--strategy", "rebuild", expect=2)
    assert "a rebuild would replace the v3 keys" in refused.out + refused.err
    second = lift("upgrade", site.file, "--yes", "--json").json
    assert (second["migration"]["wave"], second["migration"]["keys"]) == (2, 3)
    assert second["backup"]["id"] != first["backup"]["id"]
    assert site.state("shop") == moved
    pid, switched, keys = site.state("mail")
    assert pid not in (None, waiting[0]) and switched == ["v3"] and sorted(keys) == keys_of("mail")
    assert [key for key in keys if "lease" in keys[key]] == ["/apps/mail/expiring"]
    assert lift("plan", site.file, "--json").json["actions"] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_killing_and_rolling_back_the_second_wave_leaves_the_first_as_it_was(make_lab, killer, lift):
    site = Site(make_lab)
    lab, upgrade = site.lab, ("upgrade", site.file, "--yes")
    killer.kill(*upgrade, at=("downtime", 1, "after"))
    leave_on_v2(lab)
    assert "ends first" in lift(*upgrade).out and not site.state("mail")[2]

    for point in (("copy first", 1, "after"), ("client-config", 1, "after"), ("downtime", 1, "after")):
        killer.kill(*upgrade, at=point)
        assert site.state("mail")[2]
        for key in ("plain", f"new/{point[0]}"):  # the first wave's writes are no reason to refuse
            lab.etcdctl("put", f"/apps/shop/{key}", str(time.time()))
        first = site.state("shop")
        lift("rollback", site.file, "--yes")
        assert site.state("shop") == first and v3_store(lab) == first[2]
        assert lease(lab, first[2]["/apps/shop/expiring"]["lease"])
        pid, switched, _ = site.state("mail")
        assert pid and (not switched or switched[-1] == "v2") and site.in_v2("mail") == keys_of("mail")
        assert prefixes(lift("status", site.file, "--json").json)["/apps/mail"] == ("on v2", None)

    killer.kill(*upgrade, at=("client-config", 1, "after"))
    lift(*upgrade)
    assert site.state("shop") == first and first[1] == ["v3"] and site.state("mail")[1][-1] == "v3"
    lab.etcdctl("put", "/apps/mail/plain", "newer than v2")
    assert lift("rollback", site.file, "--yes", "--json", expect=2).json["discarded_writes"] == 1
    lift("verify", site.file)

    for name in ("shop", "mail"):
        site.v2.put(f"/apps/{name}/stray", "x")
    late = [mismatch["key"] for mismatch in lift("verify", site.file, "--json", expect=3).json["mismatches"]]
    assert late == ["/apps/shop/stray", "/apps/mail/stray"]
    assert "/apps/mail/stray, /apps/shop/stray" in lift("health", site.file, "--json", expect=3).out


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("short_watch")
def test_one_wave_is_purged_and_the_reports_undo_brings_it_back(make_lab, lift):
    site = Site(make_lab)
    lab = site.lab
    site.v2.put("/scratch/key", "x")
    with editing(lab) as document:
        document["migration"]["prefixes"].append({"prefix": "/scratch", "policy": "skip"})
    lift("upgrade", site.file, "--yes")
    leave_on_v2(lab)

    def purge(*words, expect=0):
        return lift("purge-v2", site.file, "--yes", "--json", *words, expect=expect)

    assert "no wave 2" in purge("--wave", 2, expect=2).out
    assert "/apps/mail/plain" in purge(expect=2).out
    between = lift("upgrade", site.file, "--yes", "--json").json["backup"]["id"]
    lab.etcdctl("compaction", str(revision(lab)))  # so that no verification can miss the skipped key's copy
    assert "/scratch/key" in purge("--wave", 1, expect=2).out

    lab.etcdctl("del", "--prefix", "/apps/mail/")
    assert "none of the keys of wave 2" in purge("--wave", 2, expect=2).out
    lab.etcdctl("put", "/apps/mail/plain", "mail")
    undo = purge("--wave", 2, "--fence").json["undo"]
    assert site.in_v2("shop") == keys_of("shop") and not site.in_v2("mail")
    found = prefixes(lift("status", site.file, "--json").json)
    assert (found["/apps/shop"], found["/apps/mail"]) == (("moved", 1), ("purged", 2))
    lift("verify", site.file)

    lift(*shlex.split(undo["restore_v2"])[1:], "--yes")
    site.v2 = V2(lab)
    assert site.in_v2("mail") == keys_of("mail") and site.state("mail")[1] == ["v3"]
    assert prefixes(lift("status", site.file, "--json").json)["/apps/mail"] == ("moved", 2)

    assert between in undo["return_to_v2"]
    lift(*shlex.split(undo["return_to_v2"])[1:], "--yes")
    assert site.state("mail")[1:] == (["v3", "v2"], {}) and site.state("mail")[0]
    assert site.state("shop")[1] == ["v3"] and sorted(site.state("shop")[2]) == keys_of("shop")
    assert lift("plan", site.file, "--json").json["wave"]["number"] == 2
