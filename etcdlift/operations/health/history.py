"""What one pass saw of a target, and what is remembered of it for the next.

Histories are kept on the control machine, and on each etcd host that answers. A plain pass holds no lock,
so copies are merged, and never just replaced.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from etcdlift.base import LiftError, attempt_each
from etcdlift.cluster import Cluster
from etcdlift.hosts import Host

Ready = Literal["True", "False", "Unknown"]
Group = Literal["member", "master", "node"]
_NAME = "health.json"


@dataclass(frozen=True)
class Observation:
    """What one pass saw of a target."""

    group: Group
    name: str
    ready: Ready
    reason: str = ""
    running: bool = False
    answers: bool = False
    pid: int | None = None

    @property
    def is_ready(self) -> bool:
        return self.ready == "True"

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"


class History(BaseModel):
    """What earlier passes saw of a target. Times are seconds since the epoch."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    ready: Ready
    since: float
    seen: float
    came_up: bool = False  # the process `pid` has answered
    pid: int | None = None
    starting_since: float | None = None  # not reset by a crash, or a crash loop would be starting for ever
    last_ready: float = 0
    attempts: tuple[float, ...] = ()  # remediations since it was last Ready

    def attempted(self, now: float) -> "History":
        changes = {"attempts": (*self.attempts, now), "came_up": False, "starting_since": now, "seen": now}
        return self.model_copy(update=changes)


def advance(old: History | None, observation: Observation, now: float) -> History:
    """Returns a target's history with this observation added."""
    old = old or History(ready=observation.ready, since=now, seen=now)
    # A time in the future was written by a machine with a faster clock.
    since = min(old.since, now) if old.ready == observation.ready else now
    if observation.ready == "Unknown":
        return old.model_copy(update={"ready": "Unknown", "since": since, "seen": now})
    came_up = observation.answers or (old.came_up and observation.running and observation.pid == old.pid)
    starting_since = None if came_up else old.starting_since
    if observation.running and not came_up:
        starting_since = now if starting_since is None else min(starting_since, now)
    return History(
        ready=observation.ready,
        since=since,
        seen=now,
        came_up=came_up,
        pid=observation.pid,
        starting_since=starting_since,
        last_ready=now if observation.is_ready else old.last_ready,
        attempts=() if observation.is_ready else old.attempts,
    )


def merge(*copies: dict[str, History]) -> dict[str, History]:
    """Returns each target's latest history, with the attempts of all copies, since passes may overlap."""
    merged = {}
    for key in {key for copy in copies for key in copy}:
        views = [copy[key] for copy in copies if key in copy]
        last_ready = max(view.last_ready for view in views)
        attempts = tuple(sorted({at for view in views for at in view.attempts if at > last_ready}))
        latest = max(views, key=lambda view: view.seen)
        merged[key] = latest.model_copy(update={"last_ready": last_ready, "attempts": attempts})
    return merged


class _Document(BaseModel):
    format: Literal[1] = 1
    targets: dict[str, History]


class HistoryStore:
    def __init__(self, cluster: Cluster, hosts: list[Host]) -> None:
        self._hosts = hosts
        self._local = cluster.spec.local_dir / _NAME
        self._is_read_only = cluster.is_read_only

    def load(self) -> dict[str, History]:
        """Returns all readable copies, merged. With none, timeouts start again, which delays remediation."""
        contents = [found for found in attempt_each(_read, self._hosts) if isinstance(found, bytes)]
        with suppress(OSError):
            contents.append(self._local.read_bytes())
        copies = []
        for content in contents:
            with suppress(ValidationError):
                copies.append(_Document.model_validate_json(content).targets)
        return merge(*copies)

    def save(self, histories: dict[str, History]) -> list[str]:
        """Returns what went wrong. Targets that are no longer listed are forgotten."""
        if self._is_read_only:
            return []
        merged = merge(histories, self.load())
        content = _Document(targets={key: merged[key] for key in histories}).model_dump_json().encode()
        results = attempt_each(lambda host: _write(host, content), self._hosts)
        problems = [result.headline for result in results if isinstance(result, LiftError)]
        try:
            write_local(self._local, content)
        except OSError as error:
            problems.append(f"could not write {self._local}: {error.strerror}")
        return problems


def write_local(path: Path, content: bytes) -> None:
    """Replaces the file in one step, also while another pass does the same."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    new = path.with_suffix(f".{secrets.token_hex(4)}")
    new.write_bytes(content)
    new.replace(path)


def _read(host: Host) -> bytes:
    script = f"head -c {16 << 20} -- {quote(f'{host.spec.state_dir}/{_NAME}')}"
    return host.run(script, "read the health history", check=False, timeout=30).stdout


def _write(host: Host, content: bytes) -> None:
    folder = quote(host.spec.state_dir)
    script = f"""set -e; mkdir -p -m 700 {folder}; cd {folder}
new=$(mktemp health.XXXXXX); trap 'rm -f $new' EXIT
cat > $new; test $(wc -c < $new) = {len(content)}; mv $new {_NAME}"""
    host.run(script, "write the health history", stdin=content, timeout=30)
