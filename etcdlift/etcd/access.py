"""Who may do what in etcd: the auth switch, the users and the roles. v2 and v3 each have their own."""

from collections.abc import Iterator

from pydantic import BaseModel

from etcdlift.base import printable, some

Lists = dict[str, list[str]]


class Auth(BaseModel, frozen=True):
    """The auth of one API. `users` and `roles` are None if our login may not list them."""

    enabled: bool = False
    users: Lists | None = {}  # each one's roles
    roles: Lists | None = {}  # each one's permissions, such as "read /app/*", without the built-in root


class Access(BaseModel, frozen=True):
    """It holds no password and no hash of one, so it may be stored and shown."""

    v3: Auth = Auth()
    v2: Auth | None = None  # None if the v2 store is not served

    @property
    def v2_guest(self) -> list[str]:
        """The permissions of a v2 client that gives no user. Empty if they are not known."""
        if self.v2 is None:
            return []
        if not self.v2.enabled:
            return ["readwrite /*"]
        return (self.v2.roles or {}).get("guest", [])


def access_changes(before: Access, after: Access) -> list[str]:
    """Returns a sentence for each difference. What is not known on both sides is not compared."""
    changes = list(_changes("v3", before.v3, after.v3))
    if before.v2 and after.v2:
        changes += _changes("v2", before.v2, after.v2)
    return changes


def opens_cluster(before: Access, after: Access) -> bool:
    """Returns whether a client that gives no user may do something afterwards that it could not before."""
    if before.v3.enabled and not after.v3.enabled:
        return True
    if before.v2 is None or "readwrite /*" in before.v2_guest:
        return False
    return not set(after.v2_guest) <= set(before.v2_guest)


def _changes(api: str, before: Auth, after: Auth) -> Iterator[str]:
    if before.enabled and not after.enabled:
        yield f"{api} auth is turned off, which opens every key to clients that give no user"
    if after.enabled and not before.enabled:
        yield f"{api} auth is turned on"
    if before.users is not None and after.users is not None:
        yield from _changed_lists(f"{api} user", before.users, after.users, "the roles")
    if before.roles is not None and after.roles is not None:
        yield from _changed_lists(f"{api} role", before.roles, after.roles, "the permissions")


def _changed_lists(kind: str, before: Lists, after: Lists, entries: str) -> Iterator[str]:
    if removed := before.keys() - after.keys():
        yield f"these {kind}s are removed: {some(removed)}"
    if added := after.keys() - before.keys():
        yield f"these {kind}s are added: {some(added)}"
    for name in sorted(before.keys() & after.keys()):
        if lost := set(before[name]) - set(after[name]):
            yield f"the {kind} {printable(name)} loses {entries}: {some(lost)}"
        if gained := set(after[name]) - set(before[name]):
            yield f"the {kind} {printable(name)} gains {entries}: {some(gained)}"
