"""Restores and rebuilds where the data lies behind links and on mount points. Mounting needs root."""

import os
import shutil
from pathlib import Path
from shlex import quote

import pytest

from etcdlift.run import swap_data
from etcdlift.run.swap_data import SwapData
from tests.harness.cluster_file import configure
from tests.harness.disks import laid_out, open_files
from tests.harness.stores import V2, assert_migrated

pytestmark = pytest.mark.slow

LAYOUTS = {
    "wal-dir is spelled otherwise": lambda d: d.set_wal_dir(f"/{d.alias(d.member)}//wal/"),
    "wal-dir is a link to its default": lambda d: d.set_wal_dir(d.alias(d.member / "wal")),
    "wal-dir is a mount point": lambda d: d.set_wal_dir(d.mount(d.move(d.member / "wal"))),
    "wal is a link and snap a mount point": lambda d: (d.link(d.member / "wal"), d.mount(d.member / "snap")),
    "member is a mount point": lambda d: d.mount(d.member),
}


@pytest.fixture(scope="module")
def shared(make_module_lab):
    lab = make_module_lab(members=1, tls=False, keys=0)
    return lab, configure(lab, health={"nodeStartupTimeout": "20s"}).read_text()


@pytest.fixture
def lab(shared):
    """A new cluster with no journal, on the same host."""
    lab, cluster_file = shared
    host = lab.hosts[0]
    lab.cluster_file.write_text(cluster_file)
    for folder in (host.state_dir, lab.folder / "state"):
        shutil.rmtree(folder, ignore_errors=True)
    if not host.pid():
        host.start()
    lab.wait_healthy()
    V2(lab).put("/key", "backed up")
    return lab


def value(lab):
    return V2(lab).store()["/key"][0]


def back_up_and_write(lab, lift):
    lift("backup", lab.cluster_file)
    V2(lab).put("/key", "later")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_restore_and_its_rollback_leave_the_data_where_it_lay(lab, lift, layout):
    with laid_out(lab, LAYOUTS[layout]):
        folders = open_files(lab.hosts[0])
        back_up_and_write(lab, lift)
        lift("restore", lab.cluster_file, "latest", "--yes")
        assert (value(lab), open_files(lab.hosts[0])) == ("backed up", folders)
        lift("rollback", lab.cluster_file, "--yes")
        assert (value(lab), open_files(lab.hosts[0])) == ("later", folders)


def test_a_rebuild_keeps_the_wal_on_its_mount_point(lab, lift):
    with laid_out(lab, LAYOUTS["wal-dir is a mount point"]):
        folders, v2 = open_files(lab.hosts[0]), V2(lab).store()
        lift("upgrade", lab.cluster_file, "--yes", "--strategy", "rebuild")
        assert_migrated(lab, v2)
        assert open_files(lab.hosts[0]) == folders


def test_a_wal_disk_without_room_is_refused_before_etcd_stops(lab, lift):
    with laid_out(lab, lambda d: d.set_wal_dir(d.mount(d.move(d.member / "wal"), "200m"))) as disks:
        pid = lab.hosts[0].pid()
        err = lift("upgrade", lab.cluster_file, "--yes", "--strategy", "rebuild", expect=2).err
        assert f"{disks.other}/wal" in err and "a new WAL" in err and lab.hosts[0].pid() == pid


def test_a_swap_is_not_undone_once_the_old_wal_is_gone(lab, lift):
    with laid_out(lab, lambda d: d.set_wal_dir(d.move(d.member / "wal"))) as disks:
        back_up_and_write(lab, lift)
        lift("restore", lab.cluster_file, "latest", "--yes")
        (old,) = disks.other.glob("wal.etcdlift-*")
        shutil.rmtree(old)
        pid = lab.hosts[0].pid()
        assert "earlier data" in lift("rollback", lab.cluster_file, "--yes", expect=2).err
        assert (value(lab), lab.hosts[0].pid()) == ("backed up", pid)


