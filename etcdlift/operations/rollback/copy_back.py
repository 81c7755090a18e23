"""One attempt at copying a wave's writes back to v2, in passes, and at verifying that."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import Field

from etcdlift.base import Refused, Transient, printable, some, to_bytes, to_text
from etcdlift.cluster import Client, Cluster, pick
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.waves import clients_moved_by
from etcdlift.etcd.v3 import FIRST, PAST, Compacted
from etcdlift.names import covers
from etcdlift.operations.keyspace.back.difference import BackCopier, Difference
from etcdlift.operations.keyspace.back.v3_view import PROTOBUF, V3View
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.ownership import COPIED_BACK, Claims
from etcdlift.operations.keyspace.policy import read_policies, taken_out_of
from etcdlift.operations.migration import fences
from etcdlift.operations.migration.passes import CopyInPasses, sleep_until, start_quiet_period, still_written
from etcdlift.operations.usage.v3_watchers import require_no_v3_watchers
from etcdlift.operations.verification.back import BackVerifier
from etcdlift.operations.verification.expected import Expectations
from etcdlift.operations.verification.verifier import Mismatch
from etcdlift.run import raise_by_writes
from etcdlift.run.client_api import was_on_v3_already
from etcdlift.run.run import Change, Run
from etcdlift.run.served import SLACK

V2_WRITTEN = "v2-written"  # a check that can be waived
_ROUNDS = 8
_OR_LEAVE = "if the wave moved no key under its prefix, give that the policy `leave`, which keeps it in v3"
_TO_JSON = (
    "for Kubernetes objects, set --storage-media-type=application/json, restart the API servers, and write "
    "each object again, as with `kubectl get KIND --all-namespaces -o json | kubectl replace -f -`; "
    "then take that edit out of their configs again, with no restart; for other keys, "
)


class CopyBackPass(Change):
    """One pass. Its key names the run that is undone."""

    KIND = "carry-back"
    WORDS = "the copy from v3 back to v2"

    wave: int = 1
    strays: list[int] = Field(default_factory=list)  # the v2 indexes of others' writes that were refused

    def after_kill(self, run: Run) -> None:
        """After a kill, assumes that etcdlift made every v2 write since the pass began."""
        if run.journal.migration:
            _note_v2(run.cluster, run.journal.migration.waves[self.wave - 1])
        run.mark_done(self)


def claims_of(cluster: Cluster, wave: Migration, clients: list[Client]) -> Claims:
    """Returns the rules for which v3 keys go back to v2 with this wave and its clients."""
    staying = [client for client in clients if was_on_v3_already(cluster, client, wave)]
    moving = [client for client in clients if client not in staying]
    prefixes = {prefix for client in moving for prefix in client.owned_prefixes()}
    for application in cluster.applications:
        if not application.clients:
            defaults = [p.prefix for p in application.profile.layout(None).prefixes if p.policy != "skip"]
            prefixes.update(application.spec.prefixes or defaults)
    kept_out = _kept_out(cluster, wave, prefixes)
    on_v3 = (prefix for client in staying for prefix in client.owned_prefixes())
    kept_out += [prefix for prefix in on_v3 if not any(covers(prefix, own) for own in prefixes)]
    known = bool(moving) and "/" not in prefixes and all(map(_says_where_its_keys_are, moving))
    return Claims(wave, read_policies(cluster), sorted(prefixes), kept_out, owners_are_known=known)


def _says_where_its_keys_are(client: Client) -> bool:
    """Without a config, a profile's prefixes are only a guess."""
    return bool(client.application.prefixes or (client.config_path and client.owned_prefixes()))


def _kept_out(cluster: Cluster, wave: Migration, in_use: Collection[str]) -> list[str]:
    """Returns the prefixes that `leave` keeps out of the rollback: those with nothing that the wave moved."""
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


def _require_fit(unfit: Mapping[bytes, str]) -> None:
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


