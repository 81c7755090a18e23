"""Looks at the cluster and says what an upgrade would do. Nothing here changes anything."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from etcdlift.base import Release
from etcdlift.cluster import Client, Cluster, Findings, Member, pick, serves_v2
from etcdlift.cluster.access import read_v2_auth
from etcdlift.cluster.application import Application
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.readiness import check_readiness
from etcdlift.cluster.restart_checks import check_restart
from etcdlift.cluster.state.journal import Journal, RunRecord
from etcdlift.etcd.gates import V2_GONE
from etcdlift.etcd.v3 import Status
from etcdlift.operations.backup.checks import check_backups
from etcdlift.operations.drift.find import Drift, find_drift, hold_back_replaced
from etcdlift.operations.migration import raw_names
from etcdlift.operations.migration.auth import check_removal
from etcdlift.operations.migration.survey import PlannedMove, Survey, survey
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import Purge, PurgeV2
from etcdlift.operations.versions import preview
from etcdlift.operations.versions.checks import check_certificates, check_hosts, check_programs
from etcdlift.operations.versions.images import check_registry
from etcdlift.operations.versions.kubeadm import warn_of_kubeadm
from etcdlift.operations.versions.missing_etcdutl import check_etcdutl
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.restart_before_hop import check_restarts
from etcdlift.run.run import Run
from etcdlift.spec.migration import Strategy


@dataclass(frozen=True)
class PlannedPurge:
    users: bool  # v2's users and roles go too, since a hop to 3.6 follows
    only_fences: bool = False  # no purge was asked for, and the hop to 3.6 needs the fences gone
    to_protobuf: Sequence[str] = ()  # the API servers that restart afterwards

    @property
    def fence(self) -> bool:
        """Whether the purge leaves fences in v2."""
        return not (self.users or self.only_fences)


@dataclass
class Plan:
    findings: Findings
    statuses: dict[str, Status]
    migration: Survey = field(default_factory=Survey)
    drift: Drift = field(default_factory=Drift)
    node_batches: int = 0
    hops: list[Hop] = field(default_factory=list)
    restarted: list[Client] = field(default_factory=list)  # before a hop that would cut them off
    previews: list[preview.HopPreview] = field(default_factory=list)
    replaced_on_disk: list[Member] = field(default_factory=list)  # their program is not the one that runs
    purge: PlannedPurge | None = None  # it comes between the hops with v2 and those without
    resumes: RunRecord | None = None

    @property
    def move(self) -> PlannedMove | None:
        return self.migration.move

    @property
    def converging(self) -> list[Member]:
        """The members that restart for a change of their config."""
        return [member for member in self.drift.etcd if member not in self.drift.tidied]

    @property
    def has_work(self) -> bool:
        return bool(self.move or self.drift.etcd or self.drift.nodes or self.hops or self.purge)

    @property
    def hops_with_v2(self) -> list[Hop]:
        return [hop for hop in self.hops if hop.release < V2_GONE]

    @property
    def hops_without_v2(self) -> list[Hop]:
        return [hop for hop in self.hops if hop.release >= V2_GONE]


def make_plan(cluster: Cluster, to: str | None, strategy: Strategy | None, purge_v2: bool = False) -> Plan:
    """Runs every check of an upgrade. What fails is in the plan's findings, and is not raised."""
    findings = Findings(cluster.spec.waive)
    plan = Plan(findings, check_cluster(cluster, findings))
    if plan.statuses and (journal := findings.attempt("journal", lambda: cluster.journal)):
        # A resume needs no flags, so neither does its plan.
        plan.resumes = _open_upgrade(journal)
        target = plan.resumes.target if plan.resumes else {}
        purge_v2 = purge_v2 or (not to and bool(target.get("purge_v2")))
        to = to or target.get("to")
        strategy = strategy or target.get("strategy")
    if len(plan.statuses) < len(cluster.members):
        return plan
    plan.migration = survey(cluster, findings, strategy)
    plan.drift = find_drift(cluster, findings)
    plan.node_batches = math.ceil(len(plan.drift.nodes) / cluster.spec.nodes.batch_size)
    for host, why in hold_back_replaced(plan.drift).items():
        findings.warn("config", why, host)
    only_fences = plan.migration.only_fences and not plan.move
    _plan_hops(cluster, plan, to, purge_v2 or only_fences)
    if purge_v2 and not findings.errors:
        plan.purge = findings.attempt(
            "purge", partial(_plan_purge, cluster, plan.migration, plan.hops, findings)
        )
    elif only_fences and _leaves_v2(plan.hops) and not findings.errors:
        plan.purge = findings.attempt("purge", lambda: _plan_unfencing(cluster, findings))
    _check_names(cluster, plan)
    _check_restarts(cluster, plan)
    check_backups(cluster, findings, has_work=plan.has_work)
    if plan.has_work:
        check_etcdutl(cluster, findings)
        check_readiness(cluster.clients, findings, cluster.spec.waive)
    return plan


