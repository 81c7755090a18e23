"""The check that comes before every deletion, overwrite and rollback.

A step that destroys something first looks for fresh proof that it is etcdlift's or is safe elsewhere.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from etcdlift.errors import WHEN_REPAIRED, LiftError, Refused, Stopped, Transient


@dataclass(frozen=True)
class AtRisk:
    """Something that a step would destroy, and that is not proved to be etcdlift's or safe elsewhere."""

    what: str
    advice: str
    host: str | None = None

    def __str__(self) -> str:
        return f"{self.host}: {self.what}" if self.host else self.what


class NotProved(Refused):
    """A step did not begin, because it could not be proved safe."""


def require_proof(action: str, look: Callable[[], Iterable[AtRisk]]) -> None:
    """Calls `look` now, and raises NotProved if it finds anything at risk or cannot tell.

    `action` completes the sentence "will not ...". Call this straight before the step, not only in its plan.
    """
    try:
        risks = list(dict.fromkeys(look()))
    except (Stopped, Transient, NotProved):
        raise
    except LiftError as error:
        what = f"will not {action}, since it cannot be shown to be safe: {error.headline}"
        raise NotProved(what, advice=error.advice or WHEN_REPAIRED) from None
    if risks:
        advice = "; ".join(dict.fromkeys(risk.advice for risk in risks))
        raise NotProved(f"will not {action}: " + "\n".join(map(str, risks)), advice=advice)
