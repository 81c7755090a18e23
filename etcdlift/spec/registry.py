"""The names of profiles and transforms: ours, and those that other packages declare as entry points."""

import pkgutil
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from typing import NamedTuple, TypeVar

from etcdlift.base import Refused, printable

T = TypeVar("T")
NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"


class Offer(NamedTuple):
    """Where the object of one name is. Ours have no `package`."""

    target: str  # module:attribute
    package: str = ""
    version: str = ""

    @property
    def origin(self) -> str:
        return printable(f"{self.package} {self.version}") if self.package else "etcdlift"


@dataclass(frozen=True)
class Registry:
    """Only `load` imports anything, and only the module of the name that it is given."""

    kind: str
    ours: tuple[str, ...]

    @property
    def group(self) -> str:
        return f"etcdlift.{self.kind}s"

    def validate(self, name: str) -> str:
        """Checks a name in a cluster file."""
        if name not in self.ours and name not in declared(self.group):
            raise ValueError(f"there is no {self.kind} {name!r}: {self._choices()}")
        return name

    def find(self, name: str) -> Offer:
        """Raises Refused unless exactly one package has the name. Ours has no precedence."""
        offers = list(declared(self.group).get(name, ()))
        if name in self.ours:
            offers.insert(0, Offer(f"etcdlift.cluster.{self.kind}s.{name}:{self.kind.upper()}"))
        if not offers:
            raise Refused(f"there is no {self.kind} {name!r}", advice=self._choices())
        if len(offers) > 1:
            origins = " and ".join(offer.origin for offer in offers)
            raise Refused(
                f"the name of the {self.kind} {name!r} is taken by {origins}",
                advice=f"uninstall {offers[-1].origin}, or give its entry point in {self.group} another name",
            )
        return offers[0]

    def load(self, name: str, expected: type[T]) -> T:
        offer = self.find(name)
        what = f"the {self.kind} {name!r} of {offer.origin}"
        advice = "correct that package, or install it again with its dependencies"
        try:
            found = pkgutil.resolve_name(offer.target)
        except (Exception, SystemExit) as error:
            cause = printable(f"{type(error).__name__}: {error}")[:300]
            raise Refused(f"{what} cannot be imported: {cause}", advice=advice) from None
        if not isinstance(found, expected):
            wrong = f"is of type {type(found).__name__}, not etcdlift.extend.{expected.__name__}"
            raise Refused(f"{what} {wrong}", advice=advice)
        return found

    def _choices(self) -> str:
        names = ", ".join(sorted({*self.ours, *declared(self.group)}))
        return f"choose from {names}, or install the package that has it where etcdlift runs"


@cache
def declared(group: str) -> dict[str, list[Offer]]:
    """Returns the installed packages' entry points by name. It runs none of their code."""
    offers: dict[str, list[Offer]] = {}
    seen = set()
    for package in distributions():
        with suppress(Exception):  # one package's damaged metadata must not stop a run that has no use for it
            points = package.entry_points.select(group=group)
            # Of two copies on Python's path, the first is the one that is imported.
            if points and (normal := re.sub(r"[-_.]+", "-", package.name).lower()) not in seen:
                seen.add(normal)
                for point in points:
                    if re.fullmatch(NAME, point.name):
                        target = re.sub(r"\s|\[.*", "", point.value)  # less its extras
                        offers.setdefault(point.name, []).append(Offer(target, normal, package.version))
    return offers
