"""What a rollback that replaces data loses besides written keys, and the backup of what it discards.

Users, roles, passwords and the auth switch are data, and so is the revocation of a lease.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from etcdlift.base import LiftError, Refused, Stopped, some
from etcdlift.cluster import Cluster, has_quorum, pick, write_counts
from etcdlift.cluster.access import read_access
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.write_counts import Count, Unknown, access_writes_since, ended_leases, most, to_json
from etcdlift.etcd.access import Access, access_changes, opens_cluster
from etcdlift.etcd.lease_ids import has_deadline
from etcdlift.etcd.records import OPENING, Lease
from etcdlift.etcd.v3_file import lease_records
from etcdlift.operations.backup import restore, take
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.ownership import Ownership
from etcdlift.run.all_members import StartEtcd
from etcdlift.run.outage import Outage
from etcdlift.run.run import Run
from etcdlift.run.scratch import DB
from etcdlift.run.stop_writers import WouldHarm, note_access
from etcdlift.run.swap_data import SwapData

_AUTH_OFF = "auth-off"
_UNSAVED = "unsaved-writes"
# By backup, so that none is fetched again while the clients are stopped.
_LEASE_LENGTHS: WeakKeyDictionary[Cluster, dict[str, dict[int, int]]] = WeakKeyDictionary()


def since_backup(run: Run, record: RunRecord, backup: str) -> Count:
    """Counts the writes that going back to this backup of the run's loses. Raises if it opens the cluster."""
    store, found = BackupStore.of(run.cluster).find(backup)
    manifest = store.manifest(found)
    writes: Count = 0
    if manifest.raft_index:
        writes = write_counts.v2_writes_since(run.cluster, manifest.raft_index, manifest.v2_index or 0)
    writes += write_counts.v3_writes_since(run.cluster, manifest.v3_revision)
    writes += _writes_after_cut_over(run.cluster, manifest)
    writes += _revocations(run.cluster, backup, manifest.v3_revision, manifest.created)
    if manifest.raft_index:
        logged = access_writes_since(run.cluster, manifest.raft_index)
    else:
        logged = Unknown("the backup has no place in etcd's log from which to look for changed passwords")
    if logged:
        writes += _access_writes(run, record, logged)
    # The backup starts without its history, so the writes since the run's cut-over must be counted now.
    return most([writes, *(downtime.discards(run) for downtime in record.all_of(Outage))])


def _writes_after_cut_over(cluster: Cluster, manifest: Manifest) -> Count:
    """Counts the moved clients' writes between a run's cut-over and the backup that it took later.

    The run's rollback discards these too, and their history is forgotten once the backup is in place.
    """
    wave = manifest.migration
    takers = (record for record in cluster.journal.runs if manifest.id in record.backups)
    has_cut_over = any(change.kind == "cut-over" for record in takers for change in record.standing)
    if not (has_cut_over and wave and wave.seal):
        return 0
    ledger = Ledger(wave)
    ownership = Ownership(wave)

    def counts(key: bytes) -> bool:
        if wave.strategy == "online":
            return ownership.may_belong_to_moved_client(key)
        return not ledger.is_marker(key)

    since_backup = write_counts.v3_writes_since(cluster, manifest.v3_revision, counts)
    since_cut_over = write_counts.v3_writes_since(cluster, wave.seal.revision, counts)
    if isinstance(since_backup, int) and isinstance(since_cut_over, int):
        return max(0, since_cut_over - since_backup)
    return since_cut_over


def besides_keys(run: Run, record: RunRecord, swap: SwapData) -> Count:
    """Counts what undoing a restore or a rebuild loses besides keys. Raises if it opens the cluster."""
    if swap.state != "done":
        return 0
    writes = _access_writes(run, record, access_writes_since(run.cluster, 0))
    started = record.find(StartEtcd, key=swap.key)
    if record.restoring and started and started.revision and has_quorum(run.members):
        writes += _revocations(run.cluster, record.restoring, started.revision, swap.started)
    return writes


