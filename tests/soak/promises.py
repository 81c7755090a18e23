"""Holds etcdlift to its word that a rollback is possible."""

from tests.soak.commands import only_looks
from tests.soak.judge import Guilty

_KEEPS_WRITES = "`etcdlift rollback --keep-writes` returns to v2 and loses no write"
_UNDOES_ALL = "`etcdlift rollback` undoes all"
_UPKEEP = ("backup", "rehearse", "restart", "defrag", "renew-certs", "replace-member", "health")


class Promise:
    """What the plan of the last upgrade said. Only upkeep, and no move, may come before the rollback."""

    def __init__(self):
        self._said = ""

    def lapse(self):
        self._said = ""

    def hear(self, asked, last, status, plans):
        """Takes the command that was asked for, the last that its advice led to, and how that ended."""
        if asked[0] == "rollback":
            said = self._said
            self.lapse()
            _require_kept(said, asked, last, status)
        elif asked[0] == last[0] == "upgrade" and status == 0:
            text = " ".join(plans.split())
            self._said = next((words for words in (_KEEPS_WRITES, _UNDOES_ALL) if words in text), "")
        elif "--with" in asked or not (only_looks(asked) or asked[0] == last[0] in _UPKEEP):
            self.lapse()


def _require_kept(said, asked, last, status):
    is_broken = status != 0
    if said == _KEEPS_WRITES:
        is_broken = "--keep-writes" in asked and (is_broken or "--discard-writes" in last)
    if said and is_broken:
        raise Guilty(f"the plan said that {said}, and that was not possible")
