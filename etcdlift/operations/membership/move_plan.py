"""Plans `replace-member --with`: in which order the members change, and what the clients get.

A healthy member leaves last, so the cluster never has fewer members, and a new host that fails costs nothing.
Any other leaves first: etcd adds no member beside a dead one, and a damaged one must not give its data.
"""

from contextlib import suppress
from dataclasses import dataclass

from etcdlift.base import LiftError, Refused, attempt_each, some
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.healthy import require_healthy, require_links, require_one_cluster
from etcdlift.cluster.listed import moved_hosts
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.cluster.topology import DO_THAT, repeated_hosts, unlisted_problem
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.v3 import Status
from etcdlift.operations.membership import follow, leave
from etcdlift.operations.membership.ca_key import CaKeyPlan, plan_ca_key, with_ca_places_of
from etcdlift.operations.membership.client_urls import Departure
from etcdlift.operations.membership.connectivity import require_reachable
from etcdlift.operations.membership.install import InstallPlan, etcd_host, plan_install, require_empty
from etcdlift.operations.membership.join import LEARNERS_SINCE, JoinMember
from etcdlift.operations.membership.leave import MoveMember
from etcdlift.operations.membership.members import read_member_list
from etcdlift.operations.membership.removal import find_entry
from etcdlift.operations.membership.scale_up import ALONE_BEFORE_LEARNERS, check_registration
from etcdlift.operations.membership.template import place_of, template_from
from etcdlift.operations.result import diff_of
from etcdlift.operations.upkeep.restart import warnings_of
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.downtime import check_stop
from etcdlift.run.run import Run


@dataclass
class MovePlan:
    name: str  # of the old host
    host: Member | None  # None if its etcd cannot be managed over SSH
    entry: ListedMember | None  # None once it is off the member list
    is_sound: bool  # it is healthy, and equal to the others
    joiner: Member
    url: str  # the joiner's, for clients
    install: InstallPlan | None  # None once the joiner is on the member list
    has_joined: bool
    as_learner: bool
    departure: Departure
    following: list[follow.Following]
    diverted: list[follow.Following]  # before a removal that comes first
    ca_key: CaKeyPlan
    findings: Findings

    @property
    def removes_first(self) -> bool:
        return not self.is_sound and self.install is not None

    @property
    def words(self) -> Outcome:
        new = self.joiner.name
        steps = ["take a backup", self.install.in_words] if self.install else []
        for later in self.ca_key.later:
            steps.append(f"{later.member.name}: issue its certificates now, while the CA's key is at hand")
        join = (
            []
            if self.has_joined
            else [f"{new}: join as a {'learner' if self.as_learner else 'voter'}, and verify"]
        )
        if self.install and not (self.as_learner or self.departure.staying):
            join += ALONE_BEFORE_LEARNERS
        early = [one.client for one in self.diverted]
        late = [one for one in self.following if one.edits and one.client not in early]
        removal = [f"remove the member on {self.name}; this cannot be undone"] if self.entry else []
        if self.removes_first:
            steps += [*map(_restart_of, self.diverted), *removal, *join, *map(_restart_of, late)]
        else:
            steps += [*join, *map(_restart_of, late), *removal]
        if self.host:
            steps.append(f"{self.name}: disable etcd, and set its data aside")
        steps.append(f"put {new} in the place of {self.name} in the cluster file")
        diffs = [diff_of(edit) for one in (*self.diverted, *late) for edit in one.edits]
        parts = [Lines("Plan", steps, "lead"), *warnings_of(self.findings), *diffs]
        return Outcome(f"Move the member on {self.name} to {new}.", parts=parts)

    def left_to_operator(self) -> list[str]:
        todo = follow.left_to_operator(self.following, self.name)
        todo += [
            f"{found.host}: {found.message}; {found.advice}"
            for found in self.findings.all
            if found.level == "warning"
        ]
        if not self.following:
            todo.append(f"put {self.url} in the place of {self.name} in the endpoints of etcd's clients")
        if self.ca_key.leaves:
            todo.append(
                f"only {self.name} has the key of etcd's CA: keep it, since `renew-certs` will need it"
            )
        return todo


def _restart_of(one: follow.Following) -> str:
    paths = " and ".join(edit.path for edit in one.edits)
    how = ", while it is paused" if one.client.application.profile == "patroni" else ""
    return f"{one.client.name}: put {one.url} in {paths}, and restart{how}"


