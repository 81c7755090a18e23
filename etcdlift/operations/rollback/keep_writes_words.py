"""Words a rollback that keeps writes, and the way back that a migration's plan leaves."""

from etcdlift.base import Release, counted, printable, some
from etcdlift.cluster.client import Client, ConfigFile
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.state.journal import Journal, in_words
from etcdlift.etcd.gates import ROLLING_DOWNGRADE
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.rollback.carry import Carry
from etcdlift.operations.rollback.downgrade import DowngradeOutage
from etcdlift.operations.rollback.keep_writes import KeepPlan
from etcdlift.operations.rollback.remove_copy import Remains
from etcdlift.operations.rollback.turn import ReturnDowntime
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.member_restart import Restart, restart_outage
from etcdlift.run.served import MOST_WRITES


def way_back(move: PlannedMove) -> tuple[bool, list[str]]:
    """Returns whether `rollback --keep-writes` will be able to return to v2, and that in words."""
    servers = [client for client in move.wave.clients if client.profile.to_json]
    protobuf = [client.name for client in servers if not _will_store_json(client)]
    lines = ["After the cut-over, `etcdlift rollback --keep-writes` returns to v2 and loses no write."]
    if protobuf:
        lines = [
            f"After the cut-over, the API servers on {some(protobuf)} store protobuf, which their v2 backend "
            "cannot read. The way back is then `etcdlift rollback --discard-writes`, which loses all later "
            "writes. To keep a way back without loss, set `migration.keep_json: true`."
        ]
    elif servers:
        lines += [
            "That holds while the API servers store JSON, which is larger and slower than protobuf. After "
            f"{MOST_WRITES:,} writes, it is refused until you agree to restart every watcher."
        ]
    return not protobuf, lines


def _will_store_json(client: Client) -> bool:
    config, edits = client.config(), client.v3_edits()
    if not (config and client.profile.to_json):
        return True
    text = edits[0].new if edits else config.text
    return client.profile.to_json(ConfigFile(text, config.source)) == text


def proposal(plan: KeepPlan, cluster_size: int) -> Outcome:
    effects = []
    if old := plan.old_release:
        hops = (change.key for change in plan.changes if isinstance(change, UpgradeEtcd))
        rolling = any(Release.parse(minor).series >= ROLLING_DOWNGRADE for minor in hops)
        if rolling:
            effects.append("etcd's rolling downgrade takes back each hop to 3.6 or later, with no outage.")
            effects.append("That has been run only on builds from source, and not on upstream's binaries.")
        if plan.by_snapshot:
            effects += [
                f"A snapshot of both stores is proven on etcd {old}, and sent to the hosts, while etcd runs.",
                "OUTAGE: the listed clients and all members then stop at once. The last writes are added to "
                f"that snapshot, and the members start on it as etcd {old}.",
                "The revision and its history stay. The cluster's id changes, and each lease starts again.",
            ]
        elif not rolling:
            effects.append("The upgraded members are restarted on their old release, one at a time.")
    if plan.wave:
        due = plan.due
        amount = f": {counted(len(due.puts), 'key')} to put, and {len(due.deletes)} to delete" if due else ""
        effects += [
            f"While the clients run, v2 is made equal to v3{amount}.",
            f"The clients of wave {plan.wave.number} stop for the last writes, and start again on v2.",
            "Their keys are then deleted from v3.",
        ]
    if plan.carry and plan.carry.raises_index:
        effects.append("The v2 index is raised above the v3 revision by writes, so that watchers list again.")
    if any(isinstance(change, Restart) for change in plan.changes):
        effects += restart_outage(cluster_size)
    for host, path in plan.kept_edits:
        effects.append(f"{host}: {path} was edited since. That edit is kept, and only ours is undone.")
    outcome = findings_outcome(plan.findings)
    outcome.summary = f"Roll back the upgrade run {plan.record.id}, and keep the clients' writes."
    outcome.parts.insert(
        0, Lines("What happens", effects or ["The wave's keys are deleted from v3."], "lead")
    )
    if plan.by_snapshot or plan.wave:
        outcome.stakes = "The clients and etcd will stop." if plan.by_snapshot else "The clients will stop."
    if plan.changes:
        outcome.parts.append(Lines("To undo", list(map(in_words, plan.changes))))
    return outcome


def waves_on_v3(journal: Journal) -> Lines:
    how = "is on v3, and `etcdlift rollback --keep-writes --wave {}` takes it back to v2"
    return Lines("Still moved", [f"wave {w.number} {how.format(w.number)}" for w in journal.moved_waves])


def carried(carry: Carry, downtime: ReturnDowntime) -> Outcome:
    data: dict[str, object] = {"carried_back": {"put": carry.put, "deleted": carry.deleted}}
    lines = [
        f"{counted(carry.put, 'put')} and {counted(carry.deleted, 'delete')} were carried to v2, and verified"
    ]
    if downtime.stopped_at and downtime.restarted_at:
        seconds = round(downtime.restarted_at - downtime.stopped_at, 2)
        data["downtime"] = {"from": downtime.stopped_at, "to": downtime.restarted_at, "seconds": seconds}
        lines.append(f"the clients were down for {seconds:.1f} s")
    return Outcome(data=data, parts=[Lines("Back on v2", lines)])


def downgraded(outage: DowngradeOutage) -> Outcome:
    facts = {"revision": outage.revision, "keys": outage.keys, "outage_seconds": outage.etcd_seconds}
    keys = counted(outage.keys, "v3 key")
    line = f"{keys} at revision {outage.revision}; etcd was down for {outage.etcd_seconds} s"
    return Outcome(data={"downgrade": facts}, parts=[Lines("Back on the older etcd", [line])])


def remaining(remains: Remains) -> Outcome:
    outcome = Outcome(data={"kept_in_v3": list(map(printable, remains.kept[:100]))})
    if remains.kept:
        lines = [
            f"v2 has these keys, and v3 keeps them, since they may be another client's: {some(remains.kept)}",
            "delete the migrated clients' with `etcdctl del`, or the next upgrade will find them in its way",
        ]
        outcome.parts.append(Lines("Left in v3", lines))
    if remains.late:
        outcome.ok, outcome.failure_status = False, 1
        outcome.data["written_to_v3"] = list(map(printable, remains.late[:100]))
        lines = [
            f"a client has written to v3 since the others left, and v2 lacks that: {some(remains.late)}",
            "move that client to v2, copy what it wrote if that is wanted, and delete it from v3",
        ]
        outcome.parts.append(Lines("Next", lines, "lead"))
    return outcome
