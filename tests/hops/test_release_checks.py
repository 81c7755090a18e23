"""What would harm the cluster after a hop is refused before it."""

import json
import shutil

import pytest

from etcdlift.base import Release
from etcdlift.etcd import gates
from tests.harness.cluster_file import set_section


def failed_checks(lift, lab, to):
    ran = lift("preflight", lab.cluster_file, "--to", to, "--json", expect=None)
    failed = [finding["check"] for finding in json.loads(ran.out)["findings"] if finding["level"] == "error"]
    assert ran.status == (2 if failed else 0)
    return failed


@pytest.mark.parametrize(
    ("release", "instead"),
    [("3.2.32", "3.3.22"), ("3.3.20", "3.3.22"), ("3.3.22", None), ("3.4.7", "3.4.9"), ("3.5.3", None)],
)
def test_a_release_that_corrupts_data_names_one_that_may_be_installed(release, instead):
    found = gates.first_without_corruption(Release.parse(release))
    assert found == (instead and Release.parse(instead))
    assert not (found and gates.corruption(found))


@pytest.mark.slow
def test_a_release_that_corrupts_data_may_be_passed_but_is_no_target(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    lab.offer("3.3", "3.4")
    assert failed_checks(lift, lab, "3.3") == []
    set_section(lab, waive=[])
    assert failed_checks(lift, lab, "3.3") == ["target-corrupts"]
    assert failed_checks(lift, lab, "3.4") == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="it needs dpkg")
def test_a_packaged_etcd_is_replaced_only_if_the_package_is_held(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0, etcd="3.3")
    lab.offer("3.4")
    host = lab.hosts[0]
    database = host.root / "dpkg"
    (database / "info").mkdir(parents=True)
    (database / "info/etcd-server.list").write_text(f"{host.binary.resolve()}\n")
    query = host.root / "bin/dpkg-query"
    query.write_text(f'#!/bin/sh\nexec {shutil.which("dpkg-query")} --admindir="{database}" "$@"\n')
    query.chmod(0o755)

    for wanted, failed in (("install", ["package"]), ("hold", [])):
        (database / "status").write_text(
            f"Package: etcd-server\nStatus: {wanted} ok installed\nVersion: 1\nArchitecture: all\n"
            "Maintainer: nobody\nDescription: etcd\n"
        )
        assert failed_checks(lift, lab, "3.4") == failed
