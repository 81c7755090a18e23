"""The limits that a cluster's settings put on v3 requests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from etcdlift.base import Refused

MAX_TXN_OPS = 128
ADVISED_QUOTA = 8 << 30  # the largest that etcd's makers advise
NO_QUOTA = 1 << 62
MORE_SPACE = "run `etcdlift defrag CLUSTER --compact`, which discards v3's history and clears the alarm"


@dataclass(frozen=True)
class Limits:
    txn_ops: int
    request_bytes: int
    quota: int
    shortest_lease: int

    @classmethod
    def of(cls, members: Sequence[Mapping[str, str]]) -> Self:
        """Returns the strictest of the members' settings, since any of them may lead."""

        def least(flag: str, default: int) -> int:
            values = [_number(settings, flag, default) for settings in members]
            return min(value if value > 0 else NO_QUOTA for value in values)  # a negative quota means none

        return cls(
            min(MAX_TXN_OPS, least("max-txn-ops", MAX_TXN_OPS)),
            least("max-request-bytes", 3 << 19),
            least("quota-backend-bytes", 2 << 30),
            max(map(_shortest_lease, members)),
        )

    @property
    def batch_bytes(self) -> int:
        return min(256 << 10, self.request_bytes // 2)


def format_size(size: int) -> str:
    if size == NO_QUOTA:
        return "unlimited"
    return f"{size / (1 << 30):.1f} GiB" if size >= 1 << 30 else f"{size / (1 << 20):.1f} MiB"


def roomy_quota(size: int) -> str:
    """Returns a quota, as `defrag --quota` takes it, that leaves this much data room to grow by half."""
    mebibytes = 1 << (size * 3 // 2 >> 20).bit_length()
    return f"{mebibytes >> 10}GiB" if mebibytes >> 10 else f"{mebibytes}MiB"


def _shortest_lease(settings: Mapping[str, str]) -> int:
    """Returns etcd's minimum TTL in seconds: one and a half election timeouts."""
    heartbeat = _number(settings, "heartbeat-interval", 100)
    ticks = _number(settings, "election-timeout", 1000) // heartbeat
    return math.ceil(ticks * 3 // 2 * heartbeat / 1000)


def _number(settings: Mapping[str, str], flag: str, default: int) -> int:
    try:
        return int(settings.get(flag) or 0) or default
    except ValueError:
        raise Refused(
            f"etcd's {flag} is {settings[flag]!r}, which is not a whole number",
            advice="write it in decimal digits in etcd's config, and run `etcdlift restart`",
        ) from None
