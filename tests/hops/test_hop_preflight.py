"""Preflight judges each host as the releases on the way will, and refuses before any restart."""

import pytest

from etcdlift.lab.binaries import etcd_folder
from tests.harness.certificates import (
    SERVER,
    install,
    issue,
    lab_ca,
    restart_members,
    set_setting,
    use_cn_only_peer_certificates,
    use_peer_certificates_without_source_address,
)
from tests.harness.cluster_file import configure
from tests.harness.members import configs, member_ids, pids, running
from tests.harness.releases import release

pytestmark = pytest.mark.slow


def findings(lift, cluster, to, check, *, expect):
    found = lift("preflight", cluster, "--to", to, "--json", expect=expect).json["findings"]
    return [finding for finding in found if finding["check"] == check]


def by_command(lab, *releases):
    """Returns a copy of the cluster file that offers releases which nobody can look at."""
    path = configure(lab, lab.folder / "by-command.yaml")
    offer = f"binaries: {{install: 'false {{version}}', stage: 'false', releases: [{', '.join(releases)}]}}"
    path.write_text(path.read_text().replace(f"binaries:\n  folder: {lab.folder / 'binaries'}", offer))
    return path


@pytest.fixture(scope="module")
def cn_only(make_module_lab):
    lab = make_module_lab(etcd="3.4", keys=0)
    use_cn_only_peer_certificates(lab)
    lab.offer("3.5")
    return lab


def test_cn_only_peer_certificates_are_refused_for_3_5_before_any_restart(cn_only, lift):
    before = pids(cn_only), configs(cn_only)
    said = lift("upgrade", cn_only.cluster_file, "--to", "3.5", "--yes", expect=2).err
    assert (pids(cn_only), configs(cn_only)) == before
    assert said.count("has localhost only as its CN") == 3
    assert (
        "subjectAltName=DNS:localhost,IP:127.0.0.1 and" in said and "add peer-certificates to `waive`" in said
    )

    waiving = configure(cn_only, cn_only.folder / "waiving.yaml", waive=["certificates"])
    found = findings(lift, waiving, "3.5", "peer-certificates", expect=0)
    assert [finding["level"] for finding in found] == ["waived"] * 3


def test_a_patch_is_judged_by_the_go_that_built_it(cn_only, lift):
    def levels(cluster, to, expect):
        return {each["level"] for each in findings(lift, cluster, to, "peer-certificates", expect=expect)}

    assert levels(by_command(cn_only, "3.4.18", "3.4.23"), "3.4.23", 2) == {"error"}
    assert levels(by_command(cn_only, "3.4.18", "3.4.23"), "3.4.18", 0) == {"warning"}
    for name, source in (("3.4.17", "3.5"), ("3.4.23", "3.4")):  # real programs, with Go 1.24 and 1.13
        (cn_only.folder / "binaries" / f"etcd-{name}").symlink_to(etcd_folder(source))
    assert levels(cn_only.cluster_file, "3.4.17", 2) == {"error"}
    assert levels(cn_only.cluster_file, "3.4.23", 0) == set()


def test_a_certificate_must_cover_the_address_that_its_host_connects_from_on_3_2(make_lab, lift):
    lab = make_lab(etcd="3.1", keys=0)
    use_peer_certificates_without_source_address(lab)
    lab.offer("3.2")
    before, upgrade = pids(lab), ("upgrade", lab.cluster_file, "--to", "3.2", "--yes")
    said = lift(*upgrade, expect=2).err
    assert said.count("covers IP:127.0.0.2, but not 127.0.0.1") == 3 and pids(lab) == before
    assert "subjectAltName=IP:127.0.0.2,IP:127.0.0.1 and" in said

    for host in lab.hosts:  # a name that resolves to the address does as well
        install(host, "peer", issue(lab_ca(lab), "peer", ["127.0.0.2", "localhost"]))
    restart_members(lab)
    lift(*upgrade)
    assert running(lab) == [release("3.2")] * 3


