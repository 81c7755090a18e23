"""What happens to each prefix, and which keys must expire."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from etcdlift.spec.base import Duration, Section, SignedDuration
from etcdlift.spec.registry import Registry

TRANSFORMS = Registry("transform", ("vault",))
Strategy = Literal["online", "rebuild"]
RaiseBy = Literal["jump", "writes"]
Policy = Literal["copy", "transform", "skip", "leave"]
# The value of a v2 key that stands where a migrated directory was.
FENCE = "etcdlift: this data has moved to the v3 API"
# The value of a fence inside a directory. A Kubernetes API server cannot decode it, and logs the kind.
FENCE_OBJECT = f'{{"apiVersion":"v1","kind":"{FENCE}"}}'
FENCES = (FENCE, FENCE_OBJECT)


def _clean_prefix(prefix: str) -> str:
    segments = [segment for segment in prefix.split("/") if segment]
    if not prefix.startswith("/") or {".", ".."} & set(segments):
        raise ValueError(f"{prefix!r} is not a v2 path: write it like /registry/events")
    return "/" + "/".join(segments)


Prefix = Annotated[str, AfterValidator(_clean_prefix)]


class PrefixPolicy(Section):
    """What to do with the key at a path and all keys under it. The longest prefix wins."""

    prefix: Prefix
    """A v2 path."""
    policy: Policy
    """Copy it, transform it, skip it, or leave it on v2 for a client that stays there."""
    transform: Annotated[str, AfterValidator(TRANSFORMS.validate)] | None = None
    """Which transform, for the policy `transform`."""

    @model_validator(mode="after")
    def _transform_matches_policy(self) -> Self:
        if (self.policy == "transform") != (self.transform is not None):
            raise ValueError("`transform` is needed with the policy 'transform', and only with it")
        return self


class TtlRule(Section):
    """The life of keys under a prefix whose remaining life is not known."""

    prefix: Prefix
    """A v2 path."""
    ttl: SignedDuration
    """The life to give. It is clamped to the floor and the ceiling."""
    floor: Duration = Field(default=1, ge=1)
    """The shortest life."""
    ceiling: Duration | None = None
    """The longest life."""
    must_expire: bool = True
    """Whether a key here that is permanent in v2 gets a lease all the same."""

    @model_validator(mode="after")
    def _ceiling_is_above_floor(self) -> Self:
        if self.ceiling is not None and self.ceiling < self.floor:
            raise ValueError(f"the ceiling ({self.ceiling:g} s) is below the floor ({self.floor:g} s)")
        return self


class MigrationSpec(Section):
    """How v2 data moves to v3."""

    strategy: Strategy | None = None
    """By default `online`."""
    prefixes: list[PrefixPolicy] = Field(default_factory=list)
    """Policies, which win over the profile's."""
    ttl_rules: list[TtlRule] = Field(default_factory=list)
    """TTL rules, which win over the profile's."""
    no_clients: bool = False
    """Whether no client uses v2, so that `rollout` or a schedule may upgrade although none is listed."""
    keep_json: bool | None = None
    """Whether API servers store JSON, which `rollback --keep-writes` needs. Unset: until `purge-v2`."""
    quiet_period: Duration = 2
    """How long v2 must go unwritten, once the clients have stopped, before cut-over."""
    rate_limit: int | None = Field(default=None, ge=1)
    """The most keys a second to write while clients run."""
    raise_revision: RaiseBy | None = None
    """How `online` raises the v3 revision above the v2 index for Kubernetes. By default the plan chooses."""
