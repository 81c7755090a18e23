"""Whether a file is missing, or only out of reach. The script runs here, under a `stat` with other words."""

import subprocess

import pytest

from etcdlift.hosts.files import _MISSING, _unless_missing


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("file", 0),
        ("gone", _MISSING),
        ("gone/deeper/-n", _MISSING),
        ("file/x", _MISSING),
        ("dangling", _MISSING),
        ("loop", 1),
    ],
)
def test_no_message_decides(tmp_path, name, status):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("gone")
    (tmp_path / "loop").symlink_to("loop")
    other_words = "stat() { echo 'No such file or directory (os error 2)' >&2; return 1; }"
    script = f"{other_words}; {_unless_missing(str(tmp_path / name))}"
    assert subprocess.run(["sh", "-c", script], capture_output=True).returncode == status
