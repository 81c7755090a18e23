"""Three members in podman's containers under systemd, each host with its unit written another way."""

import pytest

from tests.containers import installs
from tests.containers.engines import set_up_podman
from tests.containers.images import TEMPLATE, etcd_image
from tests.containers.installs import DATA, PKI, contents, environment_file, etcdctl, releases, settings_of
from tests.harness.releases import release

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("short")]

RUN = f"/usr/bin/podman run --replace --name etcd --net host -v {DATA}:/var/lib/etcd -v {PKI}:/certs:ro"
UNIT = "/etc/systemd/system/etcd.service"
FILES = f"{UNIT} /etc/etcd/etcd.env /usr/local/bin/etcd"


def with_an_environment_file(machine, settings):
    """In the background, as `podman generate systemd --new` has it."""
    machine.put("/etc/etcd/etcd.env", environment_file(settings))
    options = "-d --sdnotify=conmon --cgroups=no-conmon --env-file /etc/etcd/etcd.env"
    start = f"{RUN} {options} {etcd_image('3.2')} etcd"
    machine.put(
        UNIT, f"[Service]\nType=notify\nNotifyAccess=all\nExecStart={start}\nExecStop=podman stop etcd\n"
    )


def with_flags_and_a_variable_for_the_tag(machine, settings):
    start = f"{RUN} {TEMPLATE.format(version='${VERSION}')} etcd {' '.join(installs.flags(settings))}"
    machine.put(UNIT, f"[Service]\nEnvironment=VERSION={release('3.2')}\nExecStart={start}\n")


def with_flags_in_a_script(machine, settings):
    words = " \\\n  ".join([f"exec {RUN}", '"$image"', "/usr/local/bin/etcd", *installs.flags(settings)])
    machine.put("/usr/local/bin/etcd", f"#!/bin/sh\nimage={etcd_image('3.2')}\n{words}\n", mode="755")
    machine.put(UNIT, "[Service]\nExecStart=/usr/local/bin/etcd\n")


@pytest.mark.timeout(1200)
def test_a_cluster_goes_from_v2_on_3_2_to_v3_on_3_5_through_kills_and_comes_back(boot):
    with boot(3, "3.2", "3.3", "3.4", "3.5") as (site, lift):
        machines, first = site.machines, site.machines[0]
        installs.issue_certificates(site, machines)
        ways = (with_an_environment_file, with_flags_and_a_variable_for_the_tag, with_flags_in_a_script)
        for machine, install in zip(machines, ways, strict=True):
            set_up_podman(machine)
            machine.run(f"rm {UNIT}")
            install(machine, settings_of(machine, machines))
            machine.run(f"podman pull -q {etcd_image('3.2')}; systemctl daemon-reload; systemctl start etcd")
        first.run(f"podman pull -q {' '.join(map(etcd_image, ('3.3', '3.4', '3.5')))}")
        installs.wait_healthy(site, machines)
        etcdctl(site, first, "set", "/app/key", "value", api=2)
        etcdctl(site, first, "set", "/app/lock", "held", "--ttl", "3000", api=2)
        before, file = contents(machines, FILES), installs.cluster_file(site)
        assert "nor in its registry" in lift.run("plan", file, "--to", "3.3.27", expect=2).out

        lift.kill(
            "upgrade", file, "--to", "3.5", "--strategy=rebuild", "--yes", at=["swap-data", 1, "during"]
        )
        assert not any(machine.ok("pgrep -x etcd") for machine in machines)
        lift.kill("upgrade", file, "--yes", at=["upgrade-etcd", 5, "during"])
        lift.run("upgrade", file, "--yes")
        assert releases(site, machines) == {release("3.5")}
        for machine in machines:
            assert etcdctl(site, machine, "get", "--prefix", "/app/").split()[1::2] == ["value", "held"]
        assert f"image={etcd_image('3.5')}\n" in machines[2].run("cat /usr/local/bin/etcd")

        lift.run("rollback", file, "--yes")
        assert releases(site, machines) == {release("3.2")}
        assert contents(machines, FILES) == before
        assert not etcdctl(site, first, "get", "--prefix", "/app/")

        backup = lift.run("backup", file).json["backup"]["id"]
        etcdctl(site, first, "set", "/app/key", "spoiled", api=2)
        machines[1].run(f"systemctl stop etcd; rm -r {DATA}/member /var/lib/etcdlift/binaries")
        lift.run("restore", file, backup, "--yes")
        assert {etcdctl(site, machine, "get", "/app/key", api=2) for machine in machines} == {"value"}
