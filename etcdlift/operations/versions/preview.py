"""The hops that a live cluster needs, and the edits that each would make to its config files."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from etcdlift.base import Refused, Release, each
from etcdlift.cluster import Cluster, FileEdit, Findings, Member, serves_v2
from etcdlift.cluster.converge import etcd_edits, running_release
from etcdlift.cluster.stored_v2 import PURGE, remaining_v2
from etcdlift.etcd import gates
from etcdlift.operations.versions import images, planner
from etcdlift.operations.versions.hop import ConfirmHop
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.operations.versions.planner import Hop, Situation, Target
from etcdlift.spec.binaries import BinarySource


def plan_hops(
    cluster: Cluster,
    to: str | None,
    running: Mapping[str, Release],
    v2_stays: bool,
    v2_stored: bool,
    purges: bool = False,
) -> list[Hop]:
    """Returns the hops to `to`, beginning with one that an interrupted run has not confirmed."""
    target = Target.parse(to) if to is not None else None
    if target is None and len({release.series for release in running.values()}) == 1:
        return _unconfirmed(cluster, running)
    # An emulated v2 API counts too: it also needs enable-v2 from 3.4 on.
    served = any(each(lambda member: member.api.v2.enabled(), cluster.members))
    auth = cluster.members[0].api.v3.auth_enabled()
    situation = Situation(running, auth, served, v2_stored, v2_stays, cluster.spec.waive, purges)
    hops = planner.plan(situation, target, images.on_offer(cluster, target))
    can_purge = purges and all(each(serves_v2, cluster.members))
    if any(hop.arrives_at(gates.V2_GONE) for hop in hops) and not can_purge:
        each(_require_no_v2, cluster.members)
    return _unconfirmed(cluster, running) + hops


def _unconfirmed(cluster: Cluster, running: Mapping[str, Release]) -> list[Hop]:
    """Returns a hop with no hosts if one was interrupted after its last member, before it was confirmed."""
    oldest = min(running.values())
    key = gates.name_of(oldest.series)
    record = next((record for record in cluster.journal.open_runs if record.policy.migrates), None)
    if not record:
        return []
    changes = upgrades_in(record, key)
    confirmed = record.find(ConfirmHop, key=key)
    if not changes or (confirmed and confirmed.state == "done") or len(set(running.values())) > 1:
        return []
    source = min(change.old for change in changes)
    return [Hop(source, oldest, (), keep_v2=False, reason="interrupted before it was confirmed")]


def _require_no_v2(member: Member) -> None:
    found = remaining_v2(member)
    if found.roots:
        what = f"etcd 3.6 does not start on the v2 data in this member's snapshot and log: {found.names}"
        raise Refused(what, host=member.name, advice=f"{PURGE}, or `etcdlift upgrade` with --purge-v2")


@dataclasses.dataclass(frozen=True)
class HopPreview:
    hop: Hop
    edits: list[FileEdit]  # of all members' config files


def preview_hops(cluster: Cluster, findings: Findings, hops: Sequence[Hop]) -> list[HopPreview]:
    """Returns each hop with its edits. A config that cannot be converted fails the check `hop-config`."""
    if not hops:
        return []
    look = partial(_edits_by_hop, cluster.spec.binaries, hops)
    edits = findings.attempt_each("hop-config", look, cluster.members)
    return [
        HopPreview(hop, [edit for by_hop in edits.values() for edit in by_hop[number]])
        for number, hop in enumerate(hops)
    ]


def _edits_by_hop(source: BinarySource, hops: Sequence[Hop], member: Member) -> list[list[FileEdit]]:
    """Returns each hop's edits, against the files as the step before leaves them."""
    converged: list[FileEdit] = []
    if (running := running_release(member)) == member.launch.installed:
        with suppress(Refused):  # the check of configs reports it
            converged = etcd_edits(member, running, keep_v2=False)
    texts = {edit.path: edit.new for edit in converged}
    shown = {note for edit in converged for note in edit.notes}
    by_hop = []
    for hop in hops:
        own = []
        image = images.image_for(source, hop.release)
        edits = etcd_edits(member, hop.release, hop.keep_v2, image=image) if member.name in hop.hosts else []
        for edit in edits:
            old = texts.get(edit.path, edit.old)
            if old != edit.new:
                notes = tuple(note for note in edit.notes if note not in shown)
                own.append(dataclasses.replace(edit, old=old, notes=notes))
            texts[edit.path] = edit.new
            shown.update(edit.notes)
        by_hop.append(own)
    return by_hop
