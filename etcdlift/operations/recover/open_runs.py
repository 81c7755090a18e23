"""What a recovery does with the runs that were open when the hosts were lost."""

from collections.abc import Iterator, Sequence

from etcdlift.cluster import Client
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.waves import uses_v3
from etcdlift.hosts import files
from etcdlift.operations.migration.marks import is_marked
from etcdlift.run.client_api import ClientConfig, point_back
from etcdlift.run.run import Run
from etcdlift.run.swap_data import SwapData


def unsettled(run: Run) -> str:
    """Returns what must be run before the clients start, if the journal may not describe the data."""
    for record, swap in _half_swapped(run):
        if record.policy.migrates:
            command = f"etcdlift {record.resumed_by}"
            return f"the clients stay stopped in the middle of a rebuild: run `{command}` first"
        if swap.key == record.restoring or any(swap.key in other.backups for other in run.journal.runs):
            command = f"etcdlift restore CLUSTER {swap.key}"
            return f"the clients stay stopped in the middle of a restore: run `{command}` first"
    return ""


def give_up(run: Run) -> list[str]:
    """Supersedes the other open runs, and returns their ids. A rebuild whose data is in place stays open."""
    kept = [run.record]
    for record, swap in _half_swapped(run):
        if record.policy.migrates:
            swap.state = "done"  # on the only member that is left
            run.journal.migration = swap.new_migration or run.journal.migration
            kept.append(record)
    ended = [record for record in run.journal.open_runs if not any(record is other for other in kept)]
    for record in ended:
        record.state = "superseded"
    return [record.id for record in ended]


def _half_swapped(run: Run) -> Iterator[tuple[RunRecord, SwapData]]:
    """Yields the swaps that have reached the survivor, and whose outcome the journal lacks."""
    survivor = run.members[0]
    for record in run.journal.open_runs:
        lacks_cut_over = record.policy.migrates and record.state == "open" and not run.journal.cut_over
        for swap in record.all_of(SwapData) if record is not run.record else ():
            aside = swap.folders_of(survivor)[0].spare(swap.suffix)
            if (lacks_cut_over or swap.state == "started") and files.exists(survivor.host, aside):
                yield record, swap


def point_clients_back(run: Run, clients: Sequence[Client], given_up: Sequence[str]) -> None:
    """Takes back those runs' switches of API that never came to count. The clients must be stopped."""
    journal = run.journal
    wave = journal.migration
    if wave and not wave.cut_over_at and is_marked(run.cluster, wave.number):
        return  # the cut-over was journalled only on the lost hosts
    changes = [c for record in journal.runs if record.id in given_up for c in record.all_of(ClientConfig)]
    for change in reversed(changes):
        for client in clients:
            if uses_v3(client, wave) == (change.switched_to == "v2"):
                point_back(client, change)
