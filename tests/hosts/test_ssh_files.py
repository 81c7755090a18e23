"""Reading, writing and copying a host's files."""

import stat

import pytest

from etcdlift.base import BadFile, LiftError, Refused
from etcdlift.hosts import files

pytestmark = pytest.mark.live


def test_a_write_replaces_by_rename_and_takes_an_odd_name_as_text(log_in, tmp_path):
    host, file, twin = log_in(), tmp_path / "-it's $(touch x) *.conf", tmp_path / "twin"
    file.write_text("old")
    file.chmod(0o640)
    twin.hardlink_to(file)
    files.write(host, str(file), b"\xff\r\n\0")
    assert (files.read(host, str(file)), twin.read_text()) == (b"\xff\r\n\0", "old")
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [file, twin]


def test_a_write_that_is_cut_short_leaves_the_old_file(log_in, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("old")
    versions = iter([[b"the whole text"], [b"the wh"]])  # hashed, then sent
    monkeypatch.setattr(files, "pieces", lambda content: iter(next(versions)))
    with pytest.raises(LiftError, match="arrived incomplete"):
        files.write(log_in(), f"{tmp_path}/file", b"")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_files_that_cannot_be_read_as_text_are_named(log_in, tmp_path):
    host = log_in()
    (tmp_path / "latin").write_bytes(b"a\nb\xe9\n")
    (tmp_path / "large").write_bytes(bytes(files.MAX_BYTES + 1))
    assert files.read_if_present(host, f"{tmp_path}/absent/file") is None
    assert (files.exists(host, f"{tmp_path}/latin"), files.exists(host, f"{tmp_path}/latin/x")) == (
        True,
        False,
    )
    with pytest.raises(BadFile, match="latin, line 2: this is not UTF-8"):
        files.read_text(host, f"{tmp_path}/latin")
    with pytest.raises(Refused, match="larger than the limit"):
        files.read(host, f"{tmp_path}/large")
    with pytest.raises(Refused, match="Is a directory"):
        files.read(host, str(tmp_path))


@pytest.mark.parametrize("on_host", [b"wanted", b"other!", None])
def test_a_twin_on_the_host_is_used_only_if_it_is_the_same(log_in, tmp_path, on_host):
    twin, path = tmp_path / "twin", tmp_path / "file"
    if on_host:
        twin.write_bytes(on_host)
    host, scripts = log_in(), []
    host.guard = lambda host, script: scripts.append(script) or script
    files.write(host, str(path), b"wanted", twin=str(twin))
    assert path.read_bytes() == b"wanted" and len(scripts) == (1 if on_host == b"wanted" else 2)


@pytest.mark.parametrize("without_cmp", ["", "cmp() { return 127; };"])
def test_a_copy_is_compared_with_its_source(log_in, save, without_cmp):
    host = log_in()
    source = save("source", "the whole text")
    target = save("target", "old")
    host.guard = lambda host, script: f"{without_cmp} cat() {{ head -c 6; }}; {script}"
    with pytest.raises(LiftError, match="arrived incomplete"):
        files.copy(host, source, target)
    assert files.read(host, target) == b"old"
    host.guard = lambda host, script: f"{without_cmp} {script}"
    files.copy(host, source, target)
    assert files.read(host, target) == b"the whole text"
