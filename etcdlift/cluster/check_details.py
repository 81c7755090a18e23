"""What some checks have seen beyond their findings. `--json` has it also when a check fails."""

from dataclasses import dataclass

from etcdlift.cluster.access import Grant
from etcdlift.report.outcome import Lines, Part, Table
from etcdlift.report.result import Fields

MOST_UNOWNED_SHOWN = 8  # in a finding; the others are a detail


@dataclass(frozen=True)
class Answer:
    """What one readiness check said before anything stopped."""

    host: str
    check: str | None  # None for a client that has none
    problem: str | None
    waited_for: bool
    says_unready: bool = False

    @property
    def row(self) -> list[str]:
        afterwards = "waited for" if self.waited_for else "not waited for"
        if not self.check:
            afterwards = "its services must run"
        return [self.host, self.check or "none", self.problem or "ready", afterwards]


class AuthFacts(Fields):
    """The auth switches of both APIs, and v2's users and roles."""

    v2_enabled: bool
    v3_enabled: bool
    users: dict[str, list[str]]  # each one's roles
    roles: dict[str, list[Grant]]
    v3_commands: list[str]  # those that make the same users and roles in v3

    @property
    def parts(self) -> list[Part]:
        rows = [["user", user, ", ".join(roles)] for user, roles in sorted(self.users.items())]
        rows += [["role", role, ", ".join(map(str, grants))] for role, grants in sorted(self.roles.items())]
        if not rows:
            return []
        return [
            Table("v2 users and roles", ("Kind", "Name", "Has"), rows),
            Lines("Their match in v3 (each `user add` asks for a password)", self.v3_commands, verbatim=True),
        ]


@dataclass
class UnownedPrefix:
    """A v2 prefix that no listed client owns."""

    prefix: str
    keys: int
    application: str | None  # a guess from its layout
    policy: str
    written: bool  # while etcdlift watched, and the cluster file has no policy for that

    @property
    def row(self) -> list[object]:
        return [self.prefix, self.keys, self.application, self.policy]


class CheckDetails(Fields):
    auth: AuthFacts | None = None
    readiness: list[Answer] | None = None
    unowned_prefixes: list[UnownedPrefix] | None = None
    kept_in_v3: list[str] | None = None  # keys that a rollback left in v3
