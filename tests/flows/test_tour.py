"""Every flow does its work on a lab, in each run of `make test`. Prefect's own record shows that it ran."""

import os
from uuid import uuid4

import pytest

from etcdlift.cli.running import call_flow, run_flow
from etcdlift.operations.catalog import FLEET_COMMANDS, OPERATIONS
from etcdlift.spec.load import load_cluster
from etcdlift.spec.migration import FENCE
from tests.harness.certificates import certificate_of, served_by
from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files, convert_offline, member_ids, pids, ruin
from tests.harness.prefect_api import Api
from tests.harness.results import assert_plain, collect_results
from tests.harness.stores import V2, content, v3_store
from tests.harness.untouched import untouched
from tests.harness.upkeep import status

TOURED = set()


def tours(*flows):
    """Marks a test that fails unless each of these flows has completed a run in it."""
    TOURED.update(flows)
    return lambda test: pytest.mark.live(pytest.mark.tours(*flows)(test))


def test_every_flow_is_on_a_tour():
    assert {*OPERATIONS, *FLEET_COMMANDS} == TOURED


class Tour:
    def __init__(self, make_lab, lift):
        self._make_lab = make_lab
        self._lift = lift
        self.name = f"t-{uuid4().hex[:8]}"

    def begin(self, **options):
        self.lab = self._make_lab(members=1, writer_rate=2, **options)
        configure(self.lab, name=self.name, waive=["polled"])  # which spares a purge the wait for readers
        return self.lab

    def run(self, command, *words):
        """Runs a command. One that asks for approval first has a dry run, which must change nothing."""
        if "--yes" in words:
            with untouched(self.lab):
                dry = self._lift(command, self.lab.cluster_file, *words, "--dry-run", "--json").json
            assert dry["dry_run"]["plan"], dry["summary"]
            assert "report" not in dry
        return self._lift(command, self.lab.cluster_file, *words, "--json").json

    def look(self, command, **parameters):
        """Runs the flow of a command that only looks, which the command line would do without."""
        result = run_flow(command.replace("-", "_"), str(self.lab.cluster_file), **parameters)
        assert result.ok, result.summary
        return result.to_json()


@pytest.fixture
def tour(request, make_lab, lift, prefect_server, monkeypatch):
    tour = Tour(make_lab, lift)
    returned = collect_results(monkeypatch)
    yield tour
    assert returned
    stored = [entry.value for entry in tour.lab.seeded() if len(entry.value or "") >= 16]
    for result in returned:
        assert_plain(result, ["PRIVATE KEY", *stored])
    api = Api(prefect_server, os.environ.get("PREFECT_API_AUTH_STRING"))
    runs = api.post("/flow_runs/filter", flow_runs={"name": {"like_": tour.name}})
    for name in FLEET_COMMANDS:
        own = [run for run in api.runs(name) if run["parameters"]["clusters"] == [str(tour.lab.cluster_file)]]
        runs += [run | {"name": f"{tour.name} {name}"} for run in own]
    real = [run for run in runs if not run["parameters"].get("dry_run")]
    completed = {run["name"].split()[1] for run in real if run["state_type"] == "COMPLETED"}
    assert set(request.node.get_closest_marker("tours").args) - completed == set()


def v2_values(lab, host=None):
    return {key: value for key, (value, _) in V2(lab, host).store().items()}


@tours("preflight", "plan", "rehearse", "upgrade", "verify", "status", "v2-usage", "purge-v2", "rollback")
def test_openshift_is_rehearsed_moved_to_v3_purged_and_brought_back_with_its_writes(tour):
    lab = tour.begin(profile="openshift", tls=False, keys=20)
    master = lab.hosts[0].master_config
    on_v2 = master.read_text()
    before = (pids(lab), config_files(lab))

    assert "error" not in [finding["level"] for finding in tour.look("preflight")["findings"]]
    assert tour.look("plan")["migration"]["keys"] >= 20
    stages = tour.run("rehearse")["rehearsal"]["stages"]
    assert stages == dict.fromkeys(("restore", "upgrade", "verify", "rollback"), "passed")
    assert (pids(lab), config_files(lab)) == before
    assert v3_store(lab) == {}

    tour.run("upgrade", "--yes", "--strategy", "online")
    await_writes(lab, 3)
    assert_writes_kept(lab)
    assert tour.look("verify")["mismatch_count"] == 0
    assert [run["flow"] for run in tour.look("status")["runs"]] == ["upgrade"]
    assert tour.look("v2-usage", watch="1s")["can_switch_off"]

    tour.run("purge-v2", "--fence", "--yes")
    assert set(v2_values(lab).values()) == {FENCE}

    back = tour.run("rollback", "--keep-writes", "--yes")
    await_writes(lab, 2)
    assert back["discarded_writes"] == 0
    assert master.read_text() == on_v2
    written = {write.key: write.value for write in lab.writes()}
    assert written.items() <= v2_values(lab).items()


