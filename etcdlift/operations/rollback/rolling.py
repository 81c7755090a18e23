"""Takes a hop back one member at a time: while its cluster version has not risen, or by etcd's downgrade."""

from contextlib import suppress

from etcdlift.base import Refused, Release, Transient, each, keep_trying
from etcdlift.cluster import Member, pick
from etcdlift.cluster.cluster_version import wait_for_cluster_version
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.etcd.gates import ROLLING_DOWNGRADE, Series, name_of
from etcdlift.etcd.records import DowngradeRequest
from etcdlift.etcd.v3 import V3, Rejected
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, needs_backup_restored, upgrades_in
from etcdlift.run import hooks
from etcdlift.run.member_restart import require_can_be_spared
from etcdlift.run.run import Change, Run

_STORAGE_WAIT = 300  # seconds
_END_WAIT = 60


class EnableDowngrade(Change):
    KIND = "enable-downgrade"
    WORDS = "the start of etcd's rolling downgrade"


class StepDown(Change):
    """One member's restart on its old release."""

    KIND = "step-down"
    WORDS = "the restart on the older etcd"

    run_id: str
    upgrade: int  # the number of the change that is undone

    def after_kill(self, run: Run) -> None:
        record = next(record for record in run.journal.runs if record.id == self.run_id)
        upgrade = record.changes[self.upgrade]
        assert isinstance(upgrade, UpgradeEtcd)
        if upgrade.state != "undone":  # as it is once its member has been removed
            upgrade.restart_on_old_files(run)
        upgrade.state = "undone"
        run.mark_done(self)


def can_roll(run: Run, hop: list[UpgradeEtcd]) -> bool:
    """Returns whether the members of this hop can go back without an outage."""
    return Release.parse(hop[0].key).series >= ROLLING_DOWNGRADE or not needs_backup_restored(run, hop)


def is_under_way(run: Run, record: RunRecord) -> bool:
    """Returns whether this rollback has turned etcd's downgrade on, and a member has yet to go back."""
    return any(run.record.find(EnableDowngrade, key=_key(record, one)) for one in upgrades_in(record))


def _key(record: RunRecord, upgrade: UpgradeEtcd) -> str:
    return f"{record.id} {upgrade.key}"


def step_down(run: Run, record: RunRecord, upgrade: UpgradeEtcd) -> None:
    """Restarts one member on its old release. Before the hop's first, etcd lowers the cluster version."""
    hop = upgrades_in(record, upgrade.key)
    key = _key(record, upgrade)
    if upgrade.state != "undone":  # as it is when this step is tried again
        member = run.member(upgrade.host)
        with hooks.around(run, member, check=lambda: require_can_be_spared(run, member)):
            if needs_backup_restored(run, hop) or run.unfinished(EnableDowngrade, key=key):
                _enable(run, key, upgrade.old.series)
            record.state = "rolling-back"
            change = StepDown(host=upgrade.host, key=key, run_id=record.id, upgrade=upgrade.number)
            with run.change(change) as change:
                change.after_kill(run)
    if not upgrades_in(record, upgrade.key) and run.record.find(EnableDowngrade, key=key):
        keep_trying(lambda: _end(run, upgrade.old.series), _END_WAIT)


def _end(run: Run, series: Series) -> None:
    """3.5 carries out the request but never answers it. The next is told that no downgrade is under way."""
    with suppress(Rejected):
        downgrade(pick(run.members, leader=True).api.v3, "CANCEL", series)


def downgrade(v3: V3, action: str, series: Series) -> None:
    """Sends etcd a request about its rolling downgrade. records.proto lists the actions."""
    v3.call("Downgrade", DowngradeRequest(action=action, version=name_of(series)).SerializeToString(), 60)


def _enable(run: Run, key: str, series: Series) -> None:
    v3 = pick(run.members, leader=True).api.v3
    if not run.record.find(EnableDowngrade, key=key):
        try:
            downgrade(v3, "VALIDATE", series)
        except Rejected as error:
            advice = "if a downgrade was begun by hand, end it with `etcdctl downgrade cancel`"
            raise Refused(
                f"etcd will not go back to {name_of(series)}: {error.what}", advice=advice
            ) from None

    def has_converted(member: Member) -> None:
        # A release before 3.6 has no storage version.
        storage = member.api.v2.get_json("/version").get("storage")
        if storage and not storage.startswith(f"{name_of(series)}."):
            raise Transient(f"its storage version is still {storage}", host=member.name)

    with run.change(EnableDowngrade(key=key)):
        with suppress(Rejected):  # an earlier attempt has enabled it, or the wait below says what is amiss
            downgrade(v3, "ENABLE", series)
        wait_for_cluster_version(run.members, series)
        keep_trying(lambda: each(has_converted, run.members), _STORAGE_WAIT)
