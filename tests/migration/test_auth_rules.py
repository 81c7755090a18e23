import pytest

from etcdlift.cluster import Findings
from etcdlift.cluster.access import V2Auth, grants
from etcdlift.operations.migration.auth import judge_auth, v3_commands
from tests.harness.auth import PASSWORD, turn_v3_auth_on
from tests.harness.cluster_file import configure

OPEN = grants({"read": ["/*"], "write": ["/*"]})
READ_ONLY = grants({"read": ["/*"], "write": None})
ROOT = {"root": ["root"]}


@pytest.mark.parametrize(
    ("v2", "v3_users", "strategy", "waived", "found"),
    [
        (V2Auth(False, {}, {}), None, "rebuild", [], []),
        (V2Auth(True, ROOT, {}), ["root"], "online", [], []),
        (V2Auth(True, ROOT, {}), None, "online", [], ["error auth", "warning auth-users"]),
        (V2Auth(True, ROOT, {}), None, "online", ["auth"], ["waived auth", "warning auth-users"]),
        (V2Auth(True, ROOT, {"guest": READ_ONLY}), None, "online", [], ["error auth", "warning auth-users"]),
        (V2Auth(True, ROOT, {"guest": OPEN}), None, "online", [], ["warning auth-users"]),
        (V2Auth(True, ROOT, {}), ["root"], "rebuild", ["auth"], ["error auth"]),
        (V2Auth(False, {}, {}), ["root"], "rebuild", [], ["error auth", "warning auth-guest"]),
        (V2Auth(True, ROOT | {"app": []}, {}), ["root"], "online", [], ["error auth-users"]),
        (V2Auth(True, ROOT | {"app": []}, {}), ["root"], "online", ["auth"], ["error auth-users"]),
        (V2Auth(True, ROOT | {"app": []}, {}), ["root"], "online", ["auth-users"], ["waived auth-users"]),
    ],
)
def test_keys_are_never_left_more_open_than_they_were(v2, v3_users, strategy, waived, found):
    findings = Findings(waived)
    judge_auth(v2, v3_users, strategy, findings, has_clients=False)
    assert [f"{finding.level} {finding.check}" for finding in findings.all] == found


@pytest.mark.parametrize(
    ("v2", "refused"),
    [
        (V2Auth(False, {}, {}), True),
        (V2Auth(True, ROOT, {"guest": READ_ONLY}), True),
        (V2Auth(True, ROOT, {"guest": []}), False),
    ],
)
def test_clients_that_may_have_no_login_are_not_switched_to_a_v3_that_asks_for_one(v2, refused):
    findings = Findings()
    judge_auth(v2, ["root"], "online", findings, has_clients=True)
    assert [finding.check for finding in findings.errors] == (["auth-guest"] if refused else [])


def test_v2_roles_become_one_v3_grant_a_range_with_names_quoted():
    roles = {"a b": grants({"read": ["/app/*", "/one"], "write": ["/app/*"]}), "guest": OPEN}
    commands = v3_commands(V2Auth(True, {"$me": ["a b", "guest"]}, roles))
    assert [command.removeprefix("ETCDCTL_API=3 etcdctl ") for command in commands] == [
        "role add 'a b'",
        "role grant-permission --prefix 'a b' readwrite /app/",
        "role grant-permission 'a b' read /one",
        "user add '$me'",
        "user grant-role '$me' 'a b'",
    ]


@pytest.mark.slow
def test_the_plan_promises_no_return_to_a_v2_that_is_more_open_than_v3(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, tls=False, keys=5)
    assert "loses no write" in " ".join(lift("plan", configure(lab)).out.split())
    turn_v3_auth_on(lab)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    plan = " ".join(lift("plan", lab.cluster_file).out.split())
    assert "loses no write" not in plan
    assert "only once v2 demands a user" in plan
