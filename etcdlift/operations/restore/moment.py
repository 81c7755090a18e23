"""Finds the data of a time or a revision: in etcd's own history, and else in a backup and its increments."""

import time
from dataclasses import dataclass

from etcdlift.base import LiftError, Refused, Stopped
from etcdlift.cluster import Cluster, Member, has_quorum, pick
from etcdlift.etcd.v3 import Compacted
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.catalogue import read_catalogue
from etcdlift.operations.backup.checks import HISTORY, require_usable_store
from etcdlift.operations.backup.history import went_back
from etcdlift.operations.backup.increments.chain import Chain, first_whole_revision, read_chain, read_chains
from etcdlift.operations.backup.increments.placing import Known, choose_chain, known_from, place
from etcdlift.operations.backup.increments.times import parse_time
from etcdlift.operations.backup.manifest import UNWANTED
from etcdlift.operations.backup.restore import Fetched, fetch
from etcdlift.operations.backup.stamp import Stamp, read_stamp
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.take import record_identity, take_backup
from etcdlift.operations.backup.workspace import workspace
from etcdlift.run.run import Run

ASKED = "moment"  # in the run's target: how the command line named it
_UNDONE = "a restore to an earlier revision took it, so it holds what was to be undone"


@dataclass(frozen=True)
class Wanted:
    """What the command line asks for. One of `at` and `revision` is set."""

    backup: str  # `latest` leaves the choice to us
    at: str | None
    revision: int | None

    def __str__(self) -> str:
        moment = f"--revision {self.revision}" if self.at is None else f"--at {self.at}"
        return moment if self.backup == "latest" else f"{self.backup} {moment}"

    def check(self) -> None:
        if self.at is not None and self.revision is not None:
            raise Refused("--at and --revision each name a moment", advice="give only one of them")
        if self.at is not None:
            parse_time(self.at, None, time.time())
        elif not 0 < (self.revision or 0) < 2**63:
            raise Refused(f"{self.revision} is no revision", advice="give a whole number from 1 on")


@dataclass(frozen=True)
class Located:
    revision: int
    moment: float  # the time that was asked for, or else the first that is known to be no earlier
    backup: str = ""  # the name of the backup that has it; or else
    member: Member | None = None  # one that has it in its own history
    knows_v2: bool = False  # the backup is from before that revision, so its v2 store is that of then


def locate(cluster: Cluster, wanted: Wanted, *, may_be_live: bool = True) -> Located:
    """Returns the revision and where to read it. Raises Refused, with the nearest ones, if it is gone."""
    store = BackupStore.of(cluster)
    is_named = wanted.backup != "latest"
    if is_named:
        own, name = store.find(wanted.backup)
        chains = [read_chain(own, own.manifest(name), name)]
    else:
        stored = read_catalogue(cluster).own.values()
        chains = read_chains(store, (m for m in stored if m.marks in ([], [m.doubts.get(UNWANTED)])))
    known = list(known_from(chains, cluster.journal))
    member, now = (None, None) if is_named else _present(cluster)
    if now:
        known.append(Known.of(now, "now"))
    if wanted.at is None:
        revision = wanted.revision or 0
        is_live = may_be_live and _has_revision(cluster, member, now, revision)
        chain = choose_chain(chains, revision, now.v3_revision if now else None, is_live=is_live)
        earliest = max((one.began for one in known if one.revision < revision), default=0)
        later = (one.ended for one in known if one.revision >= revision and one.ended >= earliest)
        moment = min(later, default=time.time())
    else:
        moment = parse_time(wanted.at, cluster.spec.schedules.timezone, time.time())
        placed = place(moment, known)
        revision = placed.revision
        is_live = may_be_live and _only_v3_differs(placed.stamp, now)
        chain = None if is_live and _has_revision(cluster, member, now, revision) else placed.chain
    if chain is None:
        return Located(revision, moment, member=member)
    name = wanted.backup if is_named else chain.base.id
    return Located(revision, moment, name, knows_v2=chain.base.v3_revision <= revision)


def _present(cluster: Cluster) -> tuple[Member | None, Stamp | None]:
    """Returns a member that agrees with a majority, and its stamp. A cluster in trouble has neither."""
    try:
        if has_quorum(cluster.members) and (majority := cluster.agreement.majority):
            member = pick(majority, leader=False)
            return member, read_stamp(cluster.members, member)
    except Stopped:
        raise
    except LiftError as error:
        cluster.observer.say(f"etcd's own history is not used: {error.headline}")
    return None, None


def _has_revision(cluster: Cluster, member: Member | None, now: Stamp | None, revision: int) -> bool:
    """Returns whether the cluster's own history has that revision, and can be trusted."""
    if not (
        member and now and first_whole_revision(cluster.journal.migration) <= revision <= now.v3_revision
    ):
        return False
    try:
        member.api.v3.count(end=b"", revision=revision)
    except Compacted:
        return False
    if "CORRUPT" in member.api.v3.alarms():
        return False
    return HISTORY in cluster.spec.waive or not went_back(cluster, member)


def _only_v3_differs(then: Stamp | None, now: Stamp | None) -> bool:
    """Returns whether the cluster has grown from that stamp, with the same v2 store and the same users."""
    if not (then and now and now.witnesses(then)):
        return False
    return (then.v2_index, then.access) == (now.v2_index, now.access)


def fetch_moment(run: Run, wanted: Wanted) -> Fetched:
    """Returns a whole backup of that moment. An unfinished restore of it goes on with the same one."""
    cluster = run.cluster
    record = run.record
    if record.standing and record.restoring and record.target.get(ASKED) == str(wanted):
        name, _, revision = record.restoring.rpartition("@")
        name = name if wanted.backup == "latest" else wanted.backup
        return fetch(cluster, name, any_owner=True, revision=int(revision))
    found = locate(cluster, wanted)
    if found.member:
        chain = _save_history(run, found.member)
        if chain.first <= found.revision:
            return fetch(cluster, chain.base.id, any_owner=True, revision=found.revision)
        found = locate(cluster, wanted, may_be_live=False)  # it has just been compacted
    return fetch(cluster, found.backup, any_owner=True, revision=found.revision)


def _save_history(run: Run, member: Member) -> Chain:
    """Takes a backup, whose snapshot has etcd's history. It outlasts a compaction, a kill and the restore."""
    require_usable_store(run)
    if recipients := run.spec.backup.recipients:
        find_identity(run.cluster.credentials, recipients, "the backup of etcd's own history")
    cluster = run.cluster
    if cluster.is_read_only:  # a dry run leaves nothing in the store
        cluster.credentials.backup_url = str(cluster.closing.enter_context(workspace(cluster)))
        cluster.credentials.backup_options = {}
    else:
        record_identity(run, member)
    return Chain(take_backup(run, "before restore", member, unwanted=_UNDONE))
