"""The releases that a cluster file offers, and their programs as checked files on the control machine."""

import hashlib
import http.client
import mmap
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from etcdlift.base import Refused, Release, Transient
from etcdlift.etcd.build import Build
from etcdlift.spec.binaries import BinarySource

PROGRAMS = ("etcd", "etcdctl", "etcdutl")
MAX_BYTES = 1 << 30  # of a tarball or a program; a real one is under a tenth of this
MAX_DEPTH = 3

_TARBALL = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar")
_NAMED = re.compile(r"(?<![\d.])(\d{1,4}\.\d{1,4}\.\d{1,6})(?!\d|\.\d)", re.ASCII)
_UNUSABLE = re.compile(r"darwin|windows|\d[-.~](alpha|beta|rc)", re.IGNORECASE)
_ARCHITECTURE = re.compile(r"linux-([a-z0-9]+)")
# From Go 1.18 on, a program names its Go after this mark, a header, and one byte of length.
_BUILT_WITH = re.compile(rb"\xff Go buildinf:.{19}(go1\.\d{1,3})", re.DOTALL)
_DEFAULT_GODEBUG = re.compile(rb"\tDefaultGODEBUG=([a-z0-9=,]+)")
_OFFICIAL = "give `binaries` the release's own tarball, such as etcd-v3.5.16-linux-amd64.tar.gz"


def available(source: BinarySource) -> set[Release]:
    """Returns the releases that a folder, a URL or an install command offers."""
    if source.image:
        return set()  # no programs can be had from it on the control machine
    if source.url or source.install:
        return {Release.parse(text) for text in (source.sha256 if source.url else source.releases)}
    return set(_scan(source.folder))


def programs(source: BinarySource, release: Release, scratch: Path) -> dict[str, Path]:
    """Returns the release's programs by name, from a folder or a URL. Tarballs unpack under `scratch`."""
    work = scratch / str(release)
    work.mkdir(parents=True, exist_ok=True)
    if source.url:
        origin = source.url.replace("{version}", str(release))
        found = download(origin, work / "download")
        origin = origin.partition("?")[0]  # a signed URL's query is a secret
    else:
        found = _scan(source.folder)[release]
        origin = str(found)
    if found.is_dir():
        files = {name: found / name for name in PROGRAMS if (found / name).is_file()}
    else:
        expected = source.sha256.get(str(release))
        actual = sha256_of(found)
        if expected and expected != actual:
            raise Refused(
                f"{origin} has SHA-256 {actual}, but the cluster file says {expected}",
                advice="compare both with the release's SHA256SUMS",
            )
        files = unpack(found, origin, work)
    if missing := [name for name in ("etcd", "etcdctl") if name not in files]:
        raise Refused(f"{origin} holds no {' and no '.join(missing)}", advice=_OFFICIAL)
    return files


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", advice="let this user read it") from error


def _version_output(program: Path) -> str:
    """Returns what a local program prints for `--version`, or nothing if it does not run here."""
    try:
        result = subprocess.run([program, "--version"], capture_output=True, timeout=30, env={})
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return result.stdout.decode(errors="replace")


def reported_release(output: str) -> Release | None:
    """Returns the release in the output of `etcd --version`."""
    match = re.search(r"^etcd Version: (\d+\.\d+\.\d+)", output, re.MULTILINE | re.ASCII)
    return Release.parse(match[1]) if match else None


def folder_of(given: str | None) -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(given or f"{data_home}/etcdlift/binaries").expanduser()


def _scan(folder: str | None) -> dict[Release, Path]:
    root = folder_of(folder)
    found: dict[Release, Path] = {}
    if not folder and not root.exists():
        return found
    try:
        for path in _candidates(root, MAX_DEPTH):
            name = str(path.relative_to(root.parent))
            if _UNUSABLE.search(name) or not (release := _release_of(path, root)):
                continue
            other = found.setdefault(release, path)
            if len({m[1] for each in (path, other) if (m := _ARCHITECTURE.search(each.name))}) > 1:
                raise Refused(
                    f"{other} and {path} are {release} for different processors",
                    advice="keep only the one that the etcd hosts run",
                )
            if path.is_file():
                found[release] = path  # a tarball can be checked against `sha256`; its unpacked twin cannot
    except OSError as error:
        raise Refused(
            f"cannot read `binaries.folder` at {error.filename}: {error.strerror}",
            advice="correct `binaries.folder`, or let this user read it",
        ) from error
    return found


