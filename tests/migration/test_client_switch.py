"""Listed clients whose profile rewrites no config."""

import pytest
from ruamel.yaml import YAML

from tests.harness.applications import add_client
from tests.harness.cluster_file import configure

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(make_lab):
    lab = make_lab(members=1, tls=False, keys=10)
    add_client(lab, "app", "exec sleep 9999", lab.folder / "none")
    (entry,) = YAML().load(lab.cluster_file)["clients"]["hosts"]
    del entry["config"]
    configure(lab, clients={"hosts": [entry]})
    return lab


def test_without_a_switch_they_stay_stopped_until_the_operator_has_moved_them(lab, lift):
    host, upgrade = lab.hosts[0], ("upgrade", lab.cluster_file, "--yes", "--json")
    assert "add unswitched to `waive`" in lift(*upgrade, expect=2).json["error"] and host.pid("app")
    configure(lab, waive=["unswitched"])
    assert "will stay stopped" in lift("plan", lab.cluster_file).out
    for _ in range(2):
        assert "app on app" in lift(*upgrade, expect=None).json["state"] and not host.pid("app")
    host.start("app")
    lift(*upgrade)
    assert "v2" in lift("rollback", lab.cluster_file, "--yes", "--json", expect=1).json["next"]
    assert not host.pid("app")


def test_a_switch_is_run_while_they_are_stopped_in_both_directions(lab, lift):
    host, log = lab.hosts[0], lab.folder / "switched"
    state = f"$({host.supervisorctl} status app | grep -o STOPPED)"
    switch = {f"to_{api}": f"echo {api} {state} >> {log}" for api in ("v2", "v3")}
    backup = lift("upgrade", configure(lab, clients={"switch": switch}), "--yes", "--json").json["backup"][
        "id"
    ]
    assert log.read_text() == "v3 STOPPED\n" and host.pid("app")
    lift("restore", lab.cluster_file, backup, "--yes")
    lift("rollback", lab.cluster_file, "--yes")
    assert log.read_text().split() == ["v3", "STOPPED", "v2", "STOPPED", "v3", "STOPPED"] and host.pid("app")


def test_what_a_failing_switch_prints_is_masked(lab, lift):
    script = lab.folder / "switch"
    script.write_text("echo 'cannot log in with password=hunter2' >&2; exit 1")
    configure(lab, clients={"switch": {"to_v3": f"sh {script}", "to_v2": "true"}})
    err = lift("upgrade", lab.cluster_file, "--yes", expect=1).err
    assert "cannot log in" in err and "hunter2" not in err
