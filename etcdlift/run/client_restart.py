"""The one way to restart a single client: paused if its profile can, and waited for until it is ready."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field

from etcdlift.base import LiftError, Refused, Stopped, Transient
from etcdlift.cluster import Client, Cluster, FileEdit, has_quorum, readiness
from etcdlift.cluster.clients import running_services
from etcdlift.run.downtime import Downtime, start_services
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe, revert_edits
from etcdlift.run.run import Run


class RestartsClient(EditsFiles):
    """A change that restarts one client on an edited config. A subclass need only give a `KIND`."""

    services: list[str] = Field(default_factory=list)  # all of the client's; an older journal has none
    running: list[str] = Field(default_factory=list)  # those that ran before, or were about to start again
    passed: list[str] = Field(default_factory=list)  # the readiness checks that passed before
    was_unwell: bool = False  # it kept ending, or did not say that it was ready

    @classmethod
    def of(cls, run: Run, client: Client, edits: Sequence[FileEdit]) -> Self:
        """Returns the change, with what must be known of the client before it stops."""
        running = list(running_services([client])[client.name])
        keeps_ending = any(s.name in running and not s.is_running() for s in client.services)
        is_asked = bool(running) and readiness.CHECK not in run.spec.waive
        return cls(
            host=client.name,
            files=describe(edits),
            services=[service.name for service in client.services],
            running=running,
            passed=list(readiness.passing(run.cluster, [client]).get(client.name, ())),
            was_unwell=keeps_ending or (is_asked and bool(readiness.problem_now(client))),
        )

    def client(self, run: Run) -> Client:
        """Returns the listed client that this change restarts."""
        return client_named(run.cluster, self.host, self.services)

    def has_restarted(self, client: Client) -> bool:
        """Returns whether services of this client are among those that this change starts again."""
        return bool(self.host and self.running) and client.is_among({str(self.host): self.running})

    def after_kill(self, run: Run) -> None:
        self._start(run)

    def require_listed(self, run: Run) -> None:
        self.client(run)

    def undo(self, run: Run) -> None:
        revert_edits(self.client(run).host, self)
        self.restart(run)

    def outage(self, run: Run) -> str:
        return f"The client on {self.host} is restarted on its old config." if self.running else ""

    def restart(self, run: Run) -> None:
        """Stops the client, starts the services that ran before, and waits until it is ready."""
        if self.running:
            stop_client(run, self.client(run))
            self._start(run)

    def _start(self, run: Run) -> None:
        """A client that was unhealthy before blocks no repair of etcd. The closing reports it."""
        try:
            start_client(run, self.client(run), self.running, self.passed, unhealthy=self.was_unwell)
        except (Stopped, Transient):
            raise
        except LiftError as error:
            if not self.was_unwell or self.passed:
                raise
            run.cluster.observer.say(f"As before its restart, {error.headline}")


def restart_client(run: Run, client: Client, kind: type[RestartsClient], edits: Sequence[FileEdit]) -> None:
    """Applies the edits and restarts the client, as one journalled change. A stopped client stays stopped.

    If it does not become ready, it gets its old config back and is restarted on that.
    """
    with run.change(kind.of(run, client, edits)) as change, run.uninterrupted():
        for edit in edits:
            apply_edit(edit, change)
        back = f"{client.name} runs on its old config again"
        with run.undoing_on_failure(change, lambda _: change.undo(run), back):
            change.restart(run)


def stop_client(run: Run, client: Client) -> None:
    """Lets the application prepare, as Patroni does by a pause, and stops the client's services."""
    downtime = Downtime(run, {}, [client])
    if downtime.can_pause and has_quorum(run.members):
        downtime.pause()
    downtime.stop()


def start_client(
    run: Run, client: Client, services: Sequence[str], passed: Sequence[str] = (), *, unhealthy: bool = False
) -> None:
    """Starts these services, ends the application's pause, and waits until the checks that `passed` do again.

    A client that was `unhealthy` before must pass each check that etcdlift is allowed to make.
    """
    if not services:
        return
    downtime = Downtime(run, {client.name: services}, [client], passed={client.name: passed})
    downtime.start()  # all of them first, so that none waits while another is watched
    start_services((service for service in client.services if service.name in services), watch=True)
    downtime.wait_until_ready()
    if unhealthy:
        readiness.wait_until_repaired(run.cluster, client)


def client_named(cluster: Cluster, name: str | None, services: Sequence[str] = ()) -> Client:
    """Returns the host's client with these services. Without any, its API server comes first."""
    on_host = [client for client in cluster.clients if client.name == name]
    on_host.sort(key=lambda client: client.application.profile not in ("openshift", "kubernetes"))
    for client in on_host:
        if not services or client.is_among({client.name: services}):
            return client
    advice = "list it again until this run is finished or undone"
    raise Refused(f"the cluster file has no master or client {name!r}", advice=advice)
