"""Chooses the release for the empty hosts of a restore, and finds its programs."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from etcdlift.base import Refused, Release
from etcdlift.cluster import Cluster, Member
from etcdlift.etcd import gates
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.workspace import workspace
from etcdlift.operations.membership.template import copy_programs
from etcdlift.operations.versions import sources


def choose_release(cluster: Cluster, manifest: Manifest, installed: Sequence[Member]) -> Release:
    """Returns the release of the other hosts. With none, that of the backup, or its closest on offer."""
    if installed:
        return installed[0].launch.installed
    then = Release.parse(manifest.release)
    with suppress(Refused):  # the hosts may have an etcd of their own
        return closest(then, _offered(cluster)) or then
    return then


def closest(wanted: Release, offered: set[Release]) -> Release | None:
    """Returns that release, or else the newest of its minor. Never one that corrupts data."""
    fit = {
        release for release in offered if release.series == wanted.series and not gates.corruption(release)
    }
    return wanted if wanted in fit else max(fit, default=None)


def find_programs(cluster: Cluster, release: Release, installed: Sequence[Member]) -> dict[str, Path]:
    """Returns local copies by name, from another member or from the cluster file's `binaries`."""
    folder = cluster.closing.enter_context(workspace(cluster))
    if installed:
        return copy_programs(installed[0], folder)
    if closest(release, _offered(cluster)) != release:
        series = gates.name_of(release.series)
        raise Refused(
            f"the backup needs etcd {series}, which an empty host lacks and `binaries` does not offer",
            advice=f"offer {series} under `binaries.folder` or `binaries.url`, or install it on each host",
        )
    return sources.programs(cluster.spec.binaries, release, folder)


def _offered(cluster: Cluster) -> set[Release]:
    source = cluster.spec.binaries
    return set() if source.install else sources.available(source)
