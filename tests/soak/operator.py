"""An operator who runs a command, follows its advice until it ends, and has the judge look each time."""

import calendar
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from tests.harness.cluster_file import editing
from tests.soak import mishaps
from tests.soak.clients import Writer
from tests.soak.judge import Guilty, Judge

LOOKING = ("status", "verify", "plan", "preflight", "v2-usage", "metrics", "health", "config")
_WAYS_BACK = ("--keep-writes", "--discard-writes")
_ROUNDS = 5


class Mishap(NamedTuple):
    kind: str
    point: object  # as the killer takes it
    host: object = None


def only_looks(words):
    return words[0] in LOOKING and not {"--apply", "--remediate"} & set(words)


class Operator:
    def __init__(self, world, killer, random):
        self.world, self.lab, self.judge = world, world.lab, Judge(world)
        self.story, self.counts, self.backups = [], Counter(), []
        self.size = len(self.judge.members())
        self._killer, self._random = killer, random
        self._logs = self.lab.folder / "commands"
        self._logs.mkdir()

    def carry_out(self, words, mishap=None, detour=None, *, may_roll_back=True):
        """Returns the last command and its result. `detour` is run in between, if the first one fails."""
        self._plans, self._given_up, self._restored_to = "", 0, None
        self._half_done = self._may_discard = False
        task, ran = words, self._run(words, mishap)
        if detour and self._half_done:
            self._run(detour)
        for _ in range(_ROUNDS):
            if ran.status in (0, 3) and (words[0] in (task[0], "rollback") or only_looks(task)):
                break
            following = task if ran.status == 0 else self._advised(words, ran, may_roll_back)
            if not following:
                break
            words, ran = following, self._run(following)
        self.judge.require_writable()
        self.judge.require_data(self._given_up, self._restored_to)
        self.size = len(self.judge.members())
        return words, ran

    def _run(self, words, mishap=None):
        judge, looks = self.judge, only_looks(words)
        before = None if mishap and mishap.kind in mishaps.HARMS else judge.fingerprint()
        self.story.append(f"etcdlift {' '.join(words)}")
        with judge.counting_members() as counts, ExitStack() as harm:
            send = mishaps.SIGNALS.get(mishap and mishap.kind, signal.SIGSTOP)
            child = self._start(words, at=mishap and mishap.point, send=send)
            if mishap and mishap.kind in mishaps.HARMS and mishaps.has_reached(child):
                try:
                    strike = mishaps.HARMS[mishap.kind]
                    harm.enter_context(strike(mishap.host, lambda: self._start(["restart"]).wait()))
                finally:
                    child.go_on()
            ran = child.wait()
        struck = (child.folder / "reached").exists()
        self._note(words, ran, mishap if struck else None)

        judge.require_no_secret(ran.out + ran.err)
        self._plans += ran.err
        if not (self._half_done or (struck and mishap.kind in ("a member down", "a host down", "a reboot"))):
            judge.require_quorum_kept(counts, self.size, self._plans)
        if ran.status not in (0, 1, 2, 3) and not (struck and ran.status == -send):
            raise Guilty(f"exit status {ran.status}")
        if before and (ran.status == 2 or looks):
            judge.require_unchanged(before)
        if ran.status > 0 and "error" in ran.json and not ran.json["next"]:
            raise Guilty("an error gives no advice")
        if words[0] == "restore":
            self._restored_to = calendar.timegm(time.strptime(words[1][:15], "%Y%m%dT%H%M%S"))
        self._may_discard |= "--discard-writes" in words
        if self._may_discard and words[0] == "rollback" and ran.status == 0:
            self._given_up = ran.json["discarded_writes"]
        if ran.status == 0 and (backup := ran.json.get("backup")):
            self.backups.append(backup["id"])
        self._half_done |= ran.status == 1 or ran.status < 0
        if struck and mishap.kind == "a cancel":
            judge.api()
        return ran

    def _start(self, words, **options):
        asks = not only_looks(words) and words[0] != "backup"
        command = [words[0], self.lab.cluster_file, *words[1:], *["--yes"] * asks]
        return self._killer.start(*command, env=self.world.env, **options)

    def _note(self, words, ran, mishap):
        if mishap:
            point = ran.points[mishap.point - 1] if isinstance(mishap.point, int) else mishap.point
            where = f" on {mishap.host.name}" if mishap.kind in mishaps.HARMS else ""
            self.story[-1] += f", with {mishap.kind}{where} at {' '.join(map(str, point))}"
            self.counts[f"mishap: {mishap.kind}"] += 1
        said = ran.json.get("summary", ran.json.get("error")) if ran.out else ""
        self.story[-1] += f" -> {ran.status if ran.status >= 0 else 'killed'} {' '.join(said.split())[:300]}"
        ending = {0: "succeeded", 1: "failed", 2: "refused", 3: "found something"}.get(ran.status, "killed")
        self.counts.update([f"commands: {ending}", *[f"succeeded: {words[0]}"] * (ran.status == 0)])
        name = f"{len(self.story):02}-{words[0]}"
        for stream in ("out", "err"):
            shutil.copy(ran.folder / stream, self._logs / f"{name}.{stream}")

    def _advised(self, words, ran, may_roll_back):
        """Does by hand what the output asks for, and returns the next command. None gives up."""
        can_undo = may_roll_back and words[0] in ("upgrade", "config", "scale-up", "externalize", "restore")
        if ran.status < 0:
            return ["rollback"] if can_undo and self._random.random() < 0.4 else words
        said = " ".join(str(ran.json.get(field) or "") for field in ("error", "summary", "next"))
        said += "".join(f" [{f['check']}] {f['message']} {f['advice']}" for f in _errors(ran))
        if self._mend(said):
            return words
        if words[0] == "rollback" and (ways := [f for f in _WAYS_BACK if f in said and f not in words]):
            return ["rollback", self._random.choice(ways)]
        if "finish it with `etcdlift rollback`" in said:
            return ["rollback"]
        if ran.status == 2 and not self._half_done and not re.search("SSH|not answer|healthy|space", said):
            return None
        offered = [[name] for name in re.findall(r"`etcdlift (upgrade|rollback)`", said) if name != words[0]]
        if offered and (ran.status == 2 or (can_undo and self._random.random() < 0.3)):
            return offered[0]
        return words

    def _mend(self, said):
        """Returns whether there was something that only an operator can do."""
        told = len(self.story)
        for name, client in self.world.neighbours.items():
            if name == "watcher" and client.active and re.search("v2-readers|watched|polled", said):
                client.stop()
                self.story.append("the operator stops the watcher")
            elif isinstance(client, Writer) and f"/{client.name}" in said:
                self._decide(f"/{client.name}", "leave")
        for prefix in re.findall(r"\[unowned\] (/\S+) \([^)]*\) has no policy", said):
            self._decide(prefix, "copy")
        for check in re.findall("add (auth-guest|auth-leases|certificates|v2-members-api) to `waive`", said):
            with editing(self.lab) as document:
                document["waive"] = [*document.get("waive", []), check]
            self.story.append(f"the operator waives {check}")
        return len(self.story) > told

    def _decide(self, prefix, policy):
        with editing(self.lab) as document:
            policies = document["migration"].setdefault("prefixes", [])
            if prefix not in [entry["prefix"] for entry in policies]:
                policies.append({"prefix": prefix, "policy": policy})
                self.story.append(f"the operator gives {prefix} the policy `{policy}`")


def _errors(ran):
    return [finding for finding in ran.json.get("findings", []) if finding["level"] == "error"]
