"""Sees that a stopped member stays stopped while its files change.

Something else may start it: systemd does so for any unit that starts with `Wants=` or `Requires=` for etcd.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from etcdlift.base import LiftError
from etcdlift.cluster import Member


def require_stopped(member: Member) -> None:
    """Raises if the member runs, after stopping it again."""
    if not member.service.runs_or_restarts():
        return
    member.service.stop()
    raise LiftError(
        "something else started etcd while its files were being replaced, and it was stopped again",
        host=member.name,
        advice=f"stop what starts {member.service.name}, such as a unit that wants it, and run this again",
    )


@contextmanager
def still_stopped(member: Member) -> Iterator[None]:
    """Raises if the member runs before the block or after it. It may then have opened the old files."""
    require_stopped(member)
    yield
    require_stopped(member)
