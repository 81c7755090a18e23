"""Replacing a member on its own host: it is removed, and joins again with the other members' data."""

from dataclasses import dataclass
from typing import Annotated, Any

from etcdlift.base import LiftError, Refused
from etcdlift.cluster import Cluster, FileEdit, Member, differences, probe
from etcdlift.cluster.converge import etcd_edits
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.cluster.state.policy import Policy
from etcdlift.etcd import member_list
from etcdlift.etcd.launch.launch import WrongDirectory
from etcdlift.etcd.v3 import Status
from etcdlift.operations.certificates.joiner import require_accepted
from etcdlift.operations.certificates.tls_facts import installed_build, read_member
from etcdlift.operations.membership.connectivity import peer_urls, require_peers_reachable
from etcdlift.operations.membership.install import InstallPlan, install, plan_install
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import (
    FIRST_START_ONLY,
    ONE_ELECTION,
    MoveMember,
    RemoveForReplacement,
    leave,
    require_no_other_replacement,
    require_sound_sources,
)
from etcdlift.operations.membership.members import MembersResult, others, read_member_list
from etcdlift.operations.membership.template import initial_cluster, template_from
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import diff_of
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.run import Run
from etcdlift.run.swap_data import settings_for_new_wal


@dataclass(frozen=True)
class ReplacementPlan:
    member: Member
    old_urls: tuple[str, ...]  # empty once it has been removed
    initial_cluster: str
    edits: list[FileEdit]
    install: InstallPlan | None  # for a host that has lost etcd's files too

    @property
    def words(self) -> Outcome:
        steps = ["take a backup"]
        if self.install:
            steps.append(self.install.in_words)
        steps.append(f"stop {self.member.name}, remove it from the cluster, and set its data aside")
        steps.append("add it again, start it, and compare its content with the cluster's")
        summary = f"Replace the member on {self.member.name}."
        return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *map(diff_of, self.edits)])


@dataclass(frozen=True)
class ReplaceMemberOperation(ChangingOperation[MembersResult]):
    """Replaces a member with a fresh one, on its own host or on a new one. Run it again to resume."""

    NAME = "replace-member"
    POLICY = Policy(
        starts_beside_open_run=True,
        is_repair=True,
        tolerates_odd_member=True,
        tolerates_stray_host=True,
        tolerates_joined_hosts=True,
    )

    host: Annotated[
        str, Option("The member's host, by its name in the cluster file.", "HOST", positional=True)
    ]
    approved: Approved = False
    new_host: Annotated[
        str | None, Option("Move the member to this host under `etcd.new_hosts`.", "NEW", flags=("--with",))
    ] = None

    def check(self) -> None:
        if self.new_host in ("", self.host):
            advice = "name a host under `etcd.new_hosts`, or leave --with out to keep the member on its host"
            raise Refused("--with names no other host", advice=advice)

    @property
    def target(self) -> dict[str, Any]:
        return {"host": self.host}

    def plan(self, run: Run) -> ReplacementPlan:
        return plan_replacement(run, run.member(self.host))


def just_replaced(cluster: Cluster, member: Member) -> bool:
    """Returns whether the last run replaced this member, and it is still healthy and equal to the others."""
    last = next(reversed(cluster.journal.runs), None)
    if not last or last.flow != ReplaceMemberOperation.NAME or last.all_of(MoveMember):
        return False
    change = last.find(JoinMember, member.name)
    try:
        return bool(change and change.state == "done" and probe(member) and not differences(cluster.members))
    except LiftError:
        return False


def plan_replacement(run: Run, member: Member) -> ReplacementPlan:
    """Raises Refused unless the member can leave and join again. `health --remediate` uses it too."""
    members = others(run.cluster, member)
    require_no_other_replacement(run, member.name)
    statuses = _require_quorum_without(member, members)
    require_sound_sources(run.cluster, member)
    ids = {status.member_id for status in statuses}
    listed = read_member_list(members)
    reinstall = None
    try:
        urls = peer_urls(member)
    except WrongDirectory:
        raise
    except Refused:  # it cannot be started as it is
        reinstall = plan_install(run.cluster, member, template_from(members))
        urls = [reinstall.place.peer_url]
    name = member.name if reinstall else member.launch.name
    leaving = [entry for entry in listed if entry.id not in ids]
    own = member_list.find(leaving, urls) or next((entry for entry in leaving if entry.name == name), None)
    if unknown := [entry for entry in leaving if entry != own]:
        raise Refused(
            f"the member at {', '.join(unknown[0].peer_urls)} is on no listed host",
            advice="add its host to `etcd.hosts`, or remove it with "
            f"`etcdlift remove-member CLUSTER {unknown[0].id:x}`",
        )
    staying = [entry for entry in listed if entry.id in ids]
    if member_list.find(staying, urls):
        advice = "set initial-advertise-peer-urls in its config to an address of its own"
        raise Refused(f"its peer URL {urls[0]} is another member's", host=member.name, advice=advice)
    cluster = initial_cluster(staying, name, urls)
    edits = []
    if not reinstall:
        if (installed := member.launch.installed).series not in {s.release.series for s in statuses}:
            what = f"it has etcd {installed}, and the others run {statuses[0].release}"
            raise Refused(what, host=member.name, advice="install their release on it")
        if own and "initial-advertise-peer-urls" not in member.launch.configured:
            advice = f"set initial-advertise-peer-urls to {','.join(own.peer_urls)} there"
            raise Refused("its config does not give its peer URL", host=member.name, advice=advice)
        require_peers_reachable(member, [url for entry in staying for url in entry.peer_urls])
        require_accepted(read_member(member, urls), installed_build(member), members, run.spec.waive)
        changes = {"initial-cluster": cluster, "initial-cluster-state": "existing"} | FIRST_START_ONLY
        keep_v2 = members[0].api.v2.enabled()  # an emulated v2 API needs enable-v2 too
        edits = etcd_edits(member, installed, keep_v2, changes | settings_for_new_wal(member))
    return ReplacementPlan(member, own.peer_urls if own else (), cluster, edits, reinstall)


def remove_old(run: Run, plan: ReplacementPlan) -> None:
    """Installs etcd anew if the host has lost it, takes the member out, and sets its data aside."""
    if plan.install:
        install(run, plan.install, plan.initial_cluster)
    with run.change(RemoveForReplacement(host=plan.member.name)):
        leave(run.cluster, plan.member, plan.old_urls)


def _require_quorum_without(member: Member, members: list[Member]) -> list[Status]:
    if len(members) < 2:
        raise Refused(
            f"a cluster of {len(members) + 1} has no quorum without {member.name}",
            advice="use `etcdlift restore` if its data is lost"
            + (f"; or go on with `etcdlift recover CLUSTER --from {members[0].name}`" if members else ""),
        )
    results = probe_each(members, ONE_ELECTION).values()
    statuses = [result for result in results if isinstance(result, Status)]
    if errors := [result.headline for result in results if isinstance(result, LiftError)]:
        lack = "etcd adds no member while another is unhealthy" if statuses else "there is no quorum"
        raise Refused(
            f"will not remove {member.name}, since {lack}: {'; '.join(errors)}",
            advice="bring those members back, or take out one that is gone for good with "
            f"`etcdlift remove-member`; {IF_MAJORITY_IS_LOST}",
        )
    if len({status.cluster_id for status in statuses}) > 1:
        advice = "see which host strays with `etcdlift health`, and take it out of `etcd.hosts`"
        raise Refused(f"the hosts other than {member.name} are not one cluster", advice=advice)
    return statuses
