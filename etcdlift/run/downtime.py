"""The one place that stops and starts the services of clients and nodes. For etcd itself, see `members`."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Refused, Stopped, Transient, Unreachable, attempt_each, each, keep_trying
from etcdlift.cluster import Client, Cluster, Findings, has_quorum
from etcdlift.cluster.clients import Services, by_hand_advice, has_service_in, running_services
from etcdlift.cluster.readiness import Passed, logs_of_unready, wait_for_clients
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.run import served
from etcdlift.run.run import Run
from etcdlift.spec.formats.client_log import masked

_STAY = 1  # a node that rejects its config ends sooner than this
_PAUSE = "pause"  # the check by which a stop with no pause is waived


def stop_services(services: Sequence[Runtime]) -> None:
    """Stops one host's services, in the reverse of the order in which they start."""
    for service in reversed(services):
        service.stop()


def start_services(services: Iterable[Runtime], *, watch: bool = False) -> None:
    """Starts one host's services in order. With `watch`, raises if one ends soon after its start."""
    for service in services:
        service.start()
        if watch:
            _require_stays_up(service)


def _require_stays_up(service: Runtime) -> None:
    def running() -> None:
        if not service.is_running():
            raise Transient("not running")

    try:
        keep_trying(running, service.start_delay)
        time.sleep(_STAY)
        running()
    except Transient as error:
        if error.host:  # SSH failed, which says nothing of the service
            raise
        what = f"{service.name} did not stay up:\n{masked(service.log_tail())}"
        raise LiftError(what, host=service.host.name) from None


def check_stop(cluster: Cluster, clients: Sequence[Client], findings: Findings) -> None:
    """Asks the profile of each of these clients that runs whether its application can stop without harm."""
    for application in cluster.applications:
        check = application.profile.check_stop
        stopping = [client for client in application.clients if client in clients]
        if check and any(running_services(stopping).values()):
            check(application, findings)


def check_stop_for_repair(cluster: Cluster, clients: Sequence[Client], findings: Findings) -> None:
    """Does the same for the plan of a restore or a rollback, where etcd or the application may be broken."""
    can_check = any(application.profile.check_stop for application in cluster.applications_of(clients))
    if can_check and _PAUSE not in cluster.spec.waive and has_quorum(cluster.members):
        with suppress(Refused):  # the pause meets the same fault, and says how to go on
            check_stop(cluster, clients, findings)


class Downtime:
    """Stops the clients' services, and afterwards starts those in `services`. Each method may be repeated."""

    def __init__(
        self,
        run: Run,
        services: Services,
        clients: Sequence[Client] | None = None,
        *,
        passed: Passed | None = None,
    ) -> None:
        """`clients` is by default all that are listed. The checks that `passed` before must pass again."""
        self.services = services
        self.clients = run.clients if clients is None else clients
        self.switching = self.clients  # those that `api_changed` is true of
        self.applications = run.cluster.applications_of(self.clients)
        self._passed = passed or {}
        self._started: list[Client] = []
        self._all_started = False
        self._run = run
        self._cluster = run.cluster

    @property
    def can_pause(self) -> bool:
        return any(application.profile.before_stop for application in self.applications)

    def pause(self, *, stopping: bool = True) -> None:
        """Lets each application prepare for its stop, or raises Refused if the stop would harm it.

        This needs etcd and the application to work. Without `stopping`, only etcd is about to stop.
        """
        findings = Findings(self._cluster.spec.waive)
        check_stop(self._cluster, self.clients if stopping else (), findings)
        findings.require_none()
        each(lambda a: a.profile.before_stop and a.profile.before_stop(a), self.applications)

    def pause_for_repair(self, *, stopping: bool = True) -> bool:
        """Pauses where etcd has quorum, and returns whether it did.

        What is to be repaired may make the pause fail. That raises Refused, unless `pause` is waived.
        """
        if not (self.can_pause and any(self.services.values()) and has_quorum(self._cluster.members)):
            return False
        try:
            self.pause(stopping=stopping)
        except (Stopped, Unreachable):
            raise
        except LiftError as error:
            if _PAUSE not in self._cluster.spec.waive:
                with suppress(LiftError):
                    self.end_pause()
                raise Refused(
                    f"the clients could not be paused, and may go down without that: {error.what}",
                    host=error.host,
                    advice=f"mend that; or to accept that, add {_PAUSE} to `waive`",
                ) from None
            self._cluster.observer.say(f"The clients are not paused, which is waived: {error.headline}")
            return False
        return True

    def end_pause(self) -> None:
        """Raises if an application is not back as it was. It may then stay paused."""
        each(lambda a: a.profile.after_start and a.profile.after_start(a), self.applications)

    def stop(self) -> None:
        """Stops the clients, and notes the numbers that their watchers may hold."""
        if any(self.services.values()):
            self._run.clients_down.start()
        each(lambda client: stop_services(client.services), self.clients)
        served.note_before_going_back(self._run)

    def start(self, *, api_changed: bool = False, first: Callable[[Client], None] = lambda _: None) -> bool:
        """Starts the services, and returns whether that was all of them.

        With `api_changed`, a client that etcdlift cannot move to the other API stays stopped.
        `first` runs on each host by itself, so that one that is out of reach keeps no other waiting.
        """
        run = self._run
        by_hand = [client for client in self.switching if api_changed and client.moved_by_hand]
        held = [c for c in by_hand if self.services.get(c.name) and c.is_among(self.services)]

        def start_one(client: Client) -> None:
            first(client)
            wanted = () if client in held else self.services.get(client.name, ())
            start_services(service for service in client.services if service.name in wanted)

        served.catch_up(run)
        run.expected_services |= self.services
        # A client must start even if etcd or another host is out of reach. `after_start` sees any harm.
        attempt_each(lambda a: a.profile.before_start and a.profile.before_start(a), self.applications)
        each(start_one, self.clients)
        self._started = [c for c in self.clients if c not in held and has_service_in(c, self.services)]
        for client in held:
            self._cluster.observer.say(
                f"The services on {client.name} stay stopped: {by_hand_advice(run.cluster, client)}."
            )
        self._all_started = not held
        return self._all_started

    def wait_until_ready(self, *, all_given: bool = False) -> list[str]:
        """Ends the pause, and waits until the started clients are ready. Returns those that cannot be asked.

        With `all_given`, a check from the cluster file counts even if it did not pass before.
        """
        try:
            self.end_pause()
        except LiftError as error:
            if not isinstance(error, Stopped | Transient):
                error.what += logs_of_unready(self._started)
            raise
        return self._wait(given_for=self.services if all_given else None)

    def _wait(self, given_for: Services | None = None) -> list[str]:
        unasked = wait_for_clients(self._cluster, self._started, self._passed, given_for=given_for)
        if self._all_started:
            self._run.clients_down.stop()
        return unasked

    def end(self, *, api_changed: bool = False) -> None:
        """Starts the clients, and waits until they are ready."""
        self.start(api_changed=api_changed)
        self.wait_until_ready()

    def end_on_other_data(self, *, paused: bool, api_changed: bool = False) -> None:
        """Ends the downtime after the members' data was replaced, which may have taken the pause with it."""
        each(lambda a: a.profile.after_restore and a.profile.after_restore(a, paused), self.applications)
        self.start(api_changed=api_changed)
        if paused:
            self.wait_until_ready()
        else:  # the application may be what the operator is trying to repair, so only what passed counts
            self._wait()
