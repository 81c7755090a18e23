"""Guards v2 names that are not UTF-8. A member that restarts from a snapshot respells and merges them."""

from itertools import chain

from etcdlift.base import some, to_text
from etcdlift.cluster import Cluster, Findings, serves_v2
from etcdlift.names import REPLACEMENT, is_utf8, spelled_out
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import Handling, Policies, first_layout
from etcdlift.path_set import EVERYTHING, PathSet
from etcdlift.spec.migration import Strategy

_CHECK = "utf-8"
_WANTED: tuple[Handling, ...] = ("move", "leave", "unfit")


def check_names(mirror: Mirror, strategy: Strategy, findings: Findings) -> None:
    """Checks for v2 names and values that are not UTF-8, or that once were not."""
    findings.checked.append(_CHECK)
    if strategy == "rebuild" and (staying := list(map(spelled_out, mirror.encoded_as("leave", "raw name")))):
        what = f"these names stay on v2 and are not UTF-8: {some(staying)}"
        what += "; a rebuild would put U+FFFD in them, and merge those that then look alike"
        findings.fail(_CHECK, what, advice="rename them, or use --strategy online")
    if raw := [*mirror.encoded_as("move", "raw name"), *mirror.encoded_as("move", "raw value")]:
        what = f"these keys are not UTF-8 in name or value: {some(list(map(spelled_out, raw)))}"
        what += "; v3 gets their bytes, but in v2 a restart or a restore can put U+FFFD in their place"
        findings.warn(_CHECK, what)
    if replaced := list(mirror.encoded_as("move", "U+FFFD")):
        what = f"these keys hold U+FFFD on every member, and move as they are: {some(replaced)}"
        what += "; an earlier restart of etcd may have put it in the place of bytes that were not UTF-8"
        findings.warn(_CHECK, what)


def check_restart(cluster: Cluster, findings: Findings) -> None:
    """Fails if a restart of etcd could change a name that is still in use on v2."""
    waves = cluster.journal.moved_waves
    live = waves[-1].remaining if waves else EVERYTHING
    if live and (mirror := findings.attempt(_CHECK, lambda: _mirror_if_suspect(cluster))):
        check_mirror(mirror, live, findings)


def check_mirror(mirror: Mirror, live: PathSet, findings: Findings) -> None:
    """Does the same for the `live` paths, where v2 has been read already."""
    if names := [
        path for handling in _WANTED for path in mirror.encoded_as(handling, "raw name") if path in live
    ]:
        what = f"these v2 names are not UTF-8: {some(list(map(spelled_out, names)))}"
        what += "; a restart of etcd can put U+FFFD in them, and merge those that then look alike"
        advice = "rename them, or move them to v3 first, with `migration.raise_revision: writes`"
        findings.fail(_CHECK, what, advice=advice, waivable=True)


def _mirror_if_suspect(cluster: Cluster) -> Mirror | None:
    """Returns a mirror of v2, unless a quicker look shows that every name is UTF-8."""
    if not all(map(serves_v2, cluster.members)):
        return None
    record = ChangeRecord(cluster.members)
    record.mark()
    listed = (to_text(path) for path, _ in record.member.api.v2.fingerprints())
    hidden = (node.path for _, nodes in record.walk_each(sorted(record.hidden)) for node in nodes)
    if not any(_is_suspect(path) for path in chain(listed, hidden)):
        return None
    policies = Policies(first_layout(cluster.applications), cluster.spec.migration)
    mirror = Mirror(record, policies, cluster.tick)
    mirror.catch_up()
    return mirror


def _is_suspect(path: str) -> bool:
    """The path may still be in JSON, where etcd writes each byte that is not UTF-8 as an escape."""
    return "\\ufffd" in path or REPLACEMENT in path or not is_utf8(path)
