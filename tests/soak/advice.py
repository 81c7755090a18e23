"""Follows a command's advice as an operator would."""

import re

from tests.harness.cluster_file import editing
from tests.soak.clients import Writer

_WAYS_BACK = ("--keep-writes", "--discard-writes")


def follow(operator, words, ran, random, *, may_roll_back=True):
    """Does by hand what the output asks for, and returns the next command. None gives up."""
    can_undo = may_roll_back and words[0] in ("upgrade", "config", "scale-up", "externalize", "restore")
    if ran.status < 0:
        return ["rollback"] if can_undo and random.random() < 0.4 else words
    said = " ".join(str(ran.json.get(field) or "") for field in ("error", "summary", "next"))
    said += "".join(f" [{f['check']}] {f['message']} {f['advice']}" for f in _errors(ran))
    if _mend(operator, said):
        return words
    if words[0] == "rollback" and (ways := [f for f in _WAYS_BACK if f in said and f not in words]):
        return ["rollback", random.choice(ways)]
    if "finish it with `etcdlift rollback`" in said:
        return ["rollback"]
    if ran.status == 2 and not operator.half_done and not re.search("SSH|not answer|healthy|space", said):
        return None
    offered = [[name] for name in re.findall(r"`etcdlift (upgrade|rollback)`", said) if name != words[0]]
    if offered and (ran.status == 2 or (can_undo and random.random() < 0.3)):
        return offered[0]
    return words


def repair_all(operator):
    """Repairs by hand whatever a change has left wrong."""
    while operator.unrepaired:
        operator.unrepaired.pop().repair()


def _mend(operator, said):
    """Returns whether there was something that only an operator can do."""
    told = len(operator.story)
    for name, client in operator.world.neighbours.items():
        if name == "watcher" and client.active and re.search("v2-readers|watched|polled", said):
            client.stop()
            operator.story.append("the operator stops the watcher")
        elif isinstance(client, Writer) and f"/{client.name}" in said:
            _decide(operator, f"/{client.name}", "leave")
    for prefix in re.findall(r"\[unowned\] (/\S+) \([^)]*\) has no policy", said):
        _decide(operator, prefix, "copy")
    for check in re.findall("add (auth-guest|auth-leases|certificates|v2-members-api) to `waive`", said):
        with editing(operator.lab) as document:
            document["waive"] = [*document.get("waive", []), check]
        operator.story.append(f"the operator waives {check}")
    return len(operator.story) > told


def _decide(operator, prefix, policy):
    with editing(operator.lab) as document:
        policies = document["migration"].setdefault("prefixes", [])
        if prefix not in [entry["prefix"] for entry in policies]:
            policies.append({"prefix": prefix, "policy": policy})
            operator.story.append(f"the operator gives {prefix} the policy `{policy}`")


def _errors(ran):
    return [finding for finding in ran.json.get("findings", []) if finding["level"] == "error"]
