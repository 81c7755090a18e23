"""Which member a backup is taken from, and whether its data can be trusted."""

from collections.abc import Sequence

from etcdlift.base import LiftError, Refused, Transient, keep_trying
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.journal import Journal
from etcdlift.etcd.route import Denied
from etcdlift.run.swap_data import SwapData

_ELECTION = 6  # seconds


def choose_source(cluster: Cluster, wanted: Member | None) -> tuple[Member, str]:
    """Returns a member of the majority, `wanted` if it is one. With no majority, also how they differ."""
    if wanted and wanted not in cluster.members:  # a master's embedded etcd, which is the only member
        return wanted, ""
    agreement = cluster.agreement
    candidates = agreement.majority or cluster.members
    source = wanted if wanted and wanted in candidates else pick(candidates, leader=False)
    return source, "" if agreement.majority else "; ".join(agreement.problems)


def half_rebuilt(journal: Journal) -> str:
    """Returns a doubt if an upgrade has replaced the data, and has not recorded the cut-over."""
    upgrades = [record for record in journal.open_runs if record.flow == "upgrade"]
    if any(record.all_of(SwapData) for record in upgrades) and not journal.cut_over:
        return "a rebuild is half done, so the data has left v2 and the clients have not"
    return ""


def require_quorum(members: Sequence[Member]) -> None:
    """Raises Refused unless a member shows quorum within one election."""

    def look() -> None:
        errors = [answer for answer in probe_each(members).values() if isinstance(answer, LiftError)]
        if len(errors) < len(members):
            return
        if denied := next((error for error in errors if isinstance(error, Denied)), None):
            raise denied
        raise Transient("; ".join(error.headline for error in errors))

    try:
        keep_trying(look, _ELECTION)
    except Transient as error:
        raise Refused(
            f"no member shows quorum, so none can be shown to have every write: {error.what}",
            advice="start the members that are down; "
            "if their data is gone, run `etcdlift restore CLUSTER latest`",
        ) from None
