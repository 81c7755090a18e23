"""Which clients move with which wave of the migration."""

from collections.abc import Sequence

from etcdlift.base import LiftError, each
from etcdlift.cluster.client import Client
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.state.journal import Migration


def wave_of(client: Client, latest: Migration) -> Migration | None:
    """Returns the wave that moves this client, or None if its keys are all still on v2.

    A wave records its clients. Any other client goes by its prefixes, and with a wave that has no such
    record, if there is one: that is a wave being planned, or one from an earlier etcdlift.
    """
    waves = latest.waves
    if recorded := next((wave for wave in waves if client.is_among(wave.clients or {})), None):
        return recorded
    try:
        prefixes = client.owned_prefixes() or ["/"]
        reaching = [wave for wave in waves if wave.scope.reaches(prefixes)]
    except LiftError:  # a host that is down must not keep another wave's clients from being brought back
        reaching = [wave for wave in waves if wave.clients is None]
    return next((wave for wave in reaching if wave.clients is None), reaching[-1] if reaching else None)


def clients_of(wave: Migration | None, listed: Sequence[Client]) -> list[Client]:
    """Returns the clients of the latest wave. Without a migration, that is all of them."""
    if wave is None:
        return list(listed)
    found = each(lambda client: wave_of(client, wave), listed)
    return [client for client, own in zip(listed, found, strict=True) if own is wave]


def clients_moved_by(wave: Migration, cluster: Cluster) -> list[Client]:
    """Returns the listed clients of one of the journal's waves, also those that were added since."""
    latest = cluster.journal.migration or wave
    return [client for client in cluster.clients if wave_of(client, latest) is wave]


def uses_v3(client: Client, state: Migration | None, other: Migration | None = None) -> bool:
    """Returns whether the client's wave is cut over in `state`. `other` may know of later waves."""
    if state is None:
        return False
    if other and (later := wave_of(client, other)) and later.number > state.number:
        return False
    wave = wave_of(client, state)
    return bool(wave and wave.cut_over_at)
