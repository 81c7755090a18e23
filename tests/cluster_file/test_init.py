"""`init`, through the real ansible-inventory."""

import json
from pathlib import Path

import pytest

from etcdlift.cli.main import main
from etcdlift.spec.load import load_cluster

pytestmark = pytest.mark.live

SAMPLES = Path(__file__).parents[1] / "samples"
YAML = """\
all:
  vars:
    ansible_user: admin
    ansible_become_password: !vault |
      $ANSIBLE_VAULT;1.1;AES256
      3030
  children:
    masters:
    etcd:
      children:
        east:
          hosts:
            e[a:b]:
              ansible_ssh_pass: top-secret
        west:
          hosts:
            ec: {ansible_ssh_host: 192.0.2.3, ansible_ssh_user: old, ansible_sudo: no}
    new_etcd:
      hosts:
        ed:2200:
"""


@pytest.fixture
def init(tmp_path, capsys):
    def run(text):
        (tmp_path / "hosts").write_text(text)
        status = main(
            ["init", "--inventory", str(tmp_path / "hosts"), "-o", str(tmp_path / "c.yaml"), "--json"]
        )
        out, err = capsys.readouterr()
        assert "top-secret" not in out + err
        return status, json.loads(out), tmp_path / "c.yaml"

    return run


def test_three_etcd_hosts_with_ranges_and_a_child_group_that_is_never_defined(init):
    status, _, path = init((SAMPLES / "hosts-three-etcd.ini").read_text())
    spec = load_cluster(path)
    assert (status, spec.profile, spec.ssh.user, spec.ssh.sudo) == (0, "openshift", "deploy", True)
    assert [host.name for host in spec.etcd_hosts] == [f"etcd{n}.example.com" for n in (1, 2, 3)]
    assert len(spec.masters.hosts) == 3
    assert [node.containerized for node in spec.node_hosts] == [None] * 3 + [True] * 2


def test_two_etcd_hosts_give_the_count_and_still_a_file(init):
    status, report, path = init((SAMPLES / "hosts-two-etcd.ini").read_text())
    assert status == 2 and "2 etcd hosts" in report["error"] and "embedded" not in report["error"]
    assert len(load_cluster(path).etcd_hosts) == 2


def test_no_etcd_group_points_to_externalize_and_an_existing_file_is_kept(init):
    status, report, path = init("[masters]\nm\n[etdc]\ne\n")
    assert status == 2 and "externalize" in report["error"] and "did you mean etcd?" in report["error"]
    written = path.read_text()
    assert "exists" in init("[etcd]\ne\n")[1]["error"] and path.read_text() == written


def test_a_host_twice_writes_nothing(init):
    status, report, path = init("[etcd]\na\nb\nc ansible_host=a\n")
    assert status == 2 and "twice" in report["error"] and not path.exists()


def test_yaml_with_group_vars_both_spellings_and_no_password_written(init, tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/east.yml").write_text("ansible_port: 2222\n")
    status, report, path = init(YAML)
    spec = load_cluster(path)
    assert (status, spec.profile) == (0, "generic")
    assert [(h.name, h.address, h.ssh.user, h.ssh.port, h.ssh.sudo) for h in spec.etcd_hosts] == [
        ("ea", None, "admin", 2222, None),
        ("eb", None, "admin", 2222, None),
        ("ec", "192.0.2.3", "old", None, False),
    ]
    assert [(host.name, host.ssh.port) for host in spec.new_etcd_hosts] == [("ed", 2200)]
    assert "secret" not in path.read_text() and "VAULT" not in path.read_text()
    assert "ETCDLIFT_SUDO_PASSWORD" in str(report["notes"])


def test_what_ansible_rejects_is_reported_without_its_quotation(init, tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/all.yml").write_text("ansible_password: 'top-secret\n")
    status, report, _ = init("[etcd]\na\n")
    assert status == 2 and "group_vars" in report["error"]


KUBESPRAY = """\
all:
  children:
    kube-master:
      hosts:
        cp[1:3].example.com:
    etcd:
      children:
        kube-master:
"""


@pytest.mark.parametrize(
    ("text", "profile", "stem"),
    [
        ((SAMPLES / "hosts-patroni.ini").read_text(), "patroni", "db"),
        ((SAMPLES / "hosts-kubernetes.ini").read_text(), "kubernetes", "cp"),
        (KUBESPRAY, "kubernetes", "cp"),
    ],
    ids=["autobase", "kubespray", "kubespray's old names in YAML"],
)
@pytest.mark.slow
def test_the_profile_and_its_clients_come_from_the_groups(init, text, profile, stem):
    status, _, path = init(text)
    spec, names = load_cluster(path), [f"{stem}{n}.example.com" for n in (1, 2, 3)]
    assert (status, spec.profile, [host.name for host in spec.etcd_hosts]) == (0, profile, names)
    assert [host.name for host in (*spec.masters.hosts, *spec.clients.hosts)] == names


def test_what_ansible_warns_of_is_shown(init):
    status, report, _ = init("[etcd]\netcd\n")
    assert status == 0
    assert [note for note in report["notes"] if "both group and host with same name" in note]
