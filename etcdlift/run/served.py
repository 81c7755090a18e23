"""The highest v2 index and v3 revision that a run has seen served. No run may end below them.

A watcher resumes from the last number that it saw. If that lies in etcd's future, it silently sees nothing.
If it lies in forgotten history, it is told to list again. The numbers are kept in the run's record.
"""

import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from etcdlift.base import LiftError, Transient, attempt_each
from etcdlift.cluster import Cluster, Member, pick, serves_v2
from etcdlift.cluster.access import read_access
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.waves import uses_v3
from etcdlift.etcd.access import Access
from etcdlift.etcd.v2_store import KEPT_EVENTS
from etcdlift.run import raise_by_writes
from etcdlift.run.all_members import StartEtcd, StopEtcd
from etcdlift.run.run import Run

Store = Literal["v2", "v3"]

CHECK = "watchers"  # it can be waived
NAMES = {"v2": "the v2 index", "v3": "the v3 revision"}
MOST_WRITES = 500_000  # that a plan accepts, to raise a number
MOST_WRITES_WITH_PASSWORD = 10_000  # to v2, which then takes only about 50 a second
SLACK = KEPT_EVENTS + 1  # so far past a watcher's index, v2 has forgotten it
_LAG = 2  # seconds, for followers to apply what the leader has
_CLOCK_START = 1_767_225_600  # 2026-01-01
_CLOCK_RATE = 100_000  # a second, which is more writes than any etcd takes


class Numbers(BaseModel, frozen=True):
    v2: int = 0  # the index; 0 if v2 is not served
    v3: int = 0  # the revision

    def highest(self, other: "Numbers") -> "Numbers":
        return Numbers(v2=max(self.v2, other.v2), v3=max(self.v3, other.v3))

    def is_below(self, other: "Numbers") -> bool:
        return self.v3 < other.v3 or 0 < self.v2 < other.v2


class Served(BaseModel):
    """What one run has noted."""

    numbers: Numbers = Numbers()
    # The same while Kubernetes used that store. Its own clients take these along to the other store.
    resource_versions: Numbers = Numbers()
    certain: bool = False  # the numbers could be read, from the members or from their files
    replaced: Numbers | None = None  # where the data stood that this run set aside
    may_fall: list[Store] = []  # as the rollback's plan has decided
    waived: bool = False  # the operator has accepted that, and the listed nodes are restarted

    @classmethod
    def of(cls, record: RunRecord) -> "Served":
        return cls.model_validate(record.target.get("served", {}))

    def keep_in(self, record: RunRecord) -> None:
        """Puts it into the record. The journal's next save stores it."""
        record.target["served"] = self.model_dump()


def note_at_opening(run: Run) -> None:
    """Notes where the cluster stands as a run begins or resumes. It needs no quorum, and raises nothing."""
    if run.record.policy.goes_back or "served" not in run.record.target:
        served = Served.of(run.record)
        # An earlier attempt's numbers are out of date, unless it went on to stop the members.
        served.certain = served.certain and bool(run.record.all_of(StopEtcd))
        served.keep_in(run.record)
        note(run)


def note_before_going_back(run: Run) -> None:
    """Notes the numbers again, in a rollback or a restore. Call it when writers have just stopped."""
    if run.record.policy.goes_back:
        note(run)


def note(run: Run, found: Numbers | None = None) -> Numbers:
    """Adds the members' numbers, or `found`, to what the run has noted. Returns the highest so far."""
    served = Served.of(run.record)
    # A restore is for members that differ too, and any of them may have served a watcher.
    found = found or read_numbers(run.members, highest=run.record.policy.restores_backup)
    if found:
        served.certain = True
        served.numbers = served.numbers.highest(found)
        if run.record.policy.goes_back:
            stores = stores_of_kubernetes(run.cluster, run.journal.migration)
            in_use = Numbers(v2=found.v2 if "v2" in stores else 0, v3=found.v3 if "v3" in stores else 0)
            served.resource_versions = served.resource_versions.highest(in_use)
        served.keep_in(run.record)
    return served.numbers


def read_numbers(members: Sequence[Member], *, highest: bool = False) -> Numbers | None:
    """Returns the numbers that most members have reached, or the highest. None without a quorum."""

    def read(member: Member) -> Numbers:
        status = member.api.v3.status()
        if not status.leader_id:
            raise Transient("its member has no leader")
        return Numbers(v2=member.api.v2.index() if serves_v2(member) else 0, v3=status.revision)

    answers = [answer for answer in attempt_each(read, members) if isinstance(answer, Numbers)]
    if len(answers) <= len(members) // 2:
        return None
    choose = max if highest else statistics.median_low
    indexes = [answer.v2 for answer in answers if answer.v2]
    return Numbers(v2=choose(indexes or [0]), v3=choose([answer.v3 for answer in answers]))


def stores_of_kubernetes(cluster: Cluster, migration: Migration | None) -> set[Store]:
    """Returns the stores that Kubernetes and OpenShift use in that state. Empty if there is neither."""
    on_v3: list[bool] = []
    for application in cluster.applications:
        if application.profile.keeps_resource_versions:
            listed = [uses_v3(client, migration) for client in application.clients]
            on_v3 += listed or [bool(migration and migration.last_cut_over)]
    return {"v3" if moved else "v2" for moved in on_v3}


