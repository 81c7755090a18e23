"""The steps of `replace-member --with`, which moves a member to a new host. Each can be repeated."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etcdlift.base import LiftError, Refused
from etcdlift.cluster import FileEdit, Findings
from etcdlift.cluster.converge import etcd_edits
from etcdlift.cluster.state.copies import JournalCopies
from etcdlift.operations.membership import follow, removal
from etcdlift.operations.membership.cluster_file import relist_host
from etcdlift.operations.membership.install import write_tls_files
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import FIRST_START_ONLY, DropMember, MoveMember
from etcdlift.operations.membership.members import others
from etcdlift.operations.membership.move_plan import MovePlan
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe
from etcdlift.run.run import Change, Run
from etcdlift.run.swap_data import set_member_aside
from etcdlift.spec.load import is_block_name


class IssueAhead(Change):
    KIND = "issue-ahead"
    WORDS = "the certificates for a later move"


class RetireHost(EditsFiles):
    KIND = "retire-host"
    WORDS = "the setting aside of a former member's data"
    can_be_undone = False


def issue_ahead(run: Run, plan: MovePlan) -> None:
    """Gives the other new hosts their certificates, while the host that has the CA's key is still listed."""
    for later in plan.ca_key.later:
        with run.change(IssueAhead(host=later.member.name)) as change:
            write_tls_files(later, change)


@contextmanager
def moving(run: Run, plan: MovePlan) -> Iterator[None]:
    """Journals the whole move as one change, so that no other command starts in the middle of it."""
    new = MoveMember(host=plan.name, key=plan.joiner.name, client_urls=list(plan.departure.urls))
    with run.change(new) as change:
        for earlier in run.record.all_of(MoveMember):
            if earlier is not change:  # its new host could not join
                run.mark_undone(earlier)
        try:
            yield
        except LiftError:
            if not (run.record.find(JoinMember, plan.joiner.name) or run.record.all_of(DropMember)):
                run.mark_undone(change)  # the members are as they were
            raise


def lead_clients_away(run: Run, plan: MovePlan) -> list[FileEdit]:
    """Points the clients that know only the old member at one that stays, before the new one is there."""
    return [edit for one in plan.diverted if one.apply(run) for edit in one.edits]


def move_clients(run: Run, plan: MovePlan) -> list[FileEdit]:
    """Gives each client the new member's URL in the place of the old one's, and returns the edits."""
    edits = []
    for planned in plan.following:
        one = follow.plan_following(run.cluster, planned.client, plan.departure, plan.url)  # a join is long
        if one.apply(run):
            edits += one.edits
    return edits


def remove_old(run: Run, plan: MovePlan) -> None:
    """Takes the old member off the list, and stops and disables its etcd."""
    if plan.host and plan.is_sound and plan.entry:
        _require_nobody_left(run, plan)
    staying = [member for member in run.members if member.name != plan.name]
    with removal.dropping(run, plan.name, plan.host, plan.entry, staying):
        run.members[:] = staying
        run.cluster.forget_agreement()


def _require_nobody_left(run: Run, plan: MovePlan) -> None:
    """Looks again at the last moment, and at what the restarted clients really run with."""
    assert plan.host
    findings = Findings(run.spec.waive)
    found = follow.plan_all(run, plan.departure, plan.url, findings, serving=True, as_they_run=True)
    staying = others(run.cluster, plan.host)
    follow.check_connected(run.cluster, plan.host, staying, follow.hosts_that_follow(found), findings)
    findings.require_none()


def retire(run: Run, plan: MovePlan) -> list[str]:
    """Sets the old member's data aside, and returns what is left to the operator.

    On no data, etcd would begin a new cluster where clients may still look. So its config is first made to
    say that the cluster exists. If that cannot be done the data stays, on which etcd ends at once.
    """
    if not (host := plan.host):
        return [f"if {plan.name} comes back, disable its etcd and move its data away; no member admits it"]
    try:
        changes = {"initial-cluster-state": "existing"} | FIRST_START_ONLY
        host.refresh()
        edits = etcd_edits(host, host.launch.installed, False, changes)
    except Refused as error:
        return [f"any data of etcd stays on {plan.name}, since its config cannot be edited: {error.what}"]
    with run.change(RetireHost(host=plan.name, files=describe(edits))) as change:
        for edit in edits:
            apply_edit(edit, change)
        set_member_aside(host)
    return []


def relist(run: Run, plan: MovePlan, cluster_file: str) -> list[str]:
    """Gives the new host the journal, and then the old one's place in the cluster file."""
    leaving = [plan.host.host] if plan.host else []
    run.cluster.copies = JournalCopies([member.host for member in run.members], run.spec.local_dir, leaving)
    run.save()
    new = plan.joiner.name
    if not is_block_name(cluster_file) and relist_host(Path(cluster_file), plan.name, new):
        return []
    return [relist_by_hand(plan.name, new)]


def relist_by_hand(old: str, new: str) -> str:
    return f"before any other command, take {old} out of `etcd.hosts`, and move {new} there from `new_hosts`"
