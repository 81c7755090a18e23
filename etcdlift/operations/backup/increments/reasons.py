"""Why an increment would not do, so that a full backup is taken in its place."""

from etcdlift.base import Refused, counted
from etcdlift.cluster import Cluster, Member, serves_v2
from etcdlift.cluster.state.journal import Journal
from etcdlift.cluster.write_counts import Unknown, access_writes_since, v2_writes_since
from etcdlift.operations.backup.catalogue import read_catalogue
from etcdlift.operations.backup.increments.chain import Chain, read_chain, store_of
from etcdlift.operations.backup.stamp import Stamp
from etcdlift.operations.backup.store import BackupStore

MOST_INCREMENTS = 1000  # of one backup
MOST_REVISIONS = 100_000  # in one increment; etcd reads all that remain for each thousand that it sends
NO_WITNESS = "every member has restarted since {}, so nothing shows that this is the same history"


class NeedsFull(Exception):
    """Its text says why."""


def chain_to_extend(cluster: Cluster, store: BackupStore) -> Chain:
    """Returns this cluster's newest good backup with its increments, if they are whole."""
    catalogue = read_catalogue(cluster)
    if not catalogue.good:
        raise NeedsFull("there is no backup to build on")
    try:
        base = catalogue.readable[catalogue.latest()]
        sizes = store.below(base.id).sizes()
        if damaged := [name for name, file in base.files.items() if sizes.get(name) != file.size]:
            raise NeedsFull(f"the backup {base.id} is damaged: {damaged[0]} is missing or has another size")
        chain = read_chain(store, base)
        # Reading a whole chain back from a remote store would cost more with each increment.
        for increment in chain.increments if store.local else chain.increments[-1:]:
            store_of(store, base.id).check(increment)
    except Refused as refusal:
        raise NeedsFull(refusal.what.partition("\n")[0]) from None
    if why := chain_objection(chain, cluster.journal, cluster.spec.backup.recipients):
        raise NeedsFull(why)
    return chain


def chain_objection(chain: Chain, journal: Journal, recipients: list[str]) -> str:
    """Returns why the chain can take no further increment, or ""."""
    base = chain.base
    if chain.fault:
        return chain.fault
    if not base.stamp:
        return f"the backup {base.id} was taken by an etcdlift that had no increments"
    if sorted(base.recipients) != sorted(recipients):
        return f"`backup.recipients` has changed since the backup {base.id}"
    if base.migration != journal.migration:
        return f"the migration has moved on since the backup {base.id}"
    if len(chain.increments) >= MOST_INCREMENTS:
        return f"the backup {base.id} has {MOST_INCREMENTS} increments"
    return ""


def stamp_objection(then: Stamp, now: Stamp, since: str) -> str:
    """Returns what has happened between the stamps that v3's events do not hold, or ""."""
    if now.cluster_id != then.cluster_id:
        return f"the data has been replaced since {since}, and etcd has another cluster id"
    if now.v3_revision < then.v3_revision or now.raft_index < then.raft_index:
        return f"the data has gone back since {since}"
    if not now.witnesses(then):
        return NO_WITNESS.format(since)
    if now.members != then.members:
        return f"the members have changed since {since}"
    if not (now.access and then.access):
        return "the users and roles could not be read"
    if now.access != then.access:
        return f"users or roles have changed since {since}"
    if (revisions := now.v3_revision - then.v3_revision) > MOST_REVISIONS:
        return f"{revisions:,} revisions have passed since {since}, and an increment takes {MOST_REVISIONS:,}"
    return ""


def require_only_v3_changed(cluster: Cluster, source: Member, chain: Chain, now: Stamp) -> None:
    """Raises NeedsFull unless v3's events hold all that has happened since the chain's last stamp."""
    since = chain.tip.id
    then = chain.tip.stamp
    assert then
    if not cluster.journal.moved_waves and _has_v2_keys(source):
        raise NeedsFull("v2 is live: it has keys, no cut-over has moved them, and an increment holds only v3")
    if why := stamp_objection(then, now, since):
        raise NeedsFull(why)
    if "CORRUPT" in source.api.v3.alarms():
        raise NeedsFull("etcd has raised a CORRUPT alarm")
    # The index also moves when a key expires or a member starts, and neither needs a backup.
    if now.v2_index != then.v2_index and (writes := v2_writes_since(cluster, then.raft_index)):
        count = "may have had writes" if isinstance(writes, Unknown) else f"had {counted(writes, 'write')}"
        raise NeedsFull(f"v2 is live: it {count} since {since}, and an increment holds only v3")
    # A new password shows only in the log.
    if now.has_users and (changed := access_writes_since(cluster, then.raft_index)):
        raise NeedsFull(changed.cause if isinstance(changed, Unknown) else f"{changed[0]} has changed")


def _has_v2_keys(member: Member) -> bool:
    if not serves_v2(member):
        return False
    return any(node.path != "/" for node in member.api.v2.walk(b"/", recursive=False))
