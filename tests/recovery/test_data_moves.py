"""The scripts that swap a member's folders, run on real folders and cut short at each command in turn."""

import itertools
import shutil
import subprocess

import pytest

from etcdlift.etcd.launch.data_layout import Folder
from etcdlift.run import data_moves

SEGMENT = "{0:016x}-{0:016x}.wal".format
OLD = {"snap/db": "old", "snap/2-9.snap": "old", f"wal/{SEGMENT(0)}": "old", f"wal/{SEGMENT(1)}": "old"}
NEW = {"snap/db": "new", "snap/1-3.snap": "new", f"wal/{SEGMENT(0)}": "new"}
LAYOUTS = {
    "whole": [("member", False)],
    "apart": [("snap", False), ("wal", False)],
    "mount points": [("snap", True), ("wal", True)],
}
CUT = """step() { test $((left -= 1)) -ge 0 || exit 9; command "$@"; }; sync() { :; }
mv() { step mv "$@"; }; mkdir() { step mkdir "$@"; }; rmdir() { step rmdir "$@"; }
"""


def run(script, steps=1000):
    """Returns whether the script came to its end."""
    done = subprocess.run(["sh", "-c", f"left={steps}; {CUT}{script}"], capture_output=True, text=True)
    assert done.returncode in (0, 9), done.stderr
    return done.returncode == 0


def staged_member(member, layout):
    shutil.rmtree(member.parent, ignore_errors=True)
    folders = [Folder(part, str(member if part == "member" else member / part), at) for part, at in layout]
    for name, content in OLD.items():
        write(member / name, content)
    for folder, (name, content) in itertools.product(folders, NEW.items()):
        if folder.part == "member" or name.startswith(folder.part):
            write(member / folder.staged / name.removeprefix(f"{folder.part}/"), content)
    return folders


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def in_place(member):
    files = (path for part in ("snap", "wal") for path in member.glob(f"{part}/*") if path.is_file())
    return {str(path.relative_to(member)): path.read_text() for path in files}


def old_data(folders):
    script = data_moves.find_old_data(folders, "1-2", unswapped='test -d "$new"')
    return set(subprocess.check_output(["sh", "-c", script], text=True).split())


def assert_safe_to_start(member, folders):
    assert not {"old", "new"} <= set(in_place(member).values())
    assert not folders[-1].in_place or list(member.glob("wal/*.wal"))  # or etcd would empty the folder
    assert old_data(folders) == {"db", "wal"}


@pytest.fixture
def member(tmp_path):
    return tmp_path / "it's $a disk" / "member"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("then", "expected"), [(data_moves.swap, NEW), (data_moves.undo_swap, OLD)])
def test_a_swap_that_is_cut_short_can_be_finished_or_undone(member, layout, then, expected):
    for steps in itertools.count():
        folders = staged_member(member, LAYOUTS[layout])
        ended = run(data_moves.swap(folders, "1-2"), steps)
        assert_safe_to_start(member, folders)
        assert run(then(folders, "1-2")) and run(data_moves.discard_staged(folders) + then(folders, "1-2"))
        assert in_place(member) == expected
        assert old_data(folders) == {"db", "wal"}
        if ended:
            break


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_undo_that_is_cut_short_can_be_finished_and_deletes_nothing(member, layout):
    for steps in itertools.count():
        folders = staged_member(member, LAYOUTS[layout])
        run(data_moves.swap(folders, "1-2"))
        ended = run(data_moves.undo_swap(folders, "1-2"), steps)
        assert_safe_to_start(member, folders)
        assert run(data_moves.undo_swap(folders, "1-2")) and in_place(member) == OLD
        contents = [path.read_text() for path in member.parent.rglob("*") if path.is_file()]
        assert sorted(contents) == sorted([*OLD.values(), *NEW.values()])
        if ended:
            break


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_v3_file_that_etcd_made_half_way_replaces_neither_the_old_nor_the_new(member, layout):
    folders = staged_member(member, LAYOUTS[layout])
    run(data_moves.swap(folders, "1-2"), 2 if folders[0].in_place else 1)
    assert not (member / "snap/db").exists()
    write(member / "snap/db", "stray")
    assert run(data_moves.swap(folders, "1-2")) and in_place(member) == NEW
    assert run(data_moves.undo_swap(folders, "1-2"))
    assert OLD.items() <= in_place(member).items()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_old_data_that_was_deleted_is_not_found(member, layout):
    folders = staged_member(member, LAYOUTS[layout])
    run(data_moves.swap(folders, "1-2"))
    shutil.rmtree(folders[-1].spare("1-2"))
    assert "wal" not in old_data(folders)
