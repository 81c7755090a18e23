"""Fits a run that is to be undone to the members that have been removed, replaced or added since."""

from shlex import quote

from etcdlift.base import Refused, Release, some
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.hosts import files
from etcdlift.operations.membership.install import InstallEtcd
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import DropMember, MoveMember
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in
from etcdlift.operations.versions.programs import program_paths
from etcdlift.run.member_restart import Restart, TidyConfig
from etcdlift.run.run import Run
from etcdlift.run.swap_data import SwapData


def follow_repairs(run: Run, record: RunRecord) -> None:
    """Drops the run's changes to members that are gone, and its edits to files that were installed anew."""
    members = {member.name: member for member in run.members}
    if (upgraded := {change.host for change in upgrades_in(record)}) and upgraded.isdisjoint(members):
        raise Refused(
            f"the {record.flow} run {record.id} cannot be rolled back: all hosts that it upgraded have left",
            advice="stay on this release; for the data of then, "
            f"use `etcdlift restore` with {record.backups[0] if record.backups else 'a backup'}",
        )
    installs = [install for other in run.journal.runs for install in other.all_of(InstallEtcd)]
    for change in record.standing:
        if not isinstance(change, Restart | TidyConfig):
            continue
        member = members.get(change.host or "")
        if member is None:
            change.state = "undone"
        elif any(new.host == change.host and new.started > change.started for new in installs):
            if isinstance(change, UpgradeEtcd):
                if change.old_image:  # only the old config names the old image
                    continue
                _fetch_old_programs(run, record, change, member)
            change.files = {}


def require_same_members(run: Run, record: RunRecord) -> None:
    """Raises Refused if undoing the run needs a member that has been removed since."""
    drops = [drop for other in run.journal.runs for drop in other.all_of(DropMember)]
    removed = {drop.host for drop in drops if drop.started > record.started}
    swapped = {name for swap in record.all_of(SwapData) for name in swap.folders}
    removed |= swapped.intersection(host.name for host in run.journal.lost)
    if not removed:
        return
    if (upgrades := upgrades_in(record)) and any(other.all_of(MoveMember) for other in run.journal.runs):
        findings = Findings(run.spec.waive)
        check_joined_since(run, record, min(change.old for change in upgrades), findings)
        findings.require_none()
    joiners = {change.host for change in record.all_of(JoinMember)}
    if any(removed & swap.folders.keys() for swap in record.all_of(SwapData)):
        why = "the data that it set aside still counts on that member"
        advice = f"use `etcdlift restore` with {record.backups[0] if record.backups else 'a backup'}"
        if record.policy.migrates:
            advice = f"use `etcdlift rollback --keep-writes`, or {advice}"
    elif record.flow in ("scale-up", "externalize") and (
        record.state == "done" or all(member.name in joiners for member in run.members)
    ):
        why = "the cluster of before no longer exists"
        advice = "change the members with `etcdlift scale-up` and `etcdlift remove-member`"
    else:
        return
    what = f"the {record.flow} run {record.id} cannot be rolled back: {some(removed)} has been removed since"
    raise Refused(f"{what}, and {why}", advice=advice)


def _fetch_old_programs(run: Run, record: RunRecord, change: UpgradeEtcd, member: Member) -> None:
    """Copies the programs that the host had kept, if it has lost them, from another member's state_dir."""
    if change.kept:
        change.programs = program_paths(member)
    if change.kept_folder(member):
        return
    for other in upgrades_in(record, change.key):
        source = next((one for one in run.members if one.name == other.host), None)
        if source and other.old == change.old and (folder := other.kept_folder(source)):
            target = change.kept or folder.replace(source.spec.state_dir, member.spec.state_dir, 1)
            for name in program_paths(source):  # etcd comes last, and shows that the copy is whole
                if files.exists(source.host, path := f"{folder}/{name}"):
                    content = b"".join(source.host.stream(f"cat -- {quote(path)}", f"read {path}"))
                    files.write(member.host, f"{target}/{name}", content, mode=0o755)
            return


def check_joined_since(run: Run, record: RunRecord, old: Release, findings: Findings) -> None:
    """Fails for a member that runs a newer release than `old`, and that this run did not upgrade."""
    upgraded = {change.host for change in upgrades_in(record)}
    for member in run.members:
        if member.name not in upgraded and (release := member.launch.installed).series > old.series:
            what = f"it has etcd {release} but was not upgraded by this run, so it has no {old} to go back to"
            advice = (
                f"take it out with `etcdlift remove-member CLUSTER {member.name}`, roll back, "
                "and add it again with `etcdlift scale-up`"
            )
            findings.fail("joined-since", what, member.name, advice=advice)
