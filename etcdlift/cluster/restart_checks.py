"""Checks what a member's restart would do to others: whom it lets in afterwards, and what stops with it."""

from collections.abc import Mapping, Sequence

from etcdlift.base import Release, some
from etcdlift.cluster.access import read_access
from etcdlift.cluster.converge import running_release
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member
from etcdlift.etcd.config.admission import (
    CERTIFICATE_USERS,
    CLIENT_CERTIFICATES,
    OPEN_PORT,
    PASSWORDS,
    Admission,
    admission,
    admission_changes,
)
from etcdlift.etcd.config.rules import Converged, Target, replace_ca
from etcdlift.etcd.gates import V2_GONE, V2_OFF_BY_DEFAULT
from etcdlift.etcd.launch.launch import CLIENT_URLS
from etcdlift.spec.formats.spelling import is_true

_USE_CA_FILE = (
    "in every member's config, set ca-file to the clients' CA and remove client-cert-auth, "
    "and run `etcdlift restart`"
)
_ADVICE_FOR_CONVERSION = {
    CLIENT_CERTIFICATES: "give every client a certificate from that CA first; or, to go on admitting clients "
    "without one, remove ca-file and trusted-ca-file, and name the CA in `etcd.tls.ca`",
    CERTIFICATE_USERS: _USE_CA_FILE,
    PASSWORDS: _USE_CA_FILE,
    OPEN_PORT: "set client-cert-auth to true",
}


def check_restart(member: Member, findings: Findings, releases: Sequence[Release] = ()) -> None:
    """Fails if a restart would stop another service, or turn away or let in other clients."""
    check_bound_units(member, findings)
    check_admission(member, findings, releases)
    if not any(release >= V2_GONE for release in releases) and _is_set_to_end_v2(member):
        what = "after a restart it no longer serves v2"
        findings.fail("v2-off", what, member.name, advice=_about_edit(member), waivable=True)
    if gone := _client_urls(member.launch.settings) - _client_urls(member.launch.next_start):
        what = f"after a restart it no longer serves clients at {some(gone)}"
        findings.fail("client-url", what, member.name, advice=_about_edit(member), waivable=True)


def check_bound_units(member: Member, findings: Findings) -> None:
    """Fails if systemd would stop other units together with etcd."""
    if bound := member.service.stopped_along():
        what = f"{some(bound)} would stop with etcd, and be down until it is back"
        advice = "change their BindsTo= to Requires=, and run `systemctl daemon-reload`"
        findings.fail("bound-units", what, member.name, advice=advice, waivable=True)


def check_admission(member: Member, findings: Findings, releases: Sequence[Release] = ()) -> None:
    """Fails if a restart would change who is let in. Its config is converted for each of `releases`."""
    launch = member.launch
    running = running_release(member)
    before = admission(launch.settings, running)
    for release in releases or [launch.installed]:
        after = next_admission(member, release, converted=bool(releases))
        for check, what in _changes(member, before, after):
            advice = _ADVICE_FOR_CONVERSION[check]
            if next_admission(member, running) != before:
                advice = _about_edit(member)
            if not any((old.check, old.host) == (check, member.name) for old in findings.all):
                text = f"after a restart as etcd {release}, it {what}"
                findings.fail(check, text, member.name, advice=advice, waivable=True)


def check_edited_admission(member: Member, findings: Findings) -> None:
    """Does the same for a restart that is there to bring edits in. It fails only if passwords are ignored."""
    before = admission(member.launch.settings, running_release(member))
    for check, what in _changes(member, before, next_admission(member, member.launch.installed)):
        text = f"with its edited config, it {what}"
        if check == PASSWORDS:
            findings.fail(check, text, member.name, advice=_USE_CA_FILE, waivable=True)
        else:
            findings.warn("restart", text, member.name)


def check_passwords_on(member: Member, release: Release, findings: Findings) -> None:
    """Fails if the member would ignore our password once it is back on that release, with today's users."""
    ignores_passwords = next_admission(member, release).ignores_passwords
    if ignores_passwords and member.secrets.password and member.api.v3.auth_enabled():
        what = f"with client-cert-auth, etcd {release} goes by a certificate's CN, and ignores passwords"
        advice = "turn v3 auth off for the rollback, with `etcdctl auth disable`"
        findings.fail(PASSWORDS, what, member.name, advice=advice, waivable=True)


def next_admission(member: Member, release: Release, *, converted: bool = False) -> Admission:
    """Returns whom the member will let in, on its files as they are or as they will be converted."""
    result = Converged(member.launch.next_start)
    if "cert-file" in member.launch.configured:  # the files set TLS up, so what they lack was taken out
        for flag in {"ca-file", "trusted-ca-file", "client-cert-auth"} - member.launch.configured.keys():
            result.settings.pop(flag, None)
    if converted:
        replace_ca(result, "", Target(release, origin=running_release(member)))
    return admission(result.settings, release)


def _about_edit(member: Member) -> str:
    edited = f"{member.launch.config or 'its unit'} has been edited since etcd started"
    return f"{edited}: take that back, or bring it in with `etcdlift restart`"


def _client_urls(settings: Mapping[str, str]) -> set[str]:
    return {url.strip() for url in settings.get(CLIENT_URLS, "").split(",") if url.strip()}


def _is_set_to_end_v2(member: Member) -> bool:
    default = "true" if member.launch.installed < V2_OFF_BY_DEFAULT else "false"
    serves = is_true(member.launch.settings.get("enable-v2", default))
    return serves and not is_true(member.launch.next_start.get("enable-v2", default))


def _changes(member: Member, before: Admission, after: Admission) -> list[tuple[str, str]]:
    if before == after:
        return []
    access = read_access(member)
    auth_on = [api for api, auth in (("v2", access.v2), ("v3", access.v3)) if auth and auth.enabled]
    return list(admission_changes(before, after, auth_on))
