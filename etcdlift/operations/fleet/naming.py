"""Finds the clusters that files, folders and blocks name, and chooses among them by label."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from etcdlift.base import LiftError, Refused
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials
from etcdlift.spec.extends import Layer
from etcdlift.spec.load import is_block_name

Resolve = Callable[[str], tuple[ClusterSpec, Credentials]]
MOST_CLUSTERS = 2000


@dataclass(frozen=True)
class Named:
    """A cluster whose settings have been read."""

    source: str  # a file's whole path, or a block's name
    spec: ClusterSpec
    credentials: Credentials
    has_namesake: bool = False

    @property
    def title(self) -> str:
        """Its name, with its source if another of the chosen clusters has that name too."""
        return f"{self.spec.name} ({self.source})" if self.has_namesake else self.spec.name

    def look_at(self) -> Cluster:
        """Returns the cluster, through which nothing can be changed."""
        cluster = Cluster(self.spec, load_profile, self.credentials)
        cluster.make_read_only(logs_in_once=True)
        return cluster


@dataclass(frozen=True)
class Unread:
    """A file or a block that could not be read, so its labels are not known either."""

    source: str
    error: LiftError


def sources_of(names: Sequence[str]) -> list[str]:
    """Returns the files and blocks in the order given. A folder stands for its cluster files, by name."""
    found = []
    for name in names:
        path = Path(name)
        if name and os.path.isdir(path):
            found += _cluster_files(path)
        elif is_block_name(name):
            found.append(name)
        elif os.path.isfile(path):
            found.append(os.path.abspath(path))
        else:
            raise Refused(f"there is no file or folder {name!r}", advice="check the path")
    shared = {os.path.realpath(file) for source in found if (file := _extended_by(source))}
    found = [source for source in found if is_block_name(source) or os.path.realpath(source) not in shared]
    if len(found) > MOST_CLUSTERS:
        raise Refused(f"these are more than the limit of {MOST_CLUSTERS} clusters", advice="name fewer")
    return list(dict.fromkeys(found))


def _cluster_files(folder: Path) -> list[str]:
    files = [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in (".yaml", ".yml")]
    if not files:
        advice = "name the folder that has the cluster files itself, since none below it is searched"
        raise Refused(f"the folder {folder} has no .yaml or .yml file that can be listed", advice=advice)
    return list(map(os.path.abspath, files))


def _extended_by(source: str) -> Path | None:
    with suppress(LiftError):  # which is reported once the file is read as a cluster's
        if not is_block_name(source):
            return Layer.read(Path(source)).extended
    return None


def parse_labels(labels: Sequence[str]) -> dict[str, set[str]]:
    """Returns the values that each label may have."""
    wanted: dict[str, set[str]] = {}
    for label in labels:
        name, _, value = (part.strip() for part in label.partition("="))
        if not (name and value) or "," in label:
            advice = "write it like site=east, and give --label again for each further one"
            raise Refused(f"--label: {label!r} is not of the form NAME=VALUE", advice=advice)
        wanted.setdefault(name, set()).add(value)
    return wanted


def matches(own: Mapping[str, str], wanted: Mapping[str, set[str]]) -> bool:
    return all(own.get(name) in values for name, values in wanted.items())


def choose(names: Sequence[str], labels: Sequence[str], resolve: Resolve) -> list[Named | Unread]:
    """Raises Refused if that is no cluster at all."""
    wanted = parse_labels(labels)
    found: list[Named | Unread] = []
    for source in sources_of(names):
        try:
            named = Named(source, *resolve(source))
        except LiftError as error:
            found.append(Unread(source, error))
            continue
        if matches(named.spec.labels, wanted):
            found.append(named)
    if not found:
        what = f"no cluster has the labels {', '.join(labels)}" if labels else "no cluster is named"
        raise Refused(what, advice="`etcdlift survey --verbose` lists each cluster's labels")
    uses = Counter(one.spec.name for one in found if isinstance(one, Named))
    return [
        replace(one, has_namesake=uses[one.spec.name] > 1) if isinstance(one, Named) else one for one in found
    ]
