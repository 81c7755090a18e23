"""The `backup` command: its parameters, its result, and what it tells the operator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from etcdlift.base import LiftError, Refused, counted, some
from etcdlift.cluster import Cluster
from etcdlift.cluster.agreement import Agreement
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.backup.catalogue import OWNER_WORDS, Catalogue, read_catalogue, read_without_hosts
from etcdlift.operations.backup.checks import HISTORY, WENT_BACK_ADVICE
from etcdlift.operations.backup.increments.chain import IncrementEntry, read_chains
from etcdlift.operations.backup.increments.listing import chain_parts
from etcdlift.operations.backup.increments.take import Taken
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.retention import needed_to_undo
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.prefix.selection import PREFIX_HELP, check_prefixes
from etcdlift.operations.prefix.show import Shown, show_backup
from etcdlift.operations.result import RunResult
from etcdlift.operations.rollback.runs import needed_backups
from etcdlift.report.outcome import Lines, Part, Table

_COLUMNS = ("Backup", "Taken", "etcd", "v2 index", "v3 revision", "v3 keys", "MB", "Reason")


class BackupResult(RunResult):
    deleted: list[str] | None = None  # by retention
    next: str | None = None  # what to do about the trouble that the backup met
    # With --incremental, one of these
    increment: IncrementEntry | None = None
    full_because: str | None = None
    # With --list
    increments: list[IncrementEntry] | None = None
    damaged: list[str] | None = None
    kept: dict[str, str] | None = None  # by id, why retention spares it
    shown: Shown | None = None  # with --show

    def add_increment(self, taken: Taken, cluster: Cluster) -> None:
        """The summary is the same for all of a backup's increments, so a schedule leaves one artifact."""
        self.increment = taken.increment.entry(BackupStore.of(cluster).url)
        self.summary = f"An increment of the backup {taken.increment.base} is stored and proven."
        if taken.odd:
            self.ok = False
            self.next = Agreement(taken.agreeing, taken.odd, []).advice
            odd = some([member.name for member in taken.odd])
            self.summary += f" It has the majority's data, which differs on {odd}. Next: {self.next}."

    def name_deleted(self) -> None:
        """Ends the summary with the backups that retention has deleted."""
        if self.deleted:
            amount = counted(len(self.deleted), "older backup")
            self.summary += f" Retention deleted {amount}: {some(self.deleted)}."


def add_backup(result: RunResult, url: str, manifest: Manifest) -> None:
    """Adds a backup that the command has just taken to its result."""
    result.backups = [*(result.backups or []), manifest.entry(f"{url}/{manifest.id}")]
    result.backup = result.backups[0]
    kind = "Encrypted backup" if manifest.recipients else "Backup"
    of_one = f"{kind} in {url}, proven by starting it"
    of_several = f"{kind}s in {url}, each proven by starting it"
    for place, part in enumerate(result.parts):
        if isinstance(part, Table) and part.title in (of_one, of_several):
            result.parts[place] = replace(part, title=of_several, rows=[*part.rows, _row(manifest)])
            break
    else:
        result.parts.append(Table(of_one, _COLUMNS, [_row(manifest)]))
    result.parts += _notes({manifest.id: manifest})


def trouble(manifest: Manifest, agreement: Agreement) -> tuple[str, str]:
    """Returns what was wrong with the cluster as the backup was taken, and what to do. Both may be empty."""
    causes = list(manifest.marks)
    remedies = []
    if agreement.problems:
        causes += agreement.problems if agreement.majority else []  # else they are among the marks
        remedies.append(agreement.advice)
    elif "CORRUPT" in manifest.alarms:
        remedies.append("see `etcdlift health CLUSTER`")
    if "history" in manifest.doubts:
        remedies.append(f"{WENT_BACK_ADVICE}; to accept the present data, add {HISTORY} to `waive`")
    if "rebuild" in manifest.doubts:
        remedies.append("finish it with `etcdlift upgrade`, or undo it with `etcdlift rollback`")
    return "; ".join(causes), "; ".join(remedies)


