"""Facts and convergence on real systemd hosts, with nothing but a host name in the cluster file."""

import json

import pytest

from etcdlift.base import Refused, Release
from etcdlift.cluster.converge import etcd_edits
from etcdlift.lab.binaries import etcd_folder
from etcdlift.run.member_restart import ConfigureEtcd, restart_member
from tests.harness.engine import open_run
from tests.systemd.installs import etcdctl, install_debian_package, install_rhel_style, running_release

pytestmark = pytest.mark.systemd

DROP_IN = "/etc/systemd/system/etcd.service.d/zz-etcdlift.conf"


def run_on(site):
    hosts = [machine.address for machine in site.machines]
    path = site.folder / "cluster.yaml"
    document = {"name": "c", "state_dir": "state", "ssh": site.ssh("trusted"), "etcd": {"hosts": hosts}}
    path.write_text(json.dumps(document))
    return open_run(path)


def facts(run):
    (member,) = run.members
    member.refresh()
    return member.launch


def converge(run, release, **changes):
    (member,) = run.members
    member.refresh()
    edits = etcd_edits(member, release, keep_v2=True, changes=changes)
    restart_member(run, ConfigureEtcd(host=member.name, key=f"{release} {changes}"), edits)
    assert etcd_edits(member, release, keep_v2=True) == []
    return [edit.path for edit in edits]


def test_a_setting_given_as_variable_and_flag_is_found_before_anything_stops_and_mended(boot):
    old, new = etcd_folder("3.3"), etcd_folder("3.4")
    with boot(1) as site, run_on(site) as run:
        install_rhel_style(site, old)
        (machine,), launch = site.machines, facts(run)
        assert (launch.config, launch.binary, launch.user) == ("/etc/etcd/etcd.conf", "/usr/bin/etcd", "etcd")
        assert launch.sources["name"].endswith("etcd.service") and launch.sources["ca-file"] == launch.config
        assert launch.pid == int(machine.run("systemctl show -p MainPID --value etcd"))
        run.begin("config")
        assert converge(run, Release(3, 3)) == [launch.config]
        assert machine.run(f"stat -c '%U:%G %a' {launch.config}") == "root:etcd 640"

        machine.run("rm /usr/bin/etcd")
        machine.put("/usr/bin/etcd", (new / "etcd").read_bytes(), mode="755")
        assert converge(run, Release(3, 4)) == [launch.config, DROP_IN]
        assert running_release(machine).startswith("3.4") and etcdctl(machine, "set /v2 on", api=2) == "on"
        log = machine.run(
            "journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -p InvocationID --value etcd)"
        )
        assert "ETCD_TRUSTED_CA_FILE" in log and "unrecognized" not in log


class TestDebian:
    @pytest.fixture(scope="class")
    @classmethod
    def host(cls, boot):
        with boot(1) as site, run_on(site) as run:
            install_debian_package(site)
            run.begin("config")
            yield site.machines[0], run

    def test_what_is_read_from_the_files_is_what_systemd_gave_the_process(self, host):
        machine, run = host
        odd = "ETCD_A = x # y \nETCD_B='a \"b\"'\n; c\n"
        odd += 'ETCD_C="a\\"\\$b\\n"\nETCD_D=a\\\nb\\ c\nETCD_A2=${HOME}\n'
        machine.run("cat >> /etc/default/etcd", (odd + 'DAEMON_ARGS="--max-wals 7 --cors=*"\n').encode())
        machine.put(DROP_IN.replace("zz-etcdlift", "10"), '[Service]\nEnvironment="ETCD_E=%p 100%%"\n')
        machine.run("systemctl daemon-reload; systemctl restart etcd")
        running = facts(run)
        assert running.pid and running.settings == running.configured
        assert (running.name, running.data_dir) == ("etcd1", "/var/lib/etcd/default")
        assert (running.settings["e"], running.settings["max-wals"]) == ("etcd 100%", "7")

        text = 'it\'s 100% $HOME \\ "so"'
        converge(run, Release(3, 4), cors=None, f=text)
        assert facts(run).settings == {k: v for k, v in running.settings.items() if k != "cors"} | {
            "f": text,
            "enable-v2": "true",
        }

    def test_odd_characters_in_a_rewritten_flag_reach_etcd_as_text(self, host):
        machine, run = host
        start = "[Service]\nEnvironmentFile=\nExecStart=\nExecStart=/usr/bin/etcd --listen-client-urls "
        start += f"http://{machine.address}:2379 --advertise-client-urls http://{machine.address}:2379\n"
        machine.run(f"rm -f {DROP_IN}")
        machine.put(DROP_IN.replace("zz-etcdlift", "20"), start)
        machine.run("systemctl daemon-reload; systemctl restart etcd")
        text = 'it\'s 100% ${HOME} \\ "so" ;'
        assert converge(run, Release(3, 4), **{"initial-cluster-token": text}) == [DROP_IN]
        assert facts(run).settings["initial-cluster-token"] == text

    def test_a_host_with_no_etcd_unit_says_so(self, host):
        machine, run = host
        machine.run("systemctl mask --now etcd")
        with pytest.raises(Refused, match="systemd has no unit etcd or etcd_container or etcd2"):
            facts(run)
