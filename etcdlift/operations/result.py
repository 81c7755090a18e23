"""The fields that several operations' results share, since the steps that fill them are shared."""

from collections.abc import Sequence

from pydantic import Field

from etcdlift.cluster import FileEdit, Findings
from etcdlift.cluster.check_details import CheckDetails
from etcdlift.cluster.findings import Finding
from etcdlift.etcd.config.diff import config_diff
from etcdlift.operations.backup.manifest import BackupEntry
from etcdlift.operations.keyspace.own_leases import RenewedLeases
from etcdlift.report.outcome import Diff, Lines
from etcdlift.report.result import Fields, Heading, Result
from etcdlift.spec.cluster import ClusterSpec


def heading_of(spec: ClusterSpec) -> Heading:
    return Heading(cluster=spec.name, hosts=[host.name for host in spec.etcd.hosts])


class CheckedResult(CheckDetails, Result):
    """The result of a command that runs checks."""

    checks: list[str] | None = None
    findings: list[Finding] | None = None

    def add_findings(self, findings: Findings, *, show: bool = True) -> None:
        """Takes in what the checks have found. Without `show`, only `--json` has it."""
        self.checks = findings.checks
        self.findings = list(findings.all)
        for name in findings.details.model_fields_set:
            setattr(self, name, getattr(findings.details, name))
        if show:
            self.parts += findings.parts
        if findings.errors and self.ok:
            self.ok = False
            self.failure_status = 2
            self.may_pass = findings.may_pass


class ConfigChange(Fields):
    """An edit of a config file, as a diff that shows no secret."""

    host: str
    path: str
    diff: str
    notes: list[str]

    @classmethod
    def of(cls, edit: FileEdit) -> "ConfigChange":
        diff = config_diff(edit.path, edit.old or "", edit.new)
        return cls(host=edit.host.name, path=edit.path, diff=diff, notes=list(edit.notes))

    @property
    def words(self) -> Diff:
        return Diff(self.host, self.path, "\n".join([self.diff, *(f"# {note}" for note in self.notes)]))


def diff_of(edit: FileEdit) -> Diff:
    """Returns an edit as it is shown, with no secret in it."""
    return ConfigChange.of(edit).words


class ClientDowntime(Fields):
    """The time for which the clients were stopped."""

    began: float = Field(serialization_alias="from")
    ended: float = Field(serialization_alias="to")
    seconds: float
    without_readiness: list[str] | None = None  # the clients whose time to become ready is not counted


class DryRun(Fields):
    """What a dry run has found. Without a plan to approve, `plan` is empty."""

    plan: list[str]  # its lines, as a terminal shows them
    stakes: str
    lock: str | None  # the run that holds it, and may be changing what the plan rests on


class RunResult(CheckedResult):
    """The result of a command that takes the lock."""

    backup: BackupEntry | None = None  # the first that this command took, which leads back to before it
    backups: list[BackupEntry] | None = None
    config_changes: list[ConfigChange] | None = None
    downtime: ClientDowntime | None = None
    renewed_leases: RenewedLeases | None = None
    left_to_you: list[str] | None = None
    out_of_space: bool | None = None
    dry_run: DryRun | None = None

    def add_edits(self, edits: Sequence[FileEdit]) -> None:
        """Takes in the edits of config files that a step has made."""
        changes = [ConfigChange.of(edit) for edit in edits]
        self.config_changes = [*(self.config_changes or []), *changes]
        self.parts += [change.words for change in changes]

    def add_downtime(self, periods: Sequence[tuple[float, float]]) -> None:
        """Ends the summary with the sum of these periods, in which the clients were down."""
        if periods:
            seconds = round(sum(ended - began for began, ended in periods), 2)
            self.downtime = ClientDowntime(began=periods[0][0], ended=periods[-1][1], seconds=seconds)
            stops = f", in {len(periods)} stops" if len(periods) > 1 else ""
            self.summary += f" The clients were down for {seconds:.1f} s{stops}."

    def leave_to_operator(self, jobs: Sequence[str]) -> None:
        """Lists what the operator must still do by hand."""
        self.left_to_you = [*(self.left_to_you or []), *jobs]
        if jobs:
            self.parts.append(Lines("Left to you", jobs, "lead"))