def test_a_new_host_whose_certificate_the_members_would_reject_is_refused(make_lab, lift):
    lab = make_lab(members=1, spare=2, etcd="3.5", keys=0)
    spare = lab.spares[0]
    spare.etcd_config.parent.mkdir(parents=True, exist_ok=True)
    install(spare, "peer", issue(lab_ca(lab), "localhost"))
    text = lab.cluster_file.read_text()
    lab.cluster_file.write_text(text.replace(spare.peer_url, f"https://localhost:{spare.peer_port}"))
    assert "only as its CN" in lift("scale-up", lab.cluster_file, "--yes", expect=2).err
    assert not spare.binary.exists() and len(member_ids(lab)) == 1


def test_a_member_whose_certificate_the_others_would_reject_is_not_removed(make_lab, lift):
    lab = make_lab(etcd="3.5", keys=0)
    host, before = lab.hosts[2], member_ids(lab)
    host.stop()
    install(host, "peer", issue(lab_ca(lab), "localhost"))
    assert "[peer-certificates]" in lift("replace-member", lab.cluster_file, host.name, "--yes", expect=2).err
    assert member_ids(lab) == before


def test_what_3_4_changes_for_clients_is_named_and_a_lone_member_needs_no_sans(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=0)
    lab.offer("3.4", "3.5")
    host, ca = lab.hosts[0], lab_ca(lab)
    set_setting(host, "ca-file", None)
    set_setting(host, "trusted-ca-file", str(host.etcd_config.parent / "ca.crt"))
    install(host, "peer", issue(ca, "localhost"))
    install(host, "server", issue(ca, "server", ["127.0.0.1"], [SERVER]))
    restart_members(lab)
    (demand,) = (
        f["message"] for f in findings(lift, lab.cluster_file, "3.5", "client-certificates", expect=2)
    )
    configure(lab, waive=["client-certificates"])
    (gateway,) = (f["message"] for f in findings(lift, lab.cluster_file, "3.5", "gateway", expect=2))
    assert "gateway" in gateway and "usage clientAuth" in gateway
    assert "turns away clients that have no certificate" in demand
    configure(lab, waive=["client-certificates", "gateway"])
    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")


def test_directory_modes_and_urls_on_which_a_release_does_not_start_are_refused(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    host, cluster = lab.hosts[0], by_command(lab, "3.4.12", "3.4.13")
    assert findings(lift, cluster, "3.4.12", "directory-modes", expect=0) == []
    for folder, mode in ((host.data_dir, 0o755), (host.data_dir / "member/snap", 0o750)):
        folder.chmod(mode)
    (found,) = findings(lift, cluster, "3.4.12", "directory-modes", expect=2)
    assert f"`chmod 700 {host.data_dir} {host.data_dir}/member/snap`" in found["advice"]
    assert findings(lift, cluster, "3.4.13", "directory-modes", expect=0) == []

    set_setting(host, "initial-advertise-peer-urls", f"http://:{host.peer_port}")
    assert "without a host" in findings(lift, cluster, "3.4.13", "hop-config", expect=2)[0]["message"]


def test_early_3_6_patches_are_refused_where_v2_auth_has_left_its_directories(make_lab, lift):
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False)
    cluster = by_command(lab, "3.5.32", "3.6.2", "3.6.3")
    assert findings(lift, cluster, "3.6.2", "versions", expect=0) == []
    for words in ("role add gone", "role remove gone", "user add gone:secret", "user remove gone"):
        lab.etcdctl(*words.split(), api=2)
    assert "3.6.3" in findings(lift, cluster, "3.6.2", "versions", expect=2)[0]["advice"]
    assert findings(lift, cluster, "3.6.3", "versions", expect=0) == []


def test_a_hop_never_starts_a_member_with_force_new_cluster(make_lab, lift):
    lab = make_lab(members=1, spare=2, etcd="3.3", keys=0, tls=False)
    first, upgrade = lab.hosts[0], ("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    script = first.launcher("etcd").read_text()
    first.launcher("etcd").write_text(f"export ETCD_FORCE_NEW_CLUSTER=true\n{script}")
    restart_members(lab)
    lift("scale-up", lab.cluster_file, "--yes")
    lab.offer("3.4")
    assert "[force-new-cluster] etcd1" in lift(*upgrade, expect=2).err

    first.launcher("etcd").write_text(script)
    set_setting(first, "force-new-cluster", "true")  # in its config, the run takes it out by itself
    lift(*upgrade)
    assert len(member_ids(lab)) == 3 and "FORCE_NEW" not in first.etcd_config.read_text()
