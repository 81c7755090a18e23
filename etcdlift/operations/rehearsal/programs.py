"""Finds, for each release that the upgrade would meet, programs that run on the control machine."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import Refused, Release
from etcdlift.cluster import Cluster
from etcdlift.etcd import gates
from etcdlift.lab.binaries import etcd_folder, release_in
from etcdlift.operations.rehearsal.from_images import FromImages
from etcdlift.operations.versions import sources
from etcdlift.operations.versions.images import on_offer
from etcdlift.operations.versions.planner import Target
from etcdlift.spec.binaries import BinarySource


class NotToBeHad(Refused):
    """No release of a minor runs on this machine. That says nothing against the upgrade."""


@dataclass(frozen=True)
class Programs:
    wanted: Release
    used: Release
    origin: str
    folder: Path


def obtain(source: BinarySource, release: Release, into: Path, images: FromImages | None = None) -> Programs:
    """Prefers the cluster file's own build, then that release from the lab's packages, then its minor."""
    folder = into / str(release)
    folder.mkdir(parents=True, exist_ok=True)
    if images and _runs_here(images.fetch(release, folder), folder):
        return Programs(release, release, "its image", folder)
    # An image or an install command cannot be combined with a folder, so the default one stands in.
    local = BinarySource() if source.image or source.install else source
    if release in sources.available(local) and _runs_here(sources.programs(local, release, into), folder):
        return Programs(release, release, "`binaries`", folder)
    shutil.rmtree(folder)
    for version in (str(release), gates.name_of(release.series)):
        with suppress(Refused):
            folder = etcd_folder(version)
            return Programs(release, release_in(folder), "the lab's packages", folder)
    where = "`binaries.folder`" if local.folder or local.url else sources.folder_of(None)
    raise NotToBeHad(
        f"neither etcd {release} nor another {gates.name_of(release.series)} is to be had for this machine",
        advice=f"put a build of it for this machine in {where}",
    )


def _runs_here(programs: Mapping[str, Path], folder: Path) -> bool:
    """Puts the programs into `folder`. They may be built for another processor."""
    for name, path in programs.items():
        if path != folder / name:
            shutil.copyfile(path, folder / name)
        os.chmod(folder / name, 0o700)
    with suppress(Refused):
        return "etcdctl" in programs and bool(release_in(folder))
    return False


def on_the_way(offered: set[Release], start: Release, target: Target) -> list[Release]:
    """Returns the releases from which the upgrade would choose: the best one on offer of each minor."""
    best = {
        release.series: release
        for release in sorted(offered)
        if start < release and release.series <= target.series and not gates.corruption(release)
    }
    if target.exact:
        best.pop(target.series, None)
        if target.exact in offered:
            best[target.series] = target.exact
    return sorted(best.values())


def offer(
    cluster: Cluster, start: Release, to: str | None, place: Path, images: FromImages | None
) -> list[Programs]:
    """Fills the copy's own folder of binaries. What the cluster file does not offer is not in it either."""
    (place / "binaries").mkdir(exist_ok=True)
    if not to:
        return []
    target = Target.parse(to)
    wanted = on_the_way(on_offer(cluster, target, None if images else []), start, target)
    found = [obtain(cluster.spec.binaries, release, place / "programs", images) for release in wanted]
    for programs in found:
        link = place / "binaries" / f"etcd-{programs.used}"
        link.unlink(missing_ok=True)
        link.symlink_to(programs.folder)
    return found
