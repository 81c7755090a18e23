"""The preflight of upkeep. It accepts the faults that upkeep repairs, so that no remedy waits for another."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from etcdlift.base import Refused, some
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.checks import RENEW, certificate_expiries, check_members
from etcdlift.cluster.converge import awaiting_restart, require_same_identity
from etcdlift.cluster.healthy import is_out_of_space
from etcdlift.cluster.restart_checks import check_bound_units, check_edited_admission, check_restart
from etcdlift.etcd.gates import corruption
from etcdlift.etcd.launch.launch import CLIENT_URLS, own_client_url
from etcdlift.run.members import require_startable
from etcdlift.run.run import Run

_ABOUT_TO_EXPIRE = timedelta(hours=1)


def check_for_upkeep(run: Run) -> Findings:
    """Raises Refused unless every member is healthy. Space, certificates and count are not judged."""
    findings = Findings(run.spec.waive)
    check_members(run.cluster, findings)
    findings.require_none()
    allow_lack_of_space(run, findings)
    return findings


def allow_lack_of_space(run: Run, findings: Findings) -> bool:
    """Lets this run's steps succeed on a full cluster, and returns whether it is. Refuses other alarms."""
    run.may_be_full = True
    if full := findings.attempt("alarms", lambda: is_out_of_space(run.members)):
        findings.warn("alarms", "etcd is out of space, and takes no v3 writes")
    findings.require_none()
    return bool(full)


def require_restartable(
    member: Member, cluster_size: int, findings: Findings, *, for_edits: bool = False
) -> None:
    """Raises Refused unless the member would come back as it is. Warns of what else a restart would do.

    `for_edits` says that the restart is there to bring in edits of the member's config.
    """
    require_startable(member, cluster_size)
    if for_edits:
        _check_next_url(member, findings)
        check_bound_units(member, findings)
        check_edited_admission(member, findings)
    else:
        check_restart(member, findings)
    launch = member.launch
    running = member.api.v3.status().release
    require_same_identity(launch)
    if launch.installed != running:
        what = f"it runs etcd {running}, and would restart as {launch.installed}"
        if launch.installed.series != running.series or corruption(launch.installed):
            advice = "put the old program back, or use `etcdlift upgrade --to`"
            raise Refused(what, host=member.name, advice=advice)
        findings.warn("restart", what, member.name)
    if waiting := awaiting_restart(launch):
        findings.warn("restart", f"these settings will take effect: {some(waiting)}", member.name)


def _check_next_url(member: Member, findings: Findings) -> None:
    """Fails if an edit takes etcd's client port to where we could not follow it."""
    launch = member.launch
    url = own_client_url(launch.next_start)
    if url == own_client_url(launch.settings):
        return
    if launch.given_url and launch.given_url not in launch.next_start.get(CLIENT_URLS, "").split(","):
        what = f"it will serve clients at {url}, and the cluster file has {launch.given_url}"
        advice = "take `client_url` out of this host's entry, so that etcd's own settings are followed"
        findings.fail("client-url", what, member.name, advice=advice, waivable=True)
    member.api_at(replace(launch, settings=launch.next_start)).close()  # raises if no certificate will do


def require_valid_certificates(member: Member) -> None:
    """Raises Refused if one has all but expired. Open connections outlive it, and a restart ends them."""
    for path, expiry in certificate_expiries(member).items():
        if expiry < datetime.now(UTC) + _ABOUT_TO_EXPIRE:
            what = f"{path} is valid only until {expiry:%Y-%m-%d %H:%M} UTC, so it may not connect again"
            raise Refused(what, host=member.name, advice=RENEW)
