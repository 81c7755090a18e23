"""Whether the v2 data fits into v3, and whether it would land on anyone else's keys."""

from dataclasses import dataclass, field
from pathlib import Path

from etcdlift.base import Refused, counted, printable, some, to_text
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.transform import Unfit
from etcdlift.etcd.limits import roomy_quota
from etcdlift.etcd.v3 import FIRST, PAST, V3
from etcdlift.hosts import Host
from etcdlift.names import ancestors
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.keyspace.copier import CONFLICT_ADVICE
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.reconcile import read_pairs
from etcdlift.operations.migration.source import Source
from etcdlift.run import stage_data
from etcdlift.run.disk_room import NoRoom, needs_by_file_system, require_room
from etcdlift.spec.migration import Strategy

_REQUEST_OVERHEAD = 400
_UNFIT_ADVICE = "give them the policy `copy` or `skip`, or correct them or the transform"
_COMPACTION_NOTE = b"compact_rev_key"
_LISTED = 100  # names, for a message
_BEYOND_CHANCE = 20  # keys whose revision is their v2 index
_LOG_FILES = 130 << 20  # etcd preallocates two of 64 MB


@dataclass
class Overlap:
    """What v3 holds already."""

    conflicts: list[bytes] = field(default_factory=list)
    copied: int = 0  # keys from an earlier attempt
    has_neighbours: bool = False  # others' keys lie under the directories that would move
    only_in_v3: list[bytes] = field(default_factory=list)  # the first of those that v2 lacks
    only_in_v3_count: int = 0
    missing: list[str] = field(default_factory=list)  # the first of v2's permanent keys that v3 lacks
    missing_count: int = 0
    hidden_missing: list[str] = field(default_factory=list)  # those of them that v2 listings do not show
    by_migrate: bool = False  # keys have their v2 index as revision, as `etcdctl migrate` leaves them
    all_present: bool = False  # v3 has every permanent key of v2, apart from hidden ones
    v2_newer: bool = False  # v2 has been written since another tool's copy


def overlap(source: Source) -> Overlap:
    """Compares the live v3 store with the mirror, which must be up to date."""
    v3 = source.api.v3
    found = Overlap()
    if not v3.count(FIRST, PAST):
        return found
    ledger = Ledger(source.migration)
    revision = v3.revision()
    ledger.read_markers(v3)
    shared = alike = 0
    for row, kv in read_pairs(source.mirror, v3):
        if kv is None:
            assert row
            hidden = "/_" in row.path
            found.v2_newer |= row.modified > revision and not hidden
            if not (row.expires or row.rule_ttl):
                found.missing_count += 1
                if len(found.missing) < _LISTED:
                    found.missing.append(row.path)
                if hidden:
                    found.hidden_missing.append(row.path)
        elif ledger.owns(kv.mod_revision):
            found.copied += 1
        else:
            near = not source.mirror.roots.isdisjoint(ancestors(to_text(kv.key)))
            found.has_neighbours |= near
            if row:
                shared += 1
                if kv.create_revision == row.created:
                    alike += 1
                found.v2_newer |= row.modified > kv.mod_revision
                if kv.value != row.value or kv.lease or row.expires or row.rule_ttl:
                    found.conflicts.append(kv.key)
            elif near:
                found.only_in_v3_count += 1
                if len(found.only_in_v3) < _LISTED:
                    found.only_in_v3.append(kv.key)
    absent = found.missing_count - len(found.hidden_missing)
    # A client that starts on an empty v3 makes some keys again, and a few may get their v2 index by chance.
    found.by_migrate = alike * 2 > shared and (alike > absent or alike >= _BEYOND_CHANCE)
    found.all_present = shared > 0 and not absent
    return found


def check_keys(source: Source, findings: Findings, found: Overlap) -> None:
    """Checks that each key can be written to v3, and would overwrite nobody's."""
    findings.checked += ["v3-conflicts", "value-size", "transform"]
    if found.conflicts:
        what = f"these v3 keys would be overwritten: {some(found.conflicts)}"
        findings.fail("v3-conflicts", what, advice=CONFLICT_ADVICE)
    elif found.by_migrate and not source.migration.revisions:
        what = (
            "`etcdctl migrate` has copied this store, but v2 is still in use; keys deleted since would return"
        )
        findings.fail("v3-conflicts", what, advice=CONFLICT_ADVICE)
    if found.only_in_v3:
        names = some(found.only_in_v3, found.only_in_v3_count)
        what = f"after the move, the clients will also see these v3 keys, which v2 lacks: {names}"
        findings.warn("v3-conflicts", what, advice="delete them from v3 if they are not wanted")
    large = []
    twice = []
    previous = b""
    for key, size in source.mirror.sizes():
        if size + len(key) + _REQUEST_OVERHEAD > source.limits.request_bytes:
            large.append(key)
        if key == previous:
            twice.append(key)
        previous = key
    if large:
        what = f"too large for a v3 request of {source.limits.request_bytes} bytes: {some(large)}"
        findings.fail("value-size", what, advice="raise max-request-bytes, or give them the policy `skip`")
    if twice:
        what = f"several v2 keys would get each of these v3 names: {some(twice)}"
        findings.fail("transform", what, advice=_UNFIT_ADVICE)
    findings.attempt("transform", lambda: require_transforms_fit(source))


