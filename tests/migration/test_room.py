"""What a migration needs of each file system."""

import pytest

from etcdlift.run.disk_room import needs_by_file_system
from tests.harness.engine import open_cluster


@pytest.mark.slow
def test_needs_are_added_up_only_on_one_file_system(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    data, not_made_yet = str(lab.hosts[0].data_dir), str(lab.folder / "not/made/yet")
    with open_cluster(lab.cluster_file) as cluster:
        # The last two both have no free space, and are still two file systems.
        needs = {data: 1, not_made_yet: 2, "/proc": 4, "/sys": 8}
        assert needs_by_file_system(cluster.members[0].host, needs) == {data: 3, "/proc": 4, "/sys": 8}
