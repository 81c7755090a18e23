"""Finds what clients have written to v2 since a wave's cut-over, outside left or skipped prefixes."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from etcdlift.base import to_bytes, to_text
from etcdlift.cluster import Cluster, Member, pick, serves_v2
from etcdlift.cluster.state.journal import Migration
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd.v3 import Status
from etcdlift.etcd.wal import LogGap, key_requests
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import Policies, policies_after
from etcdlift.operations.keyspace.unserved import stored_keys
from etcdlift.spec.migration import FENCE, FENCES

ADVICE = (
    "stop that client or move it to v3, and repeat in v3 the writes that are wanted; then, with v2 on, "
    "delete each new key from v2, and settle each changed or deleted one with "
    f"`ETCDCTL_API=2 etcdctl set KEY '{FENCE}'`"
)
_MOST = 1000  # paths that are read one by one


@dataclass(frozen=True)
class Reading:
    """The v2 writes since the cut-over, up to one point in a cluster's history."""

    cut_over_at: float | None
    cluster_id: str
    raft_index: int
    v2_index: int
    paths: list[str] = field(default_factory=list)


def stray_writes(cluster: Cluster, migration: Migration) -> list[str]:
    """Returns the paths, at most a thousand or so. If v2 is off by now, they come from a member's files."""
    member = pick(cluster.members, leader=False)
    if serves_v2(member):
        return read_stray_writes(cluster, member, migration).paths
    policies = policies_after(cluster, migration)
    paths: Iterable[bytes] = ()
    if migration.v2_removed:
        paths = stored_keys(member, policies)
    elif member.api.v3.status().cluster_id == migration.cluster_id:
        with suppress(LogGap):  # etcd has purged the log of the time when v2 was on
            paths = stored_keys(member, policies, migration.raft_index)
    return sorted(map(to_text, paths))


def read_stray_writes(
    cluster: Cluster, member: Member, migration: Migration, last: Reading | None = None
) -> Reading:
    """Reads nothing if v2 is as it was at `last`, else the log since, and only failing that all of v2."""
    if last is None or last.cut_over_at != migration.cut_over_at:
        last = Reading(migration.cut_over_at, migration.cluster_id, migration.raft_index, migration.v2_index)
    v2_index = member.api.v2.index()
    status = member.api.v3.settled_status()
    now = Reading(migration.cut_over_at, status.cluster_id, status.raft_index, v2_index)
    same_history = last.cluster_id == status.cluster_id and last.raft_index <= status.raft_index
    if same_history and v2_index == last.v2_index:
        return replace(now, paths=last.paths)
    policies = policies_after(cluster, migration)
    written = _written_since(member, last, status, policies) if same_history else None
    found: Iterable[str]
    if written is None:
        mirror = Mirror(ChangeRecord(cluster.members), policies, cluster.tick)
        mirror.catch_up()
        newer = (row.path for row in mirror.rows() if row.modified > migration.v2_index)
        found = chain(newer, mirror.paths("unfit"))
    else:
        found = (key for path in written for key in _stray_writes_at(member, path, migration, policies))
    return replace(now, paths=sorted(set(islice(found, _MOST + 1))))


def settled(member: Member, paths: Iterable[str]) -> set[str]:
    """Returns those of the paths for which v2 has a fence, at or above them, as `ADVICE` asks."""
    chains = {path: {path, *ancestors(path)} - {"/"} for path in paths}
    fences = set()
    for path in {path for chain_of_paths in chains.values() for path in chain_of_paths}:
        if (node := member.api.v2.get(path)) and node.value == FENCE:
            fences.add(path)
    return {path for path, own in chains.items() if own & fences}


def _moves(policies: Policies, path: str) -> bool:
    return policies.policy(path).policy not in ("leave", "skip")


def _written_since(member: Member, last: Reading, status: Status, policies: Policies) -> set[str] | None:
    """Returns the paths to look at, or None if the log has a gap or they are too many."""
    paths = set(last.paths)
    log = open_log(member, last.raft_index)
    try:
        for request in key_requests(log.entries_through(status.raft_index, status.term)):
            if request.writes and _moves(policies, to_text(request.path)):
                paths.add(to_text(request.path))
            if len(paths) > _MOST:
                return None
    except LogGap:
        return None
    return paths if len(paths) <= _MOST else None


def _stray_writes_at(member: Member, path: str, migration: Migration, policies: Policies) -> Iterable[str]:
    """Yields the writes at or under `path` that v2 confirms, since the log also has failed requests."""
    name = to_bytes(path)
    v3 = member.api.v3
    exists = False
    for node in member.api.v2.walk(name):
        exists = True
        newer = node.modified > migration.v2_index
        if newer and node.value not in (None, *FENCES) and _moves(policies, node.path):
            yield node.path
    if exists or migration.v2_removed:
        return
    copied_to = migration.seal.revision if migration.seal else math.inf
    in_v3 = chain(v3.get_each([name], 0), v3.scan(name + b"/", name + b"0", 0, keys_only=True))
    was_copied = any(kv is not None and kv.create_revision <= copied_to for kv in in_v3)
    if was_copied and not settled(member, [path]):
        yield path  # it was deleted from v2, and v3 still has its copy
