"""Finds clients that only watch v3. A rollback would delete the keys under them, and send no later change."""

import re
import time
from collections.abc import Sequence

from etcdlift.base import AtRisk, Stopped, counted, require_proof, some
from etcdlift.cluster import Client, Cluster, Findings, Member
from etcdlift.cluster.v2_traffic import callers
from etcdlift.operations.usage import rules
from etcdlift.operations.usage.activity import ask_each

CHECK = "v3-watchers"
_OPEN_WATCHES = re.compile(r"^etcd_debugging_mvcc_watcher_total (\S+)$", re.MULTILINE)
_CLOSING = 1  # seconds in which etcd drops the watches of a client that has stopped


def check_v3_watchers(cluster: Cluster, moving: Sequence[Client], findings: Findings) -> None:
    """Looks while the `moving` clients still run. Then the open watches may all be theirs."""
    findings.checked.append(CHECK)
    if risk := _unlisted_watchers(cluster, cluster.clients):
        if moving:
            advice = f"one that is still open when the listed clients have stopped is refused; {risk.advice}"
            findings.warn(CHECK, risk.what, advice=advice)
        else:
            findings.fail(CHECK, risk.what, advice=risk.advice)


def require_no_v3_watchers(cluster: Cluster, stopped: Sequence[Client]) -> None:
    """Raises NotProved if a watch is still open, and may be an unlisted client's."""
    running = [client for client in cluster.clients if client not in stopped]
    if _unlisted_watchers(cluster, running):
        time.sleep(_CLOSING)
        if risk := _unlisted_watchers(cluster, running):
            named = AtRisk(f"[{CHECK}] {risk.what}", risk.advice)
            require_proof("take the clients' keys out of v3", lambda: [named])


def _unlisted_watchers(cluster: Cluster, known: Sequence[Client]) -> AtRisk | None:
    """etcd does not say who watches, so each address that is connected to a member with a watch may."""
    waived = rules.waived_addresses(CHECK, cluster.spec.waive)
    hosts = {client.name for client in known}

    def look(member: Member) -> tuple[int, list[str]]:
        sample = _OPEN_WATCHES.search(member.api.v2.get_text("/metrics"))
        watches = int(float(sample[1])) if sample else 0
        connected = callers(member, cluster.spec) if watches > 0 else []
        return watches, [caller.address for caller in rules.strangers(connected, hosts, waived)]

    answers, errors = ask_each(look, [] if CHECK in cluster.spec.waive else cluster.members)
    for error in errors:  # a member that is down has no watchers
        if isinstance(error, Stopped):
            raise error
    total = sum(watches for watches, unlisted in answers.values() if unlisted)
    addresses = {address for _, unlisted in answers.values() for address in unlisted}
    if not addresses:
        return None
    what = (
        f"v3 has {counted(total, 'open watch', 'open watches')}, and these addresses are connected without "
        f"being a listed client that keeps running: {some(addresses)}"
    )
    waivers = rules.waivers_for(CHECK, addresses)
    advice = f"stop or list that client; if it watches only keys that stay in v3, add {waivers} to `waive`"
    return AtRisk(what, advice)
