"""Three members in docker's containers, started as kubespray, OpenShift and Flatcar do it."""

import pytest

from etcdlift.base import Release
from tests.containers import installs
from tests.containers.engines import start_docker
from tests.containers.images import REGISTRY, etcd_image
from tests.containers.installs import DATA, PKI, contents, environment_file, etcdctl, releases, settings_of
from tests.harness.engine import open_cluster
from tests.harness.releases import release

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("short")]

OLD = etcd_image("3.3")
MOUNTS = f"-v {DATA}:/var/lib/etcd:rw -v {PKI}/:/certs/:ro"
UNITS = "/etc/systemd/system"
# Flatcar's files lie under /usr, which cannot be written there.
READ_ONLY = "/usr/lib/flatcar /usr/lib/systemd/system/etcd-member.service"
WRAPPER = """#!/bin/bash
set -e
for word in "${@}"; do
  if [[ $word =~ ^-?-name=? ]]; then unset ETCD_NAME; fi
done
outside="${ETCD_DATA_DIR}"
ETCD_DATA_DIR="/var/lib/etcd"
chown -R nobody ${outside}
/usr/bin/docker rm -f etcd-member || true
env /usr/bin/docker run --name etcd-member --network=host -u $(id -u ${ETCD_USER}):$(id -g ${ETCD_USER}) \\
  -v ${outside}:/var/lib/etcd:rw -v ${ETCD_SSL_DIR}:/certs:ro --env-file <(env; echo PATH=/usr/local/bin) \\
  --entrypoint /usr/local/bin/etcd ${ETCD_IMAGE:-${ETCD_IMAGE_URL}:${ETCD_IMAGE_TAG}} "$@"
"""


def as_kubespray(machine, settings):
    """Its unit ends only docker's client here, so that the container outlives it."""
    machine.put("/etc/etcd.env", environment_file(settings))
    words = [
        "/usr/bin/docker run",
        "--restart=on-failure:5",
        "--env-file=/etc/etcd.env",
        "--net=host",
        MOUNTS,
    ]
    words += ["--sig-proxy=false", "--name=etcd1", OLD, "/usr/local/bin/etcd", '"$@"']
    machine.put("/usr/local/bin/etcd", "#!/bin/bash\n" + " \\\n  ".join(words) + "\n", mode="755")
    machine.run(f"rm {UNITS}/etcd.service")
    lines = ["EnvironmentFile=-/etc/etcd.env", "ExecStartPre=-/usr/bin/docker rm -f etcd1"]
    machine.put(f"{UNITS}/etcd.service", "\n".join(["[Service]", *lines, "ExecStart=/usr/local/bin/etcd\n"]))
    return "etcd"


def as_openshift(machine, settings):
    """Beside a masked etcd.service."""
    machine.put("/etc/etcd/etcd.conf", environment_file(settings))
    start = (
        f"/usr/bin/docker run --name etcd_container --rm {MOUNTS} --env-file=/etc/etcd/etcd.conf --net=host"
    )
    lines = ["EnvironmentFile=/etc/etcd/etcd.conf", "ExecStartPre=-/usr/bin/docker rm -f etcd_container"]
    lines += [f"ExecStart={start} --entrypoint=/usr/local/bin/etcd {OLD}"]
    lines += ["ExecStop=/usr/bin/docker stop etcd_container"]
    machine.put(f"{UNITS}/etcd_container.service", "\n".join(["[Service]", *lines, ""]))
    return "etcd_container"


def as_flatcar(machine, settings):
    machine.put("/usr/lib/flatcar/etcd-wrapper", WRAPPER, mode="755")
    variables = {"IMAGE_URL": f"{REGISTRY}/etcd", "IMAGE_TAG": f"v{release('3.3')}", "NAME": "%m"}
    variables |= {"USER": "nobody", "DATA_DIR": DATA, "SSL_DIR": PKI}
    lines = [f'Environment="ETCD_{name}={value}"' for name, value in variables.items()]
    start = "ExecStart=/usr/lib/flatcar/etcd-wrapper $ETCD_OPTS"
    lines += [start, "ExecStop=/usr/bin/docker stop etcd-member"]
    machine.put("/usr/lib/systemd/system/etcd-member.service", "\n".join(["[Service]", *lines, ""]))
    own = " ".join(installs.flags({flag: value for flag, value in settings.items() if flag != "data-dir"}))
    machine.put(f"{UNITS}/etcd-member.service.d/20-own.conf", f"[Service]\nExecStart=\n{start} {own}\n")
    return "etcd-member"


@pytest.mark.timeout(900)
def test_each_wrapper_is_found_and_takes_a_hop_once_its_images_are_right(boot):
    with boot(3, "3.3", "3.4") as (site, lift):
        machines, (first, second, flatcar) = site.machines, site.machines
        installs.issue_certificates(site, machines)
        units = []
        for machine, install in zip(machines, (as_kubespray, as_openshift, as_flatcar), strict=True):
            start_docker(machine)
            units.append(install(machine, settings_of(machine, machines)))
            machine.run(f"docker pull -q {OLD}; systemctl daemon-reload; systemctl start {units[-1]}")
        installs.wait_healthy(site, machines)
        etcdctl(site, first, "put", "key", "value")
        file, new, before = installs.cluster_file(site), etcd_image("3.4"), contents([flatcar], READ_ONLY)
        upgrade = ("upgrade", file, "--to", release("3.4"), "--yes")

        # A tag that has moved under a running member, and then an image that is not what its name says.
        second.run(f"docker tag {OLD} kept; docker pull -q {new}; docker tag {new} {OLD}")
        assert f"is now etcd {release('3.4')}" in lift.run("plan", *upgrade[1:4], expect=2).out
        second.run(f"docker tag kept {OLD}; docker tag kept {new}")
        pids = [machine.run("pgrep -x etcd") for machine in machines]
        assert f"{new} is etcd {release('3.3')}" in lift.run(*upgrade, expect=2).out
        assert [machine.run("pgrep -x etcd") for machine in machines] == pids
        second.run(f"docker rmi {new}")

        lift.run(*upgrade)
        assert releases(site, machines) == {release("3.4")}
        assert etcdctl(site, flatcar, "get", "key", "--print-value-only") == "value"
        assert contents([flatcar], READ_ONLY) == before
        assert flatcar.run(f"find {DATA} ! -user nobody") == ""
        lift.run("config", file)

        with open_cluster(file) as cluster:
            for member, machine, unit in zip(cluster.members, machines, units, strict=True):
                machine.run(f"systemctl stop {unit}; rm -r /var/lib/etcdlift/binaries")
                launch = member.launch
                assert (launch.service, launch.name, launch.data_dir) == (unit, machine.name, DATA)
                assert (launch.image, launch.installed) == (new, Release.parse(release("3.4")))
