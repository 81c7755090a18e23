"""One attempt at the migration: copies v2 to v3 in passes, and verifies the copy."""

from typing import ClassVar

from etcdlift.cluster import Member
from etcdlift.cluster.clients import all_services
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.cluster.transforms import record_transforms
from etcdlift.cluster.waves import clients_of
from etcdlift.etcd.v3 import V3, Status
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.copier import Copier
from etcdlift.operations.keyspace.leases import generation_of, granted_for
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.policy import clamp
from etcdlift.operations.migration.checks import require_transforms_fit
from etcdlift.operations.migration.passes import CopyInPasses
from etcdlift.operations.migration.source import QuietPeriod, Source
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.verification.expected import Expectations
from etcdlift.operations.verification.verifier import Mismatch, Verifier
from etcdlift.run.run import Run
from etcdlift.spec.migration import Strategy


class Move(CopyInPasses):
    """Copies into the live cluster. `Rebuild` overrides some methods to copy into a scratch etcd instead."""

    strategy: ClassVar[Strategy] = "online"
    SHORT_ROUND = 4
    MISMATCH_ADVICE = "find out what else writes these keys in v3"
    verifier: Verifier

    def __init__(self, run: Run, source: Source, contents: Migration | None = None) -> None:
        super().__init__(run)
        self.source = source
        self.migration = source.migration
        self.quiet = QuietPeriod(source)
        self.granted: dict[int, int] = {}  # for each rule's TTL, the one that etcd grants
        # Describes the store that is written to. Online that is `migration`; a scratch etcd has its own.
        self._contents = contents or self.migration
        self._ledger = Ledger(self._contents)
        self._copier = Copier(source.mirror, self._ledger, source.limits, self._progress)
        policies = source.policies
        expected = Expectations(source.record, policies.prefixes, run.cluster.tick, policies.transform)
        rules = [rule.spec for rule in policies.rules]
        self.verifier = Verifier(expected, rules, source.limits, self._contents, run.cluster.tick)

    def copy(self, *, last: bool = False, renew: bool = False) -> int:
        """Makes one pass. `renew` marks the first of the passes just before the downtime."""
        run = self.run
        source = self.source
        migration = self.migration
        contents = self._contents
        Ledger(migration).recover_tokens(source.api.v3)
        self._record_token()
        if not self._copier.generation:
            self._record_wave()
        with run.change(Copy(key="last" if last else "first", wave=migration.number)):
            raft_index = source.record.mark()
            v2_index = source.api.v2.index()
            source.mirror.refresh()
            require_transforms_fit(source)  # a client may have written such a key since preflight
            leader = self._leader()
            v3 = self._store(leader)
            clock = self._clock_of(leader)  # it is the leader that expires v2 keys
            run.checkpoint()
            self._ledger.claim(v3)
            run.checkpoint()  # this run still has the lock, so no later run has claimed before it
            self._raise_revision(v3, last=last)
            for ttl in {clamp(rule.spec) for rule in source.policies.rules} - set(self.granted):
                self.granted[ttl] = granted_for(v3, ttl)
            began = clock.now()
            status = v3.status()
            contents.term = status.term
            contents.cluster_id = status.cluster_id
            if last or not self._copier.generation:
                contents.copied_at = began
            count = self._sync(v3, clock, status, began, last=last, renew=renew)
            contents.raft_index = raft_index
            migration.v2_index = v2_index
            migration.copied_at = contents.copied_at
            roots = source.mirror.roots
            migration.roots = sorted(roots) if len(roots) <= MOST_PATHS else ["/"]
        self._ledger.clear_markers(v3)
        return count

    def check(self) -> list[Mismatch]:
        clock = self._clock_of(self._leader())
        return self.verifier.check(self._replicas(), clock)

    def verify_rest(self) -> int:
        if found := self.check():
            self.quiet.require_no_writes()  # a client that still writes is the likelier cause
            self._require_none(found)
        return self.verifier.checked

    def verify_again(self) -> None:
        """Verifies what has changed in v3 since the last check. v2 must be known to be unwritten."""
        if self._store(self.source.record.member).revision() != self.verifier.digest.revision:
            self.verify_rest()

    def record_digest(self) -> None:
        """Notes the digest of the verified live store. The next journalled change saves it."""
        self.migration.seal = self.verifier.digest
        self.migration.shared = sorted(self.verifier.foreign)[:MOST_PATHS]

    def _catch_up(self, *, first: bool) -> None:
        self.copy(renew=first)

    def _unexcused(self, found: list[Mismatch]) -> list[Mismatch]:
        mirror = self.source.mirror
        copied_to = mirror.mark
        mirror.refresh()
        written = self.source.record.since(copied_to)
        if written is None or mirror.touched is None:  # any key may have been written
            return []
        untouched = [mismatch for mismatch in found if mismatch.key not in mirror.touched]
        return [m for m in untouched if written.isdisjoint([*ancestors(m.path), m.path])]

    def _record_wave(self) -> None:
        """Puts the wave into the journal, with its paths and clients as the cluster file has them now."""
        run = self.run
        migration = self.migration
        policies = self.source.policies
        migration.strategy = self.strategy
        migration.clients = None
        migration.divide(policies.with_policy("leave"), policies.with_policy("skip"))
        record_transforms(migration, policies.prefixes)
        migration.clients = all_services(clients_of(migration, run.clients))
        migration.backup = run.record.backups[-1] if run.record.backups else None
        run.journal.migration = migration

    def _record_token(self) -> None:
        """Adds this attempt's token to the migration, before a pass is journalled. See `Ledger`."""
        self._ledger.record_token(self.migration)

    def _store(self, member: Member) -> V3:
        return member.api.v3

    def _replicas(self) -> dict[str, V3]:
        """Returns the stores to verify, by name."""
        return {member.name: member.api.v3 for member in self.run.members}

    def _raise_revision(self, v3: V3, *, last: bool) -> None:
        """May raise the revision above v2's index, so that a watch from a v2 index sees later changes."""

    def _sync(
        self, v3: V3, clock: ServerClock, status: Status, now: float, *, last: bool, renew: bool
    ) -> int:
        """Writes the pass that begins `now`, by etcd's clock."""
        return self._copier.sync(v3, clock, generation_of(status), last=last, rate=self._rate(last=last))

    def _progress(self, done: int) -> None:
        self.run.cluster.observer.progress(min(done, self.source.keys), self.source.keys)
        self.run.cluster.tick()