def is_done(run: Run, old: str, new: str) -> bool:
    """Returns whether an earlier run has made this move. If so, `run.members` are those since then."""
    is_open = any(change.state == "started" for change in run.record.all_of(MoveMember))
    if is_open or moved_hosts(run.journal).get(old) != new:
        return False
    joiner = etcd_host(run.cluster, new)
    run.members[:] = [*(member for member in run.members if member.name not in (old, new)), joiner]
    return True


def plan_move(run: Run, old: str, new: str) -> MovePlan:
    """Raises Refused unless the move is safe. Leaves in `run.members` those that are healthy."""
    before = list(run.members)
    try:
        return _plan(run, old, new)
    except LiftError:
        run.members[:] = before  # for the next try
        raise


def _plan(run: Run, old: str, new: str) -> MovePlan:
    cluster = run.cluster
    begun = _require_listed(run, old, new)
    known = {member.name: member for member in run.members}
    hosts = [known.get(spec.name) or cluster.member_on(spec) for spec in run.spec.etcd_hosts]
    host = next((member for member in hosts if member.name == old), None)
    staying = [member for member in hosts if member.name not in (old, new)]
    joiner = known.get(new) or etcd_host(cluster, new)
    answers = _answers(staying, host, joiner if begun else None, old)
    is_sound = bool(host and host in answers and not host.is_odd)
    if host and staying:
        leave.require_sound_sources(cluster, host)
    sources = [member for member in answers if member is not host or is_sound]
    run.members[:] = sources
    listed = read_member_list(sources)
    template = with_ca_places_of(template_from(sources), host)
    place = place_of(joiner, template)
    joined = member_list.find(listed, [place.peer_url])
    if joined and (not begun or any(s.member_id == joined.id for m, s in answers.items() if m is not joiner)):
        advice = "give it a `peer_url` of its own; if it has joined, list it under `etcd.hosts`"
        raise Refused(f"{place.peer_url} is a member's already", host=new, advice=advice)
    before = [entry for entry in listed if entry != joined]
    entry = find_entry(old, host, hosts, answers, before)
    others = [other for other in before if other != entry]
    ids = {status.member_id for status in answers.values()}
    if unknown := [other for other in others if other.id not in ids]:
        raise Refused(unlisted_problem(unknown[0]), advice=DO_THAT)

    findings = Findings(run.spec.waive)
    is_corrupt = not is_sound and "CORRUPT" in sources[0].api.v3.alarms()  # the move may be its cure
    require = require_links if is_corrupt else require_healthy
    findings.attempt("health", lambda: require(sources, run.spec.waive))
    if host and entry and len(listed) == 1:
        findings.attempt("peer-url", lambda: check_registration(host, entry, findings))
    install = None
    if not joined:
        install = findings.attempt(
            "new hosts", lambda: require_empty(plan_install(cluster, joiner, template))
        )
    names = list(filter(None, (host.name, host.spec.address))) if host else [old]
    journalled = tuple(begun.client_urls) if begun else ()
    urls = entry.client_urls if entry else journalled
    departure = Departure(names, urls, others)
    manageable = host if host and _can_be_managed(host) else None
    serving = bool(entry) and (host in answers or _is_reached(sources[0], urls))
    following = _check_clients(run, departure, place.client_url, manageable, serving, findings)
    later = [cluster.member_on(spec) for spec in run.spec.new_etcd_hosts if spec.name != new]
    ca_key = plan_ca_key(cluster, template, manageable, later, findings)
    findings.require_none()
    run.clients[:] = [one.client for one in following]  # the others may have died with the member
    joining = run.record.find(JoinMember, new)
    must_divert = serving and install and not (is_sound or is_corrupt)
    return MovePlan(
        name=old,
        host=manageable,
        entry=entry,
        is_sound=is_sound,
        joiner=joiner,
        url=place.client_url,
        install=install,
        has_joined=bool(joined and joining and joining.state == "done" and joiner in answers),
        as_learner=template.release >= LEARNERS_SINCE,
        departure=departure,
        following=following,
        diverted=follow.diverted(run, following, departure) if must_divert else [],
        ca_key=ca_key,
        findings=findings,
    )


