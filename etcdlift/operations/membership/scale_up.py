"""The `scale-up` command: what is left to do for the hosts under `etcd.new_hosts`."""

from dataclasses import dataclass

from etcdlift.base import Refused, each
from etcdlift.cluster import FileEdit, Findings, Member
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.cluster.topology import DO_THAT, VALID_COUNTS, repeated_hosts, size_problems
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.membership.client_urls import plan_addition
from etcdlift.operations.membership.connectivity import peer_urls, require_peers_reachable, trial_etcd
from etcdlift.operations.membership.install import InstallPlan, install, plan_install, require_empty
from etcdlift.operations.membership.join import LEARNERS_SINCE
from etcdlift.operations.membership.members import MembersResult, read_member_list
from etcdlift.operations.membership.template import initial_cluster, place_of, template_from
from etcdlift.operations.operation import Approved, ChangingOperation
from etcdlift.operations.result import diff_of
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.run import Run

_PEER_URL = "peer-url"
ALONE_BEFORE_LEARNERS = (
    "etcd takes no writes for the seconds between adding the second member and its start",
    "with v3 auth on, it may take none again while that member is restarted once",
)


@dataclass(frozen=True)
class ScaleUpPlan:
    present_size: int
    size: int
    as_learners: bool
    installs: list[InstallPlan]  # for the hosts that are not members yet
    client_urls: list[str]  # of all new hosts
    client_edits: list[FileEdit]
    by_hand: list[str]  # clients whose configs etcdlift cannot edit

    @property
    def words(self) -> Outcome:
        steps = ["take a backup"] if self.installs else []
        role = "learner" if self.as_learners else "voter"
        for new in self.installs:
            steps.append(new.in_words)
            steps.append(f"{new.member.name}: join as a {role} at {new.place.peer_url}, and verify")
        if self.present_size == 1 and not self.as_learners:
            steps += ALONE_BEFORE_LEARNERS
        steps += [f"{e.host.name}: add the new URLs to {e.path}, and restart" for e in self.client_edits]
        steps.append("move the new hosts to `etcd.hosts` in the cluster file")
        summary = f"Grow the cluster from {self.present_size} to {self.size} members."
        return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *map(diff_of, self.client_edits)])


@dataclass(frozen=True)
class ScaleUpOperation(ChangingOperation[MembersResult]):
    """Joins the hosts under `etcd.new_hosts`, one at a time. Run it again to resume."""

    NAME = "scale-up"
    POLICY = Policy(tolerates_joined_hosts=True, destroys_no_write=True)

    approved: Approved = False

    def plan(self, run: Run) -> ScaleUpPlan | None:
        """Returns None if no new host is listed. Those that have joined are put in `run.members`."""
        cluster = run.cluster
        spec = run.spec
        size = len(spec.etcd.hosts) + len(spec.etcd.new_hosts)
        if problems := repeated_hosts(spec) + ([] if spec.etcd.new_hosts else size_problems(spec)):
            raise Refused("\n".join(problems), advice=DO_THAT)
        if not spec.etcd.new_hosts:
            return None
        if size not in VALID_COUNTS:
            advice = "change the number of hosts under `etcd.new_hosts`"
            raise Refused(f"this would make {size} members, and a cluster can grow to 3 or 5", advice=advice)
        del cluster.members[len(spec.etcd.hosts) :]
        template = template_from(cluster.members)
        listed = read_member_list(cluster.members)
        new_members = [cluster.member_on(host) for host in spec.new_etcd_hosts]
        places = {member: place_of(member, template) for member in new_members}
        cluster.members += [new for new in new_members if member_list.find(listed, [places[new].peer_url])]

        findings = Findings(spec.waive)
        check_cluster(cluster, findings, any_count=True)
        if len(listed) == 1:  # with more, the check of the peer links shows this
            findings.attempt(_PEER_URL, lambda: check_registration(cluster.members[0], listed[0], findings))
        waiting = [member for member in new_members if member not in cluster.members]
        installs = findings.attempt_each(
            "new hosts", lambda m: require_empty(plan_install(cluster, m, template)), waiting
        )
        urls = [place.client_url for place in places.values()]
        if len({*urls, *(place.peer_url for place in places.values())}) < 2 * len(places):
            advice = "give each its own `peer_url` and `client_url`"
            findings.fail("new hosts", "two of their URLs are the same", advice=advice)
        edits = findings.attempt_each("clients", lambda client: plan_addition(client, urls), cluster.clients)
        findings.require_none()
        return ScaleUpPlan(
            present_size=len(cluster.members),
            size=size,
            as_learners=template.release >= LEARNERS_SINCE,
            installs=list(installs.values()),
            client_urls=urls,
            client_edits=[one.edit for one in edits.values() if one and one.changes_file],
            by_hand=[client.name for client, edit in edits.items() if not edit],
        )


def check_registration(member: Member, entry: ListedMember, findings: Findings) -> None:
    """Fails if the only member is registered under another peer URL than its config gives.

    etcd takes that setting only at its first start, and a member that is alone never uses it.
    """
    configured = peer_urls(member)
    if set(configured) != set(entry.peer_urls):
        what = (
            f"new members would look for it at {', '.join(entry.peer_urls)}, as etcd's member list says, "
            f"but its config gives {', '.join(configured)}"
        )
        advice = (
            f"run `ETCDCTL_API=3 etcdctl member update {entry.id:x} --peer-urls={','.join(configured)}`, "
            "or correct initial-advertise-peer-urls if the list is right"
        )
        findings.fail(_PEER_URL, what, member.name, advice=advice, waivable=True)


def prepare(run: Run, plan: InstallPlan, leaver: ListedMember | None = None) -> None:
    """Installs the joiner. Raises Refused unless it reaches the members, and they a trial etcd on it.

    A `leaver` will be off the member list before the joiner starts.
    """
    joiner = plan.member
    listed = [entry for entry in read_member_list(run.members) if not (leaver and entry.id == leaver.id)]
    install(run, plan, initial_cluster(listed, plan.place.name, [plan.place.peer_url]))
    require_peers_reachable(joiner, [url for entry in listed for url in entry.peer_urls])
    with trial_etcd(joiner, serve_clients=False):
        each(lambda member: require_peers_reachable(member, peer_urls(joiner)), run.members)
