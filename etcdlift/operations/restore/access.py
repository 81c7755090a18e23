"""Compares who has access today with who has it in a backup. Users, roles and the auth switch are data."""

from contextlib import suppress

from cryptography import x509
from cryptography.x509.oid import NameOID

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.access import read_access, read_access_at
from etcdlift.etcd.access import Access, Auth, access_changes, opens_cluster
from etcdlift.etcd.gates import V2_GONE
from etcdlift.etcd.launch.client_tls import client_tls
from etcdlift.etcd.route import Denied
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.rollback.watchers import read_last_state
from etcdlift.run.run import Run
from etcdlift.run.scratch import scratch_etcd
from etcdlift.run.served import Served
from etcdlift.spec.formats.spelling import is_true

OPENS = "auth-off"  # a check that can be waived
_LOGIN_ADVICE = (
    "put a user that had the root role when the backup was taken into ETCDLIFT_ETCD_USER, and its password "
    "of then into ETCDLIFT_ETCD_PASSWORD, or both into the block that etcd.credentials names"
)


def check(run: Run, backup: Fetched, findings: Findings) -> list[str]:
    """Returns what the restore would change about access, and records in `findings` why it must not."""
    member = run.members[0]
    then = _access_in(backup, member)
    today = _access_today(run)
    run.record.access = run.record.access or today  # which a rollback of this restore would bring back
    return compare(today, then, findings, seemed_closed=seems_closed(run))


def seems_closed(run: Run) -> bool:
    """Returns whether the journal or our password suggests that auth is on. It asks no member."""
    noted = [record.access for record in run.journal.runs if record.access]
    return bool(run.members[0].secrets.password) or any(map(has_auth, noted[-1:]))


def _access_today(run: Run) -> Access | None:
    """Returns who has access, from the members or else from their files. None if neither can tell."""
    if not Served.of(run.record).certain:
        return read_last_state(run)
    found = []
    for access in attempt_each(read_access, run.members):
        if isinstance(access, Access):
            found.append(access)
    return max(found, key=found.count, default=run.record.access)  # what most members say


def _access_in(backup: Fetched, member: Member) -> Access:
    """Starts the backup, and returns who has access in it. Raises Refused unless our login works on it."""
    # A plain snapshot starts with an empty v2 store, whose auth is off.
    with_v2 = bool(backup.manifest.v2_index is not None or backup.file) and member.launch.installed < V2_GONE
    try:
        with scratch_etcd(member, backup.folder / "data") as scratch:
            access = read_access_at(scratch.api, with_v2=with_v2)
    except Denied:
        access = Access(v3=Auth(enabled=True, users=None, roles=None))
    if api := locked_api(access, login_user(member)):
        what = f"{api} auth is on in the backup, and etcdlift could not log in after the restore"
        raise Refused(what, advice=_LOGIN_ADVICE)
    return access


def locked_api(access: Access, user: str | None) -> str | None:
    """Returns the API, if any, that would shut out that user or a client with none."""

    def is_root(auth: Auth) -> bool:
        return user is not None and "root" in (auth.users or {}).get(user, [])

    if access.v3.enabled and not is_root(access.v3):
        return "v3"
    guest_reads = {"read /*", "readwrite /*"} & set(access.v2_guest)
    if access.v2 and not guest_reads and not is_root(access.v2):
        return "v2"
    return None


def compare(today: Access | None, then: Access, findings: Findings, *, seemed_closed: bool) -> list[str]:
    """Returns what the restore changes, in sentences. Fails the check if it would open a closed cluster.

    `seemed_closed` stands in where today's access is not known.
    """
    findings.checked.append(OPENS)
    advice = "choose a later backup, or keep clients away until you have turned auth on again"
    if today is None:
        is_on = has_auth(then)
        if seemed_closed and not is_on:
            what = "auth is off in the backup, and the journal or your etcd password suggests that it was on"
            findings.fail(OPENS, what, advice=advice, waivable=True)
        return [f"today's users cannot be read; auth is {'on' if is_on else 'off'} in the backup"]
    changes = access_changes(today, then)
    if opens_cluster(today, then):
        what = f"the backup would let clients that give no user in: {'; '.join(changes)}"
        findings.fail(OPENS, what, advice=advice, waivable=True)
    return changes


def has_auth(access: Access) -> bool:
    return access.v3.enabled or bool(access.v2 and access.v2.enabled)


def login_user(member: Member) -> str | None:
    """Returns the user as whom the member takes our requests: that of the password or of the certificate."""
    launch = member.launch
    if member.secrets.password:
        return member.secrets.user
    if launch.client_url.startswith("https") and is_true(launch.configured.get("client-cert-auth", "false")):
        with suppress(LiftError, ValueError, IndexError):
            pem = client_tls(member.host, launch, member.spec.tls).cert or b""
            subject = x509.load_pem_x509_certificate(pem).subject
            return str(subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)
    return None
