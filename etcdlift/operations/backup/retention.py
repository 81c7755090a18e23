"""Which backups to delete after a new one has been proven."""

import time
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from etcdlift.base import AtRisk, Release, require_proof
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.journal import Migration
from etcdlift.operations.backup.catalogue import OWNER_WORDS, Catalogue, read_catalogue
from etcdlift.operations.backup.increments.chain import IN_PLACE_OF_INCREMENT, read_chains
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import BackupStore
from etcdlift.proof import NotProved
from etcdlift.spec.cluster import BackupSpec


def expired(
    created: Mapping[str, float], policy: BackupSpec, needed: Collection[str], now: float
) -> list[str]:
    """Returns the backups that the policy lets go, by their recorded times. The newest always stays."""
    newest_first = sorted(created, key=lambda backup: -created[backup])
    surplus = newest_first[policy.keep :] if policy.keep else []
    too_old = [backup for backup in created if policy.max_age and now - created[backup] > policy.max_age]
    spare = {*surplus, *too_old}.difference(needed)
    return [backup for backup in newest_first[1:] if backup in spare]


def unwanted(
    own: Mapping[str, Manifest],
    policy: BackupSpec,
    needed: Collection[str],
    now: float,
    updated: Mapping[str, float] | None = None,
) -> list[str]:
    """Returns the backups to delete. One with increments is as old as the last, which `updated` has.

    Marked ones expire too, but take no good backup's place. Those taken in place of an increment may come
    every few minutes, so they take no place of another kind's either.
    """
    times = {backup: manifest.created for backup, manifest in own.items()} | dict(updated or {})
    good = [backup for backup, manifest in own.items() if not manifest.marks]
    usual = [backup for backup in good if own[backup].reason != IN_PLACE_OF_INCREMENT]

    def expired_among(backups: Collection[str]) -> list[str]:
        return expired({backup: times[backup] for backup in backups}, policy, needed, now)

    frequent = [backup for backup in expired_among(good) if backup not in usual]
    marked = [backup for backup in expired_among(own) if backup not in good]
    return [*expired_among(usual), *frequent, *marked]


def needed_to_undo(own: Mapping[str, Manifest], migration: Migration | None) -> dict[str, str]:
    """Returns, by id, why a backup is needed to undo a cut-over, a purge or the last hop.

    `own` is oldest first. This goes by the manifests, since the journal forgets old runs.
    """
    if not own:
        return {}
    kept: dict[str, str] = {}
    series = Release.parse(list(own.values())[-1].release).series
    of_runs = {backup: manifest for backup, manifest in own.items() if manifest.reason.startswith("before ")}
    if older := [b for b, manifest in of_runs.items() if Release.parse(manifest.release).series < series]:
        kept[older[-1]] = "the way back from the last hop"
    # By how many waves had been cut over, the last backup from before an upgrade.
    upgrades = {
        m.moved.number if m.moved else 0: b for b, m in of_runs.items() if m.reason == "before upgrade"
    }
    waves = migration.waves if migration else []
    for wave in waves:
        if wave.cut_over_at and (backup := upgrades.get(wave.number - 1)):
            cut_over = f"wave {wave.number}" if wave.previous else "the cut-over"
            kept[backup] = f"the way back from {cut_over}"
    if any(wave.v2_removed for wave in waves):
        purges = (backup for backup, manifest in of_runs.items() if manifest.reason == "before purge-v2")
        kept |= dict.fromkeys(purges, "holds what purge-v2 deleted")
    return kept


def prune(cluster: Cluster, newest: str, needed: Collection[str]) -> list[str]:
    """Deletes this cluster's expired backups but the needed ones, and returns their ids.

    `newest` is the backup that has just been proven.
    """
    policy = cluster.spec.backup
    if not (policy.keep or policy.max_age):
        return []
    store = BackupStore.of(cluster)
    catalogue = read_catalogue(cluster)
    own = catalogue.own
    deleted = []
    kept = {newest, *needed, *needed_to_undo(own, cluster.journal.migration)}
    updated = {chain.base.id: chain.updated for chain in read_chains(store, own.values())}
    for backup in unwanted(own, policy, kept, time.time(), updated):
        cluster.safe_points.check()
        try:
            require_proof(f"delete the backup {backup}", partial(at_risk, store, catalogue, backup, newest))
        except NotProved as refusal:
            cluster.observer.say(f"Retention {refusal.what}")
            continue
        store.delete(backup)
        deleted.append(backup)
    return deleted


def at_risk(store: BackupStore, catalogue: Catalogue, backup: str, newest: str) -> Iterator[AtRisk]:
    """Reads the manifests again: the backup must be this cluster's, and the newest must still be there."""
    for name in (backup, newest):
        if (owner := catalogue.owner(store.manifest(name))) != "this":
            yield AtRisk(f"{name} is {OWNER_WORDS[owner]}", advice="see `etcdlift backup --list`")