@tours("config", "renew-certs", "restart", "defrag", "backup", "restore", "health", "metrics", "binaries")
def test_a_member_is_kept_up_backed_up_and_restored(tour, tmp_path):
    lab = tour.begin(keys=5)
    (host,) = lab.hosts

    tour.run("config", "--apply", "--yes")
    assert "ETCD_TRUSTED_CA_FILE=" in host.etcd_config.read_text()

    old = served_by(lab, host)
    tour.run("renew-certs", "--yes")
    assert served_by(lab, host) == [certificate_of(host, "peer"), certificate_of(host, "server")]
    assert not set(old) & set(served_by(lab, host))

    before = host.pid()
    tour.run("restart", "--yes")
    assert host.pid() not in (None, before)

    for _ in range(4):
        lab.etcdctl("put", "big", stdin=b"x" * 500_000)
    lab.etcdctl("del", "big")
    tour.run("defrag", "--compact", "--yes")
    assert status(lab, host)["dbSize"] < 1_000_000

    lab.etcdctl("put", "kept", "in v3")
    V2(lab).put("/kept", "in v2")
    backup = tour.run("backup")["backup"]["id"]
    assert "v2 is live" in tour.run("backup", "--incremental")["full_because"]
    lab.etcdctl("del", "kept")
    V2(lab).put("/kept", "overwritten")
    assert tour.run("restore", backup, "--prefix", "/kept", "--yes")["by_prefix"]["changed"] == 1
    assert v2_values(lab)["/kept"] == "in v2"
    assert "kept" not in v3_store(lab)
    V2(lab).put("/kept", "overwritten again")
    tour.run("restore", backup, "--yes")
    assert v3_store(lab)["kept"]["value"] == b"in v3"
    assert v2_values(lab)["/kept"] == "in v2"

    assert tour.look("health")["summary"] == "1 of 1 targets are Ready."
    lab.offer("3.3")
    assert [one["state"] for one in tour.look("binaries", to="3.3", only_list=True)["releases"]] == [
        "on offer"
    ]
    tour.look("metrics", output=str(tmp_path / "etcd.prom"))
    assert "etcdlift_healthy{" in (tmp_path / "etcd.prom").read_text()


@tours("scale-up", "replace-member", "remove-member")
def test_members_are_added_replaced_and_removed(tour):
    lab = tour.begin(spare=2, tls=False, keys=5, ttl_share=0)
    (first,) = lab.hosts
    second, third = lab.spares
    lab.etcdctl("put", "in-v3", "yes")
    held = content(lab, first)

    tour.run("scale-up", "--yes")
    grown = member_ids(lab)
    assert content(lab, second) == content(lab, third) == held

    third.stop()
    ruin(third)
    tour.run("replace-member", third.name, "--yes")
    assert member_ids(lab)[third.name] != grown[third.name]
    assert content(lab, third) == held

    tour.run("remove-member", second.name, "--yes")
    listed = [host.name for host in load_cluster(lab.cluster_file).etcd_hosts]
    assert sorted(member_ids(lab)) == listed == [first.name, third.name]
    assert second.pid() is None


@tours("recover")
def test_a_stopped_member_goes_on_from_its_own_data(tour):
    lab = tour.begin(tls=False, keys=5, ttl_share=0)
    (host,) = lab.hosts
    lab.etcdctl("put", "in-v3", "yes")
    held = content(lab, host)
    host.stop()

    assert tour.run("recover", "--from", host.name, "--yes")["survivor"] == host.name
    assert content(lab, host) == held


@tours("externalize", "rollback")
def test_an_embedded_etcd_moves_out_and_back(tour):
    lab = tour.begin(profile="openshift", embedded=True, tls=False, keys=5)
    (master,) = lab.hosts
    (host,) = lab.spares
    embedding = master.master_config.read_text()

    tour.run("externalize", "--yes")
    await_writes(lab, 2)
    assert not lab.healthy(master)
    assert {write.key for write in lab.writes()} <= set(v2_values(lab, host))

    tour.run("rollback", "--yes")
    await_writes(lab, 2)
    assert master.master_config.read_text() == embedding
    assert {write.key for write in lab.writes()} <= set(v2_values(lab, master))


@tours("reattach-ttls")
def test_a_key_gets_back_the_ttl_that_the_stock_tool_dropped(tour):
    lab = tour.begin(tls=False, keys=0)
    V2(lab).put("/mortal", "x", ttl=3000)
    V2(lab).put("/lasting", "x")
    convert_offline(lab, lab.hosts[0])
    assert "lease" not in v3_store(lab)["/mortal"]

    tour.run("reattach-ttls", "--yes")
    assert [key for key, stored in v3_store(lab).items() if "lease" in stored] == ["/mortal"]


@tours("survey", "rollout", "upgrade")
def test_a_fleet_of_one_is_surveyed_and_rolled_out(tour):
    lab = tour.begin(profile="openshift", tls=False, keys=5)

    def surveyed():
        return call_flow("survey", verbose=False, clusters=[str(lab.cluster_file)]).clusters[0]

    assert surveyed().v2_keys_not_moved >= 5
    (entry,) = tour.run("rollout", "--yes", "--reason", "CHG-7")["clusters"]
    assert entry["state"] == "upgraded"
    await_writes(lab, 3)
    assert_writes_kept(lab)
    assert surveyed().v2_keys_not_moved == 0
    (start,) = tour.look("status")["runs"][0]["starts"]
    assert start["plan"] == entry["plan"]
    assert start["reason"].endswith("Reason: CHG-7")
