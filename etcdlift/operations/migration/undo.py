"""The copy's entry in the journal, whose undo takes an online copy out of the live v3 store again."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic import PrivateAttr

from etcdlift.base import AtRisk, Transient, attempt_each, printable, some
from etcdlift.cluster import Cluster, Member, pick, serves_v2
from etcdlift.cluster.member import advice_to_serve_v2
from etcdlift.cluster.state.journal import Migration
from etcdlift.etcd.v3 import FIRST, PAST, V3
from etcdlift.operations.backup.losses import last_discardable_revision
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.deletion import remove_wave
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.ownership import Ownership, lacking_in_v2
from etcdlift.operations.keyspace.policy import first_layout, first_policies, policies_after
from etcdlift.operations.migration.kept import mark_kept
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run


class Copy(Change):
    """One pass of the copy, made by `Move.copy`. Undoing a run's earliest pass undoes them all."""

    KIND = "copy"
    WORDS = "the copy from v2 to v3"

    wave: int = 1
    kept: list[str] | None = None  # after the undo: the first 100 of the keys that stay in v3
    kept_count: int = 0
    # By cluster id. A rollback checks v2 several times, once with the clients down, and lists it only once.
    _mirrors: dict[str, Mirror] = PrivateAttr(default_factory=dict)

    def at_risk(self, run: Run) -> list[AtRisk]:
        migration = self._wave_to_undo(run)
        if migration is None or migration.strategy != "online":
            return []
        if migration.v2_overwritten:
            what = "an earlier `rollback --keep-writes` has carried later writes to v2, and was not finished"
            return [AtRisk(what, f"run that again, or use `etcdlift restore` with {migration.backup}")]
        record = run.journal.run_of(self)
        if upgrades_in(record) and not all(on is True for on in attempt_each(serves_v2, run.members)):
            return []  # undoing the hops comes first, and turns v2 on again for the checks that follow
        return self._unsafe_in_v2(run.cluster, migration)

    def undo(self, run: Run) -> None:
        if migration := self._wave_to_undo(run):
            kept = self._delete_keys(run, migration)
            self.kept = [printable(kv.key) for kv in kept[:100]]
            self.kept_count = len(kept)
            mark_kept(run.cluster, {kv.mod_revision for kv in kept})
            run.journal.migration = migration.previous

    def _wave_to_undo(self, run: Run) -> Migration | None:
        """Returns None for a later pass, and if the journal's latest wave is not this pass's."""
        latest = run.journal.migration
        is_later_pass = any(copy.number < self.number for copy in run.journal.run_of(self).all_of(Copy))
        return latest if latest and latest.number == self.wave and not is_later_pass else None

    def _delete_keys(self, run: Run, migration: Migration) -> list[Any]:
        """Deletes the copy's keys and the migrated clients'. Returns those that stay.

        A new key stays if its writer is not known, and any key does if its last write is in no backup.
        Raises NotProved if v2 lacks a copied key, or a client's write would be lost without --discard-writes.
        """
        v3 = pick(run.members, leader=True).api.v3
        ledger = Ledger(migration)
        ledger.read_markers(v3)
        run.save()
        ledger.clear_markers(v3)
        ownership = Ownership(migration)
        directories = self._own_directories(run.cluster, migration) if ownership.cut_at else set()
        written: list[Any] = []  # by the migrated clients, and so to be deleted too
        kept: list[bytes] = []

        def find(v3: V3) -> Iterable[Any] | None:
            nonlocal written, kept
            has_copied = False

            def others() -> Iterator[Any]:
                """Yields the keys that are not as copied. The rest may not fit in memory."""
                nonlocal has_copied
                for kv in v3.scan(FIRST, PAST, 0, keys_only=True):
                    if ownership.is_as_copied(kv):
                        has_copied = True
                    else:
                        yield kv

            written, kept = ownership.divide(others(), directories)
            saved = last_discardable_revision(run) if written else 0
            kept += [kv.key for kv in written if kv.mod_revision > saved]
            written = [kv for kv in written if kv.mod_revision <= saved]
            if not (written or has_copied):
                return None
            return chain(written, filter(ownership.is_as_copied, v3.scan(FIRST, PAST, 0, keys_only=True)))

        def risks() -> list[AtRisk]:
            found = self._unsafe_in_v2(run.cluster, migration)
            if written and not run.record.may_discard_writes:
                advice = "to lose those writes, run `etcdlift rollback` with --discard-writes"
                what = f"clients have written these keys in v3: {some([kv.key for kv in written])}"
                found.append(AtRisk(what, advice))
            return found

        if not remove_wave(run.cluster, ownership, find, risks):
            raise Transient("the copied keys keep changing: is a v3 client still running?")
        return [kv for kv in v3.get_each(kept, 0, run.cluster.limits.txn_ops) if kv]

    def _unsafe_in_v2(self, cluster: Cluster, migration: Migration) -> list[AtRisk]:
        record = cluster.journal.run_of(self)
        leader = pick(cluster.members, leader=True)
        Ledger(migration).read_markers(leader.api.v3)
        if not migration.revisions:
            return []
        for member, on in zip(cluster.members, attempt_each(serves_v2, cluster.members), strict=True):
            if on is False:
                return [v2_is_off(member)]
        restarted = any(isinstance(c, Outage) and any(c.running.values()) for c in record.changes)
        live = not migration.seal or (restarted and not record.find(Copy, key="last"))
        mirror = self._mirror(cluster, migration)
        txn_ops = cluster.limits.txn_ops
        lacking = lacking_in_v2(mirror, leader, migration, record.started, v2_is_live=live, txn_ops=txn_ops)
        if not lacking:
            return []
        backup = record.backups[0] if record.backups else "a backup from before the upgrade"
        advice = f"use `etcdlift restore` with {backup}, which has v2 as it was; or put these keys back in v2"
        advice += ", or delete them from v3 if they are not wanted, and run this again"
        return [AtRisk(f"v2 no longer holds these keys, so v3 has their only copy: {some(lacking)}", advice)]

    def _mirror(self, cluster: Cluster, wave: Migration) -> Mirror:
        """Returns a mirror of all of v2, since an earlier pass may have copied what a later one left."""
        cluster_id = pick(cluster.members, leader=True).api.v3.status().cluster_id
        if cluster_id not in self._mirrors:
            policies = first_policies(cluster).as_named_by(wave)
            self._mirrors[cluster_id] = Mirror(ChangeRecord(cluster.members), policies, cluster.tick)
            cluster.closing.callback(self._mirrors.clear)
        return self._mirrors[cluster_id]

    def _own_directories(self, cluster: Cluster, wave: Migration) -> set[str]:
        """Returns the v2 directories that lie straight under a prefix that the application's config names."""
        layout = first_layout(cluster.applications)
        prefixes = {entry.prefix for entry in layout.prefixes if entry.policy in ("copy", "transform")}
        if not prefixes or any(on is False for on in attempt_each(serves_v2, cluster.members)):
            return set()
        mirror = self._mirror(cluster, wave)
        policies = policies_after(cluster, wave)
        mirror.catch_up()
        return {
            path
            for path in mirror.paths("directory")
            if path.rpartition("/")[0] in prefixes and policies.policy(path).policy in ("copy", "transform")
        }


def v2_is_off(member: Member) -> AtRisk:
    """Returns the risk in deleting from v3 while this member does not serve v2."""
    what = "its v2 store is not served, so v3 has the only copy that clients can use"
    return AtRisk(what, advice_to_serve_v2(member), member.name)
