"""An operation: one command, with its parameters, its policy, its plan and its result."""

import inspect
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

from etcdlift.base import Refused
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import POLICIES, Policy
from etcdlift.report.result import Result
from etcdlift.spec.base import parse_duration

R = TypeVar("R", bound=Result, covariant=True)
DECLARED: dict[str, type["Operation[Any]"]] = {}  # by name; see `catalog`


@dataclass(frozen=True)
class Option:
    """Describes a parameter, for `--help`, for the flow's form and for the command reference."""

    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()  # by default the parameter's name, with dashes
    positional: bool = False
    unless: tuple[str, ...] = ()  # the parameters with which the terminal does not demand this positional one
    is_path: bool = False  # the terminal makes it absolute
    in_terminal: bool = True
    in_flow: bool = True


Approved = Annotated[bool, Option("Carry out the plan without pausing for approval.", flags=("--yes", "-y"))]
IsDryRun = Annotated[bool, Option("Only show the plan: take no lock, change nothing and write no report.")]
Reason = Annotated[str | None, Option("Why, such as a ticket's number. The journal keeps it.", "TEXT")]
LONGEST_REASON = 1000


@dataclass(frozen=True)
class Parameter:
    """One of an operation's fields."""

    name: str
    type: Any
    default: Any  # `dataclasses.MISSING` if there is none
    option: Option

    @property
    def flags(self) -> tuple[str, ...]:
        return self.option.flags or (f"--{self.name.replace('_', '-')}",)


@dataclass(frozen=True)
class Operation(Generic[R]):
    """A subclass's fields are the command's parameters, in the flow's order. Its docstring describes it.

    One that only looks has `look`. One that changes a cluster has `plan`, and its steps are in its flow.
    """

    NAME: ClassVar[str]
    RESULT: ClassVar[type[Any]]
    POLICY: ClassVar[Policy] = Policy()
    LOOK_TITLE: ClassVar[str] = ""  # the title of the step that runs `look`
    ALWAYS_LOOKS: ClassVar[bool] = False

    cluster: Annotated[
        str, Option("A cluster file, or the name of a saved cluster block.", "CLUSTER", positional=True)
    ]

    def __init_subclass__(cls) -> None:
        for base in vars(cls).get("__orig_bases__", ()):
            (cls.RESULT,) = get_args(base)
        if "NAME" in vars(cls):
            DECLARED[cls.NAME] = cls
            POLICIES[cls.NAME] = cls.POLICY

    @classmethod
    def description(cls) -> str:
        return inspect.getdoc(cls) or ""

    @classmethod
    def parameters(cls) -> list[Parameter]:
        found = []
        for field in sorted(fields(cls), key=lambda field: field.kw_only is True):
            kind, option = get_args(field.type)
            found.append(Parameter(field.name, kind, field.default, option))
        return found

    @property
    def only_looks(self) -> bool:
        """Whether, with these parameters, it changes nothing. The terminal then runs it without Prefect."""
        return self.ALWAYS_LOOKS

    @property
    def may_stop_services(self) -> bool:
        """Whether it asks for approval, as all do that may stop a member or a client."""
        return hasattr(self, "approved") and not (self.only_looks or self.is_dry_run)

    @property
    def is_dry_run(self) -> bool:
        return bool(getattr(self, "dry_run", False))

    @property
    def takes_only_changes(self) -> bool:
        """Whether it copies only the latest changes, as a schedule may ask every few minutes.

        It then compares the members only in those. When scheduled, it waits little and leaves no report.
        """
        return False

    @property
    def is_approved(self) -> bool:
        """Whether its plan was approved in advance."""
        return bool(getattr(self, "approved", False))

    @property
    def run_name(self) -> str:
        """What the journal calls its run. A mode that needs another policy has a name of its own."""
        return self.NAME

    @property
    def target(self) -> dict[str, Any]:
        """The parameters that the journal keeps for a resume. None keeps the value of the open run."""
        return {}

    def check(self) -> None:
        """Raises Refused if the parameters are wrong. It is called before any host is reached."""

    def look(self, cluster: Cluster) -> R:
        """Does all the work, if it `only_looks`."""
        raise NotImplementedError


@dataclass(frozen=True)
class ChangingOperation(Operation[R]):
    """One that changes a cluster, once its plan is approved."""

    _: KW_ONLY
    dry_run: IsDryRun = False
    reason: Reason = None

    def __post_init__(self) -> None:
        check_reason(self.reason, LONGEST_REASON)


def check_reason(reason: str | None, limit: int) -> None:
    if len(reason or "") > limit:
        raise Refused(f"--reason is longer than the limit of {limit} characters", advice="shorten it")
    if reason and not reason.isprintable():
        raise Refused("--reason is not one line of printable text", advice="take its control characters out")


def seconds_of(flag: str, duration: str | None) -> float:
    """Raises Refused if the flag's value is no duration."""
    try:
        seconds = parse_duration(duration or 0)
    except ValueError as error:
        raise Refused(f"{flag}: {error}", advice="write it like 30s or 10m") from None
    if seconds < 0:
        raise Refused(f"{flag}: {duration!r} is negative", advice="write it like 30s or 10m")
    return seconds