def choose_start(run: Run, in_backup: Numbers, before: Numbers, migration: Migration | None) -> Numbers:
    """Returns the numbers at which a backup's data is to start.

    `before` was noted before its trial start, and `migration` is the backup's.
    """
    now = note(run)
    served = Served.of(run.record)
    earlier_runs = [r for r in run.journal.runs if r is not run.record and "served" in r.target]
    known = in_backup.highest(Served.of(earlier_runs[-1]).numbers) if earlier_runs else in_backup
    served.replaced = now
    served.keep_in(run.record)
    # Clients write on while the data is staged, which may take several times as long as the trial start.
    margin = 2 * SLACK + 10 * max(now.v2 - before.v2, now.v3 - before.v3)
    start = start_above(now if served.certain else None, known, margin, time.time())
    # Kubernetes takes its numbers along if it changes stores, as it may later in a rollback too.
    stores = stores_of_kubernetes(run.cluster, run.journal.migration)
    if stores and (run.record.policy.undoes_runs or stores != stores_of_kubernetes(run.cluster, migration)):
        return start.highest(Numbers(v2=start.v3, v3=start.v2))
    return start


def start_above(now: Numbers | None, known: Numbers, margin: int, clock: float) -> Numbers:
    """Returns numbers above all that were served. `known` were reached at some time, and `now` are today's.

    If today's are lost, or have gone back, the clock stands in. It needs no record, and it is also above
    whatever was served since an earlier restore of that kind.
    """
    highest = known.highest(now or known)
    start = Numbers(v2=highest.v2 + margin, v3=highest.v3 + margin)
    if now and not now.is_below(known):
        return start
    by_clock = max(int((clock - _CLOCK_START) * _CLOCK_RATE), 10**9)
    return start.highest(Numbers(v2=by_clock, v3=by_clock))


def due(served: Served, kubernetes_uses: set[Store]) -> Numbers:
    """Returns the numbers that the cluster must have reached, now that Kubernetes uses those stores."""
    versions = served.resource_versions
    v2 = served.numbers.v2
    v3 = served.numbers.v3
    if "v2" in kubernetes_uses and versions.v3:
        v2 = max(v2, versions.v3 + SLACK)
    if "v3" in kubernetes_uses:
        v3 = max(v3, versions.v2)
    return Numbers(v2=v2, v3=v3)


def most_writes(
    members: Sequence[Member], store: Store, earlier: Access | None = None, *, is_data_replaced: bool = False
) -> int:
    """Returns how many writes a plan accepts, to raise that store's number.

    The `earlier` access counts where its data comes back, or where today's cannot be read.
    """
    if store == "v3" or not members[0].secrets.password:
        return MOST_WRITES
    today = [] if is_data_replaced else attempt_each(read_access, members)
    access = next((found for found in today if isinstance(found, Access) and found.v2), earlier)
    if access and raise_by_writes.guest_may_raise_index(access):
        return MOST_WRITES
    return MOST_WRITES_WITH_PASSWORD


def catch_up(run: Run) -> None:
    """Raises by writes what a rollback or a restore has left too low. Call it before clients start."""
    if not run.record.policy.goes_back or not (now := read_numbers(run.members)):
        return
    served = Served.of(run.record)
    wanted = due(served, stores_of_kubernetes(run.cluster, run.journal.migration))

    def is_due(store: Store, gap: int) -> bool:
        if store in served.may_fall:
            return 0 < gap <= most_writes(run.members, store)
        return 0 < gap <= 2 * MOST_WRITES  # the gap has grown since the plan accepted it

    # A failure must not keep the clients stopped. `require_not_fallen` reports what is still too low.
    with suppress(LiftError):
        if now.v2 and is_due("v2", wanted.v2 - now.v2):
            v2 = pick(run.members, leader=True).api.v2
            raise_by_writes.raise_index(v2, max(wanted.v2, served.numbers.v2 + SLACK), run.cluster.tick)
    with suppress(LiftError):
        if is_due("v3", wanted.v3 - now.v3):
            v3 = pick(run.members, leader=True).api.v3
            raise_by_writes.raise_revision(v3, wanted.v3 + SLACK, run.cluster.tick)


def require_not_fallen(run: Run) -> None:
    """Raises if the cluster is below a number that this run has noted. Then notes where it ends."""
    catch_up(run)
    served = Served.of(run.record)
    wanted = due(served, stores_of_kubernetes(run.cluster, run.journal.migration))
    wanted = wanted.model_copy(update=dict.fromkeys(served.may_fall, 0))
    now = read_numbers(run.members)
    if now and now.is_below(wanted):
        time.sleep(_LAG)
        now = read_numbers(run.members)
    if now is None:
        return  # the look at the members' health says why
    if now.is_below(wanted) and CHECK not in run.spec.waive:
        store = "v3" if now.v3 < wanted.v3 else "v2"
        raise LiftError(
            f"{NAMES[store]} is {getattr(now, store):,}, and watchers may hold {getattr(wanted, store):,}, "
            "so they miss changes",
            advice=f"restart every client that watches etcd or an API server, add {CHECK} to `waive`, "
            "and run this again",
        )
    served.numbers = now
    served.keep_in(run.record)
    if served.may_fall:  # a rollback has ended its record already, and a later restore reads these numbers
        run.save()


def history_begins(run: Run, undone: RunRecord) -> int:
    """Returns the revision at which undoing a hop of that run has started a backup, or else 0.

    The writes before it were counted then. An earlier rollback's count stands only if it found none.
    """
    earlier = [r for r in run.journal.runs if r.policy.undoes_runs and r.started > undone.started]
    rollbacks = [run.record, *(record for record in earlier if not record.may_discard_writes)]
    starts = [start for r in rollbacks if Served.of(r).replaced for start in r.all_of(StartEtcd)]
    return max((start.revision or 0 for start in starts), default=0)