def test_a_data_dir_in_the_cluster_file_that_etcd_does_not_use_is_refused(lab, lift):
    host = lab.hosts[0]
    with laid_out(lab, lambda d: shutil.copytree(host.data_dir, d.other / "stale")) as disks:
        configure(lab, etcd={"data_dir": str(disks.alias(host.data_dir))})
        lift("backup", lab.cluster_file)
        configure(lab, etcd={"data_dir": str(disks.other / "stale")})
        assert str(host.data_dir) in lift("backup", lab.cluster_file, expect=2).err
        host.stop()
        assert str(host.data_dir) in lift("restore", lab.cluster_file, "latest", "--yes", expect=2).err


def swap_of_the_earlier_release(run, key, migration):
    """Its journal entry and its script, on data that is staged where it staged it."""
    (member,) = run.members
    staged = Path(member.launch.data_dir, "etcdlift-new")
    new = staged / "data/member"
    new.parent.mkdir(parents=True)
    for folder in member.layout.folders:
        shutil.move(folder.staged, new if folder.part == "member" else new / folder.part)
    before, wal = run.journal.migration, member.launch.wal_dir
    with run.change(SwapData(key=key, migration=before and before.model_copy(), had_data=1)) as change:
        member.service.stop()
        script = f"""set -e; new={quote(str(new))}; wal={quote(wal)}
exchange() {{ if test -d "$2"; then
  test ! -e "$1" || mv -T "$1" "$1.etcdlift-{int(change.started)}-{change.number}"; mv -T "$2" "$1"; fi; }}
cp -a "$new/wal" "$wal.etcdlift-new"; rm -r "$new/wal"
exchange {quote(member.launch.data_dir)}/member "$new"; exchange "$wal" "$wal.etcdlift-new"
rm -rf {quote(str(staged))}"""
        member.host.change(script, "swap the data directory")
        run.journal.migration = migration


@pytest.mark.parametrize(
    ("layout", "fault", "then"),
    [
        ("wal-dir is a mount point", None, "restore"),
        ("wal-dir is a link to its default", None, "rollback"),
        ("wal-dir is spelled otherwise", None, "restore"),
        ("wal-dir is spelled otherwise", "etcd is stopped", "rollback"),
        ("wal-dir is spelled otherwise", "etcd does not start", "rollback"),
    ],
)
def test_a_swap_that_failed_in_the_earlier_release_is_finished_or_undone(
    lab, lift, monkeypatch, layout, fault, then
):
    host = lab.hosts[0]
    with laid_out(lab, LAYOUTS[layout]):
        folders = open_files(host)
        if fault == "etcd does not start":
            host.etcd_config.write_text(host.etcd_config.read_text().replace("STATE=new", "STATE=existing"))
        back_up_and_write(lab, lift)
        with monkeypatch.context() as patch:
            patch.setattr(swap_data, "replace_data", swap_of_the_earlier_release)
            lift("restore", lab.cluster_file, "latest", "--yes", expect=1)
        if fault == "etcd is stopped":
            host.stop()
        if then == "restore":
            lift("restore", lab.cluster_file, "latest", "--yes")
            assert (value(lab), open_files(host)) == ("backed up", folders)
        lift("rollback", lab.cluster_file, "--yes")
        assert (value(lab), open_files(host)) == ("later", folders)


def test_a_replaced_member_begins_its_wal_on_the_same_disk(make_lab, lift):
    lab = make_lab(tls=False, keys=5)
    host = lab.hosts[2]
    with laid_out(lab, lambda d: (d.mount(d.member / "wal"), d.link(d.member / "snap")), host) as disks:
        lift("replace-member", lab.cluster_file, host.name, "--yes")
        assert open_files(host) == {disks.other / "snap", disks.member / "wal/wal"}
        assert list(disks.member.glob("wal/wal.etcdlift-*/*.wal"))
        assert list(disks.other.glob("snap.etcdlift-*/db"))


def test_an_embedded_etcd_moves_out_with_a_wal_that_lies_behind_a_link(make_lab, lift):
    lab = make_lab(embedded=True, profile="openshift", tls=False, keys=5, writer_rate=0)
    master = lab.hosts[0]
    master.stop()
    wal = master.data_dir / "member/wal"
    wal.symlink_to(os.path.relpath(wal.rename(master.root / "log"), wal.parent))
    master.start()
    lab.wait_healthy()
    V2(lab).put("/key", "moved")
    lift("externalize", lab.cluster_file, "--yes")
    assert V2(lab, lab.spares[0]).store()["/key"][0] == "moved"
