"""Programs for the lab, fetched once into ~/.cache/etcdlift."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from etcdlift.base import Refused, Release

_CONDA_RELEASES = {"3.1": "3.1.12", "3.2": "3.2.21", "3.3": "3.3.15", "3.4": "3.4.16"}
_VERSION = re.compile(r"v?\d+\.\d+(\.\d+)?")
_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_FROM_DEBIAN = "etcd 3.5 comes from Debian 13"
_APT_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
_OWN_FOLDER = "name a folder that holds etcd and etcdctl: --etcd DIR"
NEEDS_EXTRA = "install etcdlift with its lab extra: pip install 'etcdlift[lab]'"


class NoDebianMirror(Refused):
    """This machine has no way to fetch etcd 3.5."""


def etcd_folder(version: str) -> Path:
    """Returns the folder with etcd and etcdctl, for a minor, a release, or such a folder itself."""
    if not _VERSION.fullmatch(version):
        folder = Path(version).expanduser().absolute()
        if not all(shutil.which(folder / name) for name in ("etcd", "etcdctl")):
            raise Refused(
                f"{version!r} is neither a version such as 3.2 nor a folder with etcd and etcdctl",
                advice="give --etcd one of the two",
            )
        return folder
    version = version.removeprefix("v")
    series = Release.parse(version).series
    if not (3, 1) <= series <= (3, 5):
        raise Refused(f"the lab can fetch etcd 3.1 to 3.5, not {version}", advice=_OWN_FOLDER)
    if series < (3, 5):
        return conda_prefix(f"etcd=={_CONDA_RELEASES.get(version, version)}") / "bin"
    folder = _cached("debian-13-etcd", _unpack_debian_etcd) / "usr/bin"
    if version not in ("3.5", str(release_in(folder))):
        raise Refused(f"the lab's 3.5 is {release_in(folder)}, not {version}", advice=_OWN_FOLDER)
    return folder


def later_minors(version: str) -> list[str]:
    """Returns the later minors that the lab can fetch: none for a folder, which is used with no network."""
    if not _VERSION.fullmatch(version):
        return []
    return [f"3.{minor}" for minor in range(Release.parse(version).minor + 1, 6)]


def release_in(folder: Path) -> Release:
    """Runs the folder's etcd to ask for its version. Raises Refused if it does not run here."""
    advice = "give --etcd a folder with an etcd that runs on this machine, or a version"
    try:
        printed = subprocess.run([folder / "etcd", "--version"], capture_output=True, env={}, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"{folder / 'etcd'} does not run: {error}", advice=advice) from None
    if not (found := re.search(rb"etcd Version: (\S+)", printed.stdout)):
        raise Refused(f"{folder / 'etcd'} does not print an etcd version", advice=advice)
    return Release.parse(found[1].decode())


def conda_prefix(spec: str, advice: str = _OWN_FOLDER) -> Path:
    """Returns an environment with one conda-forge package, such as `kubernetes-server==1.17.5`."""

    async def fetch(prefix: Path) -> None:
        try:
            from rattler import Gateway, VirtualPackage, install, solve
        except ImportError:
            raise Refused("the lab needs py-rattler", advice=NEEDS_EXTRA) from None
        try:
            gateway = Gateway(cache_dir=_cache() / "repodata")
            system = VirtualPackage.detect()
            records = await solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=system)
            await install(records, prefix, cache_dir=_cache() / "packages", show_progress=False)
        except Exception as error:  # rattler's errors share no base class
            raise Refused(f"could not get {spec} from conda-forge: {error}", advice=advice) from None

    def fill(prefix: Path) -> None:
        with ThreadPoolExecutor(1) as pool:  # the caller's thread may have an event loop already
            pool.submit(asyncio.run, fetch(prefix)).result()

    return _cached(re.sub(r"[^\w.<>-]+", "-", spec), fill)


def openssh_program(name: str) -> Path:
    """Returns the machine's own sshd, ssh or ssh-keygen, or else conda-forge's."""
    if found := shutil.which(name, path=f"/usr/sbin:/usr/local/sbin:{os.environ.get('PATH', '')}"):
        return Path(found).absolute()
    return conda_prefix("openssh", "connect to the network once, or install OpenSSH") / "bin" / name


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "etcdlift"


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Returns a folder of the cache. It is filled once, in place, since conda packages record their path."""
    folder = _cache() / name
    marker = folder / ".complete"
    if not marker.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                marker.touch()
    return folder


def _unpack_debian_etcd(folder: Path) -> None:
    """Gets etcd 3.5, which conda-forge lacks. A private apt state leaves the machine's own untouched."""
    if not (shutil.which("apt-get") and os.path.exists(_DEBIAN_KEYRING)):
        raise NoDebianMirror(f"{_FROM_DEBIAN}, which takes apt and Debian's keys", advice=_OWN_FOLDER)
    sources = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((url for url in sources if url.rstrip("/").endswith("/debian")), None)
    if not mirror:
        raise NoDebianMirror(f"{_FROM_DEBIAN}, and apt has no Debian mirror", advice=_OWN_FOLDER)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(f"deb [signed-by={_DEBIAN_KEYRING}] {mirror} trixie main\n")
        settings = {
            "Dir::Etc::SourceList": f"{scratch}/sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": f"{scratch}/lists",
            "Dir::Cache": scratch,
            "Acquire::Languages": "none",
            "APT::Update::Error-Mode": "any",
        }
        hooks = Path(scratch, "apt.conf")  # the machine's own would refresh or empty its caches
        hooks.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _APT_HOOKS))
        apt = ["apt-get", "-q", f"-c={hooks}", *(f"-o{name}={value}" for name, value in settings.items())]
        _run(*apt, "update")
        _run(*apt, "download", "etcd-server/trixie", "etcd-client/trixie", cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            _run("dpkg", "-x", str(package), str(folder))


def _run(*command: str, cwd: str | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        raise Refused(f"could not get etcd 3.5 from Debian: {done.stderr.strip()}", advice=_OWN_FOLDER)
    return done.stdout
