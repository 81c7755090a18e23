"""Makes the lost hosts that can be reached harmless, and empty for `scale-up`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from etcdlift.base import LiftError, Stopped
from etcdlift.cluster import Member
from etcdlift.cluster.converge import etcd_edits
from etcdlift.cluster.survivors import Remains, look_at
from etcdlift.hosts import files
from etcdlift.operations.recover.plan import other_hosts
from etcdlift.run.edit_files import EditsFiles, apply_edit
from etcdlift.run.run import Run
from etcdlift.run.swap_data import set_member_aside

# Started again with no data, two hosts would otherwise found an empty cluster at the old addresses.
_ONLY_JOINS = {"initial-cluster-state": "existing", "force-new-cluster": None}


@dataclass
class LeftBehind:
    """The lost hosts that the cluster file lists."""

    due: list[Member] = field(default_factory=list)  # to be retired
    empty: list[Member] = field(default_factory=list)
    unreached: list[Member] = field(default_factory=list)
    foreign: list[Member] = field(default_factory=list)  # with data that was never this cluster's


def left_behind(run: Run) -> LeftBehind:
    """Sorts the lost hosts. Call it only while the survivor is the only member."""
    lost = {host.name: host for host in run.journal.lost}
    hosts = [member for member in other_hosts(run) if member.name in lost]
    listed = [host.name for host in run.spec.etcd_hosts]
    found = LeftBehind()
    for member, one in zip(hosts, look_at(hosts), strict=True):
        if not one.reachable:
            found.unreached.append(member)
        elif not _is_ours(one, run.journal.cluster_ids, was_member=bool(lost[member.name].member_id)):
            found.foreign.append(member)
        elif one.running or member.name in listed or _has_files(member):
            found.due.append(member)
        else:
            found.empty.append(member)
    return found


def _is_ours(one: Remains, cluster_ids: Sequence[str], *, was_member: bool) -> bool:
    return one.log.cluster_id in cluster_ids if one.log else was_member


def _has_files(member: Member) -> bool:
    with suppress(LiftError):  # it may have no etcd at all
        return files.exists(member.host, member.snap_dir)
    return False


def retire(run: Run, member: Member) -> list[str]:
    """Stops and disables its etcd, and sets its data aside. Returns what failed on a broken host."""

    def stop() -> None:
        member.service.stop()
        member.service.set_enabled(False)

    def keep_from_founding() -> None:
        change = EditsFiles(host=member.name)  # it only names the copies of the old files
        for edit in etcd_edits(member, member.launch.installed, run.members[0].api.v2.enabled(), _ONLY_JOINS):
            apply_edit(edit, change)

    run.changed = True
    steps: dict[str, Callable[[], None]] = {
        "stop and disable its etcd": stop,
        "replace its journal": lambda: run.cluster.copies.leave_on(member.host, run.journal),
        "set initial-cluster-state to existing in its config": keep_from_founding,
        "move its data away": lambda: set_member_aside(member),
    }
    failed = []
    for words, work in steps.items():
        try:
            work()
        except Stopped:
            raise
        except LiftError as error:
            failed.append(f"{member.name}: {words}, which failed ({error.what})")
    return failed
