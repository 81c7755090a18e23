"""Restarting one member with new files, and putting the old ones back if it does not return."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from etcdlift.cluster.edits import FileEdit, apply_edit, describe, revert_edits
from etcdlift.cluster.member import Member
from etcdlift.cluster.quorum import PATIENCE, probe, require_others_well, wait_until_well
from etcdlift.cluster.session import Session
from etcdlift.concurrency import keep_trying
from etcdlift.errors import LiftError, Stopped, Transient
from etcdlift.etcd.release import Release
from etcdlift.etcd.v3 import rpc
from etcdlift.state.journal import Change
from etcdlift.versions.cluster_version import require_may_run

WhileStopped = Callable[[Member, Change], None]
_NO_WAY_BACK = "had_force_new_cluster"


def _nothing(member: Member, change: Change) -> None:
    pass


def restart_member(
    session: Session,
    member: Member,
    edits: Sequence[FileEdit] = (),
    *,
    kind: str = "configure-etcd",
    key: str = "",
    swap: WhileStopped = _nothing,
    unswap: WhileStopped = _nothing,
    expect: Release | None = None,
    **data: Any,
) -> None:
    """`swap` and `unswap` run while etcd is stopped, and must be safe to repeat or to run alone."""
    require_others_well(session.members, member)
    session.require_window(f"the restart of {member.name}")
    if member.launch.forces_new_cluster and len(session.members) > 1:
        data[_NO_WAY_BACK] = True
    with session.change(kind, member.name, key, files=describe(edits), **data) as change:
        back = f"{member.name} has its old files back and is healthy"
        with session.undoing_on_failure(change, partial(_take_back, session, change, unswap), back):
            for edit in edits:
                apply_edit(edit, change)
            stop_member(session, member)
            swap(member, change)
            start_member(session, member, expect)


def stop_member(session: Session, member: Member) -> None:
    """Hands leadership over first. Before 3.3 there is no call for it, and etcd does so as it stops."""
    with suppress(LiftError):
        status = member.api.v3.status()
        others = [other for other in session.members if other.name != member.name]
        if status.leads and status.release >= (3, 3) and others:
            # The newest, so that a hop needs one hand-over only.
            heir = max((probe(other) for other in others), key=lambda other: other.release)
            member.api.v3.call("MoveLeader", rpc.MoveLeaderRequest(targetID=heir.member_id))
    member.service.stop()


def start_member(session: Session, member: Member, expect: Release | None = None) -> None:
    """For a stopped member. Silence beforehand proves that it is the new process that answers."""

    def silent() -> None:
        try:
            member.api.v3.status()
        except LiftError:
            return
        raise Transient("etcd still answers although its service is stopped", host=member.name)

    keep_trying(silent, PATIENCE)
    member.refresh()
    member.service.start()
    wait_until_well(member, session.spec.health.nodeStartupTimeout, expect)


def revive(session: Session, change: Change, unswap: WhileStopped = _nothing) -> None:
    """Starts the member that an interrupted restart left down. The flow then repeats that restart."""
    member = session.member(change.host)
    try:
        member.service.start()
        wait_until_well(member, session.spec.health.nodeStartupTimeout)
    except (Stopped, Transient):
        raise
    except LiftError:
        undo_restart(session, change, unswap)
        session.mark_undone(change)
    member.refresh()


def undo_restart(session: Session, change: Change, unswap: WhileStopped = _nothing) -> None:
    member = session.member(change.host)
    if old := change.data.get("old_release"):
        require_may_run(session.members, Release.parse(old))
    if _is_well(member):
        require_others_well(session.members, member)
    if change.data.get(_NO_WAY_BACK):
        session.operator.say(f"{member.name} keeps its new config, since the old one has force-new-cluster.")
    else:
        revert_edits(member.host, change)
    stop_member(session, member)
    unswap(member, change)
    start_member(session, member)


def _is_well(member: Member) -> bool:
    try:
        probe(member)
    except LiftError:
        return False
    return True


def _take_back(session: Session, change: Change, unswap: WhileStopped, error: LiftError) -> None:
    try:
        undo_restart(session, change, unswap)
    except LiftError as second:
        error.state = f"{change.host} did not come back on its old files either: {second.what}"
        if session.run.backups:
            error.state += f"\nThe last backup is {session.run.backups[-1]}."
        error.advice = f"mend {change.host}, or use `etcdlift replace-member` or `etcdlift restore`"
        raise error from None
