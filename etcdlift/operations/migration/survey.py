"""The migration's preflight: reads v2 once, and says whether and how it can move."""

from dataclasses import dataclass
from functools import partial

from etcdlift.base import Refused, some
from etcdlift.cluster import Client, Cluster, FileEdit, Findings, Member, serves_v2
from etcdlift.cluster.checks import check_switches
from etcdlift.cluster.endpoints import check_endpoints
from etcdlift.cluster.member import V2V3, advice_to_serve_v2, emulates_v2
from etcdlift.cluster.state.journal import Migration
from etcdlift.operations.keyspace.policy import Policies, read_policies
from etcdlift.operations.keyspace.unserved import missing_from_v3
from etcdlift.operations.migration import checks, marks, raw_names
from etcdlift.operations.migration.auth import check_auth
from etcdlift.operations.migration.kept import check_kept
from etcdlift.operations.migration.readers import check_watchers
from etcdlift.operations.migration.revisions import Raising, plan_raising
from etcdlift.operations.migration.source import Source
from etcdlift.operations.migration.unowned import check_unowned
from etcdlift.operations.migration.wave import Wave, check_wave, due_wave, run_to_end_first
from etcdlift.operations.versions.hop import v2_may_go
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.run.client_state import check_client_apis
from etcdlift.spec.migration import Strategy

_REPAIR = "`etcdlift reattach-ttls` gives its keys their TTLs back"
_OR_SKIP = "if they are not wanted in v3, give their prefix the policy `skip` or `leave`"


@dataclass(frozen=True)
class PlannedMove:
    source: Source
    strategy: Strategy
    size: int  # bytes of keys and values
    client_edits: list[FileEdit]
    wave: Wave
    raising: Raising | None  # of the revision, in an online move

    @property
    def jumps(self) -> bool:
        """Whether the revision is raised by a jump, which restarts every member."""
        return bool(self.raising and self.raising.by == "jump")


@dataclass
class Survey:
    move: PlannedMove | None = None
    reason: str = ""  # why there is nothing to move
    v2_stays: bool = False  # a prefix or a fence stays on v2
    v2_stored: bool = False  # v2 holds keys, migrated or not
    only_fences: bool = False  # by the journal, each wave's keys have given way to fences


def survey(cluster: Cluster, findings: Findings, strategy: Strategy | None) -> Survey:
    """Runs the migration's checks, and returns the move that is due, or why there is none."""
    journal = findings.attempt("journal", lambda: cluster.journal)
    policies = findings.attempt("ttl-rules", lambda: read_policies(cluster))
    served = findings.attempt_each("v2", serves_v2, cluster.members)
    found = findings.attempt_each("clients", _client_edits, cluster.clients)
    if not (journal and policies) or len(served) < len(cluster.members):
        return Survey()
    emulated = any(map(emulates_v2, cluster.members))
    result = Survey(v2_stays=bool(policies.left) or emulated)
    wave = due_wave(cluster, policies)
    edits = [edit for client in (wave.clients if wave else ()) for edit in found.get(client, ())]
    check_client_apis(cluster, findings)
    if moved := journal.moved_waves:
        findings.attempt("journal", lambda: _require_cut_over(cluster, moved[-1]))
        result.v2_stored = result.v2_stays or any(done.fenced or not done.v2_removed for done in moved)
        result.only_fences = result.v2_stored and all(done.v2_removed for done in moved)
    if wave is None:
        result.reason = "the cut-over is done, and nothing is copied from v2 after it"
    elif journal.cut_over and (run := run_to_end_first(journal)):
        result.reason = f"run {run} ends first, and the next wave has not begun"
        result.v2_stays = True
        findings.warn("wave", result.reason, advice="run `etcdlift upgrade` once more after it")
    elif not all(served.values()):
        result.reason = f"the v2 API is a view of v3 ({V2V3})" if emulated else "the v2 API is off"
        serving = [member for member, on in served.items() if on]
        off = [member for member, on in served.items() if not on]
        if (
            edits
            or wave.migration is journal.migration
            or (serving and not findings.attempt("v2", lambda: v2_may_go(cluster, serving[0])))
        ):
            what = f"{result.reason} on {', '.join(member.name for member in off)}"
            findings.fail("v2", what, advice=advice_to_serve_v2(off[0]))
        elif not any(map(upgrades_in, journal.open_runs)):
            _check_unserved(off[0], policies.within(wave.migration.offered), findings, result.reason)
    else:
        strategy = strategy or cluster.spec.migration.strategy or wave.strategy
        offered = policies.within(wave.migration.offered)

        def read() -> None:
            _read_v2(Source(cluster, offered, wave.migration), wave, strategy, findings, edits, result)

        findings.attempt("v2-data", read)
    return result


def _client_edits(client: Client) -> list[FileEdit]:
    for service in client.services:
        service.require_manageable()
    return client.v3_edits()


