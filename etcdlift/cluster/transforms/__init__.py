"""Finds a transform by its name, and keeps a wave to the one by which it was copied.

Each of ours is a module here, named in `spec.migration.TRANSFORMS`. It declares `TRANSFORM`.
"""

from collections.abc import Collection, Iterable, Sequence

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Migration, UsedTransform
from etcdlift.cluster.transform import Transform
from etcdlift.path_set import PathSet
from etcdlift.spec.migration import TRANSFORMS, PrefixPolicy
from etcdlift.spec.registry import declared

OTHER_VERSION = "transform-version"  # a check that can be waived


def load_transform(name: str, waves: Iterable[Migration] = (), waived: Collection[str] = ()) -> Transform:
    """Returns our transform or another package's. That must be the one by which these waves were copied."""
    for wave in waves:
        # A wave that is not yet verified is copied again, by whatever is installed then.
        used = wave.transforms.get(name)
        if used and used.package and (wave.seal or wave.cut_over_at):
            _require_same(name, used, wave.number, waived)
    return TRANSFORMS.load(name, Transform)


def _require_same(name: str, used: UsedTransform, wave: int, waived: Collection[str]) -> None:
    keys = f"the keys of wave {wave}" if wave > 1 else "migrated keys"
    what = f"{keys} were copied by the transform {name!r} of {used.package} {used.version}"
    advice = f"install {used.package}=={used.version} where etcdlift runs"
    if name not in declared(TRANSFORMS.group):
        raise Refused(f"{what}, which is not installed here", advice=advice)
    offer = TRANSFORMS.find(name)
    if (offer.package, offer.version) != (used.package, used.version) and OTHER_VERSION not in waived:
        raise Refused(
            f"{what}, and this machine has {offer.origin}",
            advice=f"{advice}; or, if both give every key the same form, add {OTHER_VERSION} to `waive`",
        )


def paths_by_transform(prefixes: Sequence[PrefixPolicy]) -> dict[str, PathSet]:
    """Returns each transform's paths. The first of the policies that covers a path holds."""
    names = sorted({entry.transform for entry in prefixes if entry.transform})
    found = {name: PathSet((entry.prefix, entry.transform == name) for entry in prefixes) for name in names}
    return {name: paths for name, paths in found.items() if paths}


def record_transforms(wave: Migration, prefixes: Sequence[PrefixPolicy]) -> None:
    """Notes in the wave which paths move by which transform, and which package that is from."""
    found = paths_by_transform(prefixes)
    wave.transformed = found.pop("vault", PathSet()).entries
    wave.transforms = {}
    for name, paths in found.items():
        _, package, version = TRANSFORMS.find(name)
        wave.transforms[name] = UsedTransform(package=package, version=version, paths=paths.entries)


def recorded_paths(wave: Migration) -> dict[str, PathSet]:
    """Returns the paths that moved by each transform."""
    found = {name: PathSet(used.paths) for name, used in wave.transforms.items()}
    return {"vault": PathSet(wave.transformed), **found} if wave.transformed else found
