"""What a plan says of the clients, and what a restore and a discarding rollback report of their downtime."""

import pytest

pytestmark = pytest.mark.slow


def test_the_way_back_names_the_clients_api_and_reports_their_downtime(make_lab, lift):
    def run(*command):
        ran = lift(command[0], lab.cluster_file, *command[1:], "--yes", "--json")
        assert f"{ran.json['downtime']['seconds']:.1f} s" in ran.json["summary"]
        return ran.json, " ".join(ran.err.split())

    lab = make_lab(members=1, profile="openshift", tls=False, keys=5)
    backup = run("upgrade")[0]["backup"]["id"]
    assert "go back to v2" in run("restore", backup)[1]
    assert "moved to v2 go back to v3" in run("rollback", "--discard-writes")[1]

    run("restore", backup)
    run("upgrade")
    assert "moved to v3 go back to v2" in run("rollback", "--discard-writes")[1]


def test_no_pause_is_promised_where_no_client_is_listed(make_lab, lift):
    lab = make_lab(members=1, profile="patroni", tls=False, keys=5)
    plan = lift("plan", lab.cluster_file).out
    assert "No client is listed" in plan
    assert "paused" not in plan
