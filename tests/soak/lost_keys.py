"""Loses a few keys after a backup, for `restore --prefix` to bring back."""

import re
from typing import NamedTuple

from tests.soak.judge import Guilty
from tests.soak.wire import NoAnswer

KIND = "restore --prefix"
_PLAIN = re.compile(r"(/[A-Za-z0-9][\w.-]*)+", re.ASCII)


class Loss(NamedTuple):
    words: list  # the command that makes it good
    api: int
    values: dict


def _store(operator, api):
    wire = operator.world.wire
    url = operator.judge.members()[0]
    return wire.v3_keys(url)[0] if api == 3 else wire.v2_nodes(url)[0]


def lose(operator, random):
    """Takes a backup, and deletes keys that no client writes. Returns None if the site is not fit."""
    if operator.unrepaired or operator.judge.excused:
        return None
    _, ran = operator.carry_out(["backup"])
    if ran.status != 0:
        return None
    url = operator.judge.members()[0]
    for api in (3, 2):  # v2 has stale copies of the keys that have moved
        stored = _store(operator, api)
        idle = sorted(key for key in operator.judge.ownerless & stored.keys() if _PLAIN.fullmatch(key))
        values = {key: stored[key].get("value", "") for key in random.sample(idle, min(3, len(idle)))}
        if values and not any(value.startswith("etcdlift:") for value in values.values()):
            try:
                for key in values:
                    if api == 3:
                        operator.world.wire.call(url, "DeleteRange", key=key.encode())
                    else:
                        operator.world.wire.v2(url, "DELETE", key)
            except NoAnswer:
                return None
            operator.story.append(f"{', '.join(values)} are deleted from v{api}")
            flags = [word for key in values for word in ("--prefix", key)]
            return Loss(["restore", ran.json["backup"]["id"], *flags], api, values)
    return None


def require_made_good(operator, loss, last, ran):
    """Requires the keys after a restore that has succeeded. The judge has seen to all other keys."""
    if "--prefix" not in last or ran.status != 0:
        return
    stored = _store(operator, loss.api)
    if wrong := [key for key, value in loss.values.items() if stored.get(key, {}).get("value") != value]:
        raise Guilty(f"the restore by prefix has not brought back {', '.join(wrong)} in v{loss.api}")
