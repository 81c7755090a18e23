"""What a restore by prefix refuses, before it writes anything."""

from collections.abc import Iterable

from etcdlift.base import AtRisk, printable, some
from etcdlift.cluster import Cluster, Findings, pick
from etcdlift.cluster.healthy import NEARLY_FULL
from etcdlift.etcd.limits import format_size, roomy_quota
from etcdlift.operations.migration.marks import is_marked
from etcdlift.operations.prefix.comparison import DOUBT_WORDS, Comparison, Doubt
from etcdlift.operations.prefix.pair import State
from etcdlift.operations.prefix.past import Past
from etcdlift.operations.prefix.steps import Step, Steps

_STORE = "prefix-store"
_OVERHEAD = 100  # bytes for each key, in a request and in etcd's file
_REMEDIES: dict[Doubt, str] = {
    "back on v2": "choose a backup from when they were on v2, or restore the whole cluster",
    "v2 is off": "set enable-v2 to true on every member, and run `etcdlift restart`",
    "v2 is not known": "choose a backup that was taken while v2 was served",
}


def check_source(past: Past, comparison: Comparison, findings: Findings) -> None:
    """Refuses data that is in doubt, and keys that cannot be put where their clients read them."""
    if past.marks:
        what = f"{past.words} is in doubt: {'; '.join(past.marks)}"
        findings.fail("backup-marked", what, advice="choose another backup", waivable=True)
    if comparison.may_use_v2 and not past.v2:
        what = f"{past.words} has only v3, so keys that were deleted from v2 are not put back"
        findings.warn(_STORE, what, advice="if these clients use v2, name a backup")
    for doubt, keys in comparison.doubts.items():
        what = f"{DOUBT_WORDS[doubt]}, so they cannot be restored: {some(keys)}"
        findings.fail(_STORE, what, advice=_REMEDIES[doubt], waivable=True)


def check_steps(cluster: Cluster, steps: Steps, findings: Findings) -> None:
    """Refuses writes that etcd would not take, or that no client would read."""
    if risk := lack_of_room(cluster, ((step, step.wanted) for step in steps)):
        findings.fail("prefix-space", risk.what, advice=risk.advice)
    writes_v2 = any(step.store == "v2" for step in steps)
    if writes_v2 and is_marked(cluster, len(cluster.journal.moved_waves) + 1):
        what = "etcd has the mark of a cut-over that the journal lacks, so clients may no longer read v2"
        advice = "put the journal back; waive this only if these keys' clients use v2"
        findings.fail("prefix-journal", what, advice=advice, waivable=True)


def lack_of_room(cluster: Cluster, writes: Iterable[tuple[Step, State | None]]) -> AtRisk | None:
    """Returns why v3 cannot take these writes. Past its quota, it would take no client's either."""
    limits = cluster.limits
    total = 0
    for step, state in writes:
        if step.store == "v3":
            size = 2 * len(step.key) + len(state.value if state else b"") + _OVERHEAD
            total += size
            if size > limits.request_bytes:
                return AtRisk(
                    f"{printable(step.key)} needs a request of {size} bytes, which is more than etcd takes",
                    advice="raise max-request-bytes in etcd's config, and run `etcdlift restart`",
                )
    needed = pick(cluster.members, leader=True).api.v3.status().db_size + 2 * total  # its pages are half full
    if total and needed >= NEARLY_FULL * limits.quota:
        return AtRisk(
            f"v3 would grow to about {format_size(needed)}, and its quota is {format_size(limits.quota)}",
            advice=f"run `etcdlift defrag CLUSTER --quota {roomy_quota(needed)}`",
        )
    return None
