"""What `scale-up` has left to do."""

from dataclasses import dataclass

from etcdlift.base import Refused, each
from etcdlift.cluster import Cluster, FileEdit, Findings, Member
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.topology import DO_THAT, VALID_COUNTS, repeated_hosts, size_problems
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.operations.membership.client_urls import url_edit
from etcdlift.operations.membership.connectivity import peer_urls, require_peers_reachable, trial_etcd
from etcdlift.operations.membership.install import InstallPlan, install, plan_install, require_empty
from etcdlift.operations.membership.join import LEARNERS_SINCE, read_member_list
from etcdlift.operations.membership.template import initial_cluster, place_of, template_from
from etcdlift.run.run import Run

_PEER_URL = "peer-url"


@dataclass(frozen=True)
class ScaleUpPlan:
    present_size: int
    size: int
    as_learners: bool
    installs: list[InstallPlan]  # for the hosts that are not members yet
    client_urls: list[str]  # of all new hosts
    client_edits: list[FileEdit]
    by_hand: list[str]  # clients whose configs we cannot extend


def plan_scale_up(cluster: Cluster) -> ScaleUpPlan | None:
    """Returns None if no new host is listed. Those that have joined already are put in `cluster.members`."""
    spec, size = cluster.spec, len(cluster.spec.etcd.hosts) + len(cluster.spec.etcd.new_hosts)
    if problems := repeated_hosts(spec) + ([] if spec.etcd.new_hosts else size_problems(spec)):
        raise Refused("\n".join(problems), advice=DO_THAT)
    if not spec.etcd.new_hosts:
        return None
    if size not in VALID_COUNTS:
        raise Refused(
            f"this would make {size} members, and a cluster can grow to 3 or 5",
            advice="change the number of hosts under `etcd.new_hosts`",
        )
    del cluster.members[len(spec.etcd.hosts) :]
    template, listed = template_from(cluster.members), read_member_list(cluster.members)
    new_members = [cluster.member_on(host) for host in spec.new_etcd_hosts]
    places = {member: place_of(member, template) for member in new_members}
    cluster.members += [new for new, place in places.items() if member_list.find(listed, [place.peer_url])]

    findings = Findings(spec.waive)
    check_cluster(cluster, findings, any_count=True)
    if len(listed) == 1:  # with more, the check of the peer links shows this
        findings.attempt(_PEER_URL, lambda: _check_registration(cluster.members[0], listed[0], findings))
    waiting = [member for member in new_members if member not in cluster.members]
    installs = findings.attempt_each(
        "new hosts", lambda m: require_empty(plan_install(cluster, m, template)), waiting
    )
    urls = [place.client_url for place in places.values()]
    if len({*urls, *(place.peer_url for place in places.values())}) < 2 * len(places):
        findings.fail(
            "new hosts",
            "two of their URLs are the same",
            None,
            advice="give each its own `peer_url` and `client_url`",
        )
    edits = findings.attempt_each("clients", lambda client: url_edit(client, urls), cluster.clients)
    findings.require_none()
    return ScaleUpPlan(
        present_size=len(cluster.members),
        size=size,
        as_learners=template.release >= LEARNERS_SINCE,
        installs=list(installs.values()),
        client_urls=urls,
        client_edits=[edit for edit in edits.values() if edit and edit.new != edit.old],
        by_hand=[client.name for client, edit in edits.items() if not edit],
    )


def _check_registration(member: Member, entry: ListedMember, findings: Findings) -> None:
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


def prepare(run: Run, plan: InstallPlan) -> None:
    """Installs the joiner. Raises Refused unless it reaches the members, and they a trial etcd on it."""
    joiner, listed = plan.member, read_member_list(run.members)
    install(run, plan, initial_cluster(listed, plan.place.name, [plan.place.peer_url]))
    require_peers_reachable(joiner, [url for entry in listed for url in entry.peer_urls])
    with trial_etcd(joiner, serve_clients=False):
        each(lambda member: require_peers_reachable(member, peer_urls(joiner)), run.members)
