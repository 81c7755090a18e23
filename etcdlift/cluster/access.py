"""Reads who has access from a member, and tries our own login."""

from dataclasses import dataclass
from typing import Any

from etcdlift.base import LiftError, to_text
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.etcd.access import Access, Auth
from etcdlift.etcd.api import Api
from etcdlift.etcd.route import Denied
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3, rpc
from etcdlift.names import spelled_out

_V3_ACCESS = ("read", "write", "readwrite")  # by etcd's number for it


@dataclass(frozen=True, order=True)
class Grant:
    """A permission on one key, or on all keys that start with it."""

    key: str
    prefix: bool
    access: str  # read, write or readwrite

    def __str__(self) -> str:
        return f"{self.access} {self.key}{'*' if self.prefix else ''}"


@dataclass(frozen=True)
class V2Auth:
    enabled: bool
    users: dict[str, list[str]]  # each one's roles
    roles: dict[str, list[Grant]]  # without root, which both APIs build in

    @property
    def stored(self) -> bool:
        return bool(self.users or self.roles)

    @property
    def guards_keys(self) -> bool:
        """Whether auth is on and the guest role is restricted. At first that role may do anything."""
        return self.enabled and Grant("/", True, "readwrite") not in self.roles.get("guest", [])


def read_access(member: Member) -> Access:
    """Returns the member's users, roles and auth switches. It needs quorum."""
    return read_access_at(member.api, with_v2=serves_v2(member))


def read_access_at(api: Api, *, with_v2: bool) -> Access:
    """Does what `read_access` does for any etcd, such as a scratch one."""
    return Access(v3=_read_v3(api.v3), v2=_read_v2(api.v2) if with_v2 else None)


def require_login(member: Member) -> None:
    """Logs in afresh and reads a key, which needs a permission. Raises Denied if etcd refuses either."""
    member.api.v3.log_out()
    member.api.v3.revision()


def lets_us_in(member: Member) -> bool:
    """Returns whether `require_login` passes. Raises if the member cannot be asked."""
    try:
        require_login(member)
    except Denied:
        return False
    return True


def has_no_users(member: Member) -> bool:
    """Returns whether the member shows that neither API has a user. False if it cannot be asked."""
    try:
        access = read_access(member)
    except LiftError:
        return False
    return all(auth.users == {} for auth in (access.v3, access.v2) if auth)


def read_v2_auth(v2: V2) -> V2Auth:
    """Returns v2's users and roles. Raises Denied if our login lacks the root role."""
    users = v2.get_json("/v2/auth/users").get("users") or []
    roles = v2.get_json("/v2/auth/roles").get("roles") or []
    return V2Auth(
        v2.auth_enabled(),
        {user["user"]: sorted(role["role"] for role in user.get("roles") or []) for user in users},
        {role["role"]: grants(role["permissions"]["kv"]) for role in roles if role["role"] != "root"},
    )


def grants(patterns: dict[str, Any]) -> list[Grant]:
    """Returns one grant for each range, since in v3 a second grant on a range replaces the first."""
    access: dict[tuple[str, bool], set[str]] = {}
    for kind in ("read", "write"):
        for pattern in patterns.get(kind) or []:
            access.setdefault((pattern.removesuffix("*") or "/", pattern.endswith("*")), set()).add(kind)
    return sorted(Grant(key, prefix, "".join(sorted(kinds))) for (key, prefix), kinds in access.items())


def _read_v2(v2: V2) -> Auth:
    try:
        auth = read_v2_auth(v2)
    except Denied:
        return Auth(enabled=True, users=None, roles=None)
    roles = {role: sorted(map(str, granted)) for role, granted in auth.roles.items()}
    return Auth(enabled=auth.enabled, users=auth.users, roles=roles)


def _read_v3(v3: V3) -> Auth:
    enabled = v3.auth_enabled()
    try:
        user_names = list(v3.call("UserList", rpc.AuthUserListRequest()).users)
        role_names = [name for name in v3.call("RoleList", rpc.AuthRoleListRequest()).roles if name != "root"]
        user_replies = v3.pipeline("UserGet", (rpc.AuthUserGetRequest(name=name) for name in user_names), 32)
        users = {name: sorted(reply.roles) for name, reply in zip(user_names, user_replies, strict=True)}
        role_replies = v3.pipeline("RoleGet", (rpc.AuthRoleGetRequest(role=name) for name in role_names), 32)
        roles = {name: _permissions(reply) for name, reply in zip(role_names, role_replies, strict=True)}
    except Denied:
        return Auth(enabled=enabled, users=None, roles=None)
    return Auth(enabled=enabled, users=users, roles=roles)


def _permissions(role: Any) -> list[str]:
    return sorted(f"{_V3_ACCESS[one.permType]} {_keys(one.key, one.range_end)}" for one in role.perm)


def _keys(start: bytes, end: bytes) -> str:
    """Returns a range of keys in words, with a prefix written as v2 writes it."""
    first = spelled_out(to_text(start))
    if not end:
        return first
    if end == b"\0":
        return f"{first} and all after it"
    if start and end[:-1] == start[:-1] and end[-1] == start[-1] + 1:
        return f"{first}*"
    return f"{first} up to {spelled_out(to_text(end))}"
