"""Sets members' data aside: to put staged data in its place, or so that a member can join anew."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain, compress
from shlex import join, quote

from pydantic import Field

from etcdlift.base import AtRisk, LiftError, Refused, Transient, attempt_each, each, require_proof
from etcdlift.cluster import Member, has_quorum
from etcdlift.cluster.quorum import followers_first
from etcdlift.cluster.state.journal import Migration, new_id
from etcdlift.cluster.write_counts import Count, LoggedWrites, count_logged, v2_writes_since, v3_writes_since
from etcdlift.etcd.launch.data_layout import Folder
from etcdlift.etcd.launch.startup import clean
from etcdlift.run import all_members, data_moves, earlier_swaps
from etcdlift.run.all_members import StartEtcd, require_all
from etcdlift.run.run import Change, Run
from etcdlift.run.served import history_begins
from etcdlift.run.still_stopped import require_stopped, still_stopped

_WHOLE = {"db", "wal"}  # what `find_old_data` prints for a complete data directory


class SwapData(Change):
    KIND = "swap-data"
    WORDS = "the swap of the members' data"
    undo_stops_writers = True

    migration: Migration | None = None  # describes the old data
    new_migration: Migration | None = None  # the new data, for a recovery in the middle of the swap
    had_data: int = 0  # how many members had a snap directory
    lacked_data: list[str] | None = None  # members without a whole old data directory
    # By member. An earlier release recorded none.
    folders: dict[str, tuple[Folder, ...]] = Field(default_factory=dict)
    keep_own_wal: bool | None = None  # set while `restore.misplaced_wal` repairs such a swap

    @property
    def suffix(self) -> str:
        """The end of the names under which the old data is set aside."""
        return f"{int(self.started)}-{self.number}"

    def folders_of(self, member: Member) -> tuple[Folder, ...]:
        return self.folders.get(member.name) or earlier_swaps.folders(member)

    def outage(self, run: Run) -> str:
        return "All members stop at once, and etcd is down until they have started on their old data."

    def discards(self, run: Run) -> Count:
        if self.had_data <= len(run.members) // 2:
            raise Refused(
                "there is no earlier data to go back to", advice="use `etcdlift restore` with another backup"
            )
        if self.state != "done":
            return 0
        if not all(each(lambda member: has_old_data(member, self), run.members)):
            raise Refused("not every member has its earlier data", advice="use `etcdlift restore` instead")
        record = run.journal.run_of(self)
        started = record.find(StartEtcd, key=self.key)
        revision = started and started.revision
        if revision and has_quorum(run.members):
            since = max(revision, history_begins(run, record))
            return v2_writes_since(run.cluster, 0) + v3_writes_since(run.cluster, since)
        return count_logged(LoggedWrites(run.members, 0))

    def undo(self, run: Run) -> None:
        """Raises NotProved, with nothing changed, if a member's earlier data is gone."""
        unreached: dict[Member, LiftError] = {}

        def missing() -> Iterator[AtRisk]:
            for member, found in zip(members, attempt_each(can_go_back, members), strict=True):
                if isinstance(found, Transient):
                    unreached[member] = found
                elif isinstance(found, LiftError):
                    raise found
                elif not found:
                    places = " and ".join(f.spare(self.suffix) for f in self.folders_of(member))
                    advice = "put it back there, or use `etcdlift restore` instead"
                    yield AtRisk(f"its earlier data is missing from {places}", advice, member.name)

        def can_go_back(member: Member) -> bool:
            """Returns whether the member still has its old data, or had none to lose."""
            unknown = self.lacked_data is None and self.had_data < len(members)
            return has_old_data(member, self) or unknown or member.name in (self.lacked_data or ())

        def rename_back(member: Member) -> None:
            if member in unreached:
                raise unreached[member]
            folders = self.folders_of(member)
            asides = [folder.spare(self.suffix + end) for folder in folders for end in ("", ".part")]
            listed = member.host.run(f"ls -d -- {join(asides)}", "look for the earlier data", check=False)
            if listed.stdout:
                member.service.stop()
            member.host.change(data_moves.undo_swap(folders, self.suffix), "put the old data back")
            member.forget_layout()
            if listed.stdout:
                require_stopped(member)

        members = run.members
        require_proof("put the earlier data back", missing)
        run.journal.migration = deepcopy(self.migration)
        self.state = "started"  # so that no later run takes the new data to be in place
        run.save()
        *followers, leader = followers_first(members)
        require_all([*attempt_each(rename_back, followers), *attempt_each(rename_back, [leader])])


def is_swapping(run: Run, key: str) -> bool:
    """Returns whether the swap has begun. Staging again would then discard what clients wrote since."""
    return run.record.find(SwapData, key=key) is not None


def start_on_staged(run: Run, key: str, migration: Migration | None) -> None:
    """Stops all members, and starts them on a staged backup. It goes on where an earlier attempt ended."""
    if not is_swapping(run, key):
        all_members.stop(run, key)
    replace_data(run, key, migration)
    all_members.start(run, key)
    all_members.clear_stale_alarms(run.members)