def _require_listed(run: Run, old: str, new: str) -> MoveMember | None:
    """Raises Refused unless the cluster file and the journal allow this move. Returns it, if it has begun."""
    spec = run.spec
    if problems := repeated_hosts(spec):
        raise Refused("\n".join(problems), advice=DO_THAT)
    leave.require_no_other_replacement(run, old, new)
    for record in run.journal.open_runs:
        if record is not run.record and (record.unfinished or record.is_rollback_due):
            advice = f"first finish it with `etcdlift {record.resumed_by}`"
            raise Refused(
                f"the {record.resumed_by} that began as run {record.id} is half done", advice=advice
            )
    begun = next(iter(run.record.all_of(MoveMember)), None)
    hosts = [host.name for host in spec.etcd.hosts]
    if not begun and old not in hosts:
        raise Refused(f"the cluster file has no etcd host {old!r}", advice=f"name one of {some(hosts)}")
    if new not in [host.name for host in spec.etcd.new_hosts] and not (begun and begun.key == new):
        raise Refused(
            f"{new!r} is not under `etcd.new_hosts`", advice="list an empty host there, and name it"
        )
    return begun


def _answers(
    staying: list[Member], host: Member | None, joiner: Member | None, old: str
) -> dict[Member, Status]:
    """Returns the status of each healthy member. Raises Refused unless all that stay are among them."""
    results = probe_each(staying, leave.ONE_ELECTION)
    if errors := [result.headline for result in results.values() if isinstance(result, LiftError)]:
        raise Refused(
            f"will not move {old} while another member is unhealthy: {'; '.join(errors)}",
            advice="bring that member back, or first move it, or take it out with `etcdlift remove-member`; "
            f"{IF_MAJORITY_IS_LOST}",
        )
    require_one_cluster({name: result for name, result in results.items() if isinstance(result, Status)})
    optional = [member for member in (host, joiner) if member]
    for member, status in zip(optional, attempt_each(lambda m: m.api.v3.status(), optional), strict=True):
        if isinstance(status, Status):
            results |= probe_each([member], leave.ONE_ELECTION)
    healthy = {m: s for m in [*staying, *optional] if isinstance(s := results.get(m.name), Status)}
    if not healthy:
        advice = "start its etcd; if its data is lost, use `etcdlift restore`"
        raise Refused(f"{old} is the only member, and is not healthy", advice=advice)
    first = next(iter(healthy.values()))
    if len({status.release.series for status in healthy.values()}) > 1:
        raise Refused(
            "the members run different minors of etcd", advice="finish that with `etcdlift upgrade`"
        )
    return {member: status for member, status in healthy.items() if status.cluster_id == first.cluster_id}


def _can_be_managed(host: Member) -> bool:
    with suppress(LiftError):
        return host.service.exists()
    return False


def _is_reached(source: Member, urls: tuple[str, ...]) -> bool:
    """Returns whether a member that does not answer etcdlift still has a port open to other hosts."""
    tries = attempt_each(lambda url: require_reachable(source.host, [url], None), urls)
    return not all(isinstance(result, LiftError) for result in tries)


def _check_clients(
    run: Run, departure: Departure, url: str, host: Member | None, serving: bool, findings: Findings
) -> list[follow.Following]:
    """Plans the listed clients' edits, and fails for a client that the move would strand or harm."""
    # The clients of a lone member have nowhere to go yet. They are refused once the new one has joined.
    judged = findings if departure.staying else Findings(run.spec.waive)
    following = follow.plan_all(run, departure, url, judged, serving=serving)
    if serving and host:
        staying = [member for member in run.members if member is not host]
        followers = follow.hosts_that_follow(following)
        judged.attempt(
            follow.CONNECTED, lambda: follow.check_connected(run.cluster, host, staying, followers, judged)
        )
    elif serving:
        what = "its etcd still serves, and without SSH nothing shows who is connected to it"
        advice = "bring SSH back, or make sure that every client knows another member"
        judged.fail(follow.CONNECTED, what, departure.names[0], advice=advice, waivable=True)
    for found in judged.all if judged is not findings else ():
        findings.warn(found.check, found.message, found.host, found.advice)
    restarted = [one.client for one in following if one.edits]
    findings.attempt("clients", lambda: check_stop(run.cluster, restarted, findings))
    return following
