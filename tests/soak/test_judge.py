"""Each of the judge's checks can fail: here the harm is done by hand."""

import subprocess
import sys
import time

import pytest

from tests.harness.members import convert_offline
from tests.soak.clients import SECRET, Write
from tests.soak.judge import Guilty, Judge
from tests.soak.site import Site, built


def test_the_judge_imports_nothing_of_the_product():
    script = "import sys, tests.soak.judge; assert not [m for m in sys.modules if m.startswith('etcdlift')]"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_it_objects_to_each_kind_of_harm(make_lab):
    with built(Site(), make_lab) as world:
        judge, wire, (app,), lab = Judge(world), world.wire, world.listed, world.lab
        judge.require_writable()
        judge.require_data()
        value = app.ledger["/app/old/hour"].value
        for method, name, fields, verdict in (
            ("DELETE", "lasting", {}, "is missing"),
            ("PUT", "lasting", {"value": "other"}, "has an older value"),
            ("PUT", "hour", {"value": value}, "no longer expires"),
            ("PUT", "hour", {"value": value, "ttl": 3000}, "s early"),
        ):
            key = f"/app/old/{name}"
            write = app.ledger[key]
            wire.v2(wire.urls[0], method, key, **fields)
            with pytest.raises(Guilty, match=f"1 writes are not kept.*{name}.* {verdict}"):
                judge.require_data()
            app.ledger[key] = write
            judge.require_data(given_up=1)
            wire.v2(wire.urls[0], "PUT", key, value=value, **({"ttl": 3600} if write.expires else {}))
            app.ledger[key] = write

        with pytest.raises(Guilty, match="a secret is in the output"):
            judge.require_no_secret(f"+MOTD={SECRET}")
        before = judge.fingerprint()
        judge.require_unchanged(before)
        convert_offline(lab, lab.hosts[1])
        with pytest.raises(Guilty, match="has changed the services of etcd2"):
            judge.require_unchanged(before)
        with pytest.raises(Guilty, match=r"differ in v3|cannot be read"):
            judge.require_data()

        app.flag.unlink()
        time.sleep(1)
        with pytest.raises(Guilty, match="a listed client does not write: app"):
            judge.api()
        with judge.counting_members() as counts:
            for host in lab.hosts[1:]:
                host.stop()
            time.sleep(0.5)
        judge.require_quorum_kept(counts, 3, "All members stop at once")
        with pytest.raises(Guilty, match="only 1 of 3 members ran"):
            judge.require_quorum_kept(counts, 3, "etcd keeps its quorum")
        with pytest.raises(Guilty, match="no member has quorum"):
            judge.require_writable()


@pytest.mark.slow
def test_it_objects_to_a_lost_delete_in_v2_although_v3_lacks_the_key(make_lab):
    with built(Site(members=1, neighbours=("slow v2 writer",)), make_lab) as world:
        judge, wire, writer = Judge(world), world.wire, world.neighbours["slow v2 writer"]
        writer.stop()
        writer.ledger["/slow/deleted"] = Write(None, time.time())
        judge.require_data()
        wire.v2(wire.urls[0], "PUT", "/slow/deleted", value="x")
        with pytest.raises(Guilty, match=r"1 writes are not kept.*/slow/deleted.* is back"):
            judge.require_data()