def replace_data(run: Run, key: str, migration: Migration | None) -> None:
    """Sets the stopped members' data aside, and puts their staged data in its place, unless that is done.

    `migration` describes the new data.
    """

    def swap_member(member: Member) -> None:
        script = data_moves.swap(change.folders_of(member), change.suffix)
        member.host.change(script + earlier_swaps.discard_staged(member), "swap the data directory")
        require_stopped(member)

    new = SwapData(key=key, migration=deepcopy(run.journal.migration), new_migration=deepcopy(migration))
    repeated = run.record.find(SwapData, key=key)
    if repeated and repeated.state == "done":
        return
    if not repeated:
        _look_before_swap(run.members, new)
        each(require_stopped, run.members)  # one that runs may have writes that the staged data lacks
    with run.change(new) as change:
        if repeated:  # a reboot may have started them
            each(lambda member: member.service.stop(), run.members)
        if earlier := [m for m in run.members if m.name not in change.folders]:
            _take_over(run, change, earlier)
        each(swap_member, run.members)
        run.journal.migration = migration


def _look_before_swap(members: Sequence[Member], swap: SwapData) -> None:
    """Records in `swap` what is there now. Raises NotProved unless all the new data is staged."""
    found: dict[str, list[str]] = {}

    def look(member: Member) -> list[AtRisk]:
        folders = member.layout.folders
        script = data_moves.find_old_data(folders, "none", unswapped="true")
        script += f"! test -d {quote(member.snap_dir)} || echo snap\n"
        script += "".join(f"test -d {quote(folder.staged)} || echo unstaged\n" for folder in folders)
        found[member.name] = member.host.run(script, "look at the data directory").text.split()
        risk = AtRisk("its new data is not staged", "run the same command again", member.name)
        return [risk] if "unstaged" in found[member.name] else []

    require_proof("set the members' data aside", lambda: chain.from_iterable(each(look, members)))
    swap.had_data = sum("snap" in seen for seen in found.values())
    swap.lacked_data = [name for name, seen in found.items() if not _WHOLE.issubset(seen)]
    swap.folders = {member.name: member.layout.folders for member in members}


def _take_over(run: Run, change: SwapData, members: Sequence[Member]) -> None:
    """Stages the data again on members whose swap an earlier release began, so that it can be finished."""
    staged = each(lambda member: earlier_swaps.stage_again(member, change.suffix), members)
    for member in compress(members, staged):
        change.folders[member.name] = member.layout.folders
    run.save()


def old_data_paths(run: Run, key: str) -> list[str]:
    """Returns a line for each folder of old data that this run's swap has left."""
    change = run.record.find(SwapData, key=key)
    if not change:
        return []
    return [f"{m.name}: {f.spare(change.suffix)}" for m in run.members for f in change.folders_of(m)]


def has_old_data(member: Member, swap: SwapData) -> bool:
    """Returns whether the v3 file and the WAL from before the swap are there, set aside or in place."""
    if swap.state == "done":
        unswapped = "false"
    elif member.name in swap.folders:
        unswapped = 'test -d "$new"'
    else:
        unswapped = "true"  # an earlier release left no sign of how far it had come
    script = data_moves.find_old_data(swap.folders_of(member), swap.suffix, unswapped=unswapped)
    return _WHOLE.issubset(member.host.run(script, "look for the earlier data").text.split())


def set_member_aside(member: Member) -> None:
    """Renames a stopped member's data, so that it starts empty. See `settings_for_new_wal` before that."""
    member.forget_layout()
    layout = member.layout
    user = member.launch.user
    script = data_moves.set_aside(layout, new_id())
    data = quote(layout.data)
    script += f"if there {data} && ! test -d {data}; then move {data} {data}.etcdlift-{new_id()}; fi\n"
    script += data_moves.make_directory(layout.data, "" if user == "root" else f"{user}:")
    with still_stopped(member):
        member.host.change(script, "set the data aside")


def settings_for_new_wal(member: Member) -> dict[str, str | None]:
    """Returns the change to wal-dir, if any, without which this member cannot begin a WAL on its WAL's disk.

    etcd begins one by deleting the WAL directory and renaming another to its name. That fails on a mount
    point, and replaces a symbolic link. So the new WAL goes in a folder within.
    """
    layout = member.layout
    launch = member.launch
    if len(layout.folders) == 1:
        return {"wal-dir": None} if layout.wal_is_link else {}
    container = launch.startup.container
    default = f"{launch.configured.get('data-dir', f'{launch.name}.etcd')}/member/wal"
    spelled = clean(launch.configured.get("wal-dir", default))
    fixed = layout.wal_is_link or layout.folders[-1].in_place or not layout.wal_parent_is_writable
    return {"wal-dir": f"{spelled}/wal"} if fixed or (container and spelled in container.volumes) else {}
