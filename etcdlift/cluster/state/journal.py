"""The journal: what a later run needs and cannot observe. It holds no secret and no stored value."""

import secrets
import time
from collections.abc import Callable
from itertools import dropwhile
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny, model_serializer
from pydantic.fields import FieldInfo

from etcdlift.cluster.state.envelope import decode, encode
from etcdlift.cluster.state.older_formats import migrate_journal
from etcdlift.cluster.state.policy import POLICIES, Policy
from etcdlift.cluster.state.starts import MOST_STARTS, Start
from etcdlift.etcd.access import Access
from etcdlift.path_set import EVERYTHING, Entry, PathSet

FORMAT = 3
_RUNS_KEPT = 10
MOST_PATHS = 1000  # in a migration's `roots` and `shared`


def new_id() -> str:
    """Returns an id that sorts by time and is safe in a file name."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(2)}"


class JournalEntry(BaseModel, extra="allow", populate_by_name=True, defer_build=True):
    """One change to the cluster, recorded before it begins and after it ends.

    A subclass declares a `KIND` and the fields that this kind keeps. Those are stored under `data`.
    """

    KIND: ClassVar[str] = ""
    WORDS: ClassVar[str] = ""  # what an operator calls it; it may hold {key}

    kind: str = ""
    host: str | None = None
    key: str = ""  # tells apart changes of one kind on one host
    number: int = 0
    state: Literal["started", "done", "undone"] = "started"
    started: float = Field(default_factory=time.time)
    ended: float | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "KIND" in vars(cls):
            KINDS[cls.KIND] = cls

    def model_post_init(self, context: object) -> None:
        self.kind = self.kind or self.KIND

    def __str__(self) -> str:
        name = f"{self.kind} {self.key}".strip()
        return f"{name} on {self.host}" if self.host else name

    @property
    def changes_cluster(self) -> bool:
        return self.kind != "backup"

    def complete_from(self, repeat: Self) -> None:
        """Adds what a later attempt at this change has recorded. Values from the first attempt win."""
        for name in repeat.model_fields_set - JournalEntry.model_fields.keys():
            new = getattr(repeat, name)
            setattr(self, name, _merged(new, getattr(self, name)) if name in self.model_fields_set else new)

    @model_serializer(mode="wrap")
    def _stored(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        data = dump(self)
        common = JournalEntry.model_fields
        for name, field in type(self).model_fields.items():
            if name in data and name not in common:
                value = data.pop(name)
                if name in self.model_fields_set or value != _default(field):
                    data[field.serialization_alias or name] = value
        return {name: data.pop(name) for name in common if name in data} | {"data": data}


def _default(field: FieldInfo) -> object:
    """pydantic's own `get_default` inspects the factory each time, which is half of a save's work."""
    factory: Any = field.default_factory
    return factory() if factory else field.default


def in_words(change: JournalEntry) -> str:
    """Returns a change in an operator's words."""
    if change.kind not in KINDS:  # of a later etcdlift
        return str(change)
    words = KINDS[change.kind].WORDS.format(key=change.key)
    return f"{words} on {change.host}" if change.host else words


KINDS: dict[str, type[JournalEntry]] = {}  # each subclass whose module has been imported
E = TypeVar("E", bound=JournalEntry)


