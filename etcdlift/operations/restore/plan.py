"""Checks that a backup can go onto the hosts, and says what that does."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from etcdlift.base import printable, some
from etcdlift.cluster import Client, FileEdit, Findings, has_quorum
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.backup.catalogue import OWNER_WORDS, Owner, read_catalogue
from etcdlift.operations.backup.checks import check_marks
from etcdlift.operations.backup.restore import Fetched, member_record
from etcdlift.operations.restore import access as restore_access
from etcdlift.operations.restore import snapshot
from etcdlift.operations.restore.clients import apis_to_return_to, check_listed, client_edits
from etcdlift.operations.restore.discards import Discards, count_discards
from etcdlift.operations.restore.empty_hosts import NewHost, installed_members, plan_empty_hosts
from etcdlift.operations.restore.source import FILE
from etcdlift.operations.result import diff_of
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.run import served
from etcdlift.run.client_api import ApiName
from etcdlift.run.downtime import check_stop_for_repair
from etcdlift.run.run import Run
from etcdlift.run.swap_data import is_swapping

_REPLACE = "the other members have quorum, so `etcdlift replace-member` brings a host back and loses no write"


@dataclass(frozen=True)
class RestorePlan:
    backup: Fetched
    owner: Owner
    half_done: bool  # an earlier attempt began to swap this backup in
    client_edits: list[FileEdit] = field(default_factory=list)
    client_apis: Mapping[Client, ApiName] = field(default_factory=dict)  # for those that may have to change
    access_changes: list[str] = field(default_factory=list)
    notes: list[Part] = field(default_factory=list)
    discards: Discards | None = None  # None where an earlier attempt has replaced the data
    new_hosts: list[NewHost] = field(default_factory=list)  # the rest is planned once these are installed

    @property
    def done(self) -> str:
        """The result's summary."""
        if self.backup.file:
            return f"Restored the snapshot {printable(self.backup.file)}, which has no v2 data."
        return f"Restored {self.backup.manifest.id}."

    @property
    def words(self) -> Outcome:
        manifest = self.backup.manifest
        if self.half_done:
            return Outcome(f"Finish the restore of {manifest.id}. Its data is not put in a second time.")
        if self.new_hosts:
            return self._install_words
        effects = [
            "the clients and all members stop at once",
            "the present data is set aside, with every later write",
            "the v2 index and the v3 revision move ahead, so that watchers list again",
        ]
        for api, verb in (("v2", "go back to v2"), ("v3", "go to v3")):
            if names := sorted({client.name for client, own in self.client_apis.items() if own == api}):
                effects.append(f"the clients on {some(names)} {verb}, where the backup has their keys")
        if self.owner != "this":
            effects += [
                f"the backup is {OWNER_WORDS[self.owner]}: it was {manifest.origin}",
                "these hosts get its data, but stay a cluster of their own, with their own backups",
            ]
        summary = f"Restore {manifest.id}, taken {manifest.when} on etcd {manifest.release}."
        if self.backup.notes:
            summary = f"Restore revision {manifest.v3_revision}, of etcd {manifest.release}."
            effects = [*self.backup.notes, *effects]
        if self.backup.file:
            summary = snapshot.summary(self.backup)
            effects.append("a plain snapshot has no v2 data, so the v2 store will be empty")
        parts: list[Part] = [Lines("What happens", effects, "lead")]
        if self.access_changes:
            parts.append(Lines("Who has access", self.access_changes, "lead"))
        discards = self.discards or Discards()
        parts += [*discards.parts, *self.notes]
        parts += map(diff_of, self.client_edits)
        return Outcome(summary, parts=parts, stakes=discards.stakes)

    @property
    def _install_words(self) -> Outcome:
        names = some([host.install.member.name for host in self.new_hosts])
        steps = [line for host in self.new_hosts for line in host.in_words]
        steps += [
            "try each etcd out as a cluster of its own, and see that every host reaches it",
            "start the backup, and show the plan of the restore itself, which no rollback can undo",
        ]
        if self.owner != "this":
            steps.insert(0, f"the backup is {OWNER_WORDS[self.owner]}: it was {self.backup.manifest.origin}")
        summary = f"Install etcd on {names}, to restore {self.backup.manifest.id} there."
        return Outcome(
            summary, parts=[Lines("Plan", steps, "lead"), *self.notes], stakes="Nothing stops yet."
        )


def plan_restore(run: Run, backup: Fetched, *, has_installed: bool = False) -> RestorePlan:
    """Ties the run to the backup. Raises unless every host can take it, or is empty and can be installed."""
    cluster = run.cluster
    manifest = backup.manifest
    findings = Findings(run.spec.waive)
    owner = _adopt(run, backup)
    half_done = is_swapping(run, manifest.id)
    if not half_done:
        check_marks(manifest, findings)
        check_listed(cluster, backup, findings)
    if backup.file and not half_done:
        snapshot.check(cluster, backup, owner, findings)
    installed = run.members if half_done or has_installed else installed_members(run, backup, findings)
    findings.attempt_each("etcd", lambda member: member_record(run, member, backup), installed)
    findings.attempt_each("clients", lambda client: client.services, run.clients)
    check_stop_for_repair(cluster, run.clients, findings)
    findings.require_none()
    new_hosts = plan_empty_hosts(run, backup, installed, findings)
    findings.require_none()
    if half_done:
        return RestorePlan(backup, owner, half_done)
    if new_hosts:
        notes: list[Part] = [Lines("Another way", [_REPLACE], "lead")] if has_quorum(installed) else []
        return RestorePlan(backup, owner, half_done, notes=notes, new_hosts=new_hosts)
    apis = apis_to_return_to(cluster, backup)
    edits = client_edits(cluster, backup, apis)
    served.note_at_opening(run)  # the run may be a new one by now
    changes = restore_access.check(run, backup, findings)
    findings.require_none()
    waived = [str(finding) for finding in findings.all if finding.level == "waived"]
    notes = [Lines("Waived", waived, "lead")] if waived else []
    return RestorePlan(backup, owner, half_done, edits, apis, changes, notes, count_discards(cluster, backup))


def _adopt(run: Run, backup: Fetched) -> Owner:
    """Records the backup in the run, and returns whose it is."""
    manifest = backup.manifest
    if backup.file:
        owner = snapshot.owner_of(run.cluster, backup)
    else:
        owner = read_catalogue(run.cluster, [manifest]).owner(manifest)
        if owner == "this" and not run.journal.identity:  # the hosts have lost their journal
            manifest.give_identity_to(run.journal)
    _tie_run_to(run, manifest.id)
    if backup.file:
        run.record.target[FILE] = str(backup.file)
    return owner


def _tie_run_to(run: Run, backup: str) -> None:
    """Records the backup in the run. An open restore of another backup is superseded by a new run."""
    if not run.recorded:  # the journal that it came from may have turned out to be another cluster's
        run.record = RunRecord(flow="restore")
    if run.record.restoring not in (None, backup):
        run.record.state = "superseded"
        run.record = RunRecord(flow="restore")
    run.record.restoring = backup