def listing(catalogue: Catalogue, store: BackupStore, kept: Mapping[str, str]) -> BackupResult:
    """Returns the backups by owner. `kept` says, by id, why retention spares one."""
    readable = catalogue.readable
    owners = {backup: catalogue.owner(manifest) for backup, manifest in readable.items()}
    result = BackupResult(summary=f"{len(readable)} in {catalogue.url}.", damaged=catalogue.damaged)
    result.backups = [m.entry(f"{catalogue.url}/{b}", owners[b]) for b, m in readable.items()]
    result.kept = {backup: kept[backup] for backup in readable if backup in kept}
    for owner, words in OWNER_WORDS.items():
        if rows := [_row(manifest) for backup, manifest in readable.items() if owners[backup] == owner]:
            result.parts.append(Table(f"Backups that are {words}", _COLUMNS, rows))
    chains = read_chains(store, readable.values())
    result.increments = [one.entry(catalogue.url) for chain in chains for one in chain.increments]
    result.parts += chain_parts(chains)
    encrypted = {backup: ", ".join(manifest.recipients) for backup, manifest in readable.items()}
    result.parts += _by_backup("Encrypted, and to whom", encrypted)
    if catalogue.damaged:
        result.parts.append(Lines("Backups that are damaged", catalogue.damaged))
    result.parts += _by_backup("Kept whatever their age", result.kept)
    result.parts += _notes(readable)
    return result


def _notes(manifests: Mapping[str, Manifest]) -> list[Part]:
    marks = {backup: "; ".join(manifest.marks) for backup, manifest in manifests.items()}
    alarms = {backup: "; ".join(manifest.alarms) for backup, manifest in manifests.items()}
    lacks = {backup: "; ".join(manifest.lacks) for backup, manifest in manifests.items()}
    parts = _by_backup("Marked, and so never `latest`", marks)
    parts += _by_backup("Taken under an alarm, which the backup holds too", alarms)
    return parts + _by_backup("Lacking a host's configs", lacks)


def _by_backup(title: str, notes: Mapping[str, str]) -> list[Part]:
    lines = [f"{backup}: {note}" for backup, note in notes.items() if note]
    return [Lines(title, lines)] if lines else []


def _row(m: Manifest) -> list[object]:
    return [m.id, m.when, m.release, m.v2_index, m.v3_revision, m.v3_keys, f"{m.size / 1e6:.1f}", m.reason]


@dataclass(frozen=True)
class BackupOperation(Operation[BackupResult]):
    """Backs up both stores and the configs, proves the backup by starting it, then applies retention."""

    NAME = "backup"
    POLICY = Policy(
        starts_beside_open_run=True,
        only_copies=True,
        tolerates_odd_member=True,
        tolerates_stray_host=True,
        tolerates_joined_hosts=True,
    )

    only_lists: Annotated[bool, Option("List the backups, and take none.", flags=("--list",))] = False
    show: Annotated[
        str | None,
        Option("Show the keys in this backup, or in `latest`, and how the cluster differs. Take none.", "ID"),
    ] = None
    prefix: Annotated[list[str] | None, Option(f"When showing: only {PREFIX_HELP}", "P")] = None
    incremental: Annotated[
        bool, Option("Store only v3's changes since the last backup or increment, where that is enough.")
    ] = False

    @property
    def takes_only_changes(self) -> bool:
        return self.incremental

    @property
    def only_looks(self) -> bool:
        return self.only_lists or self.show is not None

    def check(self) -> None:
        check_prefixes(self.prefix)
        if self.incremental and self.only_looks:
            raise Refused("--list and --show take no backup", advice="leave out --incremental")
        if self.show is None and self.prefix:
            raise Refused(
                "a backup holds all keys, so --prefix works only with --show", advice="leave it out"
            )
        if self.show is not None and (self.only_lists or not self.show.strip()):
            advice = "see the ids with `etcdlift backup CLUSTER --list`, and then give one"
            raise Refused("--show needs a backup's id or `latest`, and no --list", advice=advice)

    def look(self, cluster: Cluster) -> BackupResult:
        if self.show:
            shown, words = show_backup(cluster, self.show, self.prefix)
            return BackupResult(summary=words.summary, parts=words.parts, shown=shown)
        try:
            journal = cluster.journal
        except LiftError as error:  # the list is needed most when the hosts are gone
            cluster.observer.say(f"Owners are judged by the hosts' addresses alone: {error.headline}")
            return listing(read_without_hosts(cluster), BackupStore.of(cluster), {})
        catalogue = read_catalogue(cluster)
        kept = needed_backups(journal) | needed_to_undo(catalogue.own, journal.migration)
        return listing(catalogue, BackupStore.of(cluster), kept)