def _check_unserved(member: Member, policies: Policies, findings: Findings, reason: str) -> None:
    if missing := findings.attempt("v3-missing", lambda: missing_from_v3(member, policies)):
        what = f"{reason}, but the v2 store holds keys that v3 lacks: {some(missing)}"
        advice = f"to move them, {advice_to_serve_v2(member)}; {_OR_SKIP}"
        findings.fail("v3-missing", what, advice=advice, waivable=True)


def _require_cut_over(cluster: Cluster, migration: Migration) -> None:
    """Raises Refused if v3 is older than the cut-over. Reverted hosts can keep their cluster id."""
    revision = cluster.members[0].api.v3.revision()
    if migration.seal and revision < (due := migration.seal.revision):
        raise Refused(
            f"the journal records a cut-over at v3 revision {due}, but the cluster is at {revision}",
            advice=f"if its data was put back by other means, rename journal.json in {cluster.spec.local_dir}"
            " and in each etcd host's state_dir",
        )


def _read_v2(
    source: Source, wave: Wave, strategy: Strategy, findings: Findings, edits: list[FileEdit], result: Survey
) -> None:
    cluster = source.cluster
    source.mirror.refresh()
    tally = source.mirror.tally()
    source.keys, size = tally.get("move", (0, 0))
    result.v2_stored = bool(tally)
    overlap = checks.overlap(source)
    reconfigured = any(client.profile.to_v3 for client in wave.clients) and not edits
    if wave.migration is not cluster.journal.migration:  # it has not begun
        if not (source.keys or edits or "unfit" in tally):
            result.reason = "v2 holds no key to move"
            return
        migrated = overlap.by_migrate and not edits and not overlap.v2_newer
        uses_v3 = migrated or (reconfigured and overlap.has_neighbours)
        if uses_v3 and overlap.missing and marks.is_marked(cluster, wave.migration.number):
            result.reason = "the clients use v3 already"  # and have deleted there what it lacks
            _check_not_moved_before(cluster, wave, findings)
            return
        if uses_v3:
            _judge_other_tool(overlap, findings, result)
            return
    _check_not_moved_before(cluster, wave, findings)
    checks.check_keys(source, findings, overlap)
    check_kept(cluster, source, overlap, findings)
    checks.check_room(source, strategy, findings, overlap)
    if strategy == "rebuild" and not wave.migration.previous:
        checks.check_rebuild(source, findings)
        staying = cluster.applications_of([c for c in cluster.clients if c not in wave.clients])
        for name in (application.spec.name for application in staying if application.profile.before_stop):
            what = f"a rebuild stops all members, and {name} would not be paused for it, since it stays on v2"
            findings.fail("strategy", what, advice="use --strategy online")
    raw_names.check_names(source.mirror, strategy, findings)
    for application in wave.applications:
        if application.profile.check:
            findings.attempt("clients", partial(application.profile.check, application, findings))
    check_switches(wave.clients, findings)
    check_endpoints(wave.clients, cluster.members[0], findings)
    check_wave(cluster, wave, strategy, findings)
    check_unowned(source, findings)
    check_watchers(cluster, findings)
    raising = None
    if strategy == "online" and wave.keeps_resource_versions:
        raising = plan_raising(source, findings, overlap.copied)
    result.move = PlannedMove(source, strategy, size, edits, wave, raising)
    check_auth(cluster, findings, strategy)


def _check_not_moved_before(cluster: Cluster, wave: Wave, findings: Findings) -> None:
    if marks.is_marked(cluster, wave.migration.number):
        what = (
            "etcd has the mark of a cut-over that the journal does not know, so v3 is the live store, "
            "and a second copy would bring back keys that were deleted there"
        )
        advice = (
            f"put the lost journal.json back in {cluster.spec.local_dir}; or delete the stale v2 data with "
            "`etcdlift purge-v2`, and run this again; copy again only if the clients are back on v2"
        )
        findings.fail("moved-before", what, advice=advice, waivable=True)


def _judge_other_tool(overlap: checks.Overlap, findings: Findings, result: Survey) -> None:
    """Decides from the data whether another tool has moved a cluster that already uses v3."""
    missing = some(overlap.missing, overlap.missing_count)
    if overlap.all_present or (overlap.by_migrate and not overlap.v2_newer):
        result.reason = f"another tool has moved this cluster to v3; {_REPAIR}"
        what = "another tool has moved this cluster to v3"
        if missing:
            what += f"; these v2 keys were deleted from v3 since, or were never copied: {missing}"
        findings.warn("v3-conflicts", what, advice=_REPAIR)
        checks.check_hidden(overlap, findings)
        return
    result.reason = "the clients use v3 already"
    if missing:
        what = f"the clients are set to v3 and have written there, but v3 lacks these v2 keys: {missing}"
        advice = "to move them, set the clients back to v2, restart them, and run `etcdlift upgrade` with"
        findings.fail("v3-missing", what, advice=f"{advice} --strategy online; {_OR_SKIP}", waivable=True)
