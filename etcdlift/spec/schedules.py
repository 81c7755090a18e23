"""When served flows run by themselves."""

import re
from datetime import datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from etcdlift.spec.base import Section, format_duration, parse_duration
from etcdlift.spec.migration import Strategy

OFF = "off"
_SHORTEST = 10  # seconds: how often Prefect looks for runs that are due
_CRON_FIELDS = ("minute", "hour", "day", "month", "weekday")


def _when(value: object) -> str:
    words = str(value).lower().split()
    if words in ([OFF], ["false"], ["no"]):
        return OFF
    if len(words) == len(_CRON_FIELDS):
        for position, word in enumerate(words):
            if not _is_cron_field(word, position):
                raise ValueError(f"{word[:60]!r} is not a cron {_CRON_FIELDS[position]}")
        return " ".join(words)
    try:
        seconds = parse_duration(value)
    except ValueError:
        raise ValueError(
            f"{str(value)[:60]!r} is not an interval (5m), a cron line (0 2 * * *) or off"
        ) from None
    if seconds < _SHORTEST:
        raise ValueError(f"the shortest interval is {_SHORTEST}s")
    return format_duration(seconds)


def _is_cron_field(word: str, position: int) -> bool:
    # Prefect takes a range that wraps around, such as fri-mon. cronsim does not, so it is given the two ends.
    line = ["*"] * len(_CRON_FIELDS)
    line[position] = re.sub(r"(^|,)([\w*]+)-(?![^,]*-)", r"\1\2,", word)
    try:
        CronSim(" ".join(line), datetime.now())
    except CronSimError:
        return False
    return not re.search(r"#|(?<!ju)l|-\*|\d{3}", word)  # cronsim takes more than plain cron: 5#2, L, */100


def _zone(name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone: write it like Europe/Berlin") from None


def _moment(value: object) -> datetime:
    try:
        if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", str(value)):
            return datetime.fromisoformat(str(value))
    except ValueError:
        pass
    raise ValueError(f"{str(value)[:60]!r} is not a date and time: write it like 2027-01-09 02:00")


When = Annotated[
    str, BeforeValidator(_when), WithJsonSchema({"type": "string", "examples": ["5m", "0 2 * * *"]})
]
Moment = Annotated[
    datetime, BeforeValidator(_moment), WithJsonSchema({"type": "string", "examples": ["2027-01-09 02:00"]})
]


class UpgradeWindow(Section):
    """One upgrade, at a set time."""

    at: Moment
    """When it starts. A time with no offset is in `timezone`."""
    not_after: Moment
    """The window's end. No downtime and no restart begins after it."""
    to: str | None = Field(default=None, pattern=r"^v?\d+\.\d+(\.\d+)?$")
    """The etcd to end on. The scheduled preflight and rehearsal take it too."""
    strategy: Strategy | None = None
    """By default that of `migration`, then `online`."""
    purge_v2: bool = False
    """Whether it also deletes the migrated data from v2, as etcd 3.6 demands."""
    plan: str | None = None
    """A file from `plan --out`. The upgrade keeps to it or refuses, and the scheduled preflight checks it."""
    approved: bool = False
    """Whether it goes ahead by itself. If not, it pauses until someone approves its plan."""


class Schedules(Section):
    """When served flows run by themselves. Each is an interval, a cron line or `off`."""

    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The time zone of cron lines and of the upgrade's window."""
    health: When = "1m"
    """A health pass."""
    remediate: bool = False
    """Whether scheduled health passes remediate, without asking."""
    backup: When = "0 2 * * *"
    """A proven backup."""
    incremental: When = OFF
    """An increment of the newest backup. It must come more often than v3's history is compacted."""
    config: When = "0 6 * * *"
    """A check for config drift. It changes nothing."""
    defrag: When = OFF
    """A defragmentation, without asking, of the members that waste enough. It discards no history."""
    defrag_above: int = Field(default=45, ge=1, le=99)
    """The percentage of a database that must be free for that."""
    preflight: When = "30 6 * * *"
    """The upgrade's checks."""
    rehearse: When = OFF
    """A restore drill: a rehearsal on a private copy of the newest backup."""
    upgrade: UpgradeWindow | None = None
    """One upgrade, at a set time."""

    @model_validator(mode="after")
    def _window_is_open(self) -> Self:
        if self.upgrade and self.zoned(self.upgrade.not_after) <= self.zoned(self.upgrade.at):
            raise ValueError("the upgrade's `not_after` must be later than its `at`")
        return self

    def zoned(self, moment: datetime) -> datetime:
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))
