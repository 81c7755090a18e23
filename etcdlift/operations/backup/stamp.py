"""Where the cluster stood at one moment. Every backup and every increment has such a stamp.

etcd keeps no times, so stamps are what places a time. They also show whether two moments share a history.
"""

import hashlib
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from etcdlift.base import Transient, attempt_each
from etcdlift.cluster import Member, serves_v2
from etcdlift.cluster.access import read_access
from etcdlift.etcd.v3 import Rejected

_START_TIME = re.compile(r"^process_start_time_seconds (\S+)$", re.MULTILINE)


class Stamp(BaseModel):
    # The revision was the newest at some instant between these two, by the control machine's clock.
    began: float
    ended: float
    cluster_id: str
    v3_revision: int
    v3_keys: int
    raft_index: int  # read after the revision
    v2_index: int | None  # read after the raft index; None if no member serves v2
    started: dict[str, float]  # when each member's process began, by host
    members: str  # a checksum of the member list
    access: str  # a checksum of the users and roles, without passwords; empty if they could not be read
    has_users: bool

    def witnesses(self, earlier: "Stamp") -> set[str]:
        """Returns the hosts whose etcd has run from `earlier` until this stamp.

        A running member never takes a write back, so one such host shows that both are of one history.
        Revisions and cluster ids cannot show that: both come again after `etcdctl snapshot restore`.
        """
        if self.cluster_id != earlier.cluster_id:
            return set()
        return {host for host, started in self.started.items() if earlier.started.get(host) == started}


def read_stamp(members: Sequence[Member], source: Member) -> Stamp:
    """Reads the stamp from `source`. The other members are asked only since when they have run."""
    start_times = zip(members, attempt_each(_start_time, members), strict=True)
    started = {member.name: at for member, at in start_times if isinstance(at, float)}
    v3 = source.api.v3
    began = time.time()
    revision, keys = v3.count_now()
    ended = time.time()
    status = v3.settled_status()
    asked = (member for member in (source, *members) if member is source or member.name in started)
    serving = next(filter(serves_v2, asked), None)
    access = None
    with suppress(Rejected, Transient):
        access = read_access(source)
    auths = [auth for auth in (access.v3, access.v2) if auth] if access else []
    return Stamp(
        began=began,
        ended=ended,
        cluster_id=status.cluster_id,
        v3_revision=revision,
        v3_keys=keys,
        raft_index=status.raft_index,
        v2_index=serving.api.v2.index() if serving else None,
        started=started,
        members=_checksum(repr(sorted((entry.ID, sorted(entry.peerURLs)) for entry in v3.members()))),
        access=_checksum(access.model_dump_json()) if access else "",
        has_users=any(auth.users != {} for auth in auths),
    )


def _start_time(member: Member) -> float | None:
    found = _START_TIME.search(member.api.v2.get_text("/metrics"))
    return float(found[1]) if found else None


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
