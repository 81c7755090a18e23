"""No package holds etcd 2.3 or 3.0, so a real 3.1 is given their version. As 2.3 it refuses gRPC calls."""

import shutil

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.members import pids
from tests.harness.releases import release

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("version", "way"), [("2.3.80", "to 3.0 (not 3.0.0), then 3.1"), ("3.0.17", "a time, to 3.1")]
)
def test_a_cluster_from_before_3_1_is_given_the_way_there(make_lab, lift, version, way):
    lab = make_lab(members=1, tls=False, etcd="3.1", keys=0)
    host = lab.hosts[0]
    host.stop()
    program = host.binary.read_bytes().replace(release("3.1").encode(), version.encode())
    host.binary.unlink()  # it is a hard link into the lab's cache
    host.binary.write_bytes(program)
    host.binary.chmod(0o755)
    shutil.rmtree(host.data_dir / "member")
    host.start()
    wait_for(lambda: f"set the initial cluster version to {version[:3]}" in host.log(), "etcd to start")

    before = pids(lab)
    for command, *words in (
        ["preflight"],
        ["health"],
        ["health", "--remediate", "--yes"],
        ["upgrade", "--yes"],
    ):
        ran = lift(command, lab.cluster_file, *words, expect=2)
        said = " ".join((ran.out + ran.err).split())
        assert f"etcd {version} is older than 3.1" in said and way in said and "replace" not in said
    assert pids(lab) == before
