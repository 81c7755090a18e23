"""The `backup` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.base import LiftError
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.backup.catalogue import read_catalogue, read_without_hosts
from etcdlift.operations.backup.retention import ways_back
from etcdlift.operations.backup.words import BackupResult, listing
from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.rollback.rollback import needed_backups


@dataclass(frozen=True)
class BackupOperation(Operation[BackupResult]):
    """Backs up both stores and the configs, proves the backup by starting it, then applies retention."""

    NAME = "backup"
    POLICY = Policy(
        starts_beside_open_run=True,
        only_copies=True,
        tolerates_odd_member=True,
        tolerates_stray_host=True,
        tolerates_joined_hosts=True,
    )

    only_lists: Annotated[
        bool, Option("List the backups, and take none.", flags=("--list",), in_flow=False)
    ] = False

    @property
    def only_looks(self) -> bool:
        return self.only_lists

    def look(self, cluster: Cluster) -> BackupResult:
        try:
            journal = cluster.journal
        except LiftError as error:  # the list is needed most when the hosts are gone
            cluster.observer.say(f"Owners are judged by the hosts' addresses alone: {error.headline}")
            return listing(read_without_hosts(cluster), {})
        catalogue = read_catalogue(cluster)
        return listing(catalogue, needed_backups(journal) | ways_back(catalogue.own, journal.migration))
