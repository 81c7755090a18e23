"""A cluster file of each format opens whole."""

from pathlib import Path

import pytest

from etcdlift.spec.cluster import BackupSpec
from etcdlift.spec.load import load_cluster

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize(("number", "unencrypted"), [(1, False), (2, True)])
def test_a_cluster_file_of_each_format_opens(number, unencrypted):
    spec = load_cluster(SAMPLES / f"cluster-format-{number}.yaml")
    assert spec.backup == BackupSpec(url="s3://backups/etcd", keep=14, unencrypted=unencrypted)
    assert [host.name for host in spec.etcd_hosts] == ["etcd1.example.com"]
