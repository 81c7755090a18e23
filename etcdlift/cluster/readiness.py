"""Asks each listed application whether it is ready: before a run, after a start, and in a health pass.

A profile's check is waited for only if it passed before, since a site may have closed or moved its endpoint.
"""

import ssl
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from etcdlift.base import LiftError, Stopped, Transient, attempt_each, each
from etcdlift.cluster.addresses import Probe, TlsPaths
from etcdlift.cluster.check_details import Answer
from etcdlift.cluster.client import Client
from etcdlift.cluster.clients import Services, has_service_in, log_of
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.findings import Findings
from etcdlift.hosts import web
from etcdlift.spec.base import format_duration
from etcdlift.spec.formats.client_log import masked

CHECK = "readiness"
UNREADY = "unready"
Passed = Mapping[str, Sequence[str]]  # the names of checks, by host

_COMMAND_LIMIT = 30
_POLL = 0.2
_LOOK = 3  # seconds between two looks at whether the services still run
_PATIENCE = 10  # seconds after which the operator is told what is waited for
_TURNED_AWAY = (401, 403, 404)
IF_CHECK_IS_WRONG = f"if it works and the check is wrong, set `ready`, or add {CHECK} to `waive`"


class Problem(NamedTuple):
    """Why a check does not pass."""

    # "unready": the application says so. "silent": nothing answers. "closed": we are not allowed to ask.
    kind: Literal["unready", "silent", "closed"]
    why: str


@dataclass(frozen=True)
class Check:
    name: str
    ask: Callable[[], Problem | None]
    given: bool = False  # by the cluster file

    def problem(self) -> Problem | None:
        """Returns why the application is not seen to be ready, or None if it is ready."""
        try:
            return self.ask()
        except Stopped:
            raise
        except web.NoForwarding as error:
            return Problem("silent" if self.given else "closed", error.what)
        except LiftError as error:
            return Problem("silent", error.what)


def checks_of(client: Client) -> list[Check]:
    """Returns the checks that the cluster file gives, or else the profile's."""
    ready = client.spec.ready
    service = client.services[0].name if client.services else ""
    own = TlsPaths(ready.ca, ready.cert, ready.key)

    def request(probe: Probe, given: bool = False) -> Check:
        probe = probe if own == TlsPaths() else replace(probe, tls=own)
        context = cache(partial(_context, client, probe))
        name = f"{service} {urlsplit(probe.url).path or '/'}"
        return Check(name, lambda: _request(client, probe, context(), given), given)

    checks = [request(Probe(ready.url), given=True)] if ready.url else []
    if ready.command:
        checks.append(Check(f"{service} ready.command", partial(_run, client, ready.command), given=True))
    if not checks and client.profile.probes and (config := client.config()):
        checks = list(map(request, client.profile.probes(config)))
    return checks


def _request(client: Client, probe: Probe, context: ssl.SSLContext | None, given: bool) -> Problem | None:
    reply = web.request(client.host, probe.url, context)
    if reply.status in _TURNED_AWAY and probe.without_login:
        with suppress(Transient):
            reply = web.request(client.host, probe.without_login, None)
    if not (why := probe.objection(reply)):
        return None
    return Problem("closed" if reply.status in _TURNED_AWAY and not given else "unready", why)


def _context(client: Client, probe: Probe) -> ssl.SSLContext | None:
    """Verifies the server only where a CA is named. The request starts on its host, and holds no secret."""
    if not probe.url.startswith("https"):
        return None
    context = client.tls(probe.tls).context()
    if not probe.tls.ca:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _run(client: Client, command: str) -> Problem | None:
    result = client.host.run(command, "run its `ready` command", check=False, timeout=_COMMAND_LIMIT)
    if result.ok:
        return None
    config = client.config() if client.profile.to_v3 else None
    said = masked(result.stderr or result.text, config.text if config else "").rpartition("\n")[2]
    return Problem("unready", f"it exits with status {result.status}" + (f": {said}" if said else ""))


def _ask(client: Client) -> list[Answer]:
    """Runs each check that has not passed yet, and notes on the client those that do."""
    try:
        checks = checks_of(client)
    except LiftError as error:
        return [Answer(client.name, None, error.what, waited_for=False)]
    answers = []
    for check in checks:
        problem = None if check.name in client.passed_checks else check.problem()
        if problem:
            answers.append(
                Answer(client.name, check.name, problem.why, check.given, problem.kind == "unready")
            )
        else:
            client.passed_checks.add(check.name)
            answers.append(Answer(client.name, check.name, None, waited_for=True))
    why = "its config names no address to ask" if client.profile.probes else "its profile has no check"
    return answers or [Answer(client.name, None, why, waited_for=False)]


