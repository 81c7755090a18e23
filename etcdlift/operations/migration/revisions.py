"""Raises the live cluster's v3 revision above the v2 index, for clients that keep resource versions.

Such a client resumes its watch from a v2 index. If that lies in v3's future, the watch silently sees nothing.
If it lies in compacted history, the client is told to list again.
"""

import time
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from etcdlift.base import attempt_each
from etcdlift.cluster import Findings
from etcdlift.etcd.v3 import V3
from etcdlift.operations.migration.checks import count_lasting_keys
from etcdlift.operations.migration.estimate import jump_seconds
from etcdlift.operations.migration.jump import RevisionJump, require_can_jump
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from etcdlift.spec.migration import RaiseBy

_CHECK = "revisions"
_FEW = 100_000  # writes, which are quicker than restarts
_AT_ONCE = 10_000
_WRITES_A_SECOND = 3000  # for the estimate


@dataclass(frozen=True)
class Raising:
    by: RaiseBy
    gap: int  # from the revision to the v2 index
    seconds: int  # an estimate


def choose(gap: int, asked: RaiseBy | None, *, can_jump: bool, shared: bool) -> RaiseBy:
    """Chooses how to raise the revision. `shared` means that a jump would refuse other v3 clients' puts."""
    if not (gap and can_jump):
        return "writes"
    return asked or ("jump" if gap > _FEW and not shared else "writes")


def plan_raising(source: Source, findings: Findings, copied: int) -> Raising:
    """Chooses a method, and warns of its costs. `copied` counts the v3 keys that an earlier attempt wrote."""
    findings.checked.append(_CHECK)
    members = source.cluster.members
    spec = source.cluster.spec.migration
    gap = max(0, source.api.v2.index() - source.api.v3.revision())
    asked = spec.raise_revision
    has_jumped = any(record.all_of(RevisionJump) for record in source.cluster.journal.open_runs)
    if has_jumped or source.migration.revisions:  # v2 has only moved on a little since
        asked = asked if gap > _FEW else "writes"
    shared = count_lasting_keys(source.api.v3) > copied
    obstacle = None
    if choose(gap, asked, can_jump=True, shared=False) == "jump":
        errors = attempt_each(partial(require_can_jump, cluster_size=len(members)), members)
        obstacle = next(filter(None, errors), None)
    if choose(gap, asked, can_jump=not obstacle, shared=shared) == "jump":
        if shared:
            what = "v3 has other clients' keys, and will refuse their puts and new leases during the jump"
            findings.warn(_CHECK, what, advice="pause those clients, or set `raise_revision` to `writes`")
        if members[0].launch.installed >= (3, 3):
            what = "etcd's /health will report false during the jump, because of the alarm that guards it"
            advice = "if a probe would restart etcd for that, set `migration.raise_revision` to `writes`"
            findings.warn(_CHECK, what, advice=advice)
        if len(members) < 3:
            findings.warn(_CHECK, "with so few members, etcd stops serving while one restarts for the jump")
        return Raising("jump", gap, jump_seconds(len(members), source.keys))
    seconds = gap // min(_WRITES_A_SECOND, spec.rate_limit or _WRITES_A_SECOND)
    instead = (
        f"so it is raised by {gap:,} writes, in about {timedelta(seconds=seconds)} while the clients run"
    )
    if obstacle:
        what = f"the revision cannot jump, since {obstacle.what}; {instead}"
        findings.warn(_CHECK, what, obstacle.host, obstacle.advice)
    elif gap > _FEW and not asked:
        what = f"a jump of the revision would refuse other v3 clients' puts for a while, {instead}"
        findings.warn(_CHECK, what, advice="to jump all the same, set `migration.raise_revision` to `jump`")
    return Raising("writes", gap, seconds)


class RaisingMove(Move):
    """Keeps the revision above the v2 index by writes, also after a jump."""

    def record_digest(self) -> None:
        """Also discards the history in which a watch from any v2 index would begin."""
        self.source.api.v3.compact(self.migration.v2_index + 2)
        super().record_digest()

    def _raise_revision(self, v3: V3, *, last: bool) -> None:
        due = self.source.api.v2.index() + 2
        rate = self._rate(last=last)
        kept_from = 0
        while (revision := v3.revision()) < due:
            kept_from = kept_from or revision
            if revision - kept_from >= _FEW:  # or the writes' history would fill the quota
                v3.compact(revision)
                kept_from = revision
            self._ledger.raise_revision(v3, min(due, revision + (rate or _AT_ONCE)) - 1)
            time.sleep(1 if rate else 0)
            self.run.checkpoint()
            self.run.require_window("the rest of the writes that raise the revision")
