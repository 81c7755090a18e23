"""Decides whether a rollback can keep the numbers that watchers hold, and does what that takes."""

from dataclasses import dataclass

from etcdlift.base import LiftError, Stopped
from etcdlift.cluster import Findings, pick
from etcdlift.cluster.access import read_access_at
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.etcd.access import Access
from etcdlift.etcd.gates import V2_GONE
from etcdlift.operations.backup.capture import capture, copy_own_db
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.migration import rebuild
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.rollback.return_outage import without_wave
from etcdlift.operations.versions.member_upgrade import needs_backup_restored, upgrades_in
from etcdlift.run import raise_by_writes, served
from etcdlift.run.all_members import StartEtcd
from etcdlift.run.run import Run
from etcdlift.run.scratch import scratch_etcd
from etcdlift.run.served import Numbers, Served, Store
from etcdlift.run.stop_writers import Undo
from etcdlift.run.swap_data import SwapData

_OLD_BUMP = 10**9  # what an earlier etcdlift added to the revision in a restore


@dataclass(frozen=True)
class Gaps:
    """The writes that it takes to raise each store."""

    v2: int = 0
    v3: int = 0
    index_ahead: int = 0  # to which v2 can be raised while the clients run


def read_last_state(run: Run) -> Access | None:
    """Notes the numbers of a cluster without quorum from a copy of its files, and returns who had access.

    Returns None if the files cannot tell: some are lost, damaged, or in the middle of a swap.
    """
    swaps = [swap for record in run.journal.open_runs for swap in record.all_of(SwapData)]
    if any(swap.state != "done" for swap in swaps):
        return None
    try:
        member, _ = rebuild.longest_log(run.cluster)
        with_v2 = member.launch.installed < V2_GONE
        with workspace(run.cluster) as folder:
            capture(member, folder, run.cluster.tick, v3=False, stopped=True, v3_after=0)
            with scratch_etcd(member, folder, prepare=copy_own_db(member)) as scratch:
                api = scratch.api
                served.note(run, Numbers(v2=api.v2.index() if with_v2 else 0, v3=api.v3.status().revision))
                return read_access_at(api, with_v2=with_v2)
    except Stopped:
        raise
    except LiftError:
        return None


def check_rollback(run: Run, record: RunRecord, findings: Findings) -> Gaps:
    """Checks a rollback of `record` that keeps no writes. One that has begun is not refused again."""
    swap = next(iter(record.all_of(SwapData)), None)
    if run.record.all_of(Undo) or not (swap or record.find(CutOver) or upgrades_in(record)):
        return Gaps()
    if not Served.of(run.record).certain and (not swap or record.all_of(StartEtcd)):
        read_last_state(run)
    if swap and record.policy.restores_backup:
        return _check(run, record, _set_aside(run, record, swap), swap.migration, findings)
    wave = run.journal.migration
    if not (wave and (swap or record.find(CutOver))):
        return Gaps()
    if swap:  # a rebuild's. It began with no lasting key in v3, and its clients all leave v3 again.
        _let_fall(run, "v3")
        after = Numbers(v2=wave.v2_index, v3=Served.of(run.record).numbers.v3)
        return _check(run, record, after, wave.previous, findings)
    if upgrades_in(record) and needs_backup_restored(run, upgrades_in(record)):
        return Gaps()  # the backup is given high numbers as it is staged
    return check_wave(run, record, wave, findings)


def check_wave(run: Run, record: RunRecord, wave: Migration, findings: Findings) -> Gaps:
    """Checks the return to v2 of the wave that `record` moved, on the members' present data."""
    latest = run.journal.migration or wave
    held = Served.of(run.record).numbers
    after = Numbers(v2=held.v2 or wave.v2_index, v3=held.v3)
    migration = without_wave(latest, wave.number)
    gaps = _check(run, record, after, migration, findings, is_data_replaced=False)
    return Gaps(gaps.v2, index_ahead=after.v2 + gaps.v2 if gaps.v2 and held.v2 else 0)


def raise_index(run: Run, index: int) -> None:
    """Raises the v2 index by writes while the clients run, so that little is left for their downtime."""
    v2 = pick(run.members, leader=True).api.v2
    raise_by_writes.raise_index(v2, index, run.cluster.tick, run.spec.migration.rate_limit)


def _set_aside(run: Run, record: RunRecord, swap: SwapData) -> Numbers:
    """Returns where the data stands that a restore has set aside."""
    if replaced := Served.of(record).replaced:
        return replaced
    held = Served.of(run.record).numbers
    started = record.find(StartEtcd, key=swap.key)
    bumped = started and (started.revision or 0) >= _OLD_BUMP
    return Numbers(v2=held.v2, v3=held.v3 - _OLD_BUMP if bumped else held.v3)


def _check(
    run: Run,
    record: RunRecord,
    after: Numbers,
    migration: Migration | None,
    findings: Findings,
    *,
    is_data_replaced: bool = True,
) -> Gaps:
    """`after` and `migration` describe the data that the rollback of `record` ends on."""
    findings.checked.append(served.CHECK)
    wanted = served.due(Served.of(run.record), served.stores_of_kubernetes(run.cluster, migration))
    gaps: dict[Store, int] = {"v2": max(0, wanted.v2 - after.v2), "v3": max(0, wanted.v3 - after.v3)}
    for store, gap in list(gaps.items()):
        if not gap:
            continue
        if gap <= served.most_writes(run.members, store, record.access, is_data_replaced=is_data_replaced):
            continue
        gaps[store] = 0
        findings.fail(
            served.CHECK,
            f"{served.NAMES[store]} would be {gap:,} below what watchers hold, which is too far to raise by "
            "writes, so they would miss every change",
            advice=_advice(gap, is_data_replaced=is_data_replaced),
            waivable=True,
        )
        if served.CHECK in run.spec.waive:
            _let_fall(run, store, waived=True)
    return Gaps(gaps["v2"], gaps["v3"])


def _advice(gap: int, *, is_data_replaced: bool) -> str:
    advice = (
        "be ready to restart every kubelet, controller, router and other watcher afterwards; "
        "etcdlift restarts the listed clients and nodes"
    )
    if gap > served.MOST_WRITES or is_data_replaced:  # a grant would not help, or would go with the data
        return advice
    grant = f"ETCDCTL_API=2 etcdctl role grant guest --path {raise_by_writes.V2_KEY} --write"
    return f"spare those writes a password with `{grant}`; or {advice}"


def _let_fall(run: Run, store: Store, *, waived: bool = False) -> None:
    noted = Served.of(run.record)
    noted.may_fall = sorted({*noted.may_fall, store})
    noted.waived = noted.waived or waived
    noted.keep_in(run.record)
