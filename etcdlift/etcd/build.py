"""Which Go an etcd was built with. Go, not etcd, decides most of what a certificate must be."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from etcdlift.base import Release
from etcdlift.spec.formats.spelling import split_pairs

# For each minor, the first upstream patch with each Go 1.N. A later minor began with an older Go than the
# last patch of the minor before it.
_UPSTREAM_GO = {
    (3, 1): {0: 7},
    (3, 2): {0: 8, 30: 12},
    (3, 3): {0: 9, 9: 10, 14: 12},
    (3, 4): {0: 12, 19: 16, 23: 17, 25: 19, 28: 20, 31: 21, 34: 22, 36: 23, 38: 24},
    (3, 5): {0: 16, 7: 17, 8: 19, 10: 20, 13: 21, 16: 22, 19: 23, 23: 24},
    (3, 6): {0: 23, 5: 24},
}
OLDEST_GO = 7
STRICTEST_GO = 24  # no rule that we know is newer than Go 1.24


@dataclass(frozen=True)
class Build:
    """An etcd release, with the Go that compiled it."""

    release: Release
    go: int  # N of Go 1.N
    godebug: Mapping[str, str] = field(default_factory=dict)  # the switches that bring back old behaviour
    assumed: bool = False  # the program was not seen, so `go` is that of upstream's build

    @classmethod
    def upstream(cls, release: Release) -> "Build":
        """Returns the build that the etcd project publishes for this release."""
        go = OLDEST_GO
        for series, patches in _UPSTREAM_GO.items():
            go = max((own for patch, own in patches.items() if release >= (*series, patch)), default=go)
        return cls(release, go, assumed=True)

    @classmethod
    def reported(cls, release: Release, version_output: str, default_godebug: str = "") -> "Build":
        """Returns the build that `etcd --version` describes, or upstream's if it names no Go."""
        found = re.search(r"^Go Version:.*?\bgo1\.(\d{1,3})", version_output, re.MULTILINE | re.ASCII)
        return cls(release, int(found[1])).under(default_godebug) if found else cls.upstream(release)

    def under(self, godebug: str) -> "Build":
        """Returns this build as it behaves with that value of GODEBUG in its environment."""
        switches = split_pairs(pair for pair in godebug.split(",") if "=" in pair)
        return replace(self, godebug={**self.godebug, **switches})

    def __str__(self) -> str:
        return f"etcd {self.release} (Go 1.{self.go}{' in upstream builds' if self.assumed else ''})"
