"""Which revision a time means, and which backup has a revision. Nothing here asks etcd or the store."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Journal
from etcdlift.operations.backup.increments.chain import Chain
from etcdlift.operations.backup.manifest import in_utc
from etcdlift.operations.backup.stamp import Stamp
from etcdlift.run.served import Served

_OFFERED = 10


@dataclass(frozen=True)
class Known:
    """A revision that was the newest at some instant between `began` and `ended`."""

    began: float
    ended: float
    revision: int
    what: str
    stamp: Stamp | None = None
    chain: Chain | None = None  # the backup that it is part of

    def __str__(self) -> str:
        return f"revision {self.revision} at {in_utc(self.ended)} ({self.what})"

    @classmethod
    def of(cls, stamp: Stamp, what: str, chain: Chain | None = None) -> "Known":
        return cls(stamp.began, stamp.ended, stamp.v3_revision, what, stamp, chain)


def known_from(chains: Sequence[Chain], journal: Journal) -> Iterator[Known]:
    for chain in chains:
        base = chain.base
        what = f"the backup {base.id}"
        if base.stamp:
            yield Known.of(base.stamp, what, chain)
        else:
            yield Known(base.created, base.created, base.v3_revision, what, None, chain)
        for increment in chain.increments:
            yield Known.of(increment.stamp, f"an increment of {base.id}", chain)
    for record in journal.runs:
        if record.ended and (revision := Served.of(record).numbers.v3):
            yield Known(record.started, record.ended, revision, f"the end of `{record.flow}`")


def place(moment: float, known: Sequence[Known]) -> Known:
    """Returns the backup or increment whose data the cluster had at that time. Raises Refused if unsure.

    That is one from that very second, or the last before it if nothing was written until the next.
    """
    stored = sorted((one for one in known if one.chain), key=lambda one: one.ended)
    named = [one for one in stored if math.floor(one.ended) == moment]
    if named and _are_alike(named[0], named[-1]):
        return named[-1]
    before = [one for one in stored if one.ended <= moment]
    after = sorted((one for one in known if one.stamp and one.began >= moment), key=lambda one: one.began)
    if before and after and _are_alike(before[-1], after[0]):
        return before[-1]
    earlier = max((one for one in known if one.ended <= moment), key=lambda one: one.ended, default=None)
    later = min((one for one in known if one.ended > moment), key=lambda one: one.ended, default=None)
    lines = [
        f"etcd keeps no times, and nothing shows exactly what it held at {in_utc(moment)}",
        f"the nearest before: {earlier or 'none is known'}",
        f"the nearest after: {later or 'none is known'}",
    ]
    nearest = [one.revision for one in (earlier, later) if one]
    flags = " or ".join(f"--revision {revision}" for revision in dict.fromkeys(nearest))
    advice = f"give {flags} in place of --at, or any revision between the two"
    refusal = Refused("\n".join(lines), advice=advice if nearest else "see `etcdlift backup CLUSTER --list`")
    refusal.details["revision_before"] = earlier and earlier.revision
    refusal.details["revision_after"] = later and later.revision
    raise refusal


def _are_alike(earlier: Known, later: Known) -> bool:
    """Returns whether neither store was written between the two."""
    if earlier.revision != later.revision:
        return False
    if earlier.chain is later.chain:  # each increment has shown that only v3 changed
        return True
    if not (earlier.stamp and later.stamp):
        return False
    return bool(later.stamp.witnesses(earlier.stamp)) and earlier.stamp.v2_index == later.stamp.v2_index


def choose_chain(chains: Sequence[Chain], revision: int, now: int | None, *, is_live: bool) -> Chain | None:
    """Returns the backup to take that revision from, or None for etcd's own history.

    `chains` are oldest first. `now` is the cluster's revision if it can be read, and `is_live` says whether
    it still has the wanted one. Raises Refused if nothing has it, or if two histories have that number.
    """
    covering = [chain for chain in chains if chain.first <= revision <= chain.last]
    if not (covering or is_live):
        raise not_covered(chains, revision, now)
    positions = [(chain.base.created, chain.base.v3_revision) for chain in chains]
    positions += [] if now is None else [(math.inf, now)]
    newest = math.inf if is_live else covering[-1].base.created
    for chain in covering:
        if any(chain.updated <= at <= newest and then < chain.tip.v3_revision for at, then in positions):
            offered = [f"{one.base.id}, taken {one.base.when}" for one in covering[-_OFFERED:]]
            what = f"the revision has gone back since {chain.base.id}, so {revision} has been used twice"
            advice = f"name the backup: `etcdlift restore CLUSTER BACKUP --revision {revision}`"
            raise Refused(
                "\n".join([what, *offered]),
                advice=f"{advice}; for today's history, take one first" if is_live else advice,
            )
    if is_live:
        return None
    # A backup from before the revision also has the v2 store and the users of that moment.
    earlier = [chain for chain in covering if chain.base.v3_revision <= revision]
    return earlier[-1] if earlier else covering[0]


def not_covered(chains: Sequence[Chain], revision: int, now: int | None = None) -> Refused:
    """Returns the refusal, with the nearest revisions that can be had."""
    below = max((chain for chain in chains if chain.last < revision), key=lambda c: c.last, default=None)
    above = min((chain for chain in chains if chain.first > revision), key=lambda c: c.first, default=None)
    if below and below.fault:
        return below.broken()
    lines = [f"revision {revision} is in no backup and no increment"]
    if now is not None:
        is_future = revision > now
        lines.append(f"etcd is only at {now}" if is_future else "etcd's own history no longer has it either")
    if below:
        lines.append(f"the nearest before: revision {below.last}, in the backup {below.base.id}")
    if above:
        lines.append(f"the nearest after: revision {above.first}, in the backup {above.base.id}")
    return Refused("\n".join(lines), advice="give a revision that `etcdlift backup CLUSTER --list` shows")
