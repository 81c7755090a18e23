"""One hop on a live cluster: its preparation, each member's upgrade, and the proof that it is complete."""

import time

from pydantic import Field

from etcdlift.base import LiftError
from etcdlift.cluster import Cluster, Member, differences, pick
from etcdlift.cluster.cluster_version import wait_for_cluster_version
from etcdlift.cluster.converge import etcd_edits
from etcdlift.cluster.quorum import followers_first
from etcdlift.cluster.stored_v2 import remaining_v2
from etcdlift.etcd import gates
from etcdlift.etcd.v3 import rpc
from etcdlift.hosts import files
from etcdlift.operations.backup.take import TakeBackup
from etcdlift.operations.versions import images
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.programs import ReplacesPrograms
from etcdlift.report.result import Fields
from etcdlift.run.member_restart import ConfigureEtcd, restart_member
from etcdlift.run.raft_snapshots import leave_v2_behind, leave_v2_entries_behind
from etcdlift.run.run import Change, Run

FIRST_KEY = b"/etcdlift/first-v3-write"
_FRESH = 15  # seconds


class ConfirmHop(Change):
    """The members were found equal after a hop. Its key is the minor that the hop arrived at."""

    KIND = "confirm-hop"
    WORDS = "the comparison of the members on etcd {key}"


class HoldEtcd(ReplacesPrograms):
    """The running etcd was put back on disk. That is never undone, since it is the right one to keep."""

    KIND = "hold-etcd"
    WORDS = "the return of the running etcd to the disk"


class HopDone(Fields):
    """A confirmed hop, as `--json` shows it."""

    source: str = Field(serialization_alias="from")
    release: str = Field(serialization_alias="to")


def v2_may_go(cluster: Cluster, serving: Member) -> bool:
    """Returns whether it is harmless that only some members serve v2, as in the middle of a hop to 3.4."""
    return any(map(upgrades_in, cluster.journal.open_runs)) or not remaining_v2(serving).roots


def hold_running_program(run: Run, member: Member) -> None:
    """Puts the running etcd back on disk over another release, which any restart would otherwise start."""
    source = run.spec.binaries
    launch = member.launch
    hold = HoldEtcd(host=member.name, old_release=str(member.api.v3.status().release))
    hold.keep_programs(source, member)
    aside = f"{member.spec.state_dir}/binaries/found-{launch.installed}/etcd"
    with run.change(hold) as change:
        files.copy(member.host, launch.binary, aside, mode=0o755)
        change.put_back(source, member)
    member.refresh()


def prepare(run: Run, hop: Hop) -> str:
    """Meets the demands that the new minor makes of the data. Returns what it did."""
    if hop.arrives_at((3, 2)):
        v3 = pick(run.members, leader=True).api.v3
        if v3.revision() == 1:  # 3.2 panics on a v3 store that has recorded no raft index
            put = rpc.RequestOp(request_put=rpc.PutRequest(key=FIRST_KEY))
            v3.call("Txn", rpc.TxnRequest(success=[put]))
        v3.call("DeleteRange", rpc.DeleteRangeRequest(key=FIRST_KEY))
        return "the v3 store has been written to, as 3.2 demands"
    if hop.arrives_at(gates.V2_GONE):
        # While v2 is on, even a health check can put a v2 request into the log.
        for member in followers_first(run.members):
            if member.api.v2.enabled() or run.unfinished(ConfigureEtcd, member.name, "v2-off"):
                edits = etcd_edits(member, member.launch.installed, False, changes={"enable-v2": None})
                restart_member(run, ConfigureEtcd(host=member.name, key="v2-off"), edits)
        leave_v2_behind([run.member(name) for name in hop.hosts])
        return "no member's snapshot or log holds v2 data"
    if hop.arrives_at((3, 7)):
        forced = leave_v2_entries_behind([run.member(name) for name in hop.hosts])
        said = "no member replays a log entry from 3.5"
        return f"{said}, after a forced snapshot" if forced else said
    return "this release demands nothing of the data"


def has_fresh_backup(run: Run, hop: Hop) -> bool:
    """Returns whether the run has just taken a backup, and has changed nothing since."""
    if hop.arrives_at((3, 2)) or hop.release.series >= gates.V2_GONE:  # `prepare` writes for these
        return False
    last = run.record.changes[-1] if run.record.changes else None
    return isinstance(last, TakeBackup) and last.state == "done" and time.time() - (last.ended or 0) < _FRESH


def upgrade_member(run: Run, member: Member, hop: Hop) -> None:
    """Restarts the member on the hop's release, unless it runs that. On failure it gets the old one."""
    member.refresh()
    if interrupted := run.unfinished(UpgradeEtcd, member.name, hop.minor):
        upgrade = interrupted.model_copy()  # the journal's own must keep the files of the first attempt
    else:
        running = member.api.v3.status().release
        if running >= hop.release:
            return
        backup = run.record.backups[-1]
        upgrade = UpgradeEtcd(host=member.name, key=hop.minor, backup=backup, old_release=str(running))
        upgrade.keep_programs(run.spec.binaries, member)
    upgrade.new_release = str(hop.release)
    if image := images.image_for(run.spec.binaries, hop.release):
        # Once more, since the kubelet deletes images that no pod uses.
        images.get_image(run.spec.binaries, hop.release, member)
    restart_member(run, upgrade, etcd_edits(member, hop.release, hop.keep_v2, image=image), hop.release)


def confirm(run: Run, hop: Hop) -> None:
    """Waits for the new cluster version. Raises LiftError if the members' content differs."""
    wait_for_cluster_version(run.members, hop.release.series)
    if found := differences(run.members):
        raise LiftError(
            f"the members' content differs after the hop to {hop.release}: {'; '.join(found)}",
            state=f"every member runs {hop.release}, and no further hop was begun",
            advice="replace the member that differs with `etcdlift replace-member`",
        )
    with run.change(ConfirmHop(key=hop.minor)):
        pass
