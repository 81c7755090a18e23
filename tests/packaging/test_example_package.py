"""examples/dispatch takes its application to v3 and back, installed beside the wheel of etcdlift."""

import json
import shutil

import pytest

from tests.harness.applications import add_client
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_dispatch_goes_to_v3_and_comes_back_with_its_writes(make_lab, installed, prefect_server, tmp_path):
    lab = make_lab(members=1, tls=False, keys=0)
    v2 = V2(lab)
    v2.put("/dispatch/jobs/1.hex", "00ff")
    v2.put("/dispatch/jobs/2.hex", "6869", ttl=3000)
    v2.put("/dispatch/jobs/done.hex", "00")
    v2.put("/dispatch/leader", "server1")
    v2.put("/dispatch/limit", "10")
    (config := lab.folder / "dispatch.conf").write_text("workers = 2\netcd_api = 2\n")
    add_client(lab, "dispatch", "exec sleep 9999", config)
    file = configure(lab, profile="dispatch")

    installed.lift("upgrade", file, "--yes")
    in_v3 = v3_store(lab)
    assert {key: stored["value"] for key, stored in in_v3.items()} == {
        "/dispatch/jobs/1": b"\0\xff",
        "/dispatch/jobs/2": b"hi",
        "/dispatch/jobs/done": b"\0",
        "/dispatch/limit": b"10",
    }
    assert [key for key, stored in in_v3.items() if "lease" in stored] == ["/dispatch/jobs/2"]
    assert config.read_text() == "workers = 2\netcd_api = 3\n"
    assert json.loads(installed.lift("verify", file, "--json").stdout)["mismatch_count"] == 0

    lab.etcdctl("put", "/dispatch/jobs/3", stdin=b"\xfe\x01")
    lab.etcdctl("del", "/dispatch/jobs/done")

    # Another version of the package comes first on the path.
    (info,) = installed.site.glob("etcdlift_dispatch-*.dist-info")
    metadata = shutil.copytree(info, tmp_path / "etcdlift_dispatch-2.0.dist-info") / "METADATA"
    metadata.write_text(metadata.read_text().replace("\nVersion: 1.0", "\nVersion: 2.0"))
    newer = installed.env | {"PYTHONPATH": f"{tmp_path}:{installed.site}"}
    refused = installed.lift("rollback", file, "--keep-writes", "--yes", "--json", env=newer, expect=2)
    assert "install etcdlift-dispatch==1.0" in refused.stdout

    installed.lift("rollback", file, "--keep-writes", "--yes")
    assert {key: value for key, (value, _) in v2.store().items()} == {
        "/dispatch/jobs/1.hex": "00ff",
        "/dispatch/jobs/2.hex": "6869",
        "/dispatch/jobs/3.hex": "fe01",
        "/dispatch/leader": "server1",
        "/dispatch/limit": "10",
    }
    assert v3_store(lab) == {}
    assert config.read_text() == "workers = 2\netcd_api = 2\n"
