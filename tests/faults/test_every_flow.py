"""Kills each other flow that changes a cluster at each of its journalled changes, resumes it, and judges."""

import os
import re
from random import Random
from typing import NamedTuple

import pytest

from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from tests.harness.members import convert_offline
from tests.soak import lost_keys
from tests.soak.emptied_host import as_snapshot, reinstall
from tests.soak.lost_majority import lose_all_but
from tests.soak.operator import Mishap
from tests.soak.traits import Site
from tests.soak.trial import trial

SAMPLE, SEED = (int(os.environ.get(name) or 0) for name in ("FAULT_SAMPLE", "FAULT_SEED"))
ONLY = os.environ.get("FAULT_POINT", "")


class Scenario(NamedTuple):
    command: str
    site: Site = Site(tls="ordinary", ca_file=True, profile="openshift")
    before: str = ""  # a command, or what is done by hand


ALONE = Site(members=1, profile="openshift")
ON_V3 = Site("3.4", members=1, data="v3")
SCENARIOS = {
    "backup": Scenario("backup", ALONE),
    "config": Scenario("config --apply"),
    "defrag": Scenario("defrag --compact", Site("3.4"), "upgrade"),
    "externalize": Scenario(
        "externalize", Site(members=1, profile="openshift", embedded=True, tls="ordinary")
    ),
    "health": Scenario("health --remediate", before="stop a member"),
    "purge-v2": Scenario("purge-v2 --fence", ALONE, "upgrade"),
    "reattach-ttls": Scenario("reattach-ttls", ALONE, "migrate with etcdctl"),
    "recover": Scenario("recover --from etcd1", Site(tls="ordinary", profile="openshift"), "lose a majority"),
    "remove-member": Scenario("remove-member etcd2"),
    "renew-certs": Scenario("renew-certs", Site("3.1", tls="expiring", ca_file=True)),
    "replace-member": Scenario("replace-member etcd2"),
    "restart": Scenario("restart"),
    "restore": Scenario("restore BACKUP", before="backup"),
    "rollback": Scenario("rollback --discard-writes", ALONE, "upgrade --strategy rebuild"),
    "scale-up": Scenario(
        "scale-up", Site(members=1, spare=2, tls="ordinary", ca_file=True, profile="openshift")
    ),
    "upgrade": Scenario("upgrade --purge-v2 --to 3.3", ALONE),
}
ALL_SCENARIOS = SCENARIOS | {
    "backup-incremental": Scenario("backup --incremental", ON_V3, "backup"),
    "restore-prefix": Scenario(lost_keys.KIND, ALONE),
    "restore-prefix-on-v3": Scenario(lost_keys.KIND, ALONE, "upgrade"),
    "restore-onto-empty": Scenario("restore BACKUP", before="backup, reinstall a host"),
    "restore-snapshot": Scenario("restore SNAPSHOT", ON_V3, "backup"),
    "restore-revision": Scenario("restore INCREMENT", ON_V3, "backup, backup --incremental"),
    "move": Scenario(
        "replace-member etcd1 --with etcd4", Site(spare=2, tls="ordinary", ca_file=True, profile="openshift")
    ),
    "move-of-a-dead-member": Scenario(
        "replace-member etcd3 --with etcd4", Site("3.4", spare=1, profile="openshift"), "stop a member"
    ),
    "rollback-past-a-hop": Scenario("rollback --discard-writes", ALONE, "upgrade --to 3.3"),
}


def test_every_flow_that_changes_a_cluster_has_a_scenario():
    from etcdlift.flows.catalog import all_flows

    changing = {name for name, flow in all_flows().items() if "approved" in flow.parameters.properties}
    assert {name.replace("-", "_") for name in SCENARIOS} == changing | {"backup"}


def prepare(operator, before):
    host = operator.lab.hosts[-1]
    if before == "stop a member":
        operator.stop_member(host)
    elif before == "lose a majority":
        lose_all_but(operator, operator.lab.hosts[0])
    elif before == "backup, reinstall a host":
        operator.carry_out(["backup"])
        reinstall(operator, host)
    elif before == "migrate with etcdctl":
        host.stop(host.master_services[0])
        convert_offline(operator.lab, host)
        config = ConfigFile(host.master_config.read_text(), "")
        host.master_config.write_text(load_profile("openshift").to_v3(config))
        host.start(host.master_services[0])
    elif before:
        for command in before.split(", "):
            operator.carry_out(command.split())


@pytest.mark.faults
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("flow", ALL_SCENARIOS)
def test_a_killed_run_resumes(make_lab, killer, flow):
    command, site, before = ALL_SCENARIOS[flow]

    def attempt(point):
        name = " ".join(map(str, [flow, *(point or ())]))
        replay = (
            f"make test-faults ONLY='every_flow and {flow}' FAULT_POINT='{name.removeprefix(flow).strip()}'"
        )
        with trial(site, make_lab, killer, Random(0), name, replay) as operator:
            prepare(operator, before)
            words = command.replace("BACKUP", "".join(operator.backups[:1]))
            words = words.replace("INCREMENT", "".join(operator.backups[-1:])).split()
            if words[-1] == "SNAPSHOT":
                words[-1] = as_snapshot(operator, operator.backups[0])
                assert words[-1].endswith("/db"), "the site has data in v2"
            loss = lost_keys.lose(operator, Random(0)) if command == lost_keys.KIND else None
            words = loss.words if loss else words
            last, ran = operator.carry_out(words, point and Mishap("a kill", point), may_roll_back=False)
            assert ran.status == 0, "it did not come to a good end"
            if loss:
                lost_keys.require_made_good(operator, loss, last, ran)
            assert not point or operator.counts["mishap: a kill"], "it did not reach the point"
            return ran

    # Only a slow run has a third pass.
    points = [list(p) for p in attempt(None).points if not (p[0] == "copy first" and p[1] > 2)]
    assert points
    points = [point for point in points if re.search(ONLY, " ".join(map(str, point)))]
    chosen = Random(f"{flow} {SEED}").sample(points, min(SAMPLE, len(points))) if SAMPLE else points
    for point in chosen:
        attempt(point)
    print(f"{flow} has {len(points)} points: {len(chosen)} were tried, and 0 failed")