def require_transforms_fit(source: Source) -> None:
    """Raises Refused if a key that should move has no v3 form."""
    policies = source.policies
    if not policies.with_policy("transform") or not (unfit := list(source.mirror.paths("unfit"))):
        return
    what = f"these keys do not fit their prefix's transform: {some(unfit)}"
    path = unfit[0]
    name = policies.policy(path).transform
    try:  # the mirror keeps no reason, so the first key is read again
        if name and (node := source.api.v2.get(path)):
            policies.transformed(name, path, node.value or "")
    except Unfit as reason:
        what += f"; for {printable(path)}, the transform {name!r} {reason}"
    raise Refused(what, advice=_UNFIT_ADVICE)


def check_hidden(found: Overlap, findings: Findings) -> None:
    """Fails if another tool's copy lacks hidden keys, which `etcdctl migrate` and v2 listings pass over."""
    if found.hidden_missing:
        what = f"v3 lacks these hidden v2 keys: {some(found.hidden_missing)}"
        advice = (
            "put each one that is wanted into v3 with `etcdctl put`, under the same name, "
            "and give the others the policy `skip`"
        )
        findings.fail("hidden-keys", what, advice=advice, waivable=True)


def check_room(source: Source, strategy: Strategy, findings: Findings, found: Overlap) -> None:
    """Checks the quota, and the free space on the members and for the backup."""
    cluster = source.cluster
    tally = source.mirror.tally()
    keys, size = tally.get("move", (0, 0))
    present = source.api.v3.status().db_size
    # etcd's backend takes about half as much again as the keys, values and their headers.
    growth = int((size + 100 * keys) * 1.5 * max(0, 1 - found.copied / max(1, keys)))
    backup = present + sum(size + 300 * count for count, size in tally.values()) * 2
    findings.checked.append("quota")
    if present + growth > source.limits.quota:
        what = f"v3 would grow to about {_mb(present + growth)}, past its quota of {_mb(source.limits.quota)}"
        advice = f"raise it with `etcdlift defrag CLUSTER --quota {roomy_quota(present + growth)}`"
        findings.fail("quota", what, advice=advice, waivable=True)
    scratch = backup + _LOG_FILES + (2 * growth if strategy == "rebuild" else 0)

    def check_disk(host: Host | None, path: str | Path, need: int, advice: str) -> None:
        try:
            require_room(host, path, need, lambda free: f"{path} has {_mb(free)} free and needs {_mb(need)}")
        except NoRoom as error:
            findings.fail("disk", error.what, error.host, waivable=True, advice=advice)

    def on_host(member: Member) -> None:
        needs = {member.snap_dir: 2 * growth + _LOG_FILES, member.spec.state_dir: scratch}
        for path, need in needs_by_file_system(member.host, needs).items():
            check_disk(member.host, path, need, "free that much there, or enlarge the disk")

    findings.attempt_each("disk", on_host, cluster.members)
    if store := findings.attempt("backup-store", lambda: _readable(BackupStore.of(cluster))):
        advice = "free that much, or choose another disk with `backup.url` or `state_dir`"
        check_disk(None, store.local or cluster.spec.local_dir, 2 * backup, advice)
        if store.local and cluster.spec.backup.recipients:  # an encrypted backup is first gathered locally
            check_disk(None, cluster.spec.local_dir, 2 * backup, advice)


def count_lasting_keys(v3: V3) -> int:
    """Counts v3's keys, but for kube-apiserver's note of its last compaction, which it makes again."""
    return v3.count(b"\0", _COMPACTION_NOTE) + v3.count(_COMPACTION_NOTE + b"\0")


def check_rebuild(source: Source, findings: Findings) -> None:
    findings.attempt_each("strategy", _require_rebuildable, source.cluster.members)
    if keys := count_lasting_keys(source.api.v3):
        what = f"a rebuild needs an empty v3 store, and this one has {counted(keys, 'key')}"
        advice = "use --strategy online, or delete them with `etcdctl del` if they are not wanted"
        findings.fail("strategy", what, advice=advice)


def _require_rebuildable(member: Member) -> None:
    if member.launch.installed >= (3, 5):
        what = f"a rebuild needs `etcdctl migrate`, which etcd {member.launch.installed} no longer has"
        raise Refused(what, host=member.name, advice="use --strategy online")
    if (running := member.api.v3.status().release) != member.launch.installed:
        what = f"it runs {running}, but a rebuild would start the installed {member.launch.installed}"
        raise Refused(what, host=member.name, advice="put the running release back on disk")
    stage_data.require_fit(member)


def _readable(store: BackupStore) -> BackupStore:
    store.ids()
    return store


def _mb(size: float) -> str:
    return f"{size / 1e6:,.0f} MB" if size > 1e7 else f"{size / 1e6:.1f} MB"
