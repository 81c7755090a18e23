"""Follows a command's advice literally, and objects to advice that cannot be followed or leads nowhere."""

import re
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tests.soak import advice_by_hand, advice_text, changes
from tests.soak.changes_of_the_file import read
from tests.soak.commands import only_looks
from tests.soak.judge import Guilty
from tests.soak.wrongs import put_right

_UNDOABLE = ("upgrade", "config", "scale-up", "externalize", "restore")
_MAY_PASS = re.compile("SSH|not answer|healthy|space|locked|no leader|quorum|safe point|interrupted")
_NOT_THERE = re.compile("--help`|has no etcd host|there is no backup (?!'latest')|name one of")
_MOST_TELLINGS = 3  # of the same trouble by the same command


@dataclass
class _Trail:
    """What has happened since the operator set out on a task."""

    task: list
    heard: list = field(default_factory=list)  # each command that did not succeed, with its trouble
    advised: list = field(default_factory=list)  # each command that was run because advice named it


_trails = WeakKeyDictionary()


def follow(operator, words, ran, random, *, may_roll_back=True):
    """Does by hand what the output asks for, and returns the next command. None gives up."""
    trail = _trails.get(operator)
    if not trail or trail.task is not operator.task:
        trail = _trails[operator] = _Trail(operator.task)
    wants_back = may_roll_back and words[0] in _UNDOABLE and random.random() < 0.35
    if ran.status < 0:
        return ["rollback"] if wants_back else words
    found = advice_text.complaints(ran.json)
    _require_usable(trail, words, found)
    trail.heard.append((words, advice_text.gist(found)))
    tellings = trail.heard.count(trail.heard[-1])
    if tellings < _MOST_TELLINGS and advice_by_hand.mend(operator, found):
        return words
    if any(complaint.check == "plan" for complaint in found):
        return _without_plan(operator, words, found)
    if only_looks(words):
        return None
    if tellings >= _MOST_TELLINGS:
        return _out_of_the_circle(operator, trail, words, ran, found)
    for complaint in found:
        if following := _named(operator, trail, words, complaint, random, wants_back):
            trail.advised.append(following)
            return following
    may_pass = tellings == 1 and any(_MAY_PASS.search(complaint.text) for complaint in found)
    if ran.status == 1 or may_pass or (operator.half_done and operator.unrepaired):
        repair_all(operator)
        return words
    return None


def repair_all(operator):
    """Repairs by hand whatever a change has left wrong."""
    for wrong in list(operator.unrepaired):
        put_right(operator, wrong)
    changes.keep_copy(operator)


def _without_plan(operator, words, found):
    """The saved plan must hold until the operator changes something, or a mishap or another run does."""
    saved = max(number for number, line in enumerate(operator.story) if line.startswith("etcdlift plan"))
    since = operator.story[saved + 1 :]
    if all(
        line.startswith("etcdlift upgrade") and ", with " not in line.partition(" -> ")[0] for line in since
    ):
        raise Guilty(f"the saved plan is refused, although nothing has changed: {found[0].what}")
    operator.counts["plans: refused"] += 1
    operator.story.append(f"the operator gives the saved plan up: {' '.join(found[0].what.split())}")
    return words[: words.index("--plan")]


def _require_usable(trail, words, found):
    for complaint in found:
        if words in trail.advised and _NOT_THERE.search(complaint.text):
            raise Guilty(f"the advised `etcdlift {' '.join(words)}` is not taken: {complaint.text}")
        for command in advice_text.commands(complaint.advice):
            if why := advice_text.why_unusable(command):
                raise Guilty(f"the advice names `etcdlift {' '.join(command)}`, but {why}")


def _out_of_the_circle(operator, trail, words, ran, found):
    """To be refused again is no fault where nothing was advised but to wait."""
    if ran.status == 1 or trail.advised:
        said = "; ".join(complaint.text for complaint in found)
        raise Guilty(f"the advice goes round in a circle, and `{' '.join(words)}` still says: {said}")
    return


def _named(operator, trail, words, complaint, random, wants_back):
    """Returns the command that the advice leads to, if that is another one."""
    advice = complaint.advice
    changed = advice_text.amended(words, advice)
    if changed and changed != words:
        return changed
    offered = [_completed(operator, trail, one, complaint) for one in advice_text.commands(advice)]
    offered = [one for one in offered if advice_text.is_complete(one)]
    if words[0] == "rollback" and "`etcdlift rollback` with the same flags" in advice:
        return None
    ways_back = [one for one in offered if one[0] == "rollback" and one != words]
    must_go_back = words[0] == "rollback" or advice.startswith("finish it with `etcdlift rollback`")
    if ways_back and (wants_back or must_go_back):
        untried = [one for one in ways_back if one not in trail.advised]
        return random.choice(untried or ways_back)
    for command in offered:
        if command == words or (command == words[:1] and "finish it" not in advice):
            return None
        if _applies(operator, command, complaint):
            advice_by_hand.set_on_every_member(operator, advice_text.etcd_settings(advice))
            return command
    return None


def _completed(operator, trail, command, complaint):
    """Adds what an operator knows: the arguments of the run to finish, or the host that is complained of."""
    if len(command) > 1 or command == ["rollback"]:
        return command
    if f"finish it with `etcdlift {command[0]}`" in complaint.advice:
        earlier = [trail.task, *trail.advised]
        return next((one for one in earlier if one[0] == command[0]), command)
    if command == ["replace-member"]:
        harmed = [name for name in operator.judge.excused if name in f"{complaint.host} {complaint.what}"]
        return [*command, *harmed[:1]]
    return command


def _applies(operator, command, complaint):
    """Returns whether the advice's condition for this command holds here."""
    name = command[0]
    advice = complaint.advice
    if f"finish it with `etcdlift {name}" in advice:
        return True
    if name == "scale-up":
        return bool(read(operator.lab)["etcd"].get("new_hosts")) and "roll back, and" not in advice
    if name == "restart":
        return bool(advice_text.etcd_settings(advice)) or "bring it in with" in advice
    if name == "restore":  # the last resort, and no way to get a task done
        return operator.half_done and advice.startswith("use `etcdlift restore`")
    if name == "upgrade":
        return bool(re.match("(run|move it to v3 with|finish that upgrade with) `etcdlift upgrade", advice))
    return name in ("replace-member", "defrag", "renew-certs", "reattach-ttls", "purge-v2")
