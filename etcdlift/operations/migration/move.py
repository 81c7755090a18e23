"""One attempt at the migration: copies v2 to v3 in passes, and verifies the copy."""

import math
import time
from collections.abc import Sequence
from typing import ClassVar

from etcdlift.base import LiftError, some
from etcdlift.cluster import Member, pick
from etcdlift.cluster.clients import all_services
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.cluster.waves import clients_of
from etcdlift.etcd.v3 import V3, Status
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.copier import Copier
from etcdlift.operations.keyspace.leases import generation_of, granted_for
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.policy import clamp
from etcdlift.operations.migration.source import QuietPeriod, Source
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.verification.expected import Expectations
from etcdlift.operations.verification.verifier import Mismatch, Verifier
from etcdlift.run.run import Run
from etcdlift.spec.migration import Strategy

_SHORT_ROUND = 4  # seconds
_CLOCK_LIFE = 15  # seconds for which a reading of a host's clock is used


class Move:
    """Copies into the live cluster. `Rebuild` overrides some methods to copy into a scratch etcd instead."""

    strategy: ClassVar[Strategy] = "online"

    def __init__(self, run: Run, source: Source, contents: Migration | None = None) -> None:
        self.run, self.source = run, source
        self.migration = source.migration
        self.quiet = QuietPeriod(source)
        self.granted: dict[int, int] = {}  # for each rule's TTL, the one that etcd grants
        self._clocks: dict[Member, tuple[float, ServerClock]] = {}
        # Describes the store that is written to. Online that is `migration`; a scratch etcd has its own.
        self._contents = contents or self.migration
        self._ledger = Ledger(self._contents)
        self._copier = Copier(source.mirror, self._ledger, source.limits, self._progress)
        expected = Expectations(source.record, source.policies.prefixes, run.cluster.tick)
        rules = [rule.spec for rule in source.policies.rules]
        self.verifier = Verifier(expected, rules, source.limits, self._contents, run.cluster.tick)

    def copy(self, *, last: bool = False, renew: bool = False) -> int:
        """Makes one pass, and returns how many keys it wrote or deleted.

        `last` is the pass within the downtime, and `renew` the first of those just before it.
        """
        run, source, migration, contents = self.run, self.source, self.migration, self._contents
        Ledger(migration).recover_tokens(source.api.v3)
        self._record_token()
        if not self._copier.generation:
            self._record_wave()
        with run.change(Copy(key="last" if last else "first", wave=migration.number)):
            raft_index = source.record.mark()
            v2_index = source.api.v2.index()
            source.mirror.refresh()
            leader = pick(run.members, leader=True)
            v3, clock = self._store(leader), self._clock_of(leader)  # which expires v2 keys
            run.checkpoint()
            self._ledger.claim(v3)
            run.checkpoint()  # the lock was ours after the claim, so any later run's claim voids ours
            self._raise_revision(v3, last=last)
            for ttl in {clamp(rule.spec) for rule in source.policies.rules} - set(self.granted):
                self.granted[ttl] = granted_for(v3, ttl)
            began, status = clock.now(), v3.status()
            contents.term, contents.cluster_id = status.term, status.cluster_id
            if last or not self._copier.generation:
                contents.copied_at = began
            count = self._sync(v3, clock, status, began, last=last, renew=renew)
            contents.raft_index = raft_index
            migration.v2_index, migration.copied_at = v2_index, contents.copied_at
            roots = source.mirror.roots
            migration.roots = sorted(roots) if len(roots) <= MOST_PATHS else ["/"]
        self._ledger.clear_markers(v3)
        return count

    def check(self) -> list[Mismatch]:
        """Compares v2 with the copy: every key at first, and after that those that have changed."""
        clock = self._clock_of(pick(self.run.members, leader=True))
        return self.verifier.check(self._replicas(), clock, by_hash=True)

    def verify_ahead(self) -> int:
        """Verifies every key while the clients run, and returns how many. Excuses those just written."""
        mirror = self.source.mirror
        self.check()
        checked = self.verifier.checked
        self._prepare_downtime()
        took = math.inf
        for renew in (True, False, False):
            began, before = time.monotonic(), took
            self.copy(renew=renew)
            found, copied_to = self.check(), mirror.mark
            # After a short round, the one in the downtime is shorter still. Under a rate limit they can grow.
            if not _SHORT_ROUND <= (took := time.monotonic() - began) < before:
                break
        mirror.refresh()
        written, touched = self.source.record.since(copied_to), mirror.touched
        if written is not None and touched is not None:
            untouched = [mismatch for mismatch in found if mismatch.key not in touched]
            _require_none([m for m in untouched if written.isdisjoint([*ancestors(m.path), m.path])])
        return checked

    def verify_rest(self) -> int:
        """Verifies the keys that have changed since the last check, and returns how many."""
        if found := self.check():
            self.quiet.require_no_writes()  # a client that still writes is the likelier cause
            _require_none(found)
        return self.verifier.checked

    def verify_again(self) -> None:
        """Verifies what has changed in v3 since the last check. v2 must be known to be unwritten."""
        if self._store(self.source.record.member).revision() != self.verifier.digest.revision:
            self.verify_rest()

    def record_digest(self) -> None:
        """Notes the digest of the verified live store. The next journalled change saves it."""
        self.migration.seal = self.verifier.digest
        self.migration.shared = sorted(self.verifier.foreign)[:MOST_PATHS]

    def _record_wave(self) -> None:
        """Puts the wave into the journal, with its paths and clients as the cluster file has them now."""
        run, migration, policies = self.run, self.migration, self.source.policies
        migration.strategy, migration.clients = self.strategy, None
        migration.divide(policies.with_policy("leave"), policies.with_policy("skip"))
        migration.transformed = policies.with_policy("transform").entries
        migration.clients = all_services(clients_of(migration, run.clients))
        migration.backup = run.record.backups[-1] if run.record.backups else None
        run.journal.migration = migration

    def _record_token(self) -> None:
        """Adds this attempt's token to the migration, before a pass is journalled. See `Ledger`."""
        self._ledger.record_token(self.migration)

    def _store(self, member: Member) -> V3:
        return member.api.v3

    def _clock_of(self, member: Member) -> ServerClock:
        read_at, clock = self._clocks.get(member, (0.0, None))
        if not clock or time.monotonic() - read_at > _CLOCK_LIFE:
            self._clocks[member] = time.monotonic(), (clock := ServerClock(member.host))
        return clock

    def _replicas(self) -> dict[str, V3]:
        """Returns the stores to verify, by name."""
        return {member.name: member.api.v3 for member in self.run.members}

    def _raise_revision(self, v3: V3, *, last: bool) -> None:
        """May raise the revision above v2's index, so that a watch from a v2 index sees later changes."""

    def _sync(
        self, v3: V3, clock: ServerClock, status: Status, now: float, *, last: bool, renew: bool
    ) -> int:
        """Writes the pass that begins `now`, by etcd's clock."""
        rate = None if last else self.run.spec.migration.rate_limit
        return self._copier.sync(v3, clock, generation_of(status), last=last, rate=rate)

    def _prepare_downtime(self) -> None:
        """May do what would otherwise lengthen the downtime, once the whole copy has been checked."""

    def _progress(self, done: int) -> None:
        self.run.cluster.observer.progress(min(done, self.source.keys), self.source.keys)
        self.run.cluster.tick()


def _require_none(found: Sequence[Mismatch]) -> None:
    if found:
        advice = "find out what else writes these keys in v3"
        error = LiftError(f"verification failed: {some(found)}", advice=advice)
        error.details["mismatches"] = [mismatch.to_json() for mismatch in found[:100]]
        raise error