def _revocations(cluster: Cluster, backup: str, revision: int, since: float) -> int:
    """Counts the revisions in which a lease of the backup's ended, although it would last until now.

    etcd logs an expiry as it logs a revocation. But every lease has started again since that time.
    """
    ended = {lease: at for lease, at in ended_leases(cluster, revision).items() if not has_deadline(lease)}
    known = _LEASE_LENGTHS.setdefault(cluster, {})
    if ended and backup not in known:
        try:
            folder = restore.fetch(cluster, backup, any_owner=True).folder
        except Refused:  # without the backup, nothing shows that they ran out
            return sum(map(len, ended.values()))
        leases = map(Lease.FromString, lease_records(folder / "data" / DB))
        known[backup] = {lease.id: lease.ttl for lease in leases}
    passed = time.time() - since
    return sum(len(at) for lease, at in ended.items() if known[backup].get(lease, 0) > passed)


def _access_writes(run: Run, record: RunRecord, logged: list[str] | Unknown) -> Count:
    """Notes how the rollback changes who has access, and returns how many writes that undoes."""
    now = read_access(pick(run.members, leader=True)) if has_quorum(run.members) else None
    changes = access_changes(now, record.access) if now and record.access else []
    if record.restoring and not (now and record.access):
        changes = ["any users and roles are those of the earlier data, which could not be read"]
    writes: Count = 0
    if not isinstance(logged, Unknown):
        writes = len(logged)
        changes += [f"later changes are undone to {some(set(logged))}"] if logged else []
    elif changes or (now and _has_users(now)):
        writes = logged
    note_access(run, changes)
    is_agreed = run.record.may_discard_writes or not writes  # otherwise the writes are refused first
    if is_agreed and _AUTH_OFF not in run.spec.waive and may_open(record, now, logged):
        raise WouldHarm(
            f"[{_AUTH_OFF}] going back may let clients that give no user read or change keys: "
            + ("; ".join(changes) or "it is not known whether auth was on in the earlier data"),
            advice=f"to accept this, add {_AUTH_OFF} to `waive`, and turn auth on again straight afterwards",
        )
    return writes


def may_open(record: RunRecord, now: Access | None, logged: list[str] | Unknown) -> bool:
    """Returns whether the run's earlier data may admit more clients that give no user than `now` does."""
    if now and record.access:
        return opens_cluster(now, record.access)
    switched = not isinstance(logged, Unknown) and not OPENING.isdisjoint(logged)
    if now is None:
        return switched
    is_closed = now.v3.enabled or bool(now.v2 and now.v2.enabled)
    return is_closed and (switched or isinstance(logged, Unknown) or bool(record.restoring))


def _has_users(access: Access) -> bool:
    return any(auth.enabled or auth.users for auth in (access.v3, access.v2) if auth)


def save_writes(run: Run, writes: Count) -> None:
    """Backs up the writes that are to be discarded, unless that many have been saved already."""
    target = run.record.target
    if target.get("saved", 0) != to_json(writes):
        with saving_writes(run):
            reason = "before rollback"
            manifest = take.reusable(run, reason, None) or take.back_up(run, reason, None, None)
            target["saved"] = to_json(writes)
            target["saved_in"] = list(dict.fromkeys([*saved_in(run.record), manifest.id]))


def saved_in(record: RunRecord) -> list[str]:
    """Returns the backups that this rollback took of its discarded writes, with the clients stopped."""
    return list(record.target.get("saved_in", ()))


def last_discardable_revision(run: Run) -> float:
    """Returns the v3 revision up to which this rollback has a backup of the clients' writes."""
    if _UNSAVED in run.spec.waive or not run.record.may_discard_writes:  # the latter refuses any write
        return math.inf
    if not run.record.backups:
        return 0
    return BackupStore.of(run.cluster).manifest(run.record.backups[-1]).v3_revision


@contextmanager
def saving_writes(run: Run) -> Iterator[None]:
    """Turns a failed backup of the writes to be discarded into a refusal, unless that is waived."""
    try:
        yield
    except Stopped:
        raise
    except LiftError as error:
        what = f"[{_UNSAVED}] the writes to be discarded could not be backed up: {error.headline}"
        if _UNSAVED not in run.spec.waive:
            repair = error.advice or "mend that"
            advice = (
                f"{repair}; then run `etcdlift rollback` with --discard-writes; "
                f"to lose them for good, add {_UNSAVED} to `waive`"
            )
            raise WouldHarm(what, advice=advice) from None
        run.cluster.observer.say(what)
