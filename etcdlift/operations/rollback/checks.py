"""What v2 or the older etcd could not hold, or would leave open. It is found before anything stops."""

from collections.abc import Iterable, Sequence

from etcdlift.base import Release, some, to_text
from etcdlift.cluster import Findings, Member, pick
from etcdlift.cluster.access import read_v2_auth
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.etcd import member_list
from etcdlift.etcd.gates import V2_GONE
from etcdlift.etcd.records import User
from etcdlift.etcd.v3 import FIRST, PAST, V3, rpc
from etcdlift.operations.migration.auth import check_members_api
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.rollback.copy_back import CopyBack
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.run.run import Run

_COMPACTION_NOTE = b"compact_rev_key"  # kube-apiserver's own
_NO_PASSWORD = {"no_password": True}  # a user's options


def check_older_release(members: Sequence[Member], old: Release, findings: Findings) -> None:
    """Fails for what the cluster has and a release before 3.4 cannot hold, such as a learner."""
    findings.checked.append("older-release")
    if old >= (3, 4):
        return
    v3 = pick(members, leader=True).api.v3
    if learners := [entry.name or entry.peer_urls[0] for entry in member_list.read(v3) if entry.learner]:
        what = f"etcd {old} has no learners, and these members are: {some(learners)}"
        advice = "promote them with `etcdctl member promote`, or use `etcdlift remove-member`"
        findings.fail("older-release", what, advice=advice)
    if users := users_without_password(v3):
        what = f"etcd {old} has no users without a password, and these have none: {some(users)}"
        findings.fail("older-release", what, advice="add each again with a password, or delete it")


def users_without_password(v3: V3) -> list[str]:
    """No call tells this, so it looks for the stored record that each user would then have."""
    records = {}
    for name in v3.call("UserList", rpc.AuthUserListRequest()).users:
        roles = v3.call("UserGet", rpc.AuthUserGetRequest(name=name)).roles
        records[name] = User(name=name, roles=roles, options=_NO_PASSWORD).SerializeToString()
    found = _found_in(v3.snapshot(), set(records.values())) if records else set()
    return sorted(name for name, record in records.items() if record in found)


def check_v2_is_guarded(copy_back: CopyBack, findings: Findings) -> None:
    """Fails if v3 demands a user, and v2 would give one of the keys to a client that names none."""
    findings.checked.append("auth")
    api = pick(copy_back.run.members, leader=False).api
    if not api.v3.auth_enabled():
        return
    auth = read_v2_auth(api.v2)
    # Each counts as a prefix, since the listing of a directory shows its keys' values.
    guest = [grant for grant in auth.roles.get("guest", []) if copy_back.view.has_path_beginning(grant.key)]
    if not auth.enabled:
        what = (
            "v3 auth guards these keys and v2 auth does not, so any client could read and change them there"
        )
        advice = "make v2 users and roles, restrict the role guest, and turn v2 auth on"
        findings.fail("auth", what, advice=advice, waivable=True)
    elif guest:
        what = f"v3 auth guards these keys, and in v2 a client that gives no user may do this: {some(guest)}"
        advice = "take that away with `etcdctl role revoke guest --path PATH`, and --read or --write"
        findings.fail("auth", what, advice=advice, waivable=True)


def check_purged_auth(run: Run, record: RunRecord, findings: Findings) -> None:
    """Fails if v2 would be served again, without the auth that an upgrade has purged on its way to 3.6."""
    purges = [one for one in run.journal.runs if one.policy.migrates and one.find(PurgeV2)]
    had_auth = any(one.access and one.access.v2 and one.access.v2.enabled for one in purges)
    goes_to_v2 = any(change.old < V2_GONE for change in upgrades_in(record))
    if had_auth and goes_to_v2 and any(member.launch.installed >= V2_GONE for member in run.members):
        check_members_api(run.members, findings)


def check_clients(copy_back: CopyBack, findings: Findings) -> None:
    if not copy_back.clients:
        what = "no listed client uses these keys: stop their clients first, and start them on v2 after"
        findings.warn("clients", what)
    for client in copy_back.clients:
        if client.moved_by_hand:
            what = "its services will stay stopped, since nothing moves them to v2"
            findings.warn("clients", what, client.name, "move and start them yourself then")


def check_ownership(copy_back: CopyBack, findings: Findings) -> None:
    """Lists the keys that go back although they may be another client's, and the new ones that do not."""
    if unsure := copy_back.view.claimed_as("unsure"):
        what = f"these keys may be another v3 client's, so v2 gets them and v3 keeps them: {some(unsure)}"
        findings.warn("ownership", what, advice="to keep a prefix out of v2, give it the policy `leave`")
    v3 = pick(copy_back.run.members, leader=True).api.v3
    cut_at = copy_back.claims.cut_at
    scope = copy_back.wave.scope
    no_paths = (kv for ends in ((b"\0", FIRST), (PAST, b"\0")) for kv in v3.scan(*ends, 0, keys_only=True))
    staying = [kv.key for kv in no_paths if kv.create_revision > cut_at and kv.key != _COMPACTION_NOTE]
    staying += [key for key in copy_back.view.claimed_as("other", cut_at) if to_text(key) in scope]
    if staying:
        what = f"these keys were written since, but outside what was moved, and stay in v3: {some(staying)}"
        findings.warn("ownership", what)


def _found_in(pieces: Iterable[bytes], wanted: set[bytes]) -> set[bytes]:
    """Returns those of the wanted records that the stream has, also across the end of a piece."""
    common_end = User(options=_NO_PASSWORD).SerializeToString()
    longest = max(map(len, wanted))
    found: set[bytes] = set()
    tail = b""
    for piece in pieces:
        window = tail + piece
        if common_end in window:
            found.update(record for record in wanted if record in window)
        tail = window[-longest:]
    return found
