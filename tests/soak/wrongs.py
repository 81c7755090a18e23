"""What a change has left wrong at a site, and the looks that all changes share."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.soak.wire import NoAnswer


@dataclass(frozen=True)
class Wrong:
    repair: Callable[[], str]  # returns what was done by hand, or "" if nothing was left to do
    cue: str = ""  # a pattern for the advice that asks for this repair
    splits: Callable[[], bool] = lambda: False  # whether the members, or they and the file, still disagree


def put_right(operator, wrong):
    """Returns whether there was something to do."""
    operator.unrepaired.remove(wrong)
    done = wrong.repair()
    if done:
        operator.story.append(f"the operator {done}")
    return bool(done)


def members(operator):
    urls = operator.judge.members()
    return [host for host in operator.lab.all_hosts if host.client_url in urls]


def answering_members(operator):
    return [host for host in members(operator) if operator.world.wire.release(host.client_url)]


def status_of(operator, host):
    """Returns what the host's etcd says of itself, or None."""
    try:
        return operator.world.wire.call(host.client_url, "Status")
    except NoAnswer:
        return None
