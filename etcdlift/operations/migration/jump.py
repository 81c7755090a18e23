"""The revision jump: each member in turn stops, gets a key with a high revision, and starts again.

That goes round raft, so a put in the middle would get different revisions on different members. An alarm
therefore makes etcd refuse puts and new leases until the members are equal again, also after a kill.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import Field

from etcdlift.base import LiftError, Refused, Stopped, attempt_each, each
from etcdlift.cluster import Member, differences, pick
from etcdlift.cluster.compare import revisions_differ
from etcdlift.cluster.healthy import JUMP_ALARM
from etcdlift.cluster.quorum import followers_first, require_ready
from etcdlift.etcd import jump_seed
from etcdlift.etcd.v3 import rpc
from etcdlift.hosts import files
from etcdlift.hosts.runtime.wrappers import Manifest
from etcdlift.run import hooks
from etcdlift.run.database_file import in_snap_dir, put_back
from etcdlift.run.etcdutl import restore_tool
from etcdlift.run.hooks_due import MEND
from etcdlift.run.member_restart import Restart, restart_member
from etcdlift.run.members import require_startable, start_member
from etcdlift.run.raft_snapshots import force_snapshots
from etcdlift.run.run import Change, Run

_MARGIN = 1000  # kept small, since a return to v2 must make up for it by writes
_ROUNDS = 3
_OLD = "db.etcdlift-before-jump"
_WORK = "db.etcdlift-jump"
_MIGRATE = """trap 'rm -rf {work}' EXIT; new={work}/member/snap/db; cp -a db $new
{tool} migrate --data-dir {work} >&2; sync $new
ln db {old}; touch {old}; mv -f $new db; sync ."""
_HELD = "v2 works as before, and v3 refuses puts and new leases until the revision jump is finished"
_GO_ON = "run `etcdlift upgrade` again; if a member is gone for good, use `etcdlift remove-member` first"


class RevisionJump(Change):
    """It has no undo, since watchers may hold the higher revision."""

    KIND = "revision-jump"
    WORDS = "the revision jump"

    revision: int = 0  # the one to jump to
    hook_fault: str = Field(default="", exclude=True)  # of a "before" that came too late to stop it

    def after_kill(self, run: Run) -> None:
        """Finishes the jump if a member has made it, and otherwise gives it up."""
        with _saying_what_is_held(self):
            for member in run.members:
                start_member(member, len(run.members), run.spec.health.nodeStartupTimeout)
            if _give_up_if_untouched(run, self):
                return
        _carry_out(run, self)
        run.mark_done(self)


class JumpMember(Restart):
    KIND = "jump-member"
    WORDS = "the restart with a higher revision"
    undo_starts_members = False
    undo = Change.undo  # type: ignore[pydantic-field]

    def after_kill(self, run: Run) -> None:
        """Leaves the member to `RevisionJump.after_kill`, which looks at where each one stands."""
        run.mark_undone(self)

    def work_while_stopped(self, run: Run, member: Member) -> None:
        folders = f"{_WORK}/member/snap {_WORK}/member/wal"
        in_snap_dir(member, f"rm -rf {_WORK} {_OLD}; umask 077; mkdir -p {folders}", "make a work folder")
        for path, content in jump_seed.seed_files(int(self.key)).items():
            files.write(member.host, f"{member.snap_dir}/{_WORK}/{path}", content)
        script = _MIGRATE.format(work=_WORK, old=_OLD, tool=restore_tool(member))
        in_snap_dir(member, script, "raise the revision")

    def take_work_back(self, run: Run, member: Member) -> None:
        put_back(member, _OLD)


def require_can_jump(member: Member, cluster_size: int) -> None:
    """Raises Refused if the member cannot be restarted with a higher revision."""
    launch = member.launch
    if launch.installed >= (3, 5):
        what = f"etcd {launch.installed} no longer has `etcdctl migrate`"
        raise Refused(what, host=member.name, advice="")
    if (running := member.api.v3.status().release) != launch.installed:
        what = f"it runs {running}, but would restart as {launch.installed}"
        raise Refused(what, host=member.name, advice="put the running release back on disk")
    for flag in ("experimental-initial-corrupt-check", "experimental-corrupt-check-time"):
        if launch.settings.get(flag, "0").lower() not in ("0", "0s", "f", "false"):
            what = f"{flag} would take the jump for corruption"
            raise Refused(what, host=member.name, advice="turn it off, and run `etcdlift restart`")
    manifest = launch.startup.definition
    if isinstance(manifest, Manifest) and manifest.pod.is_ended_if_unhealthy and running >= (3, 3):
        what = f"the jump's alarm would fail a probe in {manifest.path}, and the kubelet would end etcd"
        raise Refused(what, host=member.name, advice="give the pod a tcpSocket probe, on one host at a time")
    if not member.host.run(f"{restore_tool(member)} migrate --help", "try etcdctl", check=False).ok:
        what = f"{launch.etcdctl} has no `migrate`"
        raise Refused(what, host=member.name, advice=f"install the etcdctl of {launch.installed} there")
    require_startable(member, cluster_size)


def jump(run: Run) -> int:
    """Raises every member's revision just above the v2 index, and returns the new revision."""
    run.require_window("the revision jump")
    # A later joiner must be sent a snapshot. If it replayed the log from the start, it would lack the jump.
    if lacking := force_snapshots(run.members):
        raise LiftError("it took no snapshot, which a member that joins later needs", host=lacking[0].name)
    api = pick(run.members, leader=True).api
    revision = max(api.v2.index(), api.v3.revision()) + _MARGIN
    with run.change(RevisionJump(key=str(revision), revision=revision)) as change:
        _carry_out(run, change)
    if change.hook_fault:
        raise LiftError(f"{change.hook_fault}; the revision jump had begun, so it was finished", advice=MEND)
    return change.revision


