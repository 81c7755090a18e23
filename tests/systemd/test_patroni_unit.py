from contextlib import closing

import pytest

from etcdlift.cluster import Client, Findings
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.profiles.patroni.checks import check_unit
from etcdlift.hosts import Host
from etcdlift.spec.cluster import ApplicationSpec
from etcdlift.spec.hosts import ClientHost

pytestmark = pytest.mark.systemd


def test_a_unit_that_would_take_postgresql_down_with_patroni_is_refused(boot):
    with boot(1) as site:
        machine = site.machines[0]
        spec = ClientHost(name=machine.address, ssh=site.ssh("trusted"))
        application = ApplicationSpec(name="orders", profile="patroni")
        with closing(Host(spec)) as host:
            for line, refused in (("", ["patroni-kill-mode"]), ("KillMode=process\n", [])):
                machine.put("/etc/systemd/system/patroni.service", f"[Service]\nExecStart=/bin/true\n{line}")
                machine.run("systemctl daemon-reload")
                check_unit(Client(spec, host, load_profile("patroni"), application), findings := Findings())
                assert [finding.check for finding in findings.errors] == refused