def check_readiness(clients: Sequence[Client], findings: Findings, waived: Collection[str]) -> None:
    """Says, for the plan, which checks will be waited for. Fails if a client says that it is not ready."""
    if not clients:
        return
    if CHECK in waived:
        answers = [Answer(client.name, None, f"{CHECK} is waived", waited_for=False) for client in clients]
    else:
        answers = [answer for own in findings.attempt_each(CHECK, _ask, clients).values() for answer in own]
    findings.details.readiness = answers
    for answer in answers:
        if answer.says_unready and not answer.waited_for:
            what = f"it is not ready, so no harm to it could be seen ({answer.check}: {answer.problem})"
            findings.fail(UNREADY, what, answer.host, advice="mend it, or stop it", waivable=True)
        elif answer.check and answer.problem:
            then = (
                "yet the cut-over will wait for it" if answer.waited_for else "so it will not be waited for"
            )
            what = f"the check {answer.check} fails already, {then}: {answer.problem}"
            findings.warn(CHECK, what, answer.host, "see `ready` in the cluster file")


def passing(cluster: Cluster, clients: Sequence[Client]) -> Passed:
    """Returns the checks that pass now or did in the preflight, to be journalled before the clients stop."""
    if CHECK not in cluster.spec.waive:
        each(_ask, clients)
    passed: dict[str, list[str]] = {}
    for client in clients:
        for name in sorted(client.passed_checks):
            passed.setdefault(client.name, []).append(name)
    return passed


def problem_now(client: Client) -> Problem | None:
    """Asks the client once, and returns its gravest problem. A check that is closed to us does not count."""
    found = []
    for check in checks_of(client):
        problem = check.problem()
        if not problem:
            client.passed_checks.add(check.name)
        elif problem.kind != "closed":
            kind = "unready" if check.given else problem.kind
            found.append(Problem(kind, f"{check.name}: {problem.why}"))
    return min(found, key=lambda problem: problem.kind != "unready", default=None)


def wait_until_repaired(cluster: Cluster, client: Client) -> None:
    """Waits for a client that may not have been ready before: until each check that is open to us passes."""

    def first_problem() -> str | None:
        problem = problem_now(client)
        return problem.why if problem else None

    if CHECK not in cluster.spec.waive:
        _wait(cluster, client, first_problem)


def wait_for_clients(
    cluster: Cluster, clients: Sequence[Client], passed: Passed, *, given_for: Services | None = None
) -> list[str]:
    """Waits until each check that has `passed` does so again. Returns the clients that had none to ask.

    For the services `given_for`, the cluster file's checks are waited for even if they have never passed.
    Raises, with the client's log, once its time is up or one of its services has ended.
    """

    def wait(client: Client) -> bool:
        names = client.passed_checks.union(passed.get(client.name, ()))
        ready = client.spec.ready
        given = bool(ready.url or ready.command) and has_service_in(client, given_for or {})
        if CHECK in cluster.spec.waive or not (names or given):
            return False
        checks = [check for check in checks_of(client) if given or check.name in names]
        _wait(cluster, client, partial(_first_problem, checks))
        return bool(checks)

    return [client.name for client, asked in zip(clients, each(wait, clients), strict=True) if not asked]


def _first_problem(checks: Sequence[Check]) -> str | None:
    return next((f"{check.name}: {problem.why}" for check in checks if (problem := check.problem())), None)


def _wait(cluster: Cluster, client: Client, first_problem: Callable[[], str | None]) -> None:
    began = time.monotonic()
    limit = client.spec.ready.timeout
    told = None
    next_look = max([_LOOK, *(service.start_delay for service in client.services)])
    while problem := first_problem():
        waited = time.monotonic() - began
        if waited >= limit:
            raise _not_ready(client, f"it is not ready after {format_duration(limit)}", problem)
        if waited >= next_look:
            next_look = waited + _LOOK
            if not any(service.runs_or_restarts() for service in client.services):
                raise _not_ready(client, "it has ended without becoming ready", problem)
        if waited >= _PATIENCE and problem != told:
            cluster.observer.say(f"Waiting for {client.name} to be ready ({problem}).")
            told = problem
        time.sleep(_POLL)


def _not_ready(client: Client, what: str, problem: str) -> LiftError:
    advice = f"fix the client; {IF_CHECK_IS_WRONG}"
    return LiftError(f"{what} ({problem}){log_of(client)}", host=client.name, advice=advice)


def logs_of_unready(clients: Sequence[Client]) -> str:
    """Returns the end of the log of each client that does not say now that it is ready."""

    def log(client: Client) -> str:
        checks = checks_of(client)
        return "" if checks and not _first_problem(checks) else log_of(client)

    return "".join(text for text in attempt_each(log, clients) if isinstance(text, str))
