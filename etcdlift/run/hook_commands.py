"""Runs one hook's command, and describes the hooks. Neither arguments nor output are ever shown or kept."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from etcdlift.base import LiftError, Stopped
from etcdlift.cluster import Cluster
from etcdlift.hosts import hook_process
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.spec.base import format_duration
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.hooks import Hook

_MOMENTS = {
    "before_outage": "Before an outage of the clients",
    "after_outage": "After an outage",
    "before_restart": "Before a member stops",
    "after_restart": "After a member's restart",
}
_STATUSES = {126: ": its program cannot be run", 127: ": its program was not found"}


def run_command(
    cluster: Cluster, name: str, hook: Hook, facts: Mapping[str, str], tick: Callable[[], None]
) -> str:
    """Returns how the command has failed, or "". Raises only the Stopped of `tick`."""
    what = f"the hook {name} ({hook.label}, {_place(hook)})"
    cluster.observer.say(f"Running {what}.")
    line = hook_process.as_input(hook.command, facts)
    folder = cluster.spec.hooks.folder
    try:
        if hook.host:
            host = cluster.host(cluster.spec.listed_hosts[hook.host])
            status = hook_process.run_on(host, line, hook.timeout, tick)
        else:
            without_secrets = {k: v for k, v in os.environ.items() if not k.startswith("ETCDLIFT_")}
            status = hook_process.run_here(line, hook.timeout, tick, folder, without_secrets)
    except Stopped:
        raise
    except LiftError as error:
        return f"{what} failed: {error.what}"
    except OSError as error:
        return f"{what} could not be started in {folder or 'this folder'}: {error.strerror}"
    if status is None:
        return f"{what} did not end within {format_duration(hook.timeout)}, and was killed"
    return f"{what} ended with exit status {status}{_STATUSES.get(status, '')}" if status else ""


def hooks_in_words(spec: ClusterSpec) -> list[str]:
    """Returns a line for each command."""
    return [
        f"{_MOMENTS[name]}: {hook.label}, {_place(hook)}, for up to {format_duration(hook.timeout)}"
        for name, hook in spec.hooks.listed
    ]


def hook_parts(spec: ClusterSpec) -> list[Part]:
    """Returns what a plan shows of the hooks."""
    return [Lines("Hooks", lines, "lead")] if (lines := hooks_in_words(spec)) else []


def with_hooks(plan: Outcome, spec: ClusterSpec) -> Outcome:
    """Returns the plan, with the hooks if there are any."""
    parts = hook_parts(spec)
    return replace(plan, parts=[*plan.parts, *parts]) if parts else plan


def _place(hook: Hook) -> str:
    return f"on {hook.host or 'the control machine'}"
