"""How large a member's database is, and how much of that a defragmentation would give back."""

import re
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote

from pydantic import ByteSize, TypeAdapter, ValidationError

from etcdlift.base import Refused, Transient, keep_trying
from etcdlift.cluster import Member
from etcdlift.cluster.healthy import NEARLY_FULL, quota_of

_IN_USE = re.compile(r"^etcd_mvcc_db_total_size_in_use_in_bytes ([\d.e+]+)$", re.MULTILINE)
_LEAST_WASTE = 100 << 20  # or a twentieth of the quota
# Prints bolt's page size, then the flags, count and first word of the free list that its newer header names.
_FREE_LIST = """words() { od -An -v -t "u$1" -j "$2" -N "$3" "$db"; }
page=$(($(words 4 24 4))); set -- $(words 8 48 24) $(words 8 $((page + 48)) 24)
test "$3" -gt "$6" || shift 3
test ${#1} -gt 18 || echo $page $(words 2 $(($1 * page + 8)) 4) $(words 8 $(($1 * page + 16)) 8)"""
_FREE_LIST_FLAG, _LONG_LIST = 0x10, 0xFFFF


@dataclass(frozen=True)
class Space:
    """The sizes of a member's database, in bytes."""

    size: int
    free: int | None  # within the file; None where the release does not tell
    quota: int

    @property
    def in_use(self) -> int:
        return self.size - (self.free or 0)

    def wastes(self, percent: int) -> bool:
        """Returns whether that share of the file is free, and is enough to be worth a defragmentation."""
        return (self.free or 0) >= max(self.size * percent / 100, min(_LEAST_WASTE, self.quota / 20))

    @property
    def is_full_of_waste(self) -> bool:
        """Whether the file is nearly at its quota only because of the free space within it."""
        return self.in_use < NEARLY_FULL * self.quota <= self.size


def measure(member: Member) -> Space:
    size = member.api.v3.status().db_size
    free = None
    with suppress(Transient):  # /metrics may be closed
        if found := _IN_USE.search(member.api.v2.get_text("/metrics")):
            free = max(0, size - int(float(found[1])))
    if free is None:
        free = keep_trying(lambda: _free_in_file(member), 5)
    return Space(size, free, quota_of(member))


def _free_in_file(member: Member) -> int | None:
    """Reads the file's list of free pages, which the releases without that metric mostly keep there."""
    script = f"set -e; db={quote(member.snap_dir)}/db; {_FREE_LIST}"
    printed = member.host.run(script, "read the database's header").text
    if not printed:
        return None
    page, flags, count, first = map(int, printed.split())
    if flags != _FREE_LIST_FLAG:
        raise Transient("its database changed while its header was read", host=member.name)
    return page * (first if count == _LONG_LIST else count)


def parse_size(text: str) -> int:
    with suppress(ValidationError):
        if re.fullmatch(r"\d{1,15}(\.\d+)? ?[A-Za-z]{0,3}", text, re.ASCII):
            size = int(TypeAdapter(ByteSize).validate_python(text))
            if 0 < size < 1 << 50:
                return size
    raise Refused(f"{text[:40]!r} is not a size for the quota", advice="write it like 4GiB or 500MB")
