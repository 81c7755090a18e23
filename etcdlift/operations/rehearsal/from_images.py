"""Brings etcd's programs out of their images to the control machine, by way of one member's host."""

import copy
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from etcdlift.base import LiftError, Release, Stopped
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.hosts import files
from etcdlift.operations.versions import images
from etcdlift.run.etcdutl import NEEDED_SINCE, find_etcdutl
from etcdlift.spec.binaries import BinarySource


@dataclass(frozen=True)
class FromImages:
    source: BinarySource
    member: Member

    @classmethod
    def of(cls, cluster: Cluster) -> Self | None:
        """Returns None unless the source is an image, and a member answers."""
        if not cluster.spec.binaries.image:
            return None
        try:
            return cls(cluster.spec.binaries, pick(cluster.members, leader=False))
        except Stopped:
            raise
        except LiftError:
            return None

    def fetch(self, release: Release, into: Path) -> dict[str, Path]:
        """Returns the release's programs by name. Raises Refused if the host cannot get its image."""
        member = self.member
        etcd = member.launch.binary if release == member.launch.installed else self._unpack(release)
        paths = {"etcd": etcd, "etcdctl": posixpath.join(posixpath.dirname(etcd), "etcdctl")}
        if release >= NEEDED_SINCE and (etcdutl := find_etcdutl(member, release.series)):
            paths["etcdutl"] = etcdutl
        return files.download(member.host, paths, into)

    def _unpack(self, release: Release) -> str:
        """Needs no lock: an image is only added, and its folder appears whole or not at all."""
        engine = copy.copy(images.engine_of(self.member))
        engine.host = engine.host.unguarded()
        image = images.image_for(self.source, release)
        assert image
        return f"{images.unpack(self.member, engine, image, release, images.LIST_PATCHES)}/etcd"