def _candidates(folder: Path, depth: int) -> Iterator[Path]:
    """Yields tarballs, and folders that hold an etcd."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    if (folder / "etcd").is_file():
        yield folder
    for entry in entries:
        if entry.is_file() and entry.name.endswith(_TARBALL) and "etcd" in entry.name:
            yield entry
        elif depth and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            yield from _candidates(entry, depth - 1)


def _release_of(path: Path, root: Path) -> Release | None:
    # By name first: the control machine may be unable to run what the hosts run. Staging checks the claim.
    for part in reversed(path.relative_to(root.parent).parts):
        if match := _NAMED.search(part):
            return Release.parse(match[1])
    return None if path.is_file() else reported_release(_version_output(path / "etcd"))


class NotThere(Refused):
    """The server has no such file."""


def download(url: str, path: Path, setting: str = "`binaries.url`") -> Path:
    """`setting` is what gave the URL."""
    shown = url.partition("?")[0]
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            while chunk := response.read(1 << 20):
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    what = f"{shown} is larger than the limit of {MAX_BYTES >> 20} MiB"
                    raise Refused(what, advice=_OFFICIAL)
            if response.length:
                raise Transient(f"the download of {shown} was cut short")
    except (ValueError, http.client.InvalidURL) as error:
        raise Refused(f"{shown} is not a usable URL", advice=f"correct {setting}") from error
    except (OSError, http.client.HTTPException) as error:
        status = getattr(error, "code", 0)
        kind = Refused if 400 <= status < 500 else Transient
        raise (NotThere if status == 404 else kind)(
            f"cannot download {shown}: {error}",
            advice=f"mend {setting}, or fetch the tarball yourself and use `binaries.folder`",
        ) from error
    return path


def unpack(tarball: Path, origin: str, into: Path) -> dict[str, Path]:
    """Unpacks only the programs, and returns them by name. No path in the archive is ever used."""
    files: dict[str, Path] = {}
    try:
        with tarfile.open(tarball) as archive:
            for entry in archive:
                if entry.offset_data + entry.size > MAX_BYTES:
                    what = f"{origin} unpacks to more than the limit of {MAX_BYTES >> 20} MiB"
                    raise Refused(what, advice=_OFFICIAL)
                name = PurePosixPath(entry.name).name
                if entry.isfile() and name in PROGRAMS and (content := archive.extractfile(entry)):
                    if name in files:
                        raise Refused(f"{origin} holds more than one {name}", advice=_OFFICIAL)
                    files[name] = into / name
                    with files[name].open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise Refused(f"cannot unpack {origin}: {cause}", advice=_OFFICIAL) from error
    return files


def offered_build(source: BinarySource, release: Release) -> Build:
    """Returns the build on offer, or upstream's where only the hosts will get it. This may download."""
    if source.install or source.image:
        return Build.upstream(release)
    with tempfile.TemporaryDirectory(prefix="etcdlift-") as scratch:
        program = programs(source, release, Path(scratch))["etcd"]
        if program.is_relative_to(scratch):
            program.chmod(0o700)
        return build_of(program, release)


def build_of(program: Path, release: Release) -> Build:
    """Returns what a local program says of itself. It need not be one that this machine can run."""
    version = godebug = ""
    with (
        suppress(OSError, ValueError),  # ValueError is for an empty file
        program.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        version = f"Go Version: {found[1].decode()}" if (found := _BUILT_WITH.search(content)) else ""
        godebug = found[1].decode() if (found := _DEFAULT_GODEBUG.search(content)) else ""
    return Build.reported(release, version or _version_output(program), godebug)
