"""Pausing Patroni around its restart.

The pause is a field of the dynamic config, so it is copied to v3 with it. A second field marks a pause as
etcdlift's. Both are written at once, so a later run on either API can tell it from the operator's pause.
"""

from collections.abc import Callable

from etcdlift.base import LiftError, Transient, each, keep_trying, printable, some
from etcdlift.cluster import Client, pick
from etcdlift.cluster.profile import ClusterView
from etcdlift.cluster.profiles.patroni.scope import Scope, State, scopes_of
from etcdlift.etcd.api import Api

_WAIT = 60  # seconds, beyond three of Patroni's own cycles
# Patroni moves its old leader key to a new lease by a nested transaction, which an older etcd rejects.
_NESTED_TRANSACTIONS = (3, 3)
_LEADING_ROLES = ("primary", "master")


def pause(cluster: ClusterView) -> None:
    """Pauses each Patroni cluster, and waits until its running members have noticed."""
    each(lambda scope: _pause(pick(cluster.members, leader=True).api, scope), scopes_of(cluster.clients))


def resume(cluster: ClusterView) -> None:
    """Waits until the members and the leader are back, and then ends a pause that etcdlift began."""
    each(lambda scope: _resume(pick(cluster.members, leader=True).api, scope), scopes_of(cluster.clients))


def set_pause_after_restore(cluster: ClusterView, paused: bool) -> None:
    """Makes replaced data say whether the stopped members are paused, since they read that as they start.

    Its leader key goes, since it may name a member that has become a replica since.
    """
    api = pick(cluster.members, leader=True).api
    for scope in scopes_of(cluster.clients):
        state = scope.read(api)
        if "config" not in state.entries or any(map(_is_running, scope.clients.values())):
            continue
        for name in state.entries:
            if name == "leader" or name.startswith("members/"):
                scope.drop(api, state, name)
        if paused and not state.paused:
            scope.set_pause(api, state, True)
        elif not paused and state.paused_by_us:
            scope.set_pause(api, state, False)


def drop_old_keys(cluster: ClusterView) -> None:
    """Deletes the v3 keys that paused members left as they stopped, so that a key shows who is back."""
    for scope in scopes_of(cluster.clients):
        stopped = [name for name, client in scope.clients.items() if not _is_running(client)]
        if not (scope.on_v3 and stopped):
            continue
        api = pick(cluster.members, leader=True).api
        state = scope.read(api)
        if "config" not in state.entries or not state.paused:
            continue
        for name in stopped:
            if name in state.members:
                scope.drop(api, state, f"members/{name}")
        if state.leader in stopped and api.v3.status().release < _NESTED_TRANSACTIONS:
            scope.drop(api, state, "leader")


def _pause(api: Api, scope: Scope) -> None:
    running = {name for name, client in scope.clients.items() if _is_running(client)}

    def not_paused(state: State) -> str | None:
        if not state.paused:
            scope.set_pause(api, state, True)
        # One without a key cannot reach this store, and waiting for it would block a rollback.
        behind = [
            name
            for name, member in state.members.items()
            if (name in running or name not in scope.clients) and not member.get("pause")
        ]
        return f"{some(behind)} did not take up the pause" if behind else None

    if running:
        _wait(api, scope, not_paused)


def _resume(api: Api, scope: Scope) -> None:
    # On v2 the keys from before the stop live on, and only a new write shows that a member is back.
    stale = 0 if scope.on_v3 else api.v2.index()

    def not_back(state: State) -> str | None:
        fresh = {key for key, entry in state.entries.items() if entry.version > stale}
        silent = [name for name in scope.clients if f"members/{name}" not in fresh]
        if absent := [name for name in silent if _is_running(scope.clients[name])]:
            return f"{some(absent)} did not come back as members"
        # A paused standby cluster takes no leader key, since none of its members is a primary.
        if not state.paused_by_us or state.config.get("standby_cluster"):
            return None
        if "leader" not in fresh or not state.leader_holds_lease:
            return "the primary did not take the leader key, and resuming would start a failover"
        return None

    def not_resumed(state: State) -> str | None:
        if state.paused_by_us:
            scope.set_pause(api, state, False)
            return "the pause was not lifted"
        behind = [name for name, member in state.members.items() if member.get("pause")]
        return f"{some(behind)} stayed paused" if behind and not state.paused else None

    _wait(api, scope, not_back)
    before = scope.read(api)
    _wait(api, scope, not_resumed)
    if before.paused_by_us and (problem := lost_primary(before, scope.read(api))):
        raise LiftError(
            f"Patroni in {printable(scope.path)}: {problem}",
            advice="see with `patronictl list` that a primary runs, then run this again",
        )


def lost_primary(before: State, after: State) -> str | None:
    """Says what became of the primary that led during the pause, unless it still runs and leads."""
    if before.leader is None or not _runs_as_primary(before, before.leader):
        return None
    if after.leader != before.leader:
        return f"{printable(before.leader)} lost the leader key when the pause ended"
    if not _runs_as_primary(after, before.leader):
        return f"{printable(before.leader)} stopped running as the primary when the pause ended"
    return None


def _runs_as_primary(state: State, name: str) -> bool:
    member = state.members.get(name, {})
    return member.get("state") == "running" and member.get("role") in _LEADING_ROLES


def _is_running(client: Client) -> bool:
    return any(service.is_running() for service in client.services)


def _wait(api: Api, scope: Scope, problem_in: Callable[[State], str | None]) -> None:
    def attempt() -> None:
        if problem := problem_in(scope.read(api)):
            raise Transient(problem)

    cycle = str(scope.read(api).config.get("loop_wait"))
    try:
        keep_trying(attempt, _WAIT + 3 * (int(cycle) if cycle.isdecimal() else 10))
    except Transient as error:
        raise LiftError(
            f"Patroni in {printable(scope.path)}: {error.what}",
            advice="Patroni may be left paused: read its log, fix the cause, then run this again",
        ) from None
