"""An upgrade that is composed of etcdlift's tasks: `python own_upgrade.py prod.yaml 3.5`."""

import sys

from prefect import flow

from etcdlift import open_cluster
from etcdlift.tasks import backup, migrate, preflight, reattach_ttls, rewrite_config, upgrade_etcd, verify


@flow
def my_upgrade(name: str, to: str = "3.5", approved: bool = False) -> int:
    with open_cluster(name, approved=approved) as cluster:
        preflight(cluster, to=to)  # so that the whole way is checked, and approved once
        backup.with_options(retries=5)(cluster)
        moved = migrate(cluster)
        reattach_ttls(cluster)
        rewrite_config(cluster)
        upgrade_etcd(cluster, to=to)
        assert verify(cluster).ok
    return moved.keys


if __name__ == "__main__":
    keys = my_upgrade(sys.argv[1], sys.argv[2], approved="--yes" in sys.argv)
    print(f"{keys} keys have moved.")
