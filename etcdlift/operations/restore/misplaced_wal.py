"""Repairs the members that an earlier release's swap left without their new WAL.

Where wal-dir was another spelling of a folder in `member`, the new WAL was set aside with the old data. etcd
then did not start, or began a WAL of its own and did not start a second time.
"""

from contextlib import suppress
from dataclasses import dataclass
from shlex import quote

from etcdlift.base import attempt_each, each
from etcdlift.cluster import Cluster, Member
from etcdlift.operations.restore.outage import StartAfterRestore
from etcdlift.run import all_members, data_moves, earlier_swaps, hooks
from etcdlift.run.all_members import MinorityMissing, StartEtcd
from etcdlift.run.run import Run
from etcdlift.run.still_stopped import still_stopped
from etcdlift.run.swap_data import SwapData


@dataclass(frozen=True)
class MisplacedWal:
    """A swap whose new WAL is not in place."""

    swap: SwapData
    paths: dict[Member, str]  # where each member's new WAL was left
    on_own_wal: list[Member]  # those that began another


def find(cluster: Cluster) -> MisplacedWal | None:
    """Returns what is to be repaired. It asks the hosts only if an earlier release swapped last."""
    swaps = [swap for record in cluster.journal.runs for swap in record.all_of(SwapData)]
    if not swaps or swaps[-1].state != "done" or swaps[-1].folders:
        return None
    suffix = swaps[-1].suffix

    def look(member: Member) -> list[str]:
        script = f"""for d in {earlier_swaps.misplaced_wal(member, suffix)}; do test -d "$d" || exit 0; done
printf '%s\\n' "$d"; for f in {quote(member.launch.wal_dir)}/*.wal; do ! test -f "$f" || echo own; done"""
        if len(earlier_swaps.folders(member)) == 1:
            return []
        return member.host.run(script, "look for a WAL that a swap left behind").text.splitlines()

    answers = zip(cluster.members, attempt_each(look, cluster.members), strict=True)
    found = {member: lines for member, lines in answers if isinstance(lines, list) and lines}
    paths = {member: lines[0] for member, lines in found.items()}
    if not found and swaps[-1].keep_own_wal is None:
        return None
    return MisplacedWal(swaps[-1], paths, [member for member, lines in found.items() if lines[1:]])


def repair(run: Run, found: MisplacedWal) -> None:
    """Leaves the members running, or for a restore that is being resumed, ready to be staged again."""
    swap = found.swap
    record = run.journal.run_of(swap)
    run.changed = True
    for member in found.paths:  # the run's end sees to each "after"
        hooks.before(run, member, must_go_on=True)
    if record is run.record and record.policy.restores_backup and not record.find(StartAfterRestore):
        swap.undo(run)
        for change in filter(None, (record.find(StartEtcd, key=swap.key), swap)):
            run.mark_undone(change)
        return
    # Clients may have written to a majority that ran on WALs of their own, and to no minority.
    if swap.keep_own_wal is None:
        swap.keep_own_wal = len(found.on_own_wal) * 2 > len(run.members)
    run.save()
    if swap.keep_own_wal:
        each(lambda member: _keep_own_wal(member, found.paths[member]), found.paths)
        run.cluster.observer.say(
            "An earlier release's swap left this cluster's v2 store empty. "
            f"The v2 keys of before are in member.etcdlift-{swap.suffix}."
        )
    else:
        each(lambda member: _move_in(member, found.paths[member]), found.paths)
    with suppress(MinorityMissing):  # the flow that follows names those members
        all_members.start_all(run)
    swap.keep_own_wal = None
    run.save()


def _keep_own_wal(member: Member, wal: str) -> None:
    """Moves away the snapshot that came with the new WAL. No other is from term 1, before any election."""
    script = f"""{data_moves.TOOLS}for file in {quote(member.snap_dir)}/{1:016x}-*.snap; do
  ! there "$file" || move "$file" {quote(wal)}/"${{file##*/}}"
done; move {quote(wal)} {quote(wal)}.unused"""
    member.host.change(script, "set aside a snapshot that etcd's WAL does not know")


def _move_in(member: Member, wal: str) -> None:
    member.service.stop()
    script = f"{data_moves.TOOLS}move {quote(wal)} {quote(member.layout.wal)}; sync"
    with still_stopped(member):
        member.host.change(script, "put the new WAL in place")
