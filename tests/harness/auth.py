"""The whole life of a cluster with auth on, for any release."""

import shlex

from tests.harness.cluster_file import set_section

PASSWORD = "p4ss-w0rd é"
ROOT = f"root:{PASSWORD}"


def move_with_auth(lab, lift, monkeypatch):
    def v2(*words):
        return lab.etcdctl("--username", ROOT, *words, api=2)

    def refusal(*words):
        return lift(*words, lab.cluster_file, "--yes", expect=2).err

    set_section(lab, migration={"quiet_period": 0.3})
    v2("set", "/lab/_hidden", "guarded")
    for line in (
        f"user add '{ROOT}'",
        "user add app:other",
        "role add app",
        "role grant app --path /lab/* --read",
        "user grant app --roles app",
        "auth enable",
        "role revoke guest --path /* --rw",
    ):
        v2(*shlex.split(line))

    assert "ETCDLIFT_ETCD_PASSWORD" in (said := refusal("upgrade")), said
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    preflight = lift("preflight", lab.cluster_file, "--json", expect=2).json
    levels = {finding["check"]: finding["level"] for finding in preflight["findings"]}
    assert (levels.get("auth"), levels.get("auth-users")) == ("error", "warning"), preflight["findings"]
    for command in preflight["auth"]["v3_commands"]:
        words = shlex.split(command)[2:]
        if words[:2] == ["user", "add"]:
            words[-1] = {"root": ROOT, "app": "app:other"}[words[-1]]
        lab.etcdctl(*words)
    lab.etcdctl("auth", "enable")
    assert "--strategy online" in refusal("upgrade", "--strategy", "rebuild")

    ran = lift("upgrade", lab.cluster_file, "--yes")
    assert lab.etcdctl("--user", "app:other", "get", "--print-value-only", "/lab/_hidden") == "guarded\n"
    assert "guarded" not in lab.etcdctl("get", "/lab/_hidden", check=False)
    lift("verify", lab.cluster_file)
    written = b"".join(path.read_bytes() for path in (lab.folder / "state").rglob("*") if path.is_file())
    assert PASSWORD.encode() not in written + (ran.out + ran.err).encode()

    assert "[auth]" in refusal("purge-v2", "--users", "--fence")
    if not lab.tls:
        assert "[v2-members-api]" in refusal("purge-v2", "--users")
        set_section(lab, waive=["v2-members-api"])
    lift("purge-v2", lab.cluster_file, "--yes", "--users")
    assert not lab.get_json("/v2/auth/users")["users"]
    assert [role["role"] for role in lab.get_json("/v2/auth/roles")["roles"]] == ["root"]
    assert "[auth] v3 auth guards these keys" in refusal("rollback", "--keep-writes")


def turn_v3_auth_on(lab):
    lab.etcdctl("role", "add", "root")
    lab.etcdctl("user", "add", ROOT)
    lab.etcdctl("user", "grant-role", "root", "root")
    lab.etcdctl("auth", "enable")
