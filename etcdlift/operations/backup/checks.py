"""What a backup and its source must be before it is stored, and before a run relies on it."""

from collections.abc import Sequence

from etcdlift.base import LiftError, Refused, Transient, keep_trying
from etcdlift.cluster import Cluster, Findings, Member, pick
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.etcd.route import Denied
from etcdlift.operations.backup.age_identity import check_identity
from etcdlift.operations.backup.history import went_back
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import is_local, store_url
from etcdlift.run.run import Run

HISTORY = "backup-history"
WENT_BACK_ADVICE = "put etcd's data directory back, or run `etcdlift restore CLUSTER latest`"
_ENCRYPTION = "backup-encryption"
_ELECTION = 6  # seconds


def check_backups(cluster: Cluster, findings: Findings, *, has_work: bool) -> None:
    """Checks, for an upgrade's preflight, that its backup could be stored and would lead back."""
    if not check_encryption(cluster, findings) or not has_work:
        return
    check_identity(cluster, findings)
    if how := findings.attempt(HISTORY, lambda: went_back(cluster, pick(cluster.members, leader=False))):
        findings.fail(HISTORY, how, advice=WENT_BACK_ADVICE, waivable=True)


def check_encryption(cluster: Cluster, findings: Findings) -> bool:
    """Refuses a store to which backups would leave this machine readable. Returns whether it passed."""
    policy = cluster.spec.backup
    findings.checked.append(_ENCRYPTION)
    if policy.recipients or policy.unencrypted or is_local(store_url(cluster)):
        return True
    findings.fail(
        _ENCRYPTION,
        "the backup store is no local folder, so every stored secret would leave this machine in plain text",
        advice="run `age-keygen -o FILE`, and list the public key that it prints under `backup.recipients`; "
        "or, if the store may read them, set `unencrypted: true` under `backup`",
    )
    return False


def check_marks(manifest: Manifest, findings: Findings) -> None:
    """Refuses, unless that is waived, to restore a backup that is marked."""
    if manifest.marks:
        what = f"the backup {manifest.id} is marked: {'; '.join(manifest.marks)}"
        findings.fail("backup-marked", what, advice="restore `latest`, which is never marked", waivable=True)


def require_backups(run: Run) -> None:
    """Refuses at a run's start what its backup would refuse later. Half-done work is recovered first."""
    half_done = any(record.unfinished for record in run.journal.open_runs)
    if not run.record.policy.checks_store_later and not half_done:
        require_usable_store(run)


def require_usable_store(run: Run) -> None:
    """Raises Refused if a backup would leak, or if this run relies on it and it could not be opened here."""
    record = run.record
    findings = Findings(run.spec.waive)
    check_encryption(run.cluster, findings)
    # A rollback that has begun is better off with any backup than with none.
    has_begun = any(change.changes_cluster for change in record.changes)
    if record.policy.relies_on_backup or (record.may_discard_writes and not has_begun):
        check_identity(run.cluster, findings)
    findings.require_none()


def require_whole(run: Run, lacks: Sequence[str], gone_back: str) -> None:
    """Raises Refused if the data has gone back, or if this run relies on a backup that lacks configs."""
    findings = Findings(run.spec.waive)
    if gone_back and not run.record.policy.undoes_runs:
        findings.fail(HISTORY, gone_back, advice=WENT_BACK_ADVICE, waivable=True)
    if run.record.policy.relies_on_backup:
        for cause in lacks:
            what = f"the backup, which is the only way back, would lack a host's configs: {cause}"
            advice = "bring that host back and make its configs readable, or take it out of the cluster file"
            findings.fail("backup-configs", what, advice=advice, waivable=True)
    findings.require_none()


def require_quorum(members: Sequence[Member]) -> None:
    """Raises Refused unless a member shows quorum within one election."""

    def look() -> None:
        errors = [answer for answer in probe_each(members).values() if isinstance(answer, LiftError)]
        if len(errors) < len(members):
            return
        if denied := next((error for error in errors if isinstance(error, Denied)), None):
            raise denied
        raise Transient("; ".join(error.headline for error in errors))

    try:
        keep_trying(look, _ELECTION)
    except Transient as error:
        raise Refused(
            f"no member shows quorum, so none can be shown to have every write: {error.what}",
            advice=f"start the members that are down; {IF_MAJORITY_IS_LOST}; "
            "if all data is gone, run `etcdlift restore CLUSTER latest`",
        ) from None
