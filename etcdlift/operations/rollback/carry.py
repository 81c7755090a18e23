"""One attempt at carrying a wave's writes back to v2: in passes, as in the copy, and verified."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import Field

from etcdlift.base import LiftError, Refused, Transient, printable, some, to_bytes, to_text
from etcdlift.cluster import Client, Cluster, pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.waves import clients_moved_by
from etcdlift.etcd.v3 import FIRST, PAST, Compacted
from etcdlift.names import covers
from etcdlift.operations.keyspace.back.carrier import Carrier
from etcdlift.operations.keyspace.back.difference import Comparison, Difference
from etcdlift.operations.keyspace.back.v2_form import PROTOBUF
from etcdlift.operations.keyspace.back.v3_view import V3View
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.ownership import CARRIED, Claims
from etcdlift.operations.keyspace.policy import read_policies, taken_out_of
from etcdlift.operations.migration import fences
from etcdlift.operations.rollback.v3_watchers import require_no_v3_watchers
from etcdlift.operations.verification.back import BackVerifier
from etcdlift.operations.verification.expected import Expectations
from etcdlift.operations.verification.verifier import Mismatch
from etcdlift.run import raise_by_writes
from etcdlift.run.run import Change, Run
from etcdlift.run.served import SLACK

V2_WRITTEN = "v2-written"  # a check that can be waived
_ROUNDS = 8
_SHORT_ROUND = 2  # seconds
_IN_FLIGHT = 0.15  # seconds for a stopped client's last request to land
_OR_LEAVE = "if the wave moved no key under its prefix, give that the policy `leave`, which keeps it in v3"
_TO_JSON = (
    "for Kubernetes objects, set --storage-media-type=application/json, restart the API servers, and write "
    "each object again, as with `kubectl get KIND --all-namespaces -o json | kubectl replace -f -`; "
    "then take that edit out of their configs again, with no restart; for other keys, "
)


class CarryBack(Change):
    """One pass. Its key names the run that is undone."""

    KIND = "carry-back"
    WORDS = "the copy from v3 back to v2"

    wave: int = 1
    strays: list[int] = Field(default_factory=list)  # the v2 indexes of others' writes that were refused

    def settle(self, run: Run) -> None:
        """Takes all that v2 has got since the pass began for ours, since a kill leaves no way to tell."""
        if run.journal.migration:
            _note_v2(run.cluster, run.journal.migration.waves[self.wave - 1])
        run.mark_done(self)


def claims_of(cluster: Cluster, wave: Migration, clients: list[Client]) -> Claims:
    prefixes = {prefix for client in clients for prefix in client.owned_prefixes()}
    for application in cluster.applications:
        if not application.clients:
            defaults = [p.prefix for p in application.profile.layout(None).prefixes if p.policy != "skip"]
            prefixes.update(application.spec.prefixes or defaults)
    return Claims(wave, read_policies(cluster), sorted(prefixes), _kept_out(cluster, wave, prefixes))


def _kept_out(cluster: Cluster, wave: Migration, in_use: Collection[str]) -> list[str]:
    """Returns the prefixes that `leave` keeps out of the way back: those with nothing that the wave moved."""
    moved = [*wave.roots, *wave.scope.prefixes, *in_use]
    left = (entry.prefix for entry in taken_out_of(cluster, wave) if entry.policy == "leave")
    inside = (prefix for prefix in left if not any(covers(prefix, path) for path in moved))
    return [prefix for prefix in inside if not _has_copied_keys(cluster, wave, prefix)]


def _has_copied_keys(cluster: Cluster, wave: Migration, prefix: str) -> bool:
    assert wave.seal
    v3 = pick(cluster.members, leader=True).api.v3
    cut_at = wave.seal.revision
    ledger = Ledger(wave)
    start = to_bytes(prefix.partition("/*")[0] or "/")

    def any_at(revision: int) -> bool:
        for kv in v3.scan(start, start + b"0" if start != FIRST else PAST, revision, keys_only=True):
            is_copy = wave.strategy == "rebuild" or ledger.owns(kv.create_revision)
            if is_copy and kv.create_revision <= cut_at and covers(prefix, to_text(kv.key)):
                return True
        return False

    try:
        return any_at(cut_at)
    except Compacted:
        return any_at(0)


def require_fit(unfit: Mapping[bytes, str]) -> None:
    if unfit:
        lines = [printable(f"{printable(key)} {unfit[key]}") for key in sorted(unfit)[:20]]
        lines += [f"and {len(unfit) - 20} more"] if len(unfit) > 20 else []
        advice = _TO_JSON if PROTOBUF in unfit.values() else ""
        error = Refused(
            "these v3 keys have no v2 form:\n  " + "\n  ".join(lines),
            advice=f"{advice}change or delete each such key, or {_OR_LEAVE}",
        )
        error.details["keys"] = [printable(key) for key in sorted(unfit)[:100]]
        raise error


class Carry:
    def __init__(self, run: Run, moved_by: RunRecord, wave: Migration) -> None:
        """Nothing is read until `look`, and nothing is changed until `carry`."""
        cluster = run.cluster
        self.run, self.key, self.wave = run, moved_by.id, wave
        self.clients = clients_moved_by(wave, cluster)
        self.claims = claims = claims_of(cluster, wave, self.clients)
        self.view = V3View(claims, cluster.tick)
        self.put = self.deleted = 0  # keys, in all passes
        self.raises_index = False
        record = ChangeRecord(cluster.members)
        self._comparison = Comparison(self.view, Mirror(record, claims.policies, cluster.tick))
        self._carrier = Carrier(self._comparison, cluster.tick)
        in_v2 = Expectations(record, claims.policies.prefixes, cluster.tick)
        self.verifier = BackVerifier(in_v2, self._goes_back, claims.is_untouched, cluster.limits.txn_ops)
        self._copied_to = wave.v2_index  # any later v2 write is ours, or a stray one
        self._online_fences = fences.paths_in(moved_by)  # they stay up until the turn
        self._quiet = (0, 0.0)  # the revision at which the quiet period began, and the time when it ends

    def look(self, *, v2: bool = True) -> Difference:
        """Returns what is due. Raises Refused if a key has no v2 form, or a v2 client's write is at risk."""
        leader = pick(self.run.members, leader=True)
        if not v2:
            self.view.catch_up(leader.api.v3)
        due = self._comparison.look(leader.api.v3, ServerClock(leader.host)) if v2 else Difference()
        require_fit(self.view.unfit() | due.blocked)
        self._require_no_strays(due)
        return due

    def carry(self, *, last: bool = False) -> int:
        """Makes one pass, and returns how many keys it wrote or deleted. `last` is one in the downtime."""
        run, wave, before = self.run, self.wave, self.put + self.deleted
        rate = None if last else run.spec.migration.rate_limit
        if failed := run.unfinished(CarryBack, key=self.key):  # some of its puts may have had no answer
            failed.settle(run)
            self._copied_to = wave.v2_index
        due = self.look()
        wave.v2_overwritten, wave.fenced = True, False
        with run.change(CarryBack(key=self.key, wave=wave.number)):
            leader = pick(run.members, leader=True)
            v2, clock = leader.api.v2, ServerClock(leader.host)
            for _ in range(_ROUNDS):
                self._carrier.write(v2, clock, due, rate)
                self.put, self.deleted = self.put + len(due.puts), self.deleted + len(due.deletes)
                if not (due.puts or due.deletes) or not (last or due.expiring):
                    break
                due = self.look()
            else:
                self.require_quiet()
                raise Transient(f"these keys keep changing: {some([*due.puts, *due.deletes])}")
            if last:
                self._carrier.remove_fences(v2, self._online_fences)
            if self.raises_index:
                raise_by_writes.raise_index(v2, leader.api.v3.revision() + SLACK, run.cluster.tick, rate)
            _note_v2(run.cluster, wave)
        return self.put + self.deleted - before

    def verify_ahead(self) -> int:
        """Verifies every key while the clients run, and returns how many. Excuses those that are due."""
        self._check()
        checked = self.verifier.checked
        for _ in range(3):
            began = time.monotonic()
            self.carry()
            found = self._check()
            if time.monotonic() - began < _SHORT_ROUND:  # so the next, in the downtime, will be short too
                break
        # A client may have written a key and written it back, so only one that fails twice counts.
        carried_to, due = self.view.revision, self.look()
        excused = {*due.puts, *due.deletes, *self.view.written_after(carried_to)}
        if suspects := {mismatch.key for mismatch in found} - excused:
            _require_none([m for m in self._check() if m.key in suspects and not self._expires(m.key)])
        return checked

    def begin_quiet_period(self) -> None:
        ends = time.monotonic() + self.run.spec.migration.quiet_period
        time.sleep(_IN_FLIGHT)
        self._quiet = pick(self.run.members, leader=True).api.v3.revision(), ends

    def verify_rest(self) -> int:
        """Waits out the quiet period, and verifies what has changed. Returns how many keys that was."""
        self._check()
        checked = self.verifier.checked
        require_no_v3_watchers(self.run.cluster, self.clients)
        time.sleep(max(0, self._quiet[1] - time.monotonic()))
        found = self._check()
        if found:  # a lease that was revoked, or that an election has started again
            self.require_quiet()
            self.carry(last=True)
            found = self._check()
        self.require_quiet()
        _require_none(found)
        return checked

    def require_quiet(self) -> None:
        """Raises Refused if a key that goes back has been put since the clients stopped."""
        self.view.catch_up(pick(self.run.members, leader=True).api.v3)
        if self._quiet[0] and (written := self.view.written_after(self._quiet[0])):
            error = Refused(
                f"v3 is still being written, although the listed clients are stopped: {some(written)}",
                advice=f"stop that client too, or {_OR_LEAVE}, and run this again",
            )
            error.details["keys"] = [printable(key) for key in sorted(written)[:100]]
            raise error

    def _goes_back(self, kv: Any) -> bool:
        return self.claims.of(kv) in CARRIED

    def _expires(self, key: bytes) -> bool:
        return bool((held := self.view.held(key)) is None or held.lease)

    def _check(self) -> list[Mismatch]:
        leader = pick(self.run.members, leader=True)
        return self.verifier.check(leader.api.v3, ServerClock(leader.host))

    def _require_no_strays(self, due: Difference) -> None:
        passes = [change for record in self.run.journal.runs for change in record.all_of(CarryBack)]
        known = {index for change in passes if change.key == self.key for index in change.strays}
        strays = {
            index: path
            for index, path in due.overwritten.items()
            if index in known or (index > self._copied_to and index not in self._carrier.indexes)
        }
        if strays and V2_WRITTEN not in self.run.spec.waive:
            if own := self.run.record.find(CarryBack, key=self.key):
                own.strays = sorted(strays)[:1000]  # the next attempt would take them for ours
                self.run.save()
            error = Refused(
                f"a client has written these keys to v2 since the cut-over: {some(list(strays.values()))}",
                advice="stop that client; then put each of its values into v3, or delete the key from v2; "
                f"to let v3 win, add {V2_WRITTEN} to `waive`",
            )
            error.details["keys"] = sorted(map(printable, strays.values()))[:100]
            raise error


def _note_v2(cluster: Cluster, wave: Migration) -> None:
    """Moves the point past which a v2 write is a stray one, so that `verify` does not report ours."""
    api = pick(cluster.members, leader=True).api
    wave.v2_index, status = api.v2.index(), api.v3.status()
    wave.cluster_id, wave.raft_index = status.cluster_id, status.raft_index


def _require_none(found: list[Mismatch]) -> None:
    if found:
        error = LiftError(
            f"verification failed: {some(found)}", advice="find out what else writes these keys"
        )
        error.details["mismatches"] = [mismatch.to_json() for mismatch in found[:100]]
        raise error
