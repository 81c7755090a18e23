"""The journal's changes in an operator's words."""

from etcdlift.cluster.state.journal import JournalEntry

WORDS = {
    "add-etcd-urls": "the new etcd addresses in a client's config",
    "adopt-hosts": "the new hosts in the cluster file",
    "backup": "a backup",
    "carry-back": "the copy from v3 back to v2",
    "client-config": "the change of the clients' configs",
    "compact-history": "the compaction of v3",
    "configure-etcd": "the change of etcd's config",
    "configure-nodes": "the change of the node configs",
    "confirm-hop": "the comparison of the members on etcd {key}",
    "copy": "the copy from v2 to v3",
    "cut-over": "the cut-over to v3",
    "defragment": "the defragmentation",
    "defragment-offline": "the defragmentation with etcd stopped",
    "downgrade-outage": "the outage for the older etcd",
    "downtime": "the clients' stop",
    "drop-etcd-urls": "the removal of an etcd address from a client's config",
    "drop-member": "the removal of a member",
    "enable-downgrade": "the start of etcd's rolling downgrade",
    "fence": "the fences in v2",
    "hold-etcd": "the return of the running etcd to the disk",
    "install-etcd": "the installation of etcd",
    "join-member": "the joining of a member",
    "jump-member": "the restart with a higher revision",
    "move-etcd": "the move of the embedded etcd",
    "pause-clients": "the clients' pause while etcd restarts",
    "point-back": "the return of the clients' configs to v2",
    "purge-v2": "the purge of v2",
    "put-programs-back": "the return of the older etcd's programs",
    "reattach-ttls": "the new leases for keys without one",
    "remove-copy": "the deletion of the copy from v3",
    "remove-member": "the removal of a member to be replaced",
    "renew-leases": "the renewal of leases",
    "replace-certificates": "the new certificates",
    "restart-after-expiry": "the restart after a certificate's expiry",
    "restart-clients": "the clients' restart before etcd {key}",
    "restart-etcd": "the restart of etcd",
    "restart-for-certificates": "the restart with new certificates",
    "return-downtime": "the clients' stop for the way back",
    "revision-jump": "the revision jump",
    "stage-data": "the staging of new data",
    "start-clients": "the clients' start after a restore",
    "start-etcd": "the start of all members",
    "step-down": "the restart on the older etcd",
    "stop-clients": "the clients' stop for a restore",
    "stop-etcd": "the stop of all members",
    "store-protobuf": "the API server's restart to store protobuf",
    "swap-data": "the swap of the members' data",
    "tidy-config": "the new layout of etcd's config",
    "turn-back": "the turn back to v2",
    "undo": "a step of the rollback",
    "upgrade-etcd": "the upgrade to etcd {key}",
}


def in_words(change: JournalEntry) -> str:
    if change.kind not in WORDS:  # of a later etcdlift
        return str(change)
    return WORDS[change.kind].format(key=change.key) + (f" on {change.host}" if change.host else "")
