"""The result of a backup, and the list of backups."""

from collections.abc import Mapping, Sequence
from typing import Any

from etcdlift.cluster.agreement import Agreement
from etcdlift.operations.backup.catalogue import OWNER_WORDS, Catalogue, Owner
from etcdlift.operations.backup.checks import HISTORY, WENT_BACK_ADVICE
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.report.outcome import Lines, Outcome, Part, Table

_COLUMNS = ("Backup", "Taken", "etcd", "v2 index", "v3 revision", "v3 keys", "MB", "Reason")


def taken(url: str, manifest: Manifest, earlier: Sequence[dict[str, Any]] = ()) -> Outcome:
    """Returns a backup's result. `earlier` are the fields of those that this command took before it."""
    kind = "Encrypted backup" if manifest.recipients else "Backup"
    table = Table(f"{kind} in {url}, proven by starting it", _COLUMNS, [_row(manifest)])
    every = [*earlier, _fields(url, manifest.id, manifest, "this")]
    # `backup` is the first, which leads back to before the command.
    data = {"backup": every[0], "backups": every}
    return Outcome(data=data, parts=[table, *_notes({manifest.id: manifest})])


def trouble(manifest: Manifest, agreement: Agreement) -> tuple[str, str]:
    """Returns what was wrong with the cluster as the backup was taken, and what to do. Both may be empty."""
    causes, remedies = list(manifest.marks), []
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


def stored_in_trouble(manifest: Manifest, cause: str, remedy: str) -> str:
    """Returns the summary of a `backup` that met trouble."""
    how = "but marked, so it is not `latest`" if manifest.marks else "with the majority's data"
    return f"Backup {manifest.id} is stored {how}. Nothing was pruned: {cause}. Next: {remedy}."


def listing(catalogue: Catalogue, kept: Mapping[str, str]) -> Outcome:
    """Returns the backups by owner. `kept` says, by id, why retention spares one."""
    readable, damaged = catalogue.readable, catalogue.damaged
    owners = {backup: catalogue.owner(manifest) for backup, manifest in readable.items()}
    kept = {backup: kept[backup] for backup in readable if backup in kept}
    parts: list[Part] = []
    for owner, words in OWNER_WORDS.items():
        if rows := [_row(manifest) for backup, manifest in readable.items() if owners[backup] == owner]:
            parts.append(Table(f"Backups that are {words}", _COLUMNS, rows))
    if encrypted := [
        f"{backup}: {', '.join(m.recipients)}" for backup, m in readable.items() if m.recipients
    ]:
        parts.append(Lines("Encrypted, and to whom", encrypted))
    if damaged:
        parts.append(Lines("Backups that are damaged", damaged))
    if kept:
        parts.append(Lines("Kept whatever their age", [f"{backup}: {why}" for backup, why in kept.items()]))
    backups = [
        _fields(catalogue.url, backup, manifest, owners[backup]) for backup, manifest in readable.items()
    ]
    return Outcome(
        f"{len(readable)} in {catalogue.url}.",
        data={"backups": backups, "damaged": damaged, "kept": kept},
        parts=[*parts, *_notes(readable)],
    )


def _notes(manifests: Mapping[str, Manifest]) -> list[Part]:
    notes = {
        "Marked, and so never `latest`": {b: m.marks for b, m in manifests.items()},
        "Taken under an alarm, which the backup holds too": {b: m.alarms for b, m in manifests.items()},
        "Lacking a host's configs": {b: m.lacks for b, m in manifests.items()},
    }
    parts: list[Part] = []
    for title, by_backup in notes.items():
        if lines := [f"{backup}: {'; '.join(said)}" for backup, said in by_backup.items() if said]:
            parts.append(Lines(title, lines))
    return parts


def _row(m: Manifest) -> list[object]:
    return [m.id, m.when, m.release, m.v2_index, m.v3_revision, m.v3_keys, f"{m.size / 1e6:.1f}", m.reason]


def _fields(url: str, backup: str, manifest: Manifest, owner: Owner) -> dict[str, Any]:
    names = {"id", "created", "reason", "release", "v2_index", "v3_revision", "v3_keys"}
    fields = manifest.model_dump(include=names | {"identity", "cluster_id", "alarms", "recipients", "lacks"})
    fields["marks"] = manifest.marks
    return fields | {"path": f"{url}/{backup}", "bytes": manifest.size, "owner": owner}
