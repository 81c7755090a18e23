"""Fences for an online move, on which an API server with an old config fails loudly.

Each is one more v2 key in a directory that the server lists, with a value that it cannot decode.
Nothing is deleted, so v2 is as it was once they are gone.
"""

from pydantic import Field

from etcdlift.base import each, to_bytes
from etcdlift.cluster import pick, serves_v2
from etcdlift.cluster.state.journal import MOST_PATHS, RunRecord
from etcdlift.names import REPLACEMENT
from etcdlift.operations.keyspace.policy import first_layout, read_policies
from etcdlift.run.run import Change, Run
from etcdlift.spec.migration import FENCE_OBJECT

_NAME = "etcdlift-fence"


class Fence(Change):
    """The cut-over's undo takes it back, so that a rollback that is refused half-way leaves the fences."""

    KIND = "fence"
    WORDS = "the fences in v2"

    paths: list[str] = Field(default_factory=list)


def plan(run: Run) -> Fence | None:
    """Returns the fences that the latest wave still needs."""
    wave = run.journal.migration
    if begun := run.record.find(Fence):
        return begun if begun.state == "started" else None
    applications = [a for a in run.cluster.applications if a.profile.keeps_resource_versions]
    if not (applications and wave and wave.strategy == "online"):
        return None
    if not serves_v2(leader := pick(run.members, leader=True)):
        return None
    prefixes = [entry.prefix for entry in first_layout(applications).prefixes if entry.policy == "copy"]
    # Each kind of object has a directory straight under the prefix, but for services and endpoints.
    parents = (parent for prefix in prefixes for parent in (prefix, f"{prefix.rstrip('/')}/services"))
    nodes = (node for parent in parents for node in leader.api.v2.walk(to_bytes(parent), recursive=False))
    directories = {node.path for node in nodes if node.value is None and REPLACEMENT not in node.path}
    policies = read_policies(run.cluster).within(wave.scope)
    moved = (d for d in directories if policies.policy(d).policy == "copy" and not policies.holds_left(d))
    paths = sorted(f"{directory}/{_NAME}" for directory in moved if directory not in prefixes)
    return Fence(paths=paths[:MOST_PATHS]) if paths else None


def put_up(run: Run, fence: Fence) -> None:
    v2 = pick(run.members, leader=True).api.v2
    with run.change(fence):
        each(lambda path: v2.put(path, value=FENCE_OBJECT), fence.paths)


def take_down(run: Run, record: RunRecord) -> None:
    if paths := paths_in(record):
        v2 = pick(run.members, leader=True).api.v2
        each(lambda path: v2.delete(path, prevValue=FENCE_OBJECT), paths)


def paths_in(record: RunRecord) -> set[str]:
    """Returns the v2 paths of the fences that this run has put up."""
    return {path for fence in record.all_of(Fence) for path in fence.paths}
