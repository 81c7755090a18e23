"""Every kind of journalled change, and the settling of those that a killed run left unfinished.

A journal entry can be settled or undone only if its class is listed.
"""

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.backup.take import TakeBackup
from etcdlift.operations.certificates.install import (
    ReplaceCertificates,
    RestartAfterExpiry,
    RestartForCertificates,
)
from etcdlift.operations.membership.client_urls import AddEtcdUrls
from etcdlift.operations.membership.cluster_file import AdoptHosts
from etcdlift.operations.membership.endpoints import DropEtcdUrls
from etcdlift.operations.membership.externalize import MoveEtcd
from etcdlift.operations.membership.install import InstallEtcd
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.removal import DropMember
from etcdlift.operations.membership.replace import RemoveMember
from etcdlift.operations.migration.cutover import CutOver, MigrationDowntime
from etcdlift.operations.migration.fences import Fence
from etcdlift.operations.migration.jump import JumpMember, RevisionJump
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.repair.protobuf import StoreProtobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.reattach import ReattachTtls
from etcdlift.operations.restore.restore import StartAfterRestore, StopForRestore
from etcdlift.operations.rollback.carry import CarryBack
from etcdlift.operations.rollback.downgrade import DowngradeOutage, PutProgramsBack
from etcdlift.operations.rollback.remove_copy import RemoveCopy
from etcdlift.operations.rollback.rolling import EnableDowngrade, StepDown
from etcdlift.operations.rollback.turn import PointBack, ReturnDowntime, Turn
from etcdlift.operations.upgrade.late_leases import RenewLeases
from etcdlift.operations.upkeep.defrag import CompactHistory
from etcdlift.operations.upkeep.defrag_member import Defragment, DefragmentOffline
from etcdlift.operations.upkeep.restart import RestartEtcd
from etcdlift.operations.versions.hop import ConfirmHop, HoldEtcd
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.operations.versions.restart_before_hop import RestartClients
from etcdlift.run.all_members import StartEtcd, StopEtcd
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.etcd_outage import PauseClients
from etcdlift.run.member_restart import ConfigureEtcd, TidyConfig
from etcdlift.run.node_restart import ConfigureNodes
from etcdlift.run.run import Change, Run
from etcdlift.run.stage_data import StageData
from etcdlift.run.stop_writers import Undo
from etcdlift.run.swap_data import SwapData

ALL_KINDS = (
    *(TakeBackup, ClientConfig, StageData, StopEtcd, SwapData, StartEtcd, Undo),
    *(ConfigureEtcd, TidyConfig, ConfigureNodes, PauseClients),
    *(RevisionJump, JumpMember, Copy, MigrationDowntime, CutOver, Fence, PurgeV2, ReattachTtls),
    StoreProtobuf,
    *(UpgradeEtcd, RestartClients, ConfirmHop, HoldEtcd, RenewLeases),
    *(InstallEtcd, JoinMember, RemoveMember, AddEtcdUrls, AdoptHosts, MoveEtcd),
    *(RestartEtcd, CompactHistory, Defragment, DefragmentOffline, DropEtcdUrls, DropMember),
    *(ReplaceCertificates, RestartForCertificates, RestartAfterExpiry),
    *(StopForRestore, StartAfterRestore),
    *(CarryBack, ReturnDowntime, Turn, PointBack, RemoveCopy),
    *(DowngradeOutage, PutProgramsBack, EnableDowngrade, StepDown),
)


def changes_of(record: RunRecord) -> list[Change]:
    """Returns the run's changes that have not been undone, oldest first."""
    return [change for change in record.standing if isinstance(change, ALL_KINDS)]


def loose_ends(record: RunRecord) -> list[Change]:
    """Returns the unfinished changes that have a way to be settled."""
    return [c for c in changes_of(record) if c.state == "started" and type(c).settle is not Change.settle]


def settle(run: Run, ends: list[Change], *, before_undo: bool = False) -> None:
    run.is_settling = True
    try:
        with run.uninterrupted():
            for change in reversed(ends):
                if change.state == "started":
                    run.changed = True
                    (change.settle_before_undo if before_undo else change.settle)(run)
    finally:
        run.is_settling = False


def wind_down(run: Run, since: float = 0) -> bool:
    """Settles this run's own changes that began after `since`. Returns whether there were any.

    Half a restore, or half a rollback that discards writes, can only be finished.
    """
    if run.record.flow == "restore" or (run.record.flow == "rollback" and not run.record.keeps_writes):
        return False
    ends = [change for change in loose_ends(run.record) if change.started >= since]
    settle(run, ends)
    return bool(ends)
