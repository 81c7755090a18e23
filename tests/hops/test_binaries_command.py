"""`binaries`, against a local server with upstream's layout. The tarballs hold stand-ins for the programs."""

import shutil
import socket

import pytest

from etcdlift.base import Release
from etcdlift.operations.versions.planner import Situation, Target, needs
from tests.harness.cluster_file import configure
from tests.harness.mirror import publish, serving


@pytest.mark.parametrize(
    ("running", "to", "offered", "auth", "missing"),
    [
        ("3.2.21", "3.5", "", False, "3.3.27 3.4.42 3.5.33"),
        ("3.2.21", "3.5.16", "3.4.16", False, "3.3.27 3.5.16"),
        ("3.2.21", "3.3", "", True, "3.2.32 3.3.27"),
        ("3.4.16", "3.6", "3.5.16", False, "3.5.33 3.6.14"),
        ("3.3.15", "3.4", "3.4.16", False, ""),
    ],
)
def test_all_that_is_missing_is_named_with_patches_that_pass_the_gates(running, to, offered, auth, missing):
    situation = Situation({"etcd1": Release.parse(running)}, auth)
    found = needs(situation, Target.parse(to), set(map(Release.parse, offered.split())))
    assert [str(need.choices[0]) for need in found] == missing.split()
    assert not {(3, 3, 21), (3, 4, 8), (3, 5, 2)} & {one for need in found for one in need.choices}


@pytest.fixture(scope="module")
def shared_lab(make_module_lab):
    return make_module_lab(members=1, tls=False, keys=0)


@pytest.fixture
def lab(shared_lab):
    shutil.rmtree(shared_lab.folder / "binaries", ignore_errors=True)
    return shared_lab


@pytest.fixture
def mirror(tmp_path):
    (programs := tmp_path / "programs").mkdir()
    for name in ("etcd", "etcdctl"):
        (programs / name).write_text("#!/bin/sh\n")
    for release in ("3.2.30", "3.3.20", "3.3.21", "3.4.40", "3.5.33"):
        publish(tmp_path / "mirror", release, programs)
    with serving(tmp_path / "mirror") as url:
        yield url


def kept(lab):
    return sorted(path.name.split("-")[1] for path in lab.folder.glob("binaries/*"))


@pytest.mark.live
def test_the_newest_fitting_patches_are_fetched_checked_and_kept(lab, lift, mirror):
    def run(*words, **options):
        found = lift("binaries", lab.cluster_file, "--mirror", mirror, *words, "--json", **options).json
        return [(one["release"], one["state"]) for one in found["releases"]]

    assert run("--to", "3.4", "--list", expect=3) == [("3.3.27", "missing"), ("3.4.42", "missing")]
    assert kept(lab) == []
    assert run("--to", "3.4") == [("3.3.20", "fetched"), ("3.4.40", "fetched")]
    assert run("--to", "3.5") == [("3.3.20", "on offer"), ("3.4.40", "on offer"), ("3.5.33", "fetched")]
    assert run("--to", "3.2") == [("3.2.30", "fetched")]
    assert kept(lab) == ["v3.2.30", "v3.3.20", "v3.4.40", "v3.5.33"]


@pytest.mark.live
def test_what_cannot_be_checked_is_not_kept(lab, lift, mirror, tmp_path):
    def refusal(file=lab.cluster_file, url=mirror):
        return lift("binaries", file, "--to", "3.3", "--mirror", url, expect=2).err

    pinned = configure(lab, lab.folder / "pinned.yaml", binaries={"sha256": {"3.3.20": "a" * 64}})
    assert "but the cluster file says aaaa" in refusal(pinned)
    for tarball in (tmp_path / "mirror/v3.3.20").glob("*amd64.tar.gz"):
        tarball.write_bytes(tarball.read_bytes()[:-1])
    assert "but its SHA256SUMS says" in refusal()
    (tmp_path / "mirror/v3.3.20/SHA256SUMS").unlink()
    assert "with a published checksum" in refusal()
    assert "hunter2" not in refusal(url="https://me:hunter2@127.0.0.1")
    assert kept(lab) == []


@pytest.mark.live
def test_each_refusal_lists_all_that_is_missing(lab, lift, monkeypatch):
    (lab.folder / "binaries").mkdir()
    said = lift("plan", lab.cluster_file, "--to", "3.5", expect=2).out
    assert "after that it needs 3.4, and 3.5" in said
    assert "`etcdlift binaries CLUSTER --to 3.5`" in said

    monkeypatch.setattr("etcdlift.operations.versions.upstream._PATIENCE", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        said = lift("binaries", lab.cluster_file, "--to", "3.4", "--mirror", url, expect=2).err
    assert f"bring {url}/v3.3.27/etcd-v3.3.27-linux-" in said
    assert f"and {url}/v3.4.42/etcd-v3.4.42-linux-" in said
