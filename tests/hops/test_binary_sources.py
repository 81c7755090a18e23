import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest
from pydantic import ValidationError

from etcdlift.base import Refused, Release
from etcdlift.operations.versions import sources
from etcdlift.spec.binaries import BinarySource

RELEASE = Release(3, 4, 16)
NAME = "etcd-v3.4.16-linux-amd64.tar.gz"
CONTENT = {"top/etcd": b"server", "top/etcdctl": b"client", "top/README.md": b"words"}
DIGEST = "ab" * 32


def tarball(path, content=CONTENT):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in content.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def unpacked(folder, text="#!/bin/sh\n"):
    folder.mkdir(parents=True)
    for name in ("etcd", "etcdctl"):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def fetch(tmp_path, **source):
    found = sources.programs(BinarySource(**source), RELEASE, tmp_path / ".scratch")
    return {name: path.read_bytes() for name, path in found.items()}


@pytest.fixture
def url(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/etcd-v{{version}}-linux-amd64.tar.gz?token=hunter2"
        server.shutdown()


def test_a_folder_offers_tarballs_and_unpacked_releases(tmp_path):
    tarball(tmp_path / NAME)
    tarball(tmp_path / "etcd-v3.5.9-darwin-amd64.tar.gz")
    tarball(tmp_path / "etcd-v3.6.0-rc.1-linux-amd64.tar.gz")
    unpacked(tmp_path / "3.2.21" / "bin")
    unpacked(tmp_path / "etcd-v3.3.15-linux-amd64")
    unpacked(tmp_path / "unnamed", "#!/bin/sh\necho 'etcd Version: 3.5.16'\n")
    unpacked(tmp_path / "silent")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = sources.available(BinarySource(folder=str(tmp_path)))
    assert sorted(map(str, found)) == ["3.2.21", "3.3.15", "3.4.16", "3.5.16"]


def test_only_the_programs_leave_a_tarball_whatever_their_paths(tmp_path):
    tarball(tmp_path / NAME, {"../../etcd": b"server", "/bin/etcdctl": b"client", "../other": b"x"})
    assert fetch(tmp_path, folder=str(tmp_path)) == {"etcd": b"server", "etcdctl": b"client"}
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["etcd", NAME, "etcdctl"]


def test_a_bad_folder_or_tarball_is_named(tmp_path, monkeypatch):
    def refusal(folder=tmp_path, **more):
        with pytest.raises(Refused) as caught:
            fetch(tmp_path, folder=str(folder), **more)
        return str(caught.value)

    assert "No such file" in refusal(tmp_path / "absent")
    tarball(tmp_path / NAME, {"etcd": b"server"})
    assert "holds no etcdctl" in refusal()
    (tmp_path / NAME).write_bytes((tmp_path / NAME).read_bytes()[:40])
    assert "cannot unpack" in refusal()
    tarball(tmp_path / NAME)
    unpacked(tmp_path / NAME.removesuffix(".tar.gz"))
    assert f"the cluster file says {DIGEST}" in refusal(sha256={"3.4.16": DIGEST})
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    assert "more than the limit" in refusal()
    tarball(tmp_path / NAME.replace("amd64", "arm64"))
    assert "different processors" in refusal()


def test_a_download_is_used_only_if_its_checksum_matches(tmp_path, url):
    with pytest.raises(Refused, match="404") as absent:
        fetch(tmp_path, url=url, sha256={"3.4.16": DIGEST})
    digest = tarball(tmp_path / NAME)
    with pytest.raises(Refused, match=f"has SHA-256 {digest}") as wrong:
        fetch(tmp_path, url=url, sha256={"3.4.16": DIGEST})
    assert "hunter2" not in f"{absent.value}{wrong.value}"
    assert not list(tmp_path.rglob("etcd"))
    assert fetch(tmp_path, url=url, sha256={"v3.4.16": digest.upper()})["etcd"] == b"server"


def test_a_url_and_a_command_offer_the_releases_that_they_list():
    by_url = BinarySource(url="https://example.com/{version}", sha256={"3.4.16": DIGEST})
    by_command = BinarySource(install="get {version}", stage="true", releases=["v3.4.16"])
    assert sources.available(by_url) == sources.available(by_command) == {RELEASE}


def test_with_no_source_the_default_folder_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert sources.available(BinarySource()) == set()
    unpacked(tmp_path / "etcdlift" / "binaries" / "3.4.16")
    assert sources.available(BinarySource()) == {RELEASE}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"folder": "a", "install": "b"}, "one source"),
        ({"url": "https://example.com/{version}"}, "needs `sha256`"),
        ({"url": "https://example.com/etcd.tgz", "sha256": {"3.4.16": DIGEST}}, "contain {version}"),
        ({"url": "ftp://example.com/{version}", "sha256": {"3.4.16": DIGEST}}, "must begin with"),
        ({"url": "https://a:b@example.com/{version}", "sha256": {"3.4.16": DIGEST}}, "no password"),
        ({"folder": "a", "sha256": {"3.4.16": "abc"}}, "64 hexadecimal"),
        ({"folder": "a", "sha256": {3.4: DIGEST}}, "not an exact release"),
        ({"sha256": {"3.4.16": DIGEST}}, "goes with"),
        ({"install": "get {version}", "releases": ["3.4.16"]}, "a `stage` command"),
        ({"folder": "a", "releases": ["3.4.16"]}, "go with `install`"),
    ],
)
def test_an_incomplete_source_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        BinarySource(**fields)
