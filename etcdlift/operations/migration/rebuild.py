"""The rebuild: v3 is built in a scratch etcd, with v2's indexes as revisions, and restored everywhere."""

import math
from contextlib import ExitStack
from pathlib import Path
from shlex import quote

from etcdlift.base import AtRisk, LiftError, attempt_each, counted, each, require_proof
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.cluster.access import read_v2_auth
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import Migration, RunRecord, StoreDigest
from etcdlift.cluster.stored_v2 import snapshot_and_log
from etcdlift.cluster.write_counts import LoggedWrites
from etcdlift.etcd import jump_seed, v2_store
from etcdlift.etcd.v3 import V3, Status, rpc
from etcdlift.operations.backup.capture import capture, copy_own_db, save_v3
from etcdlift.operations.backup.take import member_records
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.keyspace.leases import too_short_for
from etcdlift.operations.migration.checks import count_lasting_keys
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from etcdlift.operations.verification.audit import check_digest
from etcdlift.run import all_members, stage_data, swap_data
from etcdlift.run.run import Run
from etcdlift.run.scratch import DB, dump_v2, scratch_etcd
from etcdlift.spec.migration import FENCE

KEY = "rebuild"
_ONLINE = "use --strategy online, which keeps other clients' v3 keys"
_COPIED_SETTINGS = ("heartbeat-interval", "election-timeout", "max-request-bytes")
_HEADROOM = 100  # v2 indexes that expiries may use up before etcd stops


class Rebuild(Move):
    strategy = "rebuild"

    def __init__(self, run: Run, source: Source) -> None:
        # In a scratch etcd every key is etcdlift's, which the journal must never say of the live cluster.
        super().__init__(run, source, Migration(strategy="rebuild", revisions=[(1, 1 << 62)]))
        self.closing = run.cluster.closing.enter_context(ExitStack())  # the scratch etcd and its snapshots
        self._started: V3 | None = None
        self._sent: Path | None = None  # the snapshot that the hosts have already
        self._generation = 1
        self._renewed = 0.0  # when all leases were granted, by etcd's clock

    @property
    def _scratch(self) -> V3:
        assert self._started
        return self._started

    def seed(self) -> None:
        """Seeds a scratch etcd by `etcdctl migrate`, which keeps v2's indexes. The copy corrects the rest."""
        if self._started:
            return
        cluster = self.run.cluster
        member = pick(self.run.members, leader=False)
        launch = member.launch
        # The members' timing, since it sets the shortest lease.
        settings = {"heartbeat-interval": "100", "election-timeout": "1000"}
        settings |= {flag: value for flag, value in launch.settings.items() if flag in _COPIED_SETTINGS}
        migrate = f"env -i ETCDCTL_API=3 {quote(launch.etcdctl)} migrate >/dev/null --data-dir"
        with workspace(cluster) as folder:
            # migrate ends at the index of the newest key, so one is added for the purpose.
            capture(member, folder, cluster.tick, v3=False, extra_key="/etcdlift-seed")
            prepare = f"mkdir -p data/member/snap; {migrate} data"
            if (revision := member.api.v3.revision()) > member.api.v2.index():  # watchers may hold it
                jump_seed.write_seed(folder / "jump", revision + 1)
                prepare += f"; mv data/{DB} data/jump/{DB}; {migrate} data/jump; mv data/jump/{DB} data/{DB}"
            scratch = scratch_etcd(member, folder, settings, prepare=prepare)
            self._started = v3 = self.closing.enter_context(scratch).api.v3
        # No earlier delete is in the history, so a watch from before now must be told to list again.
        v3.compact(v3.revision(), wait=True)

    def _record_token(self) -> None:
        super()._record_token()
        self._ledger.record_token(self._contents)
        self.migration.revisions = []  # an online attempt's would mean other keys in the rebuilt store

    def _store(self, member: Member) -> V3:
        return self._scratch

    def _raise_revision(self, v3: V3, *, last: bool) -> None:
        api = self.source.api
        self._ledger.raise_revision(v3, max(api.v2.index(), api.v3.revision()) + _HEADROOM)

    def _sync(
        self, v3: V3, clock: ServerClock, status: Status, now: float, *, last: bool, renew: bool
    ) -> int:
        """Grants all leases just before the downtime, and within it only those too short for the delay.

        The restore starts every lease again at its full length, so an earlier grant would end late.
        """
        if last or renew:
            self._generation += 1
        horizon = too_short_for(now - self._renewed) if last else math.inf
        if renew:
            self._renewed = now
        early = not self._renewed
        return self._copier.sync(
            v3, clock, self._generation, last=last, rate=None, renew_below=horizon, permanent_only=early
        )

    def _replicas(self) -> dict[str, V3]:
        return {"scratch": self._scratch}

    def _prepare_downtime(self) -> None:
        """Sends the hosts a snapshot and reads their logs, so that little of either is left for later."""
        sent = self.closing.enter_context(workspace(self.run.cluster)) / "db"
        self._scratch.call("Defragment", rpc.DefragmentRequest(), 3600)  # the downtime grows with the file
        save_v3(self._scratch.snapshot(), sent, self.run.cluster.tick)
        self.closing.callback(stage_data.discard_sent, self.run)
        stage_data.send_ahead(self.run, sent)
        self._sent = sent
        self.source.record.read_all_logs()

    def stage(self) -> None:
        """Restores the scratch etcd's snapshot beside each member's data."""
        run = self.run
        self.quiet.require_no_writes()  # the swap looks again, but staging takes long
        records = member_records(run.members, self.source.record.member)
        if missing := [member.name for member in run.members if member.name not in records]:
            raise LiftError("the member stopped answering", host=missing[0])
        # Expiries, and clients that stay on v2, have used indexes since the last pass.
        self._raise_revision(self._scratch, last=True)
        self._ledger.clear_markers(self._scratch)
        with workspace(run.cluster) as folder:
            save_v3(self._scratch.snapshot(), folder / "db", run.cluster.tick)
            sent = self._sent
            self._sent = None  # an attempt uses it up
            stage_data.stage(run, run.members, KEY, folder / "db", records, sent=sent)

    def swap(self, logs: LoggedWrites) -> None:
        """Stops the members and gives them the staged data. `logs` must date from before the call."""
        run = self.run
        source = self.source
        policies = source.policies
        self.quiet.wait_out()
        has_users = read_v2_auth(source.api.v2).stored  # they may exist with auth off
        keeps_old_v2 = has_users or bool(policies.left)
        index = source.api.v2.index()
        if keys := count_lasting_keys(source.api.v3):
            what = f"a v3 client has written {counted(keys, 'key')}, which a rebuild would lose"
            raise LiftError(what, advice=_ONLINE)
        all_members.stop(run, KEY)
        self.quiet.require_no_writes(etcd_stopped=True)
        late = AtRisk("a v3 client wrote to it during the rebuild", _ONLINE)
        require_proof("replace the members' data", lambda: [late] if logs.count(v2=False) else [])

        def keep(path: str, is_directory: bool) -> bool:
            return policies.holds_left(path) if is_directory else policies.policy(path).policy == "leave"

        def new_v2(empty: bytes) -> bytes:
            return v2_store.reduced(_last_v2(run.cluster) if keeps_old_v2 else empty, keep, fences, index)

        fences = [(root, FENCE) for root in sorted(source.mirror.roots)]
        stage_data.graft_v2(run.members, new_v2)
        rebuilt = {"seal": self.verifier.digest, "v2_removed": True, "fenced": bool(fences)}
        swap_data.replace_data(run, KEY, self.migration.model_copy(update=rebuilt))


