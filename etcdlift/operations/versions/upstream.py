"""Fetches a release's tarball from upstream's address, or from a mirror with the same layout."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import Refused, Release, keep_trying
from etcdlift.operations.versions import sources
from etcdlift.operations.versions.planner import Need
from etcdlift.spec.binaries import BinarySource
from etcdlift.spec.formats.text_file import read_text

UPSTREAM = "https://github.com/etcd-io/etcd/releases/download"
SUMS = "SHA256SUMS"
_PATIENCE = 10  # seconds for which a download that has failed is tried again


@dataclass(frozen=True)
class Mirror:
    base: str
    architecture: str  # as Go names it

    def file_of(self, release: Release) -> str:
        return f"etcd-v{release}-linux-{self.architecture}.tar.gz"

    def url_of(self, release: Release, file: str = "") -> str:
        return f"{self.base.rstrip('/')}/v{release}/{file or self.file_of(release)}"

    def fetch(self, need: Need, source: BinarySource) -> tuple[Release, str]:
        """Puts the newest fitting release into the source's folder. Returns it and its checksum."""
        folder = sources.folder_of(source.folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder) as work:
                release, digest = self._fetch_newest(need, source, Path(work))
                os.replace(Path(work, "tarball"), folder / self.file_of(release))
        except OSError as error:
            advice = "make that folder writable and free some space there, or set `binaries.folder`"
            raise Refused(f"cannot write to {folder}: {error.strerror}", advice=advice) from None
        return release, digest

    def _fetch_newest(self, need: Need, source: BinarySource, work: Path) -> tuple[Release, str]:
        pinned = [release for release in need.choices if str(release) in source.sha256]
        for release in pinned or need.choices:
            try:
                digest = source.sha256.get(str(release)) or self._published(release, work)
                tarball = self._download(self.url_of(release), work / "tarball")
            except sources.NotThere:
                continue
            url = self.url_of(release)
            if (actual := sources.sha256_of(tarball)) != digest:
                listing = "the cluster file" if pinned else f"its {SUMS}"
                what = f"{url} has SHA-256 {actual}, but {listing} says {digest}"
                raise Refused(what, state="it was not kept", advice="try again, or use another mirror")
            if not {"etcd", "etcdctl"} <= set(sources.unpack(tarball, url, work)):
                raise Refused(f"{url} lacks etcd or etcdctl", advice="use another mirror")
            return release, digest
        raise Refused(
            f"{self.base} has no etcd {need} for {self.architecture} with a published checksum",
            advice=f"it must have {self.url_of(need.choices[0])} or an earlier patch, with {SUMS} beside it; "
            "or give that tarball's checksum under `binaries.sha256`",
        )

    def _published(self, release: Release, work: Path) -> str:
        listing = read_text(self._download(self.url_of(release, SUMS), work / SUMS))
        name = re.escape(self.file_of(release))
        if found := re.search(rf"\b([0-9a-fA-F]{{64}})[ \t]+[*]?(?:\S*/)?{name}\s*$", listing, re.MULTILINE):
            return found[1].lower()
        raise sources.NotThere(f"{SUMS} does not list {self.file_of(release)}", advice="")

    @staticmethod
    def _download(url: str, path: Path) -> Path:
        return keep_trying(lambda: sources.download(url, path, "--mirror"), _PATIENCE)
