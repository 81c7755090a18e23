"""What becomes of each v2 key: its policy, its v3 form, and the TTL rule that covers it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Generic, Literal, NamedTuple, TypeVar

from etcdlift.base import LiftError, Refused, to_bytes
from etcdlift.cluster import Cluster
from etcdlift.cluster.application import Application
from etcdlift.cluster.client import Layout, Rule
from etcdlift.cluster.state.journal import Migration
from etcdlift.cluster.transform import Transform, Unfit, v3_key, v3_value
from etcdlift.cluster.transforms import load_transform, paths_by_transform, recorded_paths
from etcdlift.cluster.waves import clients_moved_by
from etcdlift.names import covers
from etcdlift.path_set import PathSet, common
from etcdlift.spec.migration import FENCES, MigrationSpec, Policy, PrefixPolicy, TtlRule

T = TypeVar("T")
Handling = Literal["move", "directory", "skip", "leave", "fence", "unfit"]  # unfit: its transform fails
_COPY = PrefixPolicy(prefix="/", policy="copy")


class Form(NamedTuple):
    handling: Handling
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


def _only_within(
    scope: PathSet,
    prefixes: Sequence[PrefixPolicy],
    elsewhere: Policy = "leave",
    transform: str | None = None,
) -> Iterator[PrefixPolicy]:
    """Yields the policies in their order, cut down to `scope`, with `elsewhere` for all other paths."""
    for part, inside in scope.complete:
        if inside:
            for entry in (*prefixes, _COPY):
                if prefix := common(part, entry.prefix):
                    yield entry.model_copy(update={"prefix": prefix})
        else:
            # Not validated: a journal may name a transform that is not installed, and is not needed now.
            yield PrefixPolicy.model_construct(prefix=part, policy=elsewhere, transform=transform)
        if part == "/":
            return


class Policies:
    def __init__(
        self,
        layout: Layout,
        spec: MigrationSpec,
        scope: PathSet | None = None,
        *,
        load: Callable[[str], Transform] = load_transform,
    ) -> None:
        """With a wave's `scope`, every path outside it has the policy `leave`."""
        self.transform = cache(load)  # by name; each is loaded when the first key needs it
        self._layout = layout
        self._spec = spec
        # What the user keeps out of the move stays out, whatever the profile says of paths inside it.
        kept_out = _FirstMatch([(p.prefix, p) for p in spec.prefixes if p.policy in ("skip", "leave")])
        entries = _longest_first([(p.prefix, p) for p in spec.prefixes if kept_out.of(p.prefix)])
        others = (p for p in (*spec.prefixes, *layout.prefixes) if not kept_out.of(p.prefix))
        entries += _longest_first([(p.prefix, p) for p in others])
        self._set_prefixes(entry for _, entry in entries)
        if scope is not None and ~scope:
            self._set_prefixes(_only_within(scope, self.prefixes))
        rules = {rule.spec.prefix: rule for rule in layout.rules}
        rules |= {rule.prefix: Rule(rule, "the cluster file", rule.ttl) for rule in spec.ttl_rules}
        self.rules = list(rules.values())
        self._rules = _FirstMatch(_longest_first(list(rules.items())))

    def _set_prefixes(self, prefixes: Iterable[PrefixPolicy]) -> None:
        self.prefixes = list(prefixes)  # the first that covers a path holds
        self._prefixes = _FirstMatch([(entry.prefix, entry) for entry in self.prefixes])
        self.left = [entry.prefix for entry in self.prefixes if entry.policy == "leave"]

    def within(self, scope: PathSet, elsewhere: Policy = "leave") -> "Policies":
        """Returns these policies for the paths in `scope`, and the policy `elsewhere` for all others."""
        narrowed = copy(self)
        if ~scope:
            narrowed._set_prefixes(_only_within(scope, self.prefixes, elsewhere))
        return narrowed

    def as_named_by(self, wave: Migration) -> "Policies":
        """Returns policies that move every path, to the v3 name and value that this wave gave it."""
        if wave.transformed is None:  # an older journal lacks it, so the cluster file has to tell
            moving = [entry for entry in self._spec.prefixes if entry.policy not in ("skip", "leave")]
            layout = Layout(tuple(entry for entry in self._layout.prefixes if entry.policy != "skip"))
            in_file = Policies(layout, self._spec.model_copy(update={"prefixes": moving}))
            transformed = paths_by_transform(in_file.prefixes)
        else:
            transformed = recorded_paths(wave)
        prefixes = [_COPY]
        for name, paths in transformed.items():
            prefixes = list(_only_within(~paths, prefixes, "transform", name))
        named = copy(self)
        named._set_prefixes(prefixes)
        return named

    def as_moved_by(self, wave: Migration) -> "Policies":
        """Returns the policies that the journal records for this wave. The TTL rules are today's."""
        not_skipped = ~PathSet(wave.skipped)
        if wave.clients is None:  # the first release recorded neither the clients nor what was skipped
            not_skipped &= ~self.with_policy("skip")
        return self.as_named_by(wave).within(not_skipped, "skip").within(wave.scope)

    def with_policy(self, policy: Policy) -> PathSet:
        """Returns the paths that have this policy."""
        return PathSet((entry.prefix, entry.policy == policy) for entry in self.prefixes)

    def policy(self, path: str) -> PrefixPolicy:
        return self._prefixes.of(path) or _COPY

    def rule(self, path: str) -> Rule | None:
        return self._rules.of(path)

    def form(self, path: str, value: str | None) -> Form:
        """Returns what becomes of a v2 node, with its v3 key and value if it moves. None is a directory."""
        entry = self.policy(path)
        if entry.policy == "skip" or entry.policy == "leave":
            return Form(entry.policy)
        if value is None or value in FENCES:
            return Form("directory" if value is None else "fence")
        if not entry.transform:
            return Form("move", to_bytes(path), to_bytes(value))
        try:
            return self.transformed(entry.transform, path, value)
        except Unfit:
            return Form("unfit")

    def transformed(self, name: str, path: str, value: str) -> Form:
        """Returns what that transform makes of a key. Raises Unfit, with the reason, if it fails."""
        key = self.transformed_key(name, path)
        if key is None:
            return Form("skip")
        return Form("move", to_bytes(key), v3_value(self.transform(name), path, to_bytes(value)))

    def transformed_key(self, name: str, path: str) -> str | None:
        key = v3_key(self.transform(name), path)
        # The way back finds a key's transform by its v3 name, and another policy may give that name too.
        if key is not None and self.policy(key).transform != name:
            raise Unfit("gives it a name that has another policy")
        return key

    def v3_key(self, path: str) -> bytes | None:
        """Returns the v3 name of a key whose value is not known, if the key would move."""
        if not (name := self.policy(path).transform):
            return self.form(path, "").key
        with suppress(Unfit):
            if key := self.transformed_key(name, path):
                return to_bytes(key)
        return None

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


