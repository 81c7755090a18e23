"""Guards v2 names that are not UTF-8. A member that restarts from a snapshot respells and merges them."""

from etcdlift.base import some
from etcdlift.base.names import REPLACEMENT, is_utf8, spelled_out
from etcdlift.base.path_set import EVERYTHING, PathSet
from etcdlift.cluster import Cluster, Findings, serves_v2
from etcdlift.keyspace.change_record import ChangeRecord
from etcdlift.keyspace.mirror import Mirror
from etcdlift.keyspace.policy import Fate, Policies, first_layout

_CHECK = "utf-8"
_WANTED: tuple[Fate, ...] = ("move", "leave", "unfit")


def check_restart(cluster: Cluster, findings: Findings, live: PathSet | None = None) -> None:
    """Fails if a restart of etcd could change a name among the `live` paths, by default all still on v2."""
    if live is None:
        waves = cluster.journal.moved_waves
        live = waves[-1].remaining if waves else EVERYTHING
    if names := findings.attempt(_CHECK, lambda: _raw_names(cluster, live)):
        what = f"these v2 names are not UTF-8: {some(list(map(spelled_out, names)))}"
        what += "; a restart of etcd can put U+FFFD in them, and merge those that then look alike"
        advice = "rename them, or move them to v3 first, with `migration.raise_revision: writes`"
        findings.fail(_CHECK, what, advice=advice, waivable=True)


def _raw_names(cluster: Cluster, live: PathSet) -> list[str]:
    if not live or not all(map(serves_v2, cluster.members)):
        return []
    record = ChangeRecord(cluster.members)
    record.mark()
    listed = (node.path for node in record.member.api.v2.walk(b"/"))
    hidden = (node.path for _, nodes in record.walk_each(sorted(record.hidden)) for node in nodes)
    if not any(REPLACEMENT in path or not is_utf8(path) for paths in (listed, hidden) for path in paths):
        return []  # which spares nearly every cluster the slower reading below
    mirror = Mirror(
        record, Policies(first_layout(cluster.applications), cluster.spec.migration), cluster.tick
    )
    mirror.catch_up()
    return [path for fate in _WANTED for path in mirror.encoded_as(fate, "raw name") if path in live]
