"""No conversion and no restart changes who may log in."""

import pytest

from etcdlift.base import LiftError
from etcdlift.etcd.config import rules
from tests.harness.auth import PASSWORD, ROOT, turn_v3_auth_on
from tests.harness.certificates import admits_strangers, restart_members, set_setting
from tests.harness.cluster_file import configure
from tests.harness.interruptions import die
from tests.harness.members import configs, pids, running

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)


def set_client_cert_auth_in_conversions(patch):
    replace_ca = rules.replace_ca

    def with_client_cert_auth(result, side, target):
        result.settings["client-cert-auth"] = "true"
        replace_ca(result, side, target)

    patch.setattr(rules, "replace_ca", with_client_cert_auth)


def takes_passwords(lab):
    try:
        for host in lab.hosts:
            lab.etcdctl("--user", ROOT, "put", "/by-password", "x", host=host)
    except LiftError:
        return False
    return True


def require_access_as_installed(lab):
    """A client needs both a certificate and a password, even if its certificate is named after a user."""
    assert takes_passwords(lab)
    with pytest.raises(LiftError):
        lab.etcdctl("get", "/by-password")
    assert not admits_strangers(lab.hosts[0])


def test_a_cluster_with_passwords_keeps_its_logins_through_config_and_each_hop(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    configure(lab, waive=["auth-leases"])
    lab.offer("3.3", "3.4")
    turn_v3_auth_on(lab)
    lift("config", lab.cluster_file, "--apply", "--yes")
    require_access_as_installed(lab)
    lift("config", lab.cluster_file)

    lab.etcdctl("--user", ROOT, "user", "add", "lab-client:other")  # the CN of etcdctl's certificate
    lab.etcdctl("--user", ROOT, "user", "grant-role", "lab-client", "root")
    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    require_access_as_installed(lab)
    assert running(lab) == ["3.4.16"] and "ETCD_CA_FILE" not in configs(lab)[0]


def test_auth_that_is_turned_on_after_a_hop_still_takes_passwords_on_the_way_back(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    configure(lab)
    lab.offer("3.3")
    lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
    turn_v3_auth_on(lab)
    lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
    assert running(lab) == ["3.2.21"]
    require_access_as_installed(lab)


def test_the_way_back_to_3_2_is_refused_where_it_would_ignore_passwords(make_lab, lift):
    lab = make_lab(members=1, keys=0, etcd_settings={"client-cert-auth": "true"})
    configure(lab)
    lab.offer("3.3")
    lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
    turn_v3_auth_on(lab)
    assert "[passwords]" in lift("rollback", lab.cluster_file, "--keep-writes", "--yes", expect=2).err
    assert running(lab) == ["3.3.15"]


def test_a_hop_that_was_cut_short_does_not_start_3_3_on_the_config_for_3_4(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.3", keys=0)
    lab.offer("3.4")
    with monkeypatch.context() as patch:
        patch.setattr("etcdlift.operations.versions.member_upgrade.UpgradeEtcd.work_while_stopped", die)
        lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", expect=1)
    assert pids(lab) == [None] and "ETCD_CA_FILE" not in configs(lab)[0]
    with monkeypatch.context() as patch:
        patch.setattr("etcdlift.operations.drift.converge.converge_members", die)
        lift("upgrade", lab.cluster_file, "--yes", expect=1)
    assert running(lab) == ["3.3.15"] and not admits_strangers(lab.hosts[0])
    lift("upgrade", lab.cluster_file, "--yes")
    assert running(lab) == ["3.4.16"] and not admits_strangers(lab.hosts[0])


def test_a_converted_file_keeps_the_logins(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    turn_v3_auth_on(lab)
    config = lab.hosts[0].etcd_config
    config.write_text(lift("convert-config", config, "--to", "3.2", "--format", "shell").out)
    restart_members(lab)
    require_access_as_installed(lab)


def test_a_new_member_lets_in_whom_the_others_do(make_lab, lift):
    lab = make_lab(members=1, spare=2, keys=0)
    turn_v3_auth_on(lab)
    lift("scale-up", lab.cluster_file, "--yes")
    for host in lab.spares:
        lab.etcdctl("--user", ROOT, "put", "/by-password", "x", host=host)


def test_a_restart_after_which_our_login_fails_is_undone(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, keys=0)
    turn_v3_auth_on(lab)
    before = configs(lab)
    set_client_cert_auth_in_conversions(monkeypatch)
    said = lift("config", lab.cluster_file, "--apply", "--yes", expect=1).err
    assert "our login worked before the restart" in said and "old files back" in said
    assert configs(lab) == before and takes_passwords(lab)


@pytest.mark.parametrize(
    ("command", "way_out"), [("config", "rollback"), ("upgrade", "upgrade"), ("upgrade", "rollback")]
)
def test_a_cluster_that_a_conversion_has_locked_is_opened_again(
    make_lab, lift, monkeypatch, command, way_out
):
    lab = make_lab(members=1, keys=5)
    configure(lab)
    before = configs(lab)
    with monkeypatch.context() as patch:  # as a release did that converted with auth on, and tried no login
        patch.setattr("etcdlift.run.member_restart.lets_us_in", lambda member: False)
        set_client_cert_auth_in_conversions(patch)
        if command == "config":
            lift("config", lab.cluster_file, "--apply", "--yes")
        else:
            patch.setattr("etcdlift.operations.drift.converge.converge_nodes", die)
            lift("upgrade", lab.cluster_file, "--yes", expect=1)
    turn_v3_auth_on(lab)
    assert not takes_passwords(lab)
    if command == "config":
        assert "`etcdlift rollback`" in lift("upgrade", lab.cluster_file, "--yes", expect=2).err

    lift(way_out, lab.cluster_file, "--yes", *(["--discard-writes"] if way_out == "rollback" else []))
    assert takes_passwords(lab)
    assert (configs(lab) == before) == (way_out == "rollback")


def test_a_change_of_access_that_waits_in_the_files_is_not_brought_in_unasked(make_lab, lift):
    lab = make_lab(members=1, keys=0)
    host, before = lab.hosts[0], pids(lab)
    installed = host.etcd_config.read_text()
    set_setting(host, "ca-file", None)
    assert "[open-port]" in lift("config", lab.cluster_file, "--apply", "--yes", expect=2).err

    host.etcd_config.write_text(installed)
    set_setting(host, "enable-v2", "false")
    set_setting(host, "listen-client-urls", f"https://127.0.0.2:{host.client_port}")
    said = lift("upgrade", lab.cluster_file, "--yes", expect=2).err
    assert "[v2-off]" in said and "[client-url]" in said

    host.etcd_config.write_text(installed)
    turn_v3_auth_on(lab)
    set_setting(host, "client-cert-auth", "true")
    assert "[passwords]" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert pids(lab) == before


def test_a_hop_to_3_2_is_refused_where_certificates_would_take_the_place_of_passwords(make_lab, lift):
    lab = make_lab(members=1, etcd="3.1", keys=0, etcd_settings={"client-cert-auth": "true"})
    lab.offer("3.2")
    turn_v3_auth_on(lab)
    assert "[passwords]" in lift("upgrade", lab.cluster_file, "--to", "3.2", "--yes", expect=2).err

    set_setting(lab.hosts[0], "client-cert-auth", None)  # as it advises
    lift("restart", lab.cluster_file, "--yes")
    lift("upgrade", lab.cluster_file, "--to", "3.2", "--yes")
    require_access_as_installed(lab)
