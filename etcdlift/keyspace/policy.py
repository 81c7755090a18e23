"""What becomes of each v2 key: its policy, its v3 form, and the TTL rule that covers it."""

import base64
import binascii
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, Literal, NamedTuple, TypeVar

from etcdlift.base import LiftError, Refused, to_bytes
from etcdlift.base.path_set import PathSet, common
from etcdlift.cluster import Cluster
from etcdlift.cluster.application import Application
from etcdlift.cluster.client import Layout, Rule
from etcdlift.spec.migration import FENCES, MigrationSpec, Policy, PrefixPolicy, TtlRule

T = TypeVar("T")
Fate = Literal["move", "directory", "skip", "leave", "fence", "unfit"]  # unfit: its transform fails
_COPY = PrefixPolicy(prefix="/", policy="copy")


class Form(NamedTuple):
    fate: Fate
    key: bytes | None = None
    value: bytes | None = None


def clamp(rule: TtlRule) -> int:
    """Returns the rule's TTL within its bounds, in whole seconds. Never 0, for which etcd picks a TTL."""
    return max(1, math.ceil(min(max(rule.ttl, rule.floor), rule.ceiling or math.inf)))


def segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


class _FirstMatch(Generic[T]):
    def __init__(self, choices: Sequence[tuple[str, T]]) -> None:
        self._values = [value for _, value in choices]
        patterns = (
            "".join("/[^/]+" if part == "*" else re.escape(f"/{part}") for part in segments(prefix))
            for prefix, _ in choices
        )
        self._pattern = re.compile("|".join(rf"({pattern})(?:/|\Z)" for pattern in patterns) or "(?!)")

    def of(self, path: str) -> T | None:
        match = self._pattern.match(path)
        return self._values[match.lastindex - 1] if match and match.lastindex else None


def _longest_first(choices: Sequence[tuple[str, T]]) -> list[tuple[str, T]]:
    return sorted(choices, key=lambda choice: (-len(segments(choice[0])), choice[0].count("*")))


def _only_within(scope: PathSet, prefixes: Sequence[PrefixPolicy]) -> Iterator[PrefixPolicy]:
    """Yields the policies in their order, cut down to `scope`, with `leave` for all other paths."""
    for part, inside in scope.complete:
        if inside:
            for entry in (*prefixes, _COPY):
                if prefix := common(part, entry.prefix):
                    yield entry.model_copy(update={"prefix": prefix})
        else:
            yield PrefixPolicy(prefix=part, policy="leave")
        if part == "/":
            return


class Policies:
    def __init__(self, layout: Layout, spec: MigrationSpec, scope: PathSet | None = None) -> None:
        """With a wave's `scope`, every path outside it has the policy `leave`."""
        self._layout, self._spec = layout, spec
        # What the user keeps out of the move stays out, whatever the profile says of paths inside it.
        kept_out = _FirstMatch([(p.prefix, p) for p in spec.prefixes if p.policy in ("skip", "leave")])
        entries = _longest_first([(p.prefix, p) for p in spec.prefixes if kept_out.of(p.prefix)])
        others = (p for p in (*spec.prefixes, *layout.prefixes) if not kept_out.of(p.prefix))
        entries += _longest_first([(p.prefix, p) for p in others])
        self.prefixes = [entry for _, entry in entries]  # the first that covers a path holds
        if scope is not None and ~scope:
            self.prefixes = list(_only_within(scope, self.prefixes))
        self._prefixes = _FirstMatch([(entry.prefix, entry) for entry in self.prefixes])
        rules = {rule.spec.prefix: rule for rule in layout.rules}
        rules |= {rule.prefix: Rule(rule, "the cluster file", rule.ttl) for rule in spec.ttl_rules}
        self.rules = list(rules.values())
        self._rules = _FirstMatch(_longest_first(list(rules.items())))
        self.left = [entry.prefix for entry in self.prefixes if entry.policy == "leave"]

    def within(self, scope: PathSet) -> "Policies":
        return Policies(self._layout, self._spec, scope)

    def with_policy(self, policy: Policy) -> PathSet:
        return PathSet((entry.prefix, entry.policy == policy) for entry in self.prefixes)

    def policy(self, path: str) -> PrefixPolicy:
        return self._prefixes.of(path) or _COPY

    def rule(self, path: str) -> Rule | None:
        return self._rules.of(path)

    def form(self, path: str, value: str | None) -> Form:
        entry = self.policy(path)
        if entry.policy == "skip" or entry.policy == "leave":
            return Form(entry.policy)
        if value is None or value in FENCES:
            return Form("directory" if value is None else "fence")
        return _vault(path, value) if entry.transform else Form("move", to_bytes(path), to_bytes(value))

    def holds_left(self, path: str) -> bool:
        """Returns whether anything at or under `path` may stay on v2."""
        return self.policy(path).policy == "leave" or any(
            all(wanted in ("*", part) for wanted, part in zip(segments(left), segments(path), strict=False))
            and len(segments(left)) > len(segments(path))
            for left in self.left
        )

    def root_of(self, path: str) -> str | None:
        """Returns the outermost directory above a moved key in which nothing stays on v2."""
        end = path.find("/", 1)
        while end > 0 and self.left and self.holds_left(path[:end]):
            end = path.find("/", end + 1)
        return path[:end] if end > 0 else None


def _vault(path: str, value: str) -> Form:
    """Returns the v3 form. Vault's v2 backend puts `.` before an entry's name and `_` before a lock's."""
    folder, _, name = path.rpartition("/")
    if not name.startswith("."):
        return Form("skip" if folder.rpartition("/")[2].startswith("_") else "unfit")
    try:
        return Form("move", to_bytes(f"{folder}/{name[1:]}"), base64.b64decode(value, validate=True))
    except (binascii.Error, ValueError):
        return Form("unfit")


def first_layout(applications: Iterable[Application]) -> Layout:
    """Goes by each application's first readable client, or else its defaults: a host may be down."""

    def of(application: Application) -> Layout:
        for client in application.clients:
            with suppress(LiftError):
                return application.profile.layout(client.config())
        return application.profile.layout(None)

    return _joined(list(map(of, applications)))


def read_policies(cluster: Cluster) -> Policies:
    """Returns the policies of the cluster file and the clients' configs. Raises Refused if those disagree."""
    spec = cluster.spec.migration
    return Policies(
        _joined([_agreed_layout(application, spec) for application in cluster.applications]), spec
    )


def _joined(layouts: Sequence[Layout]) -> Layout:
    prefixes = dict.fromkeys(entry for layout in layouts for entry in layout.prefixes)
    return Layout(tuple(prefixes), tuple(rule for layout in layouts for rule in layout.rules))


def _agreed_layout(application: Application, spec: MigrationSpec) -> Layout:
    configs = {client.name: client.config() for client in application.clients} or {"": None}
    (first, layout), *others = ((host, application.profile.layout(c)) for host, c in configs.items())
    for host, other in others:
        if differing := sorted(_terms(Policies(other, spec)) ^ _terms(Policies(layout, spec))):
            raise Refused(
                f"its config and {first}'s disagree: {', '.join(differing)}",
                host=host,
                advice="make them agree, or settle it under `migration` in the cluster file; "
                "list different applications under `applications`",
            )
    return layout


def _terms(policies: Policies) -> set[str]:
    rules = {f"{rule.spec.prefix} lives {clamp(rule.spec)} s" for rule in policies.rules}
    return rules | {f"{entry.policy} {entry.prefix}" for entry in policies.prefixes}