def _carry_out(run: Run, change: RevisionJump) -> None:
    with _to_the_end(run), _saying_what_is_held(change):
        try:
            _set_alarm(run, rpc.AlarmRequest.ACTIVATE)
            _jump_until_level(run, change)
        except LiftError as error:
            if not isinstance(error, Stopped) and _give_up_if_untouched(run, change):
                error.state = "no member has made the revision jump, and etcd works as before"
                error.advice = "mend that, or set `migration.raise_revision` to `writes`, and run this again"
            raise
        _require_equal(run)
        v3 = pick(run.members, leader=True).api.v3
        v3.call("DeleteRange", rpc.DeleteRangeRequest(key=jump_seed.KEY))
        v3.compact(v3.revision(), wait=True)  # the members' histories differ if a key was deleted meanwhile
        _end(run)


def _jump_until_level(run: Run, change: RevisionJump) -> None:
    """A delete or an expiry in the middle leaves the members at different revisions, so they jump again."""
    for _ in range(_ROUNDS):
        require_ready(run.members)
        while waiting := [member for member in run.members if member.api.v3.revision() < change.revision]:
            member = followers_first(waiting)[0]
            restart = JumpMember(host=member.name, key=str(change.revision))
            # Once a member has jumped, v3 takes puts again only when all have.
            has_begun = len(waiting) < len(run.members) or change.revision != int(change.key)
            with hooks.around(run, member, must_go_on=has_begun) as fault:
                change.hook_fault = change.hook_fault or fault
                restart_member(run, restart, [], member.launch.installed)
            if member.api.v3.revision() < change.revision:
                raise LiftError("`etcdctl migrate` has not raised its revision", host=member.name)
        if not revisions_differ(run.members):
            return
        change.revision = max(each(lambda member: member.api.v3.revision(), run.members)) + _MARGIN
        run.save()
    raise LiftError(
        f"v3 keys were deleted during each of {_ROUNDS} revision jumps",
        advice="stop the client that deletes them, and run `etcdlift upgrade` again",
    )


def _require_equal(run: Run) -> None:
    if problems := differences(run.members, v2=False):
        raise LiftError(
            f"a put got past the alarm during the revision jump: {'; '.join(problems)}",
            advice="run `etcdctl alarm disarm`, use `etcdlift replace-member` on each member that differs, "
            "and run `etcdlift upgrade` again",
        )


def _give_up_if_untouched(run: Run, change: RevisionJump) -> bool:
    """Lets v3 take writes again if all members answer and none has jumped. Returns whether it did."""
    revisions = attempt_each(lambda member: member.api.v3.revision(), run.members)
    if not all(isinstance(revision, int) and revision < int(change.key) for revision in revisions):
        return False
    _end(run)
    run.mark_undone(change)
    return True


def _end(run: Run) -> None:
    each(lambda m: in_snap_dir(m, f"rm -rf {_OLD} {_WORK}", "delete the old database"), run.members)
    _set_alarm(run, rpc.AlarmRequest.DEACTIVATE)


def _set_alarm(run: Run, action: int) -> None:
    request = rpc.AlarmRequest(action=action, memberID=JUMP_ALARM, alarm=rpc.NOSPACE)
    pick(run.members, leader=True).api.v3.call("Alarm", request)


@contextmanager
def _to_the_end(run: Run) -> Iterator[None]:
    """Neither a signal, nor the window's end, nor the jump's own alarm stops the block."""
    before = (run.not_after, run.may_be_full)
    run.not_after = None
    run.may_be_full = True
    try:
        with run.uninterrupted():
            yield
    finally:
        run.not_after, run.may_be_full = before


@contextmanager
def _saying_what_is_held(change: RevisionJump) -> Iterator[None]:
    try:
        yield
    except LiftError as error:
        if change.state == "started":
            error.state = "; ".join(filter(None, (error.state, _HELD)))
            error.advice = error.advice or _GO_ON
        raise