def start(run: Run) -> None:
    """Starts the members on the rebuilt data, and counts their keys."""
    all_members.start(run, KEY)
    require_all_keys(run.cluster)


def require_all_keys(cluster: Cluster) -> None:
    """Counts the keys on each member that answers. `verify_members` reads them once the clients are back."""
    due = _digest(cluster)
    counts = attempt_each(lambda member: member.api.v3.count(revision=due.revision), cluster.members)
    for member, keys in zip(cluster.members, counts, strict=True):
        if isinstance(keys, int) and keys != due.keys:
            what = f"the rebuilt member has {counted(keys, 'key')}, where {due.keys} were due"
            raise LiftError(what, host=member.name)


def verify_members(cluster: Cluster) -> str:
    """Raises unless every member matches the verified scratch etcd's digest. Returns what was checked."""
    problems, note = check_digest(cluster.members, _digest(cluster))
    if problems:
        raise LiftError("; ".join(problems))
    return note


def is_swapped_in(record: RunRecord) -> bool:
    """Returns whether that run has given the members the rebuilt data."""
    swap = record.find(swap_data.SwapData, key=KEY)
    return bool(swap and swap.state == "done")


def _digest(cluster: Cluster) -> StoreDigest:
    migration = cluster.journal.migration
    if not (migration and migration.seal):
        what = "the journal lacks the rebuilt data's digest, so that data cannot be verified"
        raise LiftError(what, advice="use `etcdlift restore` with the backup from before this upgrade")
    return migration.seal


def longest_log(cluster: Cluster, preferred: str = "") -> tuple[Member, tuple[int, int]]:
    """Returns a stopped member whose log has every acknowledged write, and that log's last term and index."""

    def progress(member: Member) -> tuple[int, int]:
        _, log = snapshot_and_log(member)
        for _ in log.entries():
            pass
        return log.last_term, log.last_index

    logs = zip(cluster.members, each(progress, cluster.members), strict=True)
    return max(logs, key=lambda log: (log[1], log[0].name == preferred))


def _last_v2(cluster: Cluster) -> bytes:
    """Returns v2 as it was when etcd stopped."""
    member, _ = longest_log(cluster)
    with workspace(cluster) as folder:
        last = capture(member, folder, cluster.tick, v3=False, stopped=True)
        dump_v2(member, folder, last, folder / "v2.json", copy_own_db(member))
        return (folder / "v2.json").read_bytes()