class CopyBack(CopyInPasses):
    """Copies one wave back. Nothing is read until `look`, and nothing is changed until `copy`."""

    SHORT_ROUND = 2
    MISMATCH_ADVICE = "find out what else writes these keys"
    verifier: BackVerifier

    def __init__(self, run: Run, moved_by: RunRecord, wave: Migration) -> None:
        super().__init__(run)
        cluster = run.cluster
        self.key = moved_by.id
        self.wave = wave
        self.clients = clients_moved_by(wave, cluster)
        self.claims = claims = claims_of(cluster, wave, self.clients)
        self.view = V3View(claims, cluster.tick)
        self.put = self.deleted = 0  # keys, in all passes
        self.raises_index = False
        record = ChangeRecord(cluster.members)
        self._copier = BackCopier(self.view, Mirror(record, claims.policies, cluster.tick), cluster.tick)
        in_v2 = Expectations(record, claims.policies.prefixes, cluster.tick, claims.policies.transform)
        self.verifier = BackVerifier(in_v2, self._goes_back, claims.is_untouched, cluster.limits.txn_ops)
        self._copied_to = wave.v2_index  # any later v2 write is this copy's, or a stray one
        self._online_fences = fences.paths_in(moved_by)  # they stay up until the return to v2
        self._quiet_since = 0  # a v3 revision
        self._quiet_ends = 0.0

    def look(self, *, v2: bool = True) -> Difference:
        """Returns what is due. Raises Refused if a key has no v2 form, or a v2 client's write is at risk."""
        leader = self._leader()
        if v2:
            due = self._copier.look(leader.api.v3, self._clock_of(leader))
        else:
            self.view.catch_up(leader.api.v3)
            due = Difference()
        _require_fit(self.view.unfit() | due.blocked)
        self._require_no_strays(due)
        return due

    def copy(self, *, last: bool = False) -> int:
        run = self.run
        before = self.put + self.deleted
        rate = self._rate(last=last)
        if failed := run.unfinished(CopyBackPass, key=self.key):  # some of its puts may have had no answer
            failed.after_kill(run)
            self._copied_to = self.wave.v2_index
        due = self.look()
        self.wave.v2_overwritten = True
        self.wave.fenced = False
        with run.change(CopyBackPass(key=self.key, wave=self.wave.number)):
            leader = self._leader()
            v2 = leader.api.v2
            clock = self._clock_of(leader)
            for _ in range(_ROUNDS):
                self._copier.write(v2, clock, due, rate)
                self.put += len(due.puts)
                self.deleted += len(due.deletes)
                if not (due.puts or due.deletes) or not (last or due.expiring):
                    break
                due = self.look()
            else:
                self.require_quiet()
                raise Transient(f"these keys keep changing: {some([*due.puts, *due.deletes])}")
            if last:
                self._copier.remove_fences(v2, self._online_fences)
            if self.raises_index:
                raise_by_writes.raise_index(v2, leader.api.v3.revision() + SLACK, run.cluster.tick, rate)
            _note_v2(run.cluster, self.wave)
        return self.put + self.deleted - before

    def check(self) -> list[Mismatch]:
        leader = self._leader()
        return self.verifier.check(leader.api.v3, self._clock_of(leader))

    def begin_quiet_period(self) -> None:
        """Call this once the clients have stopped. From then on, v3 must stay unwritten."""
        self._quiet_ends = start_quiet_period(self.run.cluster)
        self._quiet_since = self._leader().api.v3.revision()

    def verify_rest(self) -> int:
        """Also waits out the quiet period, and verifies again after it."""
        self.check()
        checked = self.verifier.checked
        require_no_v3_watchers(self.run.cluster, self.clients)
        sleep_until(self._quiet_ends)
        found = self.check()
        if found:  # a lease that was revoked, or that an election has started again
            self.require_quiet()
            self.copy(last=True)
            found = self.check()
        self.require_quiet()
        self._require_none(found)
        return checked

    def require_quiet(self) -> None:
        """Raises Refused if a key that goes back has been put since the clients stopped."""
        self.view.catch_up(self._leader().api.v3)
        if self._quiet_since and (written := self.view.written_after(self._quiet_since)):
            raise still_written("v3", list(map(printable, written)), _OR_LEAVE)

    def _unexcused(self, found: list[Mismatch]) -> list[Mismatch]:
        copied_to = self.view.revision
        due = self.look()
        excused = {*due.puts, *due.deletes, *self.view.written_after(copied_to)}
        suspects = {mismatch.key for mismatch in found} - excused
        # A client may have written a key and written it back, so only one that fails twice counts.
        again = self.check() if suspects else []
        return [
            mismatch for mismatch in again if mismatch.key in suspects and not self._expires(mismatch.key)
        ]

    def _goes_back(self, kv: Any) -> bool:
        return self.claims.of(kv) in COPIED_BACK

    def _expires(self, key: bytes) -> bool:
        held = self.view.held(key)
        return held is None or bool(held.lease)

    def _require_no_strays(self, due: Difference) -> None:
        passes = [change for record in self.run.journal.runs for change in record.all_of(CopyBackPass)]
        known = {index for change in passes if change.key == self.key for index in change.strays}
        strays = {
            index: path
            for index, path in due.overwritten.items()
            if index in known or (index > self._copied_to and index not in self._copier.indexes)
        }
        if strays and V2_WRITTEN not in self.run.spec.waive:
            if own := self.run.record.find(CopyBackPass, key=self.key):
                own.strays = sorted(strays)[:1000]  # the next attempt would take them for its own
                self.run.save()
            error = Refused(
                f"a client has written these keys to v2 since the cut-over: {some(list(strays.values()))}",
                advice="stop that client; then put each of its values into v3, or delete the key from v2; "
                f"to let v3 win, add {V2_WRITTEN} to `waive`",
            )
            error.details["keys"] = sorted(map(printable, strays.values()))[:100]
            raise error


def _note_v2(cluster: Cluster, wave: Migration) -> None:
    """Moves the point past which a v2 write is a stray one, so that `verify` does not report this copy's."""
    api = pick(cluster.members, leader=True).api
    wave.v2_index = api.v2.index()
    status = api.v3.status()
    wave.cluster_id = status.cluster_id
    wave.raft_index = status.raft_index
