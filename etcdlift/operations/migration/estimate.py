"""How long an upgrade will take, from the figures in docs/benchmark.md. It knows nothing of your hosts."""

from typing import NamedTuple

from etcdlift.spec.migration import MigrationSpec, Strategy


class Cost(NamedTuple):
    fixed: float
    per_1000_keys: float
    per_mb: float

    def of(self, keys: int, size: int) -> float:
        return self.fixed + self.per_1000_keys * keys / 1000 + self.per_mb * size / 1e6


_DOWNTIME = {"online": Cost(1, 0, 0), "rebuild": Cost(4, 0.053, 0.1)}
_PREPARATION = {"online": Cost(13, 0.085, 0.17), "rebuild": Cost(13, 0.23, 0.5)}
_JUMP_OF_A_MEMBER = Cost(4, 0.012, 0)
_BACKUP = Cost(8, 0, 0.08)
_RESTART = Cost(3, 0, 0.017)
_HOP = Cost(12, 0, 0)  # beside its backup and its restarts
_PURGE = Cost(20, 0.3, 0)  # beside its backup


class Rest(NamedTuple):
    """What an upgrade does beside the move."""

    backups: int
    restarts: int
    hops: int
    purges: int

    def seconds(self, keys: int, size: int) -> int:
        costs = zip(self, (_BACKUP, _RESTART, _HOP, _PURGE), strict=True)
        return round(sum(count * cost.of(keys, size) for count, cost in costs))


def estimate(strategy: Strategy, keys: int, size: int, spec: MigrationSpec) -> tuple[int, int]:
    """Returns the seconds of downtime, without the clients' own stop and start, and the seconds in all."""
    downtime = spec.quiet_period + _DOWNTIME[strategy].of(keys, size)
    paced = keys / spec.rate_limit if spec.rate_limit and strategy == "online" else 0
    return round(downtime), round(downtime + paced + _PREPARATION[strategy].of(keys, size))


def jump_seconds(members: int, keys: int) -> int:
    return round(members * _JUMP_OF_A_MEMBER.of(keys, 0))
