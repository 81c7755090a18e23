"""Runs the cluster file's hooks around an outage, and around one member's stop.

    with hooks.around(run, member, check=...):  # without a member, around an outage
        ...  # look, journal the change, stop, and start again

Whatever must be fresh at the stop is looked at inside the block, or by `check`. Blocks may be nested.
Where the stop and the start lie in different steps, call `before` and `after`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from etcdlift.base import LiftError, Refused, Stopped, attempt_each
from etcdlift.cluster import Member, has_quorum
from etcdlift.cluster.clients import running_services
from etcdlift.run.hook_commands import run_command
from etcdlift.run.hooks_due import MEND, AfterHook, Ending, due_hooks, ending_by, failures
from etcdlift.run.run import Run, clients_are_down


class HookFailed(Refused):
    """A hook has failed or cannot run, so nothing was stopped."""


class HookCancelled(Stopped):
    """The run was asked to stop during a "before", so nothing was stopped."""


@contextmanager
def around(
    run: Run,
    member: Member | None = None,
    *,
    check: Callable[[], object] = lambda: None,
    must_go_on: bool = False,
    ending: Ending = "ok",
) -> Iterator[str]:
    """Yields how the "before" has failed if that stopped nothing, or "".

    `check` raises if the stop is unsafe. It is called first, and again if a hook has taken time.
    """
    if member and ending == "removed":
        _require_no_hook_on(run, member)
    check()
    due = _due(run, member)
    if due and due.is_open and due.is_ours:  # whoever began it ends it
        yield due.passed_over
        return
    has_waited = before(run, member, must_go_on=must_go_on)
    try:
        if has_waited:
            check()
        due = _due(run, member)
        yield due.passed_over if due else ""
    except Exception as error:
        with suppress(LiftError):
            after_if_back(run, member, ending_by(error))
        raise
    after(run, member, "interrupted" if run.is_recovering and not has_waited else ending)


def before(run: Run, member: Member | None = None, *, must_go_on: bool = False) -> bool:
    """Runs the "before" unless it is in force, and returns whether it did.

    Raises HookFailed or HookCancelled, once the "after" has run. A recovery goes on, as with `must_go_on`.
    """
    event = "restart" if member else "outage"
    if not (run.spec.hooks.named(f"before_{event}") or run.spec.hooks.named(f"after_{event}")):
        return False
    earlier = _due(run, member)
    if earlier and _is_in_force(run, earlier):
        earlier.is_ours = True
        return False
    if earlier and not earlier.fault:
        earlier.end(run)
    may_stop = not (must_go_on or _is_recovery(run, member))
    if may_stop:
        _refuse_after_failure(run)
    due = _journal(run, member, event)
    try:
        fault = _run_commands(run, due, may_stop)
    except HookCancelled:
        due.end(run, "interrupted")
        raise
    if fault and may_stop:
        due.end(run, "failed")
        spared = "this member was not stopped" if member else "no client was stopped"
        raise HookFailed(f"{fault}, so {spared}", host=due.host, advice=MEND)
    if fault:
        due.passed_over = fault
        run.cluster.observer.say(f"This recovery goes on, although {fault}.")
    try:
        due.running = {} if member else _running_now(run)
        due.is_open = True
        run.save()
    except LiftError:
        due.is_open = False
        raise
    return True


def after(run: Run, member: Member | None = None, ending: Ending = "ok") -> None:
    """Runs the "after" if it is due. Its failure is raised only before the next stop, or at the run's end."""
    due = _due(run, member)
    if due and not due.fault:
        due.end(run, ending)


def after_if_back(run: Run, member: Member | None, ending: Ending) -> None:
    """Does the same if the clients or the member run. Otherwise the hook stays due."""
    due = _due(run, member)
    if due and due.is_back(run):
        after(run, member, ending)
    elif due:
        due.ending = ending
        due.is_ours = False  # so that a block which is tried again ends it


def _require_no_hook_on(run: Run, member: Member) -> None:
    """A hook on a host that is no longer listed would make the cluster file unreadable."""
    if member.name in [host.name for host in (*run.spec.client_hosts, *run.spec.node_hosts)]:
        return
    for name, hook in run.spec.hooks.listed:
        if hook.host == member.name:
            what = f"the hook {name} runs on this host, which is about to leave the cluster file"
            raise HookFailed(
                what, host=member.name, advice="give that hook another `host`, and run this again"
            )


def _due(run: Run, member: Member | None) -> AfterHook | None:
    name = member.name if member else None
    return next((due for due in due_hooks(run.cluster) if due.host == name), None)


def _is_in_force(run: Run, due: AfterHook) -> bool:
    """An earlier run's "before" counts only for a run that goes on with what that one stopped."""
    if not due.is_open:
        return False
    if due.is_ours or run.is_recovering:
        return True
    goes_on = due.key == "restart" or run.record.policy.starts_beside_open_run
    return goes_on and not due.is_back(run)


def _is_recovery(run: Run, member: Member | None) -> bool:
    """Returns whether what is about to stop is down already, so that only going on brings it back."""
    if run.is_recovering:
        return True
    if member and not has_quorum([member], 10):
        return True
    if not run.record.policy.starts_beside_open_run:
        return False
    if any(due.key == "outage" and not due.is_back(run) for due in due_hooks(run.cluster)):
        return True
    if any(map(clients_are_down, run.journal.open_runs)) and not _all_run(run):
        return True
    return not member and not has_quorum(run.members, 10)


def _all_run(run: Run) -> bool:
    answers = attempt_each(lambda client: all(s.is_running() for s in client.services), run.clients)
    return all(answer is True for answer in answers)


def _running_now(run: Run) -> dict[str, list[str]]:
    """A host that cannot be asked is left out. The outage itself judges that."""
    running: dict[str, list[str]] = {}
    for found in attempt_each(lambda client: running_services([client]), run.clients):
        if not isinstance(found, LiftError):
            for host, names in found.items():
                running.setdefault(host, []).extend(names)
    return running


def _refuse_after_failure(run: Run) -> None:
    """If a member was not put back into a load balancer, the next must not be taken out."""
    if faults := failures(run):
        raise HookFailed(f"{faults}, so nothing more was stopped", advice=MEND)


def _journal(run: Run, member: Member | None, event: str) -> AfterHook:
    run.checkpoint()
    due = AfterHook(key=event, host=member.name if member else None, flow=run.record.flow)
    earlier = run.journal.hooks_due
    run.journal.hooks_due = [*(other for other in earlier if str(other) != str(due)), due]
    try:
        run.save()
    except LiftError:
        run.journal.hooks_due = earlier
        raise
    due.is_ours = True
    return due


def _run_commands(run: Run, due: AfterHook, may_stop: bool) -> str:
    """Returns the first failure. A recovery runs the other commands too, and cannot be cancelled."""

    def tick() -> None:
        if may_stop and run.cluster.safe_points.asked_to_stop:
            raise HookCancelled(f"stopped as asked, during the hook {name}", host=due.host)

    name = f"before_{due.key}"
    faults = []
    for hook in run.spec.hooks.named(name):
        tick()
        if fault := run_command(run.cluster, name, hook, due.facts(run.cluster, name), tick):
            faults.append(fault)
            if may_stop:
                return fault
    tick()
    return next(iter(faults), "")
