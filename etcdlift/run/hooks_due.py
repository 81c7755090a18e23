"""The "after" hooks that are due. The journal has each from the start of its "before" until it succeeds.

They belong to no run: whichever run brings the clients or the member back also runs the hook.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import Field

from etcdlift.base import LiftError, Stopped
from etcdlift.cluster import Cluster, has_quorum
from etcdlift.cluster.clients import Services, require_running
from etcdlift.cluster.state.journal import in_words
from etcdlift.run.hook_commands import run_command
from etcdlift.run.run import Change, Run

Ending = Literal["ok", "failed", "interrupted", "removed"]
MEND = "mend that command, or take it out of `hooks`, and run this again"


class AfterHook(Change):
    """Its key is `outage` or `restart`, and its host the member. Only the cluster file has the commands."""

    KIND = "after-hook"
    WORDS = "the hook after_{key}"

    flow: str = ""  # the command that began it
    running: Services = Field(default_factory=dict)  # the clients' services that ran before an outage
    is_open: bool = False  # its "before" is over and its "after" has not begun, so something may be down
    ending: Ending = "interrupted"
    # Only this process knows these.
    is_ours: bool = Field(default=False, exclude=True)  # it is to run the "after"
    passed_over: str = Field(default="", exclude=True)  # how the "before" failed, if the run went on
    fault: str = Field(default="", exclude=True)  # how the "after" failed

    def facts(self, cluster: Cluster, hook: str) -> dict[str, str]:
        """Returns the environment variables of either hook."""
        member = cluster.spec.listed_hosts.get(self.host or "")
        return {
            "ETCDLIFT_HOOK": hook,
            "ETCDLIFT_CLUSTER": cluster.spec.name,
            "ETCDLIFT_COMMAND": self.flow,
            "ETCDLIFT_MEMBER": self.host or "",
            "ETCDLIFT_MEMBER_HOST": (member and member.address) or self.host or "",
            "ETCDLIFT_OUTCOME": self.ending if hook.startswith("after") else "",
        }

    def is_back(self, run: Run) -> bool:
        """Returns whether the clients, or the member, are seen to run."""
        try:
            if self.key == "restart" and self.ending != "removed":
                return all(member.service.is_running() for member in run.members if member.name == self.host)
            if not self.is_open:
                return True
            require_running(run.cluster, self.running)
        except LiftError:
            return False
        return any(self.running.values()) or has_quorum(run.members)

    def after_kill(self, run: Run) -> None:
        if self.is_back(run):
            self.end(run)

    def end(self, run: Run, ending: Ending | None = None) -> None:
        """Runs every command of the hook. A failure is only noted, and the hook then stays due."""
        name = f"after_{self.key}"
        with run.uninterrupted():
            run.checkpoint()  # if another run has the lock, the hook is that run's
            self.ending = ending or self.ending
            self.is_open = False
            _save(run)
            facts = self.facts(run.cluster, name)
            commands = run.spec.hooks.named(name)
            faults = [run_command(run.cluster, name, hook, facts, lambda: None) for hook in commands]
        self.is_ours = False
        if fault := "; ".join(filter(None, faults)):
            self.fault = f"{self.host}: {fault}" if self.host else fault
            run.cluster.observer.say(f"The run will fail, since {fault}.")
        else:
            run.journal.hooks_due.remove(self)
            _save(run)


def _save(run: Run) -> None:
    """If the journal cannot be written, the next run repeats the hook."""
    try:
        run.save()
    except Stopped:
        raise
    except LiftError as error:
        run.cluster.observer.say(f"A later run may repeat this hook: {error.headline}")


def due_hooks(cluster: Cluster) -> list[AfterHook]:
    """Returns the hooks that are due, the latest first."""
    return [due for due in reversed(cluster.journal.hooks_due) if isinstance(due, AfterHook)]


def due_in_words(cluster: Cluster) -> list[str]:
    """Returns a statement on each hook that is due."""
    whose = {"outage": "the clients run", "restart": "that member runs"}
    return [
        f"{in_words(due)} is due" + (f" once {whose.get(due.key, 'all runs')}" if due.is_open else "")
        for due in due_hooks(cluster)
    ]


def left_due(run: Run) -> list[AfterHook]:
    """Returns the due hooks that can run now, apart from those that have just failed."""
    return [due for due in due_hooks(run.cluster) if not due.fault and due.is_back(run)]


def run_left_due(run: Run) -> None:
    """Runs each due hook whose clients or member are back."""
    for due in due_hooks(run.cluster):
        if not due.fault:
            due.after_kill(run)


def require_hooks_done(run: Run) -> None:
    """Runs what is still due at a run's end, and raises if an "after" has failed.

    It comes before the run is finished, so that running it again repeats nothing but the hook.
    """
    _settle(run, "ok")
    if faults := failures(run):
        raise LiftError(faults, advice=MEND)


def failures(run: Run) -> str:
    """Returns how each "after" has failed in this process, or ""."""
    known = due_hooks(run.cluster) if run.cluster.journal_is_read else []
    return "; ".join(due.fault for due in known if due.fault)


@contextmanager
def hooks_on_failure(run: Run) -> Iterator[None]:
    """Runs what is due if the block fails."""
    try:
        yield
    except Exception as error:
        with suppress(LiftError):
            _settle(run, ending_by(error))
        raise


def ending_by(error: Exception) -> Ending:
    return "interrupted" if isinstance(error, Stopped) else "failed"


def _settle(run: Run, ending: Ending) -> None:
    """A run that has changed nothing, such as one that was not approved, runs no other run's hook."""
    if not (run.cluster.safe_points.lock and run.cluster.journal_is_read):
        return
    if run.changed or any(due.is_ours for due in due_hooks(run.cluster)):
        for due in left_due(run):
            due.end(run, ending if due.is_ours else None)
