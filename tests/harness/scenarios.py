"""Upgrades under live writers, and what must hold once a killed one is rolled back or resumed."""

import subprocess

from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.stores import V2, equal_v3

SCENARIOS = {
    "online": ["--strategy", "online"],
    "rebuild": ["--strategy", "rebuild"],
    "hop": ["--to", "3.3"],
    "jump": ["--strategy", "online"],
}


def set_up(make_lab, scenario):
    settings = {"snapshot-count": "100"} if scenario == "jump" else {}
    keys = 0 if scenario == "hop" else 60
    lab = make_lab(profile="openshift", keys=keys, writer_rate=3, heartbeat_ms=100, etcd_settings=settings)
    configure(lab, migration={"raise_revision": "jump"} if scenario == "jump" else {})
    if scenario == "hop":  # its writers are on v3 already
        lab.offer("3.3")
        configure(lab, nodes={"hosts": []})
        for host in lab.hosts:
            host.stop(host.master_services[0])
            host.master_config.write_text(
                load_profile("openshift").to_v3(ConfigFile(host.master_config.read_text(), ""))
            )
            host.start(host.master_services[0])
        await_writes(lab, 3)
        # Preflight refuses a cluster whose clients have left keys behind in v2.
        V2(lab).send("DELETE", "/kubernetes.io", recursive="true")
    return lab


def releases(lab):
    running = {lab.get_json("/version", host)["etcdserver"] for host in lab.hosts}
    installed = {subprocess.check_output([h.binary, "--version"], text=True).split()[2] for h in lab.hosts}
    return running | installed


def roll_back(killer, lab, scenario, before):
    """Returns the writes that it discarded."""
    ran = killer.run("rollback", lab.cluster_file, "--yes", expect=None)
    if ran.status:
        assert ran.json.get("discarded_writes"), ran.err
        ran = killer.run("rollback", lab.cluster_file, "--yes", "--discard-writes")
    lab.wait_healthy()
    api = 3 if scenario == "hop" else 2
    await_writes(lab, api)
    assert config_files(lab) == before
    assert releases(lab) == {"3.2.21"}
    writes = lab.writes()
    if scenario == "hop":
        kept = equal_v3(lab)
        lost = [write for write in writes if write.api == 3 and write.key not in kept]
    else:
        assert equal_v3(lab) == {}
        for host in lab.hosts:
            kept = V2(lab, host).store()
            assert [write.key for write in writes if write.api == 2 and write.key not in kept] == []
        lost = [write for write in writes if write.api == 3]
    assert len(lost) <= ran.json["discarded_writes"]
    return set(lost)


def resume(killer, lab, scenario, discarded):
    killer.run("upgrade", lab.cluster_file, "--yes")  # the journal knows the strategy and the target
    lab.wait_healthy()
    await_writes(lab, 3)
    kept = [w for w in lab.writes() if w not in discarded and (w.api == 3 or scenario != "hop")]
    assert_writes_kept(lab, kept)
    assert releases(lab) == {"3.3.15" if scenario == "hop" else "3.2.21"}
    if scenario != "hop":
        store = equal_v3(lab)
        lasting = [e for e in lab.seeded() if e.value is not None and "leases/" not in e.key]
        assert all(store[entry.key]["value"] == entry.value.encode() for entry in lasting)
        assert killer.run("verify", lab.cluster_file).json["ok"]
    assert killer.run("plan", lab.cluster_file).json["actions"] == []
