"""Finds, for each release that the upgrade would meet, programs that run on the control machine."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import Refused, Release
from etcdlift.etcd import gates
from etcdlift.lab.binaries import etcd_folder, release_in
from etcdlift.operations.versions import sources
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


def obtain(source: BinarySource, release: Release, into: Path) -> Programs:
    """Prefers the cluster file's own build, then that release from the lab's packages, then its minor."""
    if not source.install and release in sources.available(source):
        folder = into / str(release)
        folder.mkdir(parents=True, exist_ok=True)
        for name, path in sources.programs(source, release, into).items():
            if path != folder / name:
                shutil.copyfile(path, folder / name)
            os.chmod(folder / name, 0o700)
        with suppress(Refused):  # it is built for another processor
            release_in(folder)
            return Programs(release, release, "`binaries`", folder)
        shutil.rmtree(folder)
    for version in (str(release), gates.name_of(release.series)):
        with suppress(Refused):
            folder = etcd_folder(version)
            return Programs(release, release_in(folder), "the lab's packages", folder)
    raise NotToBeHad(
        f"neither etcd {release} nor another {gates.name_of(release.series)} is to be had for this machine",
        advice="put a build of it for this machine in `binaries.folder`",
    )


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


def offer(source: BinarySource, start: Release, to: str | None, place: Path) -> list[Programs]:
    """Fills the copy's own folder of binaries. What the cluster file does not offer is not in it either."""
    (place / "binaries").mkdir(exist_ok=True)
    wanted = on_the_way(sources.available(source), start, Target.parse(to)) if to else []
    found = [obtain(source, release, place / "programs") for release in wanted]
    for programs in found:
        link = place / "binaries" / f"etcd-{programs.used}"
        link.unlink(missing_ok=True)
        link.symlink_to(programs.folder)
    return found
