"""Version numbers that compare as numbers."""

import re
from typing import NamedTuple

from etcdlift.errors import Refused

_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,6}))?(?:[-+.]\S*)?", re.ASCII)


class Release(NamedTuple):
    """Compares with plain tuples too: `release >= (3, 4)`."""

    major: int
    minor: int
    patch: int = 0

    @classmethod
    def parse(cls, text: str) -> "Release":
        match = _VERSION.fullmatch(text.strip())
        if not match:
            raise Refused(
                f"{text!r} is not a version", advice="write a minor such as 3.4, or a release such as 3.4.16"
            )
        return cls(int(match[1]), int(match[2]), int(match[3] or 0))

    @property
    def series(self) -> tuple[int, int]:
        return (self.major, self.minor)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"
