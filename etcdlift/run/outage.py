"""The one journalled change in which clients stop, something is switched, and they start again.

    with hooks.around(run), run.change(MyOutage(running=..., passed=...)) as outage:
        with outage.guarded(run):
            outage.stop_clients(run)
            ...  # the work
            outage.commit(run)
        outage.finish(run)

`outage_rule` decides how it ends after a failure or a kill. `Downtime` stops and starts the services.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar, Self

from pydantic import Field

from etcdlift.base import LiftError, Stopped, Transient
from etcdlift.cluster.clients import Services
from etcdlift.cluster.readiness import Passed
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.run import hooks, outage_rule
from etcdlift.run.downtime import Downtime
from etcdlift.run.outage_rule import Action, Cause, Facts, Phase
from etcdlift.run.run import Change, Run


class Outage(Change):
    """A subclass gives a `KIND`, and overrides those of the first five methods that it needs to."""

    can_be_cancelled: ClassVar[bool] = False  # it has safe points, so Stopped need not mean a lost lock
    is_resumed_by_its_flow: ClassVar[bool] = False  # after a kill it stays as it is, until its flow goes on
    # What an error says of the cluster if the recovery fails too. Without it, the second error is raised.
    state_if_stuck: ClassVar[str] = ""

    phase: Phase = "stopping"
    clients: Services | None = None  # those that stop, if not all that are listed
    running: Services = Field(default_factory=dict)  # their services that ran before
    passed: Passed = Field(default_factory=dict)  # the readiness checks that passed before

    def commit(self, run: Run) -> None:
        """Journals that the outage goes forward from now on."""
        before = self.phase
        self.enter("committed")
        try:
            run.save()
        except LiftError:
            self.phase = before
            raise

    def go_forward(self, run: Run) -> None:
        """Starts what was stopped, on the new state."""
        self.downtime(run).end()

    def go_back(self, run: Run) -> None:
        """Takes the work back, starts what was stopped, and journals that."""
        self.downtime(run).end()
        run.mark_undone(self)

    def look(self, run: Run, cause: Cause) -> Facts:
        """Returns what speaks against the plain rule."""
        return Facts()

    def complete_work(self, run: Run, cause: Cause) -> None:
        """Does what is missing before a commit that the facts of `look` call for."""

    @property
    def is_committed(self) -> bool:
        return outage_rule.is_committed(self.phase)

    def enter(self, phase: Phase) -> None:
        """Moves to that phase. The journal's next save stores it: only the commit is worth a wait."""
        self.phase = phase

    def downtime(self, run: Run) -> Downtime:
        """Returns the means to stop and start this outage's clients."""
        clients = [client for client in run.clients if self.clients is None or client.is_among(self.clients)]
        return Downtime(run, self.running, clients, passed=self.passed)

    def stop_clients(self, run: Run) -> None:
        hooks.before(run)  # it has run already, unless the caller has left it out
        self.downtime(run).stop()
        self.enter("stopped")

    def stop_again(self, run: Run) -> None:
        """Stops the clients that can be reached. A reboot may have started one, on either config."""
        with suppress(Transient):
            self.downtime(run).stop()

    def finish(self, run: Run) -> None:
        """Ends a committed outage."""
        self.enter("starting")
        self.go_forward(run)
        self.enter("done")

    @contextmanager
    def guarded(self, run: Run, recover: Callable[[Cause], None] | None = None) -> Iterator[None]:
        """Ends the outage if the block fails. `recover` may wrap the method of that name, as in a step."""
        recover = recover or partial(self.recover, run)
        try:
            yield
        except Exception as error:
            try:
                with run.uninterrupted():
                    recover(self._cause_of(error))
            except LiftError as second:
                if not (self.state_if_stuck and isinstance(error, LiftError)):
                    raise
                error.state = f"{self.state_if_stuck}: {second.headline}"
            raise

    def recover(self, run: Run, cause: Cause = "failure") -> None:
        """Ends the outage after a failure."""
        self._carry_out(run, self._choose(run, cause))

    def after_kill(self, run: Run) -> None:
        """Ends the outage after a kill."""
        was_committed = self.is_committed
        try:
            action = self._choose(run, "kill")
        except LiftError as error:
            if not (was_committed or isinstance(error, Stopped)):
                self.recover(run)
            raise
        self._carry_out(run, action)

    def keeps_clients_down(self, record: RunRecord) -> bool:
        return self.state == "started"

    def complete_from(self, repeat: Self) -> None:
        super().complete_from(repeat)
        if self.state == "done":  # it begins anew
            self.phase = repeat.phase

    def _cause_of(self, error: Exception) -> Cause:
        if isinstance(error, Stopped) and not self.can_be_cancelled:
            return "lost lock"
        return "failed start" if self.phase in ("starting", "done") else "failure"

    def _choose(self, run: Run, cause: Cause) -> Action:
        """Returns which way to go, after the commit if one is due."""
        action = outage_rule.decide(self.phase, cause, self.look(run, cause))
        if action != "commit":
            return action
        self.complete_work(run, cause)
        self.commit(run)
        return "go forward"

    def _carry_out(self, run: Run, action: Action) -> None:
        if action == "go back":
            self.go_back(run)
        elif action == "go forward":
            run.save()  # a majority must know of the commit, even if the attempt to record it failed
            self.finish(run)
            run.mark_done(self)
