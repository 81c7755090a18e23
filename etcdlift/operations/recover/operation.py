"""The `recover` command's parameters and result, and what it leaves ready for `scale-up`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from etcdlift.base import LiftError, some
from etcdlift.cluster import Member, has_quorum
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.state.policy import Policy
from etcdlift.etcd import member_list
from etcdlift.etcd.urls import host_of, is_loopback
from etcdlift.operations.membership.cluster_file import edit_cluster_file
from etcdlift.operations.membership.members import MembersResult
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.recover import cluster_file
from etcdlift.operations.recover.outage import RecoverOutage
from etcdlift.operations.recover.plan import RecoveryPlan, make_plan, require_no_other_run
from etcdlift.operations.recover.retire import LeftBehind
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.run import Run
from etcdlift.spec.load import is_block_name

_HOST_HELP = "The survivor whose data is kept, by its name in the cluster file."


class RecoverResult(MembersResult):
    survivor: str | None = None
    lost: list[str] | None = None  # the hosts that are no members any more
    next_command: str | None = None  # the `scale-up` to run


@dataclass(frozen=True)
class RecoverOperation(ChangingOperation[RecoverResult]):
    """Makes a working cluster from one survivor's data, when a majority is lost. Run it again to resume."""

    NAME = "recover"
    POLICY = Policy(
        starts_beside_open_run=True,
        needs_no_majority=True,
        tolerates_odd_member=True,
        tolerates_unlisted_member=True,
    )

    host: Annotated[str, Option(_HOST_HELP, "HOST", flags=("--from",))]
    approved: Approved = False

    @property
    def target(self) -> dict[str, Any]:
        return {"host": self.host}

    def plan(self, run: Run) -> RecoveryPlan | None:
        """Returns None if this survivor has been recovered already, and is still the only member."""
        journal = run.journal
        outages = [outage for record in journal.runs for outage in record.all_of(RecoverOutage)]
        was_recovered = journal.lost or any(outage.is_committed for outage in outages)
        works = was_recovered and journal.members == [self.host] and has_quorum(run.members)
        if works and len(member_list.read(run.members[0].api.v3)) == 1:
            return None
        if run.record.all_of(RecoverOutage):  # it ended with its outage, and the cluster has broken again
            begin_anew(run)
        return make_plan(run)


def give_up_other_survivor(run: Run) -> None:
    """Begins a new run if the open one was from another survivor, which may have been lost too."""
    if any(outage.host != run.members[0].name for outage in run.record.all_of(RecoverOutage)):
        begin_anew(run)


def begin_anew(run: Run) -> None:
    run.record.state = "superseded"
    run.record = RunRecord(flow=RecoverOperation.NAME, target={"host": run.members[0].name})


def tidying_words(run: Run, found: LeftBehind) -> Outcome | None:
    """Returns the plan of a later run, which sees to lost hosts that are back or still listed."""
    require_no_other_run(run, found.due)
    steps = [f"{member.name}: stop and disable etcd, and set its data aside" for member in found.due]
    if listed := _still_listed(run):
        steps.append(f"take {some(listed)} out of `etcd.hosts` in the cluster file")
    summary = f"The cluster runs on {run.members[0].name} already. See to the hosts that it left behind."
    return Outcome(summary, parts=[Lines("Plan", steps, "lead")]) if steps else None


def update_cluster_file(run: Run, cluster: str, found: LeftBehind, result: RecoverResult) -> list[str]:
    """Edits the file, and puts the `scale-up` in the result. Returns what the operator must do first."""
    listed = _still_listed(run)
    ready = [member.name for member in (*found.due, *found.empty) if member.name in listed]
    unreached = [member.name for member in found.unreached]
    offered = [host.name for host in run.spec.new_etcd_hosts]
    rejoin = cluster_file.to_rejoin(len(offered), ready, [name for name in unreached if name in listed])
    members = {member.name: member for member in (*found.due, *found.empty, *found.unreached)}
    settings = {name: _place_of(run, members[name], is_reachable=name in ready) for name in rejoin}
    others = {host.name for host in (*run.spec.client_hosts, *run.spec.node_hosts)}
    gone = sorted(others.intersection(unreached, listed))
    todo = [f"{member.name} holds another cluster's data, and was left as it is" for member in found.foreign]
    if listed and not _edit(cluster, listed, settings, gone):
        todo.append(f"take {some(listed)} out of `etcd.hosts`, which could not be edited")
        rejoin = []
    elif listed:
        run.changed = True
        if gone:
            todo.append(
                f"list the clients and nodes on {some(gone)} again, once they work and know no lost member"
            )
    if absent := [name for name in (*offered, *rejoin) if name in unreached]:
        todo.append(
            f"{some(absent)} under `etcd.new_hosts`: install each anew, or list another host in its place; "
            "if one comes back with its old data, run this command again"
        )
    if len(offered) + len(rejoin) not in (2, 4):
        todo.append("list two or four empty hosts under `etcd.new_hosts`")
    result.next_command = f"etcdlift scale-up {quote(cluster)}"
    return todo


def _still_listed(run: Run) -> list[str]:
    lost = [host.name for host in run.journal.lost]
    return [host.name for host in run.spec.etcd_hosts if host.name in lost]


def _place_of(run: Run, member: Member, *, is_reachable: bool) -> dict[str, str]:
    """Returns the settings with which `scale-up` puts a member back where it was."""
    lost = next(host for host in run.journal.lost if host.name == member.name)
    known = {"peer_url": _for_others(lost.peer_urls), "client_url": _for_others(lost.client_urls)}
    with suppress(LiftError):
        if is_reachable:
            known["data_dir"] = member.launch.data_dir
    return {key: value for key, value in known.items() if value}


def _for_others(urls: list[str]) -> str:
    """Returns a URL that the cluster file takes, and if possible one that other hosts can reach."""
    usable = [url for url in urls if re.fullmatch(r"https?://[^/]+:\d+", url)]
    return min(usable, key=lambda url: is_loopback(host_of(url)), default="")


def _edit(cluster: str, lost: list[str], rejoin: dict[str, dict[str, str]], gone: list[str]) -> bool:
    """Returns whether the cluster file could be edited."""
    edit = partial(cluster_file.recovered_text, source=cluster, lost=lost, rejoin=rejoin, gone=gone)
    return not is_block_name(cluster) and edit_cluster_file(Path(cluster), RecoverOperation.NAME, edit)
