"""Deletes from v2 what has moved to v3, and leaves fences in its place."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from etcdlift.base import AtRisk, LiftError, Refused, each, some, to_bytes
from etcdlift.cluster import Client, FileEdit, Findings, pick, serves_v2
from etcdlift.cluster.access import V2Auth, read_v2_auth
from etcdlift.cluster.member import advice_to_serve_v2, emulates_v2
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.etcd.gates import V2_GONE
from etcdlift.etcd.v3 import FIRST, PAST
from etcdlift.names import outermost
from etcdlift.operations.keyspace.deletion import V2Deletion, finish_deleting
from etcdlift.operations.keyspace.mirror import Row
from etcdlift.operations.keyspace.policy import Handling, Policies, read_policies
from etcdlift.operations.keyspace.slipped import Deleting
from etcdlift.operations.keyspace.unserved import stored_keys
from etcdlift.operations.migration import checks, marks
from etcdlift.operations.migration.auth import check_removal, remove_v2_auth
from etcdlift.operations.migration.source import Source
from etcdlift.operations.repair.in_use import InUse, Polling
from etcdlift.operations.verification.audit import audit
from etcdlift.path_set import PathSet
from etcdlift.run.run import Change, Run
from etcdlift.spec.migration import FENCE

REMOVED_USERS = "removed_v2_users"  # set in a run's target once its purge has done that
_KINDS: tuple[Handling, ...] = ("move", "directory", "skip", "fence", "unfit")  # all but `leave`
_KEEP_OR_DROP = "give them the policy `leave` to keep them, or `skip` to have them deleted"
_MOVE_KEEP_OR_DROP = f"run `etcdlift upgrade` to move them, or purge one wave with --wave; or {_KEEP_OR_DROP}"
_V3_BACKUP = "see `etcdlift restore` for a backup of v3"
_UPGRADE = "run `etcdlift upgrade`"


class PurgeV2(Change):
    KIND = "purge-v2"
    WORDS = "the purge of v2"
    can_be_undone = False

    backup: str | None = None  # from just before the first delete
    deleting: Deleting | None = None

    def note(self, run: Run, deleting: Deleting | None) -> None:
        self.deleting = deleting
        run.save()


@dataclass
class PurgePlan:
    delete: list[str] = field(default_factory=list)  # each with all that is under it
    fence: list[str] = field(default_factory=list)  # those still to be made
    left: list[str] = field(default_factory=list)  # the prefixes that stay on v2
    keys: int = 0  # how many migrated keys are deleted
    auth: V2Auth = field(default_factory=lambda: V2Auth(False, {}, {}))
    removes_users: bool = False
    waves: list[Migration] = field(default_factory=list)  # those whose keys are deleted

    @property
    def due(self) -> bool:
        return bool(self.delete or self.fence or (self.removes_users and self.auth.stored))


def plan_deletes(nodes: Mapping[Handling, list[str]], policies: Policies, fences: set[str]) -> PurgePlan:
    """Returns the fewest deletes that keep only what stays on v2, the directories above it, and `fences`."""
    fences = outermost({path for path in fences if path != "/" and not policies.holds_left(path)})
    existing = fences.intersection(nodes["fence"])
    unwanted = {
        path
        for kind, paths in nodes.items()
        for path in paths
        if path not in existing and not (kind in ("directory", "skip") and policies.holds_left(path))
    }
    return PurgePlan(
        sorted(outermost(unwanted)), sorted(fences - existing), policies.left, len(nodes["move"])
    )


def moved_wave(journal: Journal, number: int) -> Migration:
    """Returns the wave with that number. Raises Refused unless it has been cut over."""
    waves = journal.moved_waves
    if not 1 <= number <= len(waves):
        advice = "`etcdlift status` shows each prefix's wave"
        raise Refused(f"no wave {number} has been cut over on this cluster", advice=advice)
    return waves[number - 1]


class Purge:
    """One purge of v2. Call `check`, which fills in `plan`, and then `run`."""

    def __init__(self, run: Run, *, fence: bool, users: bool, wave: int | None = None) -> None:
        """With `wave`, all that another wave has moved, or that is still to move, stays as it is."""
        self._run = run
        self._fence = fence
        self._users = users
        self._only = None if wave is None else moved_wave(run.journal, wave)
        policies = read_policies(run.cluster)
        self._left = policies.left
        self._source = Source(run.cluster, policies.within(self._only.scope) if self._only else policies)
        # What no wave has taken is judged by the last cut-over.
        self._in_use = [
            InUse(self._source.for_wave(one), one.offered if one is run.journal.migration else one.scope)
            for one in self._waves
        ] or [InUse(self._source)]
        self.plan = PurgePlan(left=self._left, waves=self._waves)

    @property
    def _waves(self) -> list[Migration]:
        return [self._only] if self._only else self._run.journal.moved_waves

    def check(self, findings: Findings) -> None:
        """Reads v2 into `plan`, and adds a finding for each reason not to purge."""
        run = self._run
        if off := [member for member in run.members if not serves_v2(member)]:
            if all(member.api.v3.status().release >= V2_GONE for member in run.members):
                return  # such a release does not start on v2 data, so there is none
            gone = [wave.v2_removed and (self._fence or not wave.fenced) for wave in self._waves]
            purged = gone and all(gone) and not run.unfinished(PurgeV2)
            if self._users or not purged or stored_keys(off[0], self._source.policies):
                state = "a view of v3" if emulates_v2(off[0]) else "off"
                what = f"the v2 API is {state} on {some([member.name for member in off])}"
                findings.fail("v2", what, advice=advice_to_serve_v2(off[0]))
            return
        self._look()
        if not self.plan.due:
            return
        is_watched = self.plan.keys and not run.unfinished(PurgeV2)  # one that has begun was watched before
        polling = Polling(self._source) if is_watched else None
        self._check_due(findings)
        if polling and not findings.errors:
            polling.check(findings)

    @property
    def deletes_only_fences(self) -> bool:
        """Whether v2, as `check` found it, holds nothing but fences and their directories."""
        return not self.plan.auth.stored and self._source.mirror.tally().keys() <= {"fence", "directory"}

    def _check_due(self, findings: Findings) -> None:
        run = self._run
        if open_runs := [r for r in run.journal.open_runs if r.policy.migrates and r is not run.record]:
            findings.fail("cut-over", f"the upgrade {open_runs[0].id} has not ended", advice=_UPGRADE)
        for edits in findings.attempt_each("clients", self._edits_if_affected, run.clients).values():
            for edit in edits:
                advice = "move it to v3 with `etcdlift upgrade`, or edit that file and restart its services"
                findings.fail("clients", f"{edit.path} still names v2", edit.host.name, advice=advice)
        if self._users:
            stays = self._fence or "leave" in self._source.mirror.tally()
            check_removal(self.plan.auth, run.members, findings, keys_stay=stays)
        if not run.journal.cut_over:
            self._check_without_cut_over(findings)
            return
        self._check_all_moved(findings)
        verifiable = [wave for wave in self._waves if wave.strategy != "other tool"]
        if verifiable and not findings.errors and (failure := audit(run.cluster, verifiable).failure):
            advice = "`etcdlift verify` names the keys"
            findings.fail("verify", failure, advice=advice, waivable=True)

    def run(self, on_deleted: Callable[[PurgePlan], None]) -> PurgePlan:
        """Returns what it has purged. After `on_deleted`, raises if a client wrote to v2 meanwhile."""
        run = self._run
        journal = run.journal
        if (begun := run.unfinished(PurgeV2)) and begun.deleting:
            finish_deleting(pick(run.members, leader=True), begun.deleting, partial(begun.note, run))
        # This looks again, since the approval and the backup took time.
        deletion = V2Deletion(self._source.record, self._source.mirror, self._at_risk)
        leader = pick(run.members, leader=True)
        v2 = leader.api.v2
        planned = self.plan
        if not journal.migration and self.plan.keys:
            roots = self._source.mirror.roots
            journal.migration = Migration(
                strategy="other tool", roots=sorted(roots), v2_index=v2.index(), cut_over_at=time.time()
            )
            policies = self._source.policies
            journal.migration.divide(policies.with_policy("leave"), policies.with_policy("skip"))
        for migration in self._waves:
            # Saved before the first delete: from then on, v3 can no longer be verified against v2.
            migration.v2_removed = True
            migration.fenced = migration.fenced or bool(planned.fence)

        def fence(path: str) -> None:
            if not any(True for _ in v2.walk(to_bytes(path))):
                v2.put(path, value=FENCE, prevExist="false")

        with run.change(PurgeV2(backup=next(reversed(run.record.backups), None))) as change:
            deletion.run(leader, planned.delete, run.cluster.tick, partial(change.note, run))
            each(fence, planned.fence, 8)
            if self._users:
                remove_v2_auth(v2, self.plan.auth)
                run.record.target[REMOVED_USERS] = True
            on_deleted(planned)
            self._look()
            if left_over := self.plan.delete + self.plan.fence:
                raise LiftError(
                    f"these v2 paths were written during the purge, and stay: {some(left_over)}",
                    advice="stop the client that writes them; `etcdlift verify` names its keys",
                )
            for migration in self._waves:
                migration.fenced = "fence" in self._source.mirror.tally()
        return planned

    def _edits_if_affected(self, client: Client) -> list[FileEdit]:
        """A client whose keys all stay may go on using v2."""
        affected = ~self._source.policies.with_policy("leave")
        return client.v3_edits() if affected.reaches(client.owned_prefixes() or ["/"]) else []

    def _at_risk(self) -> list[AtRisk]:
        self._look()
        findings = Findings(self._run.spec.waive)
        if self._run.journal.cut_over:
            self._check_all_moved(findings)
        else:
            self._check_without_cut_over(findings)
        return [AtRisk(f"[{error.check}] {error.message}", error.advice) for error in findings.errors]

    def _look(self) -> None:
        mirror = self._source.mirror
        mirror.refresh()
        fences = {*mirror.roots, *mirror.paths("fence"), *(root for w in self._waves for root in w.roots)}
        nodes = {kind: list(mirror.paths(kind)) for kind in _KINDS}
        self.plan = plan_deletes(nodes, self._source.policies, fences if self._fence else set())
        self.plan.auth = read_v2_auth(self._source.api.v2)
        self.plan.removes_users = self._users
        self.plan.left = self._left
        self.plan.waves = self._waves

    def _check_all_moved(self, findings: Findings) -> None:
        mirror = self._source.mirror
        waves = self._waves

        def keys_in(*sets: PathSet) -> list[str]:
            keys = (path for kind in ("move", "unfit") if any(sets) for path in mirror.paths(kind))
            return [path for path in keys if any(path in paths for paths in sets)]

        copied_to = [(wave.scope, wave.v2_index) for wave in waves]

        def is_newer(row: Row) -> bool:
            return any(row.modified > index and row.path in scope for scope, index in copied_to)

        if uncopied := keys_in(self._source.migration.remaining):
            what = f"these keys were left on v2 by the migration, and have no copy: {some(uncopied)}"
            findings.fail("left-on-v2", what, advice=_MOVE_KEEP_OR_DROP)
        elif skipped := keys_in(*(PathSet(wave.skipped) for wave in waves)):
            what = f"these keys were skipped by the migration, and have no copy: {some(skipped)}"
            findings.fail("left-on-v2", what, advice=_KEEP_OR_DROP)
        elif newer := [row.path for row in mirror.rows() if is_newer(row)] + list(mirror.paths("unfit")):
            what = f"these keys were written to v2 after the cut-over: {some(newer)}"
            findings.fail("verify", what, advice="move their client to v3", waivable=True)
        elif self.plan.keys and not self._source.api.v3.count(FIRST, PAST):
            what = "v3 is empty, so v2 has the only copy of its keys"
            findings.fail("verify", what, advice=_V3_BACKUP, waivable=True)
        elif self._source.migration.previous and (lost := next(filter(self._is_gone_from_v3, waves), None)):
            what = f"v3 has none of the keys of wave {lost.number}, so v2 has their only copy"
            findings.fail("verify", what, advice=_V3_BACKUP, waivable=True)
        self._check_idle(findings)

    def _is_gone_from_v3(self, wave: Migration) -> bool:
        scope = wave.scope
        rows = self._source.mirror.rows()
        keys = [row.key for row in rows if not (row.expires or row.rule_ttl) and row.path in scope]
        found = self._source.api.v3.get_each(keys, 0, self._source.limits.txn_ops)
        return bool(keys) and all(kv is None for kv in found)

    def _check_idle(self, findings: Findings) -> None:
        for in_use in self._in_use:
            in_use.check(findings)

    def _check_without_cut_over(self, findings: Findings) -> None:
        """Fails if v2 has keys. Empty directories and users may be deleted without a cut-over."""
        tally = self._source.mirror.tally()
        if not (self._run.journal.migration or tally.keys() & {"move", "skip", "unfit"}):
            return
        found = checks.overlap(self._source)
        if not self._run.journal.migration and marks.is_marked(self._run.cluster, 1):
            what = "the journal of this cluster's cut-over is lost, so its copy cannot be verified"
            if found.missing:
                what += f"; v3 lacks these keys: {some(found.missing, found.missing_count)}"
            advice = "give each prefix whose client is still on v2 the policy `leave`"
            findings.fail("other-tool", what, advice=advice, waivable=True)
            self._check_idle(findings)
        elif self._run.journal.migration or not found.by_migrate or found.v2_newer:
            findings.fail("cut-over", "this cluster has not been cut over to v3", advice=_UPGRADE)
        else:
            what = "another tool moved this cluster, so its copy cannot be verified"
            checks.check_hidden(found, findings)
            findings.fail("other-tool", what, advice="run `etcdlift reattach-ttls` first", waivable=True)
            self._check_idle(findings)
