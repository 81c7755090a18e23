"""What the place that we go back to cannot hold, or would leave open. It is found before anything stops."""

from collections.abc import Iterable, Sequence

from etcdlift.base import Release, some
from etcdlift.cluster import Cluster, Findings, Member, pick
from etcdlift.etcd import member_list
from etcdlift.etcd.v3 import V3, rpc
from etcdlift.operations.migration.auth import read_v2_auth

_NO_PASSWORD = b"\x22\x02\x08\x01"  # authpb.User.options, with no_password set


def check_older_release(members: Sequence[Member], old: Release, findings: Findings) -> None:
    findings.checked.append("older-release")
    if old >= (3, 4):
        return
    v3 = pick(members, leader=True).api.v3
    if learners := [entry.name or entry.peer_urls[0] for entry in member_list.read(v3) if entry.learner]:
        what = f"etcd {old} has no learners, and these members are: {some(learners)}"
        advice = "promote them with `etcdctl member promote`, or use `etcdlift remove-member`"
        findings.fail("older-release", what, advice=advice)
    if users := users_without_password(v3):
        what = f"etcd {old} has no users without a password, and these have none: {some(users)}"
        findings.fail("older-release", what, advice="add each again with a password, or delete it")


def users_without_password(v3: V3) -> list[str]:
    """No call tells this, so it looks for the stored record that each user would then have."""
    records = {}
    for name in v3.call("UserList", rpc.AuthUserListRequest()).users:
        roles = v3.call("UserGet", rpc.AuthUserGetRequest(name=name)).roles
        records[name] = _field(1, name) + b"".join(_field(3, role) for role in roles) + _NO_PASSWORD
    found = _found_in(v3.snapshot(), set(records.values())) if records else set()
    return sorted(name for name, record in records.items() if record in found)


def check_v2_is_guarded(cluster: Cluster, findings: Findings) -> None:
    findings.checked.append("auth")
    api = pick(cluster.members, leader=False).api
    if api.v3.auth_enabled() and not read_v2_auth(api.v2).guards_keys:
        what = (
            "v3 auth guards these keys and v2 auth does not, so any client could read and change them there"
        )
        advice = "make v2 users and roles, restrict the role guest, and turn v2 auth on"
        findings.fail("auth", what, advice=advice, waivable=True)


def _field(number: int, text: str) -> bytes:
    """Encodes a protobuf string, by way of a message whose field 1 is one."""
    return bytes([number << 3 | 2]) + bytes(rpc.AuthUserGetRequest(name=text).SerializeToString()[1:])


def _found_in(pieces: Iterable[bytes], wanted: set[bytes]) -> set[bytes]:
    found, tail, longest = set[bytes](), b"", max(map(len, wanted))
    for piece in pieces:
        window = tail + piece
        if _NO_PASSWORD in window:
            found.update(record for record in wanted if record in window)
        tail = window[-longest:]
    return found