def _loaded(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    fields = {name: value for name, value in stored.items() if name != "data"}
    return KINDS.get(fields["kind"], JournalEntry).model_validate(stored.get("data", {}) | fields)


StoredEntry = Annotated[SerializeAsAny[JournalEntry], BeforeValidator(_loaded)]


def _merged(new: Any, first: Any) -> Any:
    if not (isinstance(new, dict) and isinstance(first, dict)):
        return first
    return new | {name: _merged(new.get(name), value) for name, value in first.items()}


class RunRecord(BaseModel):
    """One job, however many attempts it takes."""

    id: str = Field(default_factory=new_id)
    flow: str
    target: dict[str, Any] = Field(default_factory=dict)
    state: Literal["open", "done", "rolling-back", "rolled-back", "superseded"] = "open"
    backups: list[str] = Field(default_factory=list)
    access: Access | None = None  # who had access when the run began; None if that could not be read
    starts: list[Start] = Field(default_factory=list)  # empty if an earlier release did not record them
    changes: list[StoredEntry] = Field(default_factory=list)
    started: float = Field(default_factory=time.time)
    ended: float | None = None

    @property
    def policy(self) -> Policy:
        """That of the operation which made this run."""
        return POLICIES.get(self.flow, Policy())

    @property
    def is_job(self) -> bool:
        """Whether this is a run that a rollback looks for: no routine, no repair and no rollback."""
        return not (self.policy.is_routine or self.policy.is_repair or self.policy.undoes_runs)

    @property
    def is_closing(self) -> bool:
        """Whether its work is done, and only its closing or an "after" hook has yet to succeed."""
        return bool(self.target.get("closing"))

    @is_closing.setter
    def is_closing(self, value: bool) -> None:
        self.target.pop("closing", None)
        if value:
            self.target["closing"] = True

    @property
    def is_rollback_due(self) -> bool:
        """Whether only a rollback can go on with this run."""
        return self.state == "rolling-back" or self.policy.undoes_runs

    @property
    def standing(self) -> list[JournalEntry]:
        """The changes that have not been undone."""
        return [change for change in self.changes if change.state != "undone"]

    @property
    def unfinished(self) -> list[JournalEntry]:
        return [change for change in self.changes if change.state == "started"]

    @property
    def resumed_by(self) -> str:
        """The command that goes on with this run."""
        return "rollback" if self.state == "rolling-back" else self.command

    @property
    def command(self) -> str:
        """The command that began this run, with the arguments without which it would do something else."""
        return str(self.target.get("command", self.flow))

    @command.setter
    def command(self, words: str) -> None:
        self.target["command"] = words

    @property
    def may_discard_writes(self) -> bool:
        """Whether this rollback was given --discard-writes."""
        return bool(self.target.get("discard_writes"))

    @property
    def keeps_writes(self) -> bool:
        """Whether this rollback was given --keep-writes."""
        return bool(self.target.get("keep_writes"))

    @property
    def restoring(self) -> str | None:
        """The id of the backup that this restore puts in place."""
        return self.target.get("id")

    @restoring.setter
    def restoring(self, backup: str) -> None:
        self.target["id"] = backup

    def note_start(self, start: Start) -> None:
        if start not in self.starts:
            self.starts = [*self.starts[:1], *self.starts[1:][2 - MOST_STARTS :], start]

    def all_of(self, kind: type[E]) -> list[E]:
        """Returns the changes of that class that have not been undone, oldest first."""
        return [change for change in self.standing if isinstance(change, kind)]

    def find(self, kind: type[E], host: str | None = None, key: str = "") -> E | None:
        """Returns the change of that class, host and key, unless there is none or it was undone."""
        return next((c for c in self.all_of(kind) if (c.host, c.key) == (host, key)), None)


class StoreDigest(BaseModel):
    """The verified content of the v3 store at one revision."""

    revision: int
    keys: int
    digest: str


class UsedTransform(BaseModel):
    """Another package's transform, as a wave used it."""

    package: str
    version: str
    paths: list[Entry]


class Migration(BaseModel):
    """Where one wave of the move to v3 stands. A wave takes some of what the one before left on v2.

    `tokens`, `transformed` and `clients` are None if an earlier release did not record them.
    """

    strategy: Literal["online", "rebuild", "other tool"]
    revisions: list[tuple[int, int]] = Field(default_factory=list)  # ranges that the copy wrote
    tokens: list[str] | None = None  # those in the names of the copy's markers
    roots: list[str] = Field(default_factory=list)  # the v2 paths under which everything moved
    shared: list[str] = Field(default_factory=list)  # top-level paths with other v3 clients' keys
    left: list[str] = Field(default_factory=list)  # the prefixes that stayed on v2
    v2_index: int = 0  # v2 was copied up to here
    cluster_id: str = ""  # at the last pass; a rebuild or a restore changes it
    raft_index: int = 0  # that cluster's, when the last pass began
    copied_at: float = 0  # when the last pass began, by etcd's clock
    term: int = 0  # the raft term in which the leases were granted
    seal: StoreDigest | None = None  # what was verified after the last pass
    cut_over_at: float | None = None
    v2_removed: bool = False  # by a rebuild or a purge
    fenced: bool = False
    previous: "Migration | None" = None  # the wave before, which is cut over
    on_v2: list[Entry] = Field(default_factory=list)  # `left`, less the paths inside it that did move
    skipped: list[Entry] = Field(default_factory=list)
    transformed: list[Entry] | None = None  # the paths that moved by the `vault` transform
    transforms: dict[str, UsedTransform] = Field(default_factory=dict)  # other packages', by name
    clients: dict[str, list[str]] | None = None  # the services that move with this wave, by host
    backup: str | None = None  # from before this wave
    v2_overwritten: bool = False  # by a rollback that keeps writes, so v2 is no longer as at the cut-over

    @property
    def waves(self) -> "list[Migration]":
        """This wave and those before it, oldest first."""
        return [*(self.previous.waves if self.previous else ()), self]

    @property
    def number(self) -> int:
        return len(self.waves)

    @property
    def last_cut_over(self) -> "Migration | None":
        return self if self.cut_over_at else self.previous

    @property
    def offered(self) -> PathSet:
        """The paths that were still on v2 before this wave."""
        return self.previous.remaining if self.previous else EVERYTHING

    @property
    def remaining(self) -> PathSet:
        """The paths that are still on v2 after this wave."""
        return PathSet(self.on_v2)

    @property
    def scope(self) -> PathSet:
        """The paths that this wave moves or skips."""
        return self.offered & ~self.remaining

    def divide(self, left: PathSet, skipped: PathSet) -> None:
        """Records which of the offered paths stay on v2, and which get no copy."""
        remaining = self.offered & left
        self.on_v2 = remaining.entries
        self.left = remaining.prefixes
        self.skipped = (self.offered & skipped).entries


class OwnLeases(BaseModel):
    """What is known of the leases that etcdlift has granted, apart from the copy's revisions."""

    revisions: list[tuple[int, int]] = Field(default_factory=list)  # ranges that only changed keys' leases
    writing_after: int | None = None  # past this revision, a killed run may have left some unrecorded
    taken_over: list[int] = Field(default_factory=list)  # the leases that a client may be keeping alive


class LostHost(BaseModel):
    """A host that `recover` has left behind. Whatever its etcd holds is the former cluster's."""

    name: str
    member_id: int = 0  # in the former cluster; 0 if it is not known
    peer_urls: list[str] = Field(default_factory=list)
    client_urls: list[str] = Field(default_factory=list)


class Journal(BaseModel):
    """One cluster's identity, its waves and its recent runs."""

    id: str = Field(default_factory=new_id)
    sequence: int = 0
    saved: float = 0
    cluster_ids: list[str] = Field(default_factory=list)  # a rebuild or a restore adds one
    identity: str = ""  # owns this cluster's backups, and outlasts restores and rebuilds
    former_identities: list[str] = Field(default_factory=list)  # before it was moved or copied to other hosts
    hosts: list[str] = Field(default_factory=list)  # where it was last saved
    members: list[str] = Field(default_factory=list)  # the names of those hosts
    lost: list[LostHost] = Field(default_factory=list)  # each until it has joined again
    migration: Migration | None = None  # the latest wave
    kept_revisions: list[tuple[int, int]] = Field(default_factory=list)  # of keys that rollbacks left in v3
    leases: OwnLeases = Field(default_factory=OwnLeases)
    runs: list[RunRecord] = Field(default_factory=list)
    hooks_due: list[StoredEntry] = Field(default_factory=list)  # the "after" hooks that have yet to succeed

    def to_bytes(self) -> bytes:
        return encode(self, FORMAT)

    @classmethod
    def from_bytes(cls, content: bytes, where: str) -> Self:
        """Reads a journal of any format. Raises Damaged if it is cut short or altered."""
        return decode(cls, content, where, FORMAT, migrate_journal)

    @property
    def cut_over(self) -> bool:
        """Whether the latest wave is cut over."""
        return bool(self.migration and self.migration.cut_over_at)

    @property
    def moved_waves(self) -> list[Migration]:
        """The waves that are cut over, oldest first."""
        return [wave for wave in (self.migration.waves if self.migration else ()) if wave.cut_over_at]

    @property
    def open_runs(self) -> list[RunRecord]:
        return [record for record in self.runs if record.state in ("open", "rolling-back")]

    def put_last(self, record: RunRecord) -> None:
        """Moves a run to the end, and drops old ones. Runs are kept in the order of their last changes."""
        others = [other for other in self.runs if other is not record]
        # However many routine runs and rollbacks follow, the runs that a rollback may undo are kept.
        jobs = [other for other in others if other.is_job]
        cut_overs = [job for job in jobs if any(change.kind == "cut-over" for change in job.standing)]
        since_open = dropwhile(lambda other: other not in self.open_runs, others)
        kept = [*others[-_RUNS_KEPT:], *self.open_runs, *jobs[-1:], *(r for r in since_open if r in jobs)]
        # --keep-writes passes over some jobs, to the last upgrade.
        kept += [job for job in jobs if job.policy.migrates][-1:]
        aimed_at = {one.target.get("run") for one in (record, *self.open_runs)}
        kept += [other for other in others if other.id in aimed_at]
        if self.moved_waves:
            kept += cut_overs[-len(self.moved_waves) :]
        self.runs = [other for other in others if other in kept] + [record]

    def run_of(self, change: JournalEntry) -> RunRecord:
        return next(record for record in self.runs if any(own is change for own in record.changes))
