"""Hosts and releases of 3.6 and later that lack etcdutl."""

import shutil

import pytest

from etcdlift.lab.binaries import etcd_folder
from tests.harness.releases import later_releases, release

pytestmark = pytest.mark.slow

LACKS = "the host has no etcdutl"


def words(result):
    return " ".join((result.out + result.err).split())


def test_a_host_of_the_newest_releases_gets_etcdutl_from_a_setting_or_from_the_source(make_lab, lift):
    *_, old, new = later_releases()
    lab = make_lab(members=1, etcd=old, keys=300)
    own = lab.hosts[0].binary.with_name("etcdutl")
    elsewhere = own.rename(lab.folder / "elsewhere")
    shutil.copy(etcd_folder(new) / "etcdutl", own)  # another minor's does not count
    lab.offer(new)
    assert LACKS in words(lift("plan", lab.cluster_file, "--to", "3.7", expect=2))
    assert LACKS in words(lift("backup", lab.cluster_file, expect=2))

    before = lab.cluster_file.read_text()
    lab.cluster_file.write_text(before.replace("\netcd:\n", f"\netcd:\n  etcdutl: {elsewhere}\n"))
    lift("backup", lab.cluster_file)

    lab.cluster_file.write_text(before)
    lab.offer(old)
    lift("plan", lab.cluster_file, "--to", "3.7")
    lift("backup", lab.cluster_file)


def test_the_newest_release_is_not_begun_without_its_etcdutl(make_lab, lift):
    *_, old, new = later_releases()
    lab = make_lab(members=1, etcd=old, keys=0)
    folder = lab.folder / "binaries" / f"etcd-{release(new)}"
    shutil.copytree(etcd_folder(new), folder, ignore=shutil.ignore_patterns("etcdutl"))
    pid = lab.hosts[0].pid()
    assert f"{LACKS} 3.7" in words(lift("upgrade", lab.cluster_file, "--to", "3.7", "--yes", expect=2))
    assert lab.hosts[0].pid() == pid
