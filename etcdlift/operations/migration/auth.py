"""Checks that a migration leaves no key unprotected: etcd's v2 and v3 auth know nothing of each other."""

import shlex
from collections.abc import Sequence

from etcdlift.base import some
from etcdlift.cluster import Cluster, Findings, Member, pick
from etcdlift.cluster.access import V2Auth, read_v2_auth
from etcdlift.cluster.check_details import AuthFacts
from etcdlift.etcd.api import Api
from etcdlift.etcd.config.admission import admission
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import rpc
from etcdlift.spec.migration import Strategy

AUTH_GUEST = "auth-guest"  # the check that finds v2 more open than v3


def v3_commands(auth: V2Auth) -> list[str]:
    """Returns the commands that create matching users and roles in v3, which has no guest role."""
    commands = []
    for role, granted in sorted(auth.roles.items()):
        if role != "guest":
            commands.append(["role", "add", role])
            for grant in granted:
                flags = ["--prefix"] if grant.prefix else []
                commands.append(["role", "grant-permission", *flags, role, grant.access, grant.key])
    for user, roles in sorted(auth.users.items()):
        commands.append(["user", "add", user])
        commands += [["user", "grant-role", user, role] for role in roles if role != "guest"]
    return [f"ETCDCTL_API=3 etcdctl {shlex.join(words)}" for words in commands]


def judge_auth(
    v2: V2Auth, v3_users: list[str] | None, strategy: Strategy, findings: Findings, *, has_clients: bool
) -> None:
    """Adds a finding for each gap between v2's auth and v3's. `v3_users` is None if v3 auth is off."""
    if strategy == "rebuild" and (v2.enabled or v3_users is not None):
        what = "auth is on, and a rebuild makes a cluster without users, roles or auth"
        findings.fail("auth", what, advice="use --strategy online")
    elif v2.guards_keys and v3_users is None:
        what = (
            "v2 auth guards these keys and v3 auth is off, so any client could read and change their copies"
        )
        advice = "make the v3 users and roles that `etcdlift preflight` lists, then turn v3 auth on"
        findings.fail("auth", what, advice=advice, waivable=True)
    if missing := set(v2.users) - set(v3_users or ()):
        what = f"passwords cannot be carried over, and these v2 users cannot log in to v3: {some(missing)}"
        advice = "add each one that a client needs, with the commands that `etcdlift preflight` lists"
        if v2.enabled and v3_users is not None:
            findings.fail("auth-users", what, advice=advice, waivable=True)
        else:  # nobody logs in as them, or v3 asks for no login
            findings.warn("auth-users", what, advice=advice)
    if v3_users is not None and (not v2.enabled or v2.roles.get("guest")):
        what = "v2 admits clients that give no user, and v3, whose auth is on, will not"
        advice = "give each client a v3 user, and put its login into the client's config"
        if has_clients:
            findings.fail(AUTH_GUEST, what, advice=advice, waivable=True)
        else:  # no client is switched to v3
            findings.warn(AUTH_GUEST, what, advice=advice)


def check_auth(cluster: Cluster, findings: Findings, strategy: Strategy) -> None:
    """Checks that the move to v3 leaves no key less protected, and notes v2's users and roles."""
    facts = findings.attempt("auth", lambda: _read_auth(pick(cluster.members, leader=False).api))
    if facts is None:
        return
    v2, v3_users = facts
    judge_auth(v2, v3_users, strategy, findings, has_clients=bool(cluster.clients))
    findings.details.auth = AuthFacts(
        v2_enabled=v2.enabled,
        v3_enabled=v3_users is not None,
        users=v2.users,
        roles=v2.roles,
        v3_commands=v3_commands(v2),
    )


def check_removal(auth: V2Auth, members: Sequence[Member], findings: Findings, *, keys_stay: bool) -> None:
    """Checks that v2 auth may be turned off, as it must be before the root user can be removed."""
    if not auth.enabled:
        return
    if keys_stay:
        what = "removing the users turns v2 auth off, which guards the keys or fences that stay on v2"
        findings.fail("auth", what, advice="leave out --users")
    check_members_api(members, findings)


def check_members_api(members: Sequence[Member], findings: Findings) -> None:
    """Checks that a v2 without auth may be served."""
    for member in members:
        if not admission(member.launch.settings, member.launch.installed).demands_certificates:
            what = "without v2 auth, anyone who reaches etcd can change its members through the v2 API"
            advice = "demand client certificates, or turn v2 off straight afterwards"
            findings.fail("v2-members-api", what, member.name, advice=advice, waivable=True)


def remove_v2_auth(v2: V2, auth: V2Auth) -> None:
    if auth.enabled:
        v2.delete_auth("enable")
    for target in [*(f"users/{user}" for user in auth.users), *(f"roles/{role}" for role in auth.roles)]:
        v2.delete_auth(target)


def _read_auth(api: Api) -> tuple[V2Auth, list[str] | None]:
    """Returns v2's auth and v3's users. Listing them needs the root role, so it tests the credentials."""
    v2 = read_v2_auth(api.v2) if api.v2.enabled() else V2Auth(False, {}, {})
    if not api.v3.auth_enabled():
        return v2, None
    return v2, list(api.v3.call("UserList", rpc.AuthUserListRequest()).users)
