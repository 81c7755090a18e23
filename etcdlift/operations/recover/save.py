"""Makes an ordinary backup of a stopped survivor, through a scratch etcd that has replayed its whole log.

The log's last entries may have been acknowledged although the survivor never heard that they were committed.
force-new-cluster would drop those, so the copy of the log declares them committed.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from shlex import quote

from etcdlift.base import Refused
from etcdlift.cluster import Findings, Member, serves_v2
from etcdlift.cluster.access import read_access_at
from etcdlift.cluster.survivors import read_log
from etcdlift.etcd.access import Access, Auth
from etcdlift.etcd.gates import V2_GONE, V2_OFF_BY_DEFAULT
from etcdlift.etcd.route import Denied
from etcdlift.operations.backup import take
from etcdlift.operations.backup.capture import capture, copy_own_db
from etcdlift.operations.backup.checks import HISTORY
from etcdlift.operations.backup.history import OF_SURVIVOR, ends_before_backup, went_back
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.restore.access import OPENS, has_auth, locked_api, login_user, seems_closed
from etcdlift.run.run import Run
from etcdlift.run.scratch import scratch_etcd
from etcdlift.run.still_stopped import still_stopped
from etcdlift.spec.formats.spelling import is_true


def save(run: Run) -> Manifest:
    """Raises Refused if this data would shut etcdlift out or turn auth off, or if a backup is newer."""
    survivor = run.members[0]
    with still_stopped(survivor), _replayed(run, survivor) as copy:
        access = _require_login(copy)
        findings = Findings(run.spec.waive)
        if seems_closed(run) and not has_auth(access):
            what = "auth is off in its data, and the journal or your etcd password suggests that it was on"
            advice = "name another survivor, or keep clients away until you have turned auth on again"
            findings.fail(OPENS, what, survivor.name, advice=advice, waivable=True)
        how = went_back(run.cluster, copy)
        if not how and has_auth(access):
            how = ends_before_backup(run.cluster, read_log(survivor))
        if how:
            advice = (
                "name another survivor; or recover from this one, and then `etcdlift restore` that backup"
            )
            findings.fail(HISTORY, how, survivor.name, advice=advice, waivable=True)
        findings.require_none()
        run.record.access = access
        return take.back_up(run, OF_SURVIVOR, copy, survivor)


@contextmanager
def _replayed(run: Run, survivor: Member) -> Iterator[Member]:
    """Yields a member whose data and API are those of the scratch etcd. That answers for the survivor too."""
    launch = survivor.launch
    has_v2 = is_true(launch.configured.get("enable-v2", str(launch.installed < V2_OFF_BY_DEFAULT)))
    settings = {} if has_v2 or launch.installed >= V2_GONE else {"enable-v2": "false"}
    # A database that the leader had just sent lies beside the old one, until etcd takes it into use.
    received = (
        f"find -H {quote(survivor.snap_dir)} -maxdepth 1 -name '*.snap.db' -exec cp {{}} data/member/snap \\;"
    )
    with workspace(run.cluster) as data:
        capture(survivor, data, run.cluster.tick, v3=False, stopped=True, v3_after=0)
        with scratch_etcd(
            survivor, data, settings, prepare=f"{copy_own_db(survivor)}; {received}"
        ) as scratch:
            folder = posixpath.dirname(scratch.snap_dir)
            copy = Member(survivor.spec, survivor.host, survivor.profile, survivor.secrets)
            copy.launch = replace(launch, data_dir=posixpath.dirname(folder), wal_dir=f"{folder}/wal")
            copy.api = scratch.api
            own = survivor.api
            survivor.api = scratch.api
            try:
                yield copy
            finally:
                survivor.api = own


def _require_login(copy: Member) -> Access:
    """Returns who has access. The scratch etcd lets us in as root, which the member itself will not."""
    try:
        access = read_access_at(copy.api, with_v2=serves_v2(copy))
    except Denied:
        access = Access(v3=Auth(enabled=True, users=None, roles=None))
    if api := locked_api(access, login_user(copy)):
        raise Refused(
            f"{api} auth is on, and etcdlift could not log in after the recovery",
            advice="give a user with the root role in ETCDLIFT_ETCD_USER and ETCDLIFT_ETCD_PASSWORD, "
            "or name an etcd credentials block in etcd.credentials",
        )
    return access