def check_unattended(cluster: Cluster, plan: Plan) -> None:
    """Fails a plan of `rollout` or of a schedule that counts on somebody to stop v2's clients by hand."""
    has_v2_data = plan.move or (plan.migration.v2_stored and not plan.migration.only_fences)
    if plan.has_work and has_v2_data and not (cluster.clients or cluster.spec.migration.no_clients):
        what = "v2 has data, and the cluster file lists no client, so nobody would move its clients to v3"
        advice = (
            "list them; or, if `etcdlift v2-usage` shows that there is none, set `migration.no_clients: true`"
        )
        plan.findings.fail("no-clients", what, advice=advice)


def _check_restarts(cluster: Cluster, plan: Plan) -> None:
    """Checks what each member's restarts would do to its clients, on every release on the way."""
    all_restart = plan.hops or (plan.move and (plan.move.jumps or plan.move.strategy == "rebuild"))
    for member in cluster.members:
        if all_restart or member in plan.converging:
            releases = [plan.statuses[member.name].release, *(hop.release for hop in plan.hops)]
            check_restart(member, plan.findings, releases)


def _check_names(cluster: Cluster, plan: Plan) -> None:
    """Checks the v2 names that are still in use when etcd first restarts."""
    move = plan.move
    restarts = plan.hops or plan.converging
    if not move:
        if restarts:
            raw_names.check_restart(cluster, plan.findings)
    elif move.jumps:
        raw_names.check_mirror(move.source.mirror, move.wave.migration.offered, plan.findings)
    elif restarts:
        staying = move.wave.migration.offered & move.source.policies.with_policy("leave")
        raw_names.check_mirror(move.source.mirror, staying, plan.findings)


def _check_releases(
    application: Application, releases: list[Release], moving: Sequence[Client], findings: Findings
) -> None:
    """Checks that the application works with these releases, unless all its clients stay on v2."""
    if not (check := application.profile.check_releases):
        return
    stays_on_v2 = [client not in moving and bool(client.v3_edits()) for client in application.clients]
    if not (stays_on_v2 and all(stays_on_v2)):
        check(application, releases, findings)


def _plan_hops(cluster: Cluster, plan: Plan, to: str | None, purges: bool) -> None:
    findings = plan.findings
    running = {host: status.release for host, status in plan.statuses.items()}
    v2 = plan.migration
    look = partial(preview.plan_hops, cluster, to, running, v2.v2_stays, v2.v2_stored, purges)
    plan.hops = findings.attempt("versions", look) or []
    plan.replaced_on_disk = check_programs(cluster, findings, running, plan.hops)
    check_hosts(cluster.members, plan.hops, findings)
    check_registry(cluster, plan.hops, findings)
    warn_of_kubeadm(cluster.members, plan.hops, findings)
    check_certificates(cluster, plan.hops, findings)
    if releases := [hop.release for hop in plan.hops]:
        moving = v2.move.wave.clients if v2.move else []
        for application in cluster.applications:
            findings.attempt("clients", partial(_check_releases, application, releases, moving, findings))
        restarts = partial(check_restarts, cluster, plan.hops, moving, findings)
        plan.restarted = findings.attempt("clients", restarts) or []
    plan.previews = preview.preview_hops(cluster, findings, plan.hops)


def _plan_purge(
    cluster: Cluster, migration: Survey, hops: Sequence[Hop], findings: Findings
) -> PlannedPurge | None:
    """Returns None if there is nothing to purge. Most of its gates can be judged only after the cut-over."""
    switching = list(protobuf.due_edits(cluster, cluster.journal.moved_waves))
    if migration.move:
        switching += protobuf.may_switch(cluster, migration.move.wave.clients)
    planned = PlannedPurge(users=_leaves_v2(hops), to_protobuf=[client.name for client in switching])
    if migration.move:
        if planned.users:
            auth = read_v2_auth(pick(cluster.members, leader=False).api.v2)
            check_removal(auth, cluster.members, findings, keys_stay=False)
        return planned
    if not (migration.v2_stored or all(map(serves_v2, cluster.members))):
        return planned if switching else None
    run = _resumed_run(cluster)
    purge = Purge(run, fence=planned.fence, users=planned.users)
    purge.check(findings)
    return planned if purge.plan.due or switching or run.unfinished(PurgeV2) else None


def _plan_unfencing(cluster: Cluster, findings: Findings) -> PlannedPurge:
    """Plans to take the fences away for a hop to 3.6. Fails if v2 holds anything else."""
    purge = Purge(_resumed_run(cluster), fence=False, users=False)
    purge.check(findings)
    if not purge.deletes_only_fences:
        what = "etcd 3.6 does not start on stored v2 data, and v2 holds keys or users beside its fences"
        findings.fail("versions", what, advice="add --purge-v2 to delete them on the way")
    return PlannedPurge(users=False, only_fences=True)


def _leaves_v2(hops: Sequence[Hop]) -> bool:
    """Returns whether a hop reaches etcd 3.6, which has no v2."""
    return any(hop.arrives_at(V2_GONE) for hop in hops)


def _open_upgrade(journal: Journal) -> RunRecord | None:
    """Returns the unfinished upgrade, which the next one resumes."""
    return next((record for record in journal.open_runs if record.policy.migrates), None)


def _resumed_run(cluster: Cluster) -> Run:
    run = Run(cluster)
    run.record = _open_upgrade(cluster.journal) or run.record
    return run