def _policies_of(cluster: Cluster, layout: Layout) -> Policies:
    def load(name: str) -> Transform:
        latest = cluster.journal.migration
        return load_transform(name, latest.waves if latest else (), cluster.spec.waive)

    return Policies(layout, cluster.spec.migration, load=load)


def first_policies(cluster: Cluster) -> Policies:
    """Returns the policies by `first_layout`."""
    return _policies_of(cluster, first_layout(cluster.applications))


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
    layouts = [_agreed_layout(application, spec) for application in cluster.applications]
    return _policies_of(cluster, _joined(layouts))


def policies_after(cluster: Cluster, wave: Migration) -> Policies:
    """Returns the policies by which a wave is judged after its cut-over.

    They are the journal's, apart from the prefixes that the operator has taken out of the wave since.
    """
    policies = first_policies(cluster).as_moved_by(wave)
    for entry in taken_out_of(cluster, wave):
        policies = policies.within(~PathSet([(entry.prefix, True)]), entry.policy)
    return policies


def taken_out_of(cluster: Cluster, wave: Migration) -> list[PrefixPolicy]:
    """Returns the cluster file's `leave` and `skip` entries for paths that were part of the wave.

    One that covers a prefix of the wave's own clients is left out, since those use v3 whatever it says.
    """
    moved = wave.scope & ~PathSet(wave.skipped)
    staying = (entry for entry in cluster.spec.migration.prefixes if entry.policy in ("skip", "leave"))
    entries = [entry for entry in staying if moved & PathSet([(entry.prefix, True)])]
    in_use: list[str] = []
    for client in clients_moved_by(wave, cluster) if entries else ():
        with suppress(LiftError):  # its host may be down
            in_use += client.owned_prefixes()
    return [entry for entry in entries if not any(covers(entry.prefix, prefix) for prefix in in_use)]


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
    transforms = {f"{entry.prefix} by {entry.transform}" for entry in policies.prefixes if entry.transform}
    return rules | transforms | {f"{entry.policy} {entry.prefix}" for entry in policies.prefixes}
