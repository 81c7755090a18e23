"""An operator who runs a command, follows its advice until it ends, and has the judge look each time."""

import os
import shutil
import signal
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from tests.harness.hooks import NAMES as HOOK_NAMES
from tests.soak import advice, changes, judge_hooks, lone_kills, mishaps
from tests.soak.commands import only_looks
from tests.soak.judge import Guilty, Judge
from tests.soak.judge_endings import require_cause
from tests.soak.promises import Promise

_ROUNDS = 8
_HOOK_FAILS = 0.7  # for a command on a site with failing hooks
_ENDINGS = {0: "succeeded", 1: "failed", 2: "refused", 3: "found something"}


class Mishap(NamedTuple):
    kind: str
    point: object  # as the killer takes it
    host: object = None


def _ending_of(child):
    try:
        return child.wait()
    except Exception as error:  # an old release has its own class of error
        if (child.folder / "status").exists():
            raise
        raise Guilty(f"the command hangs: {error}") from None


class Operator:
    def __init__(self, world, killer, random):
        self.world = world
        self.lab = world.lab
        self.story = []
        self.faults = []  # those that did not end the history
        self.judge = Judge(world, self._noting)
        self.promise = Promise()
        self.counts = Counter()
        self.backups = []
        self.unrepaired = []  # changes that have left the site wrong
        self.task = []  # the command that the operator has set out to run
        self.half_done = False
        self.size = len(self.judge.members())
        self.has_watchdog = lone_kills.are_possible(killer)
        self._killer = killer
        self._random = random
        self._plans = ""
        self._is_sound = True  # nothing has been wrong, or gone wrong, since the task began
        self._stopped = []
        self._logs = self.lab.folder / "commands"
        self._logs.mkdir()

    @contextmanager
    def _noting(self):
        try:
            yield
        except Guilty as fault:
            self._keep_fault(str(fault))

    def _keep_fault(self, fault):
        """Keeps a verdict for the history's end, so that it hides no later one."""
        if fault not in self.faults:
            self.faults.append(fault)
            self.story.append(f"FAULT: {fault}")

    def stop_member(self, host):
        """Ends a member's etcd, for the next command to find."""
        host.stop()
        self._stopped.append(host)
        self.judge.excused[host.name] = "its etcd has ended"
        self.story.append(f"etcd ends on {host.name}")

    def carry_out(self, words, mishap=None, scheduled=(), *, may_roll_back=True):
        """Returns the last command and its result. The `scheduled` run in between, if the first one fails."""
        self.task = task = list(words)
        self.half_done = False
        self._plans = ""
        self._is_sound = not (self.unrepaired or self.judge.excused)
        self._break_a_hook()
        ran = self._run(words, mishap)
        for due in scheduled if self.half_done else ():
            self._run(due, is_scheduled=True)
        for _ in range(_ROUNDS):
            if ran.status == 0 and (words[0] in (task[0], "rollback") or only_looks(task)):
                break
            following = task
            if ran.status != 0:
                following = advice.follow(self, words, ran, self._random, may_roll_back=may_roll_back)
            if not following:
                break
            words = following
            ran = self._run(words)
        else:
            if ran.status != 0:
                raise Guilty(f"the advice was followed {_ROUNDS} times, and has led to no end")
        self._conclude(words, ran)
        return words, ran

    def try_once(self, words):
        """Runs a command whose advice is not followed, and returns its result."""
        self.half_done = False
        self._plans = ""
        self._is_sound = not (self.unrepaired or self.judge.excused)
        return self._run(words)

    def _break_a_hook(self):
        if self.world.site.hooks == "failing":
            call = self._random.choice((1, 1, 2)) if self._random.random() < _HOOK_FAILS else 0
            self.world.hooks.fail_once(self._random.choice(HOOK_NAMES), call)

    def _judge_hooks(self, words, ran, struck):
        calls = self.world.hooks.new_calls()
        for call in calls:
            self.counts[f"hook: {call.hook} {'fails' if call.status else 'runs'}"] += 1
            if call.status:
                self.story.append(f"the hook `{call}` has failed")
                self._is_sound = False
        judge_hooks.require_pairs(self.world.hooks.calls, words, ran.status, self.judge.excused)
        if not struck:
            judge_hooks.require_failures_heeded(calls, ran.status, ran.err)

    def _conclude(self, words, ran):
        advice.repair_all(self)
        while self._stopped:
            host = self._stopped.pop()
            has_moved = "--with" in words and ran.status == 0 and host.name == words[1]
            if not (host.pid() or has_moved):  # a remediation may wait, as it does soon after another
                self.lab.start_member(host)
                self.story.append(f"the operator starts etcd on {host.name}")
            self.judge.excused.pop(host.name, None)
        self.judge.after_command()
        with self._noting():
            self.promise.hear(self.task, words, ran.status, self._plans)
        self.size = len(self.judge.members())
        ending = _ENDINGS[ran.status]
        if words[0] == "rollback" != self.task[0]:
            ending = "rolled back"
        self.counts[f"commands: {ending}"] += 1

    def _run(self, words, mishap=None, *, is_scheduled=False):
        harms = mishap and mishap.kind in mishaps.HARMS
        before = None if harms else self.judge.fingerprint()
        self.story.append(f"{'the schedule starts' if is_scheduled else 'etcdlift'} {' '.join(words)}")
        running = self.judge.running_members()
        options = {"alone": True} if mishap and mishap.kind in lone_kills.KINDS else {}
        with self.judge.counting_members() as counts, ExitStack() as harm:
            send = mishaps.SIGNALS.get(mishap and mishap.kind, signal.SIGSTOP)
            child = self._start(words, at=mishap and mishap.point, send=send, **options)
            try:
                if harms and mishaps.has_reached(child):
                    self._strike(mishap, child, harm)
                ran = _ending_of(child)
                if is_left_to_watchdog := bool(options) and ran.status < 0:
                    is_hurried = mishap.kind == lone_kills.KILL_AND_RUN
                    start_next = partial(self._start, lone_kills.NEXT_RUN) if is_hurried else None
                    faults = lone_kills.await_watchdog(ran, start_next)
            finally:
                self._keep_output(words, child)
        struck = mishap if (child.folder / "reached").exists() else None
        self._is_sound &= not struck
        self._note(words, ran, struck)
        self._plans += ran.err
        if is_left_to_watchdog:
            self._judge_watchdog(words, ran, running, faults)
        self._judge_attempt(words, ran, struck, before, counts)
        if ran.status == 0 and (backup := ran.json.get("backup")):
            self.backups.append(backup["id"])
        if ran.status == 0 and (increment := ran.json.get("increment")):
            self.backups.append(f"{increment['base']} --revision {increment['v3_revision']}")
        self.half_done |= ran.status == 1 or ran.status < 0
        return ran

    def _strike(self, mishap, child, harm):
        try:
            strike = mishaps.HARMS[mishap.kind]
            harm.enter_context(strike(mishap.host, lambda: self._start(["restart"]).wait()))
        finally:
            child.go_on()

    def _judge_watchdog(self, words, ran, running, faults):
        for fault in faults:
            self._keep_fault(fault)
        lone_kills.require_finished(words, ran)
        taken_out = words[1:2] if words[0] in ("replace-member", "remove-member") else []
        self.judge.require_nothing_stopped([host for host in running if host.name not in taken_out])

    def _judge_attempt(self, words, ran, struck, before, counts):
        judge = self.judge
        kind = struck.kind if struck else ""
        judge.require_no_secret(ran.out + ran.err)
        if self.world.hooks:
            self._judge_hooks(words, ran, struck)
        stopped_none = "--dry-run" in words and len(set(counts)) == 1  # the majority may be lost already
        if not (self.half_done or stopped_none or kind in mishaps.TAKE_A_MEMBER):
            with self._noting():
                judge.require_quorum_kept(counts, self.size, self._plans)
        if ran.status not in _ENDINGS and -ran.status != mishaps.SIGNALS.get(kind):
            raise Guilty(f"exit status {ran.status}")
        if before and (ran.status == 2 or only_looks(words)):
            judge.require_unchanged(before)
        if ran.status > 0 and "error" in ran.json and not ran.json["next"]:
            raise Guilty("an error gives no advice")
        if ran.status == 1 and self._is_sound:
            with self._noting():
                require_cause(words, ran.json, self.world.neighbours.values(), self.size)
        judge.after_attempt(words, ran.status, ran.json if ran.out else {})
        with self._noting():
            changes.require_noticed(self, words, ran.status)
        if kind == "a cancel":
            judge.api()

    def _start(self, words, **options):
        command = [words[0], self.lab.cluster_file, *words[1:]]
        if not only_looks(words):
            command.append("--yes")
        return self._killer.start(*command, env=self.world.env, **options)

    def _keep_output(self, words, child):
        if not (child.folder / "status").exists():
            os.kill(child.pid, signal.SIGKILL)  # it has hung, and the history ends here
        for stream in ("out", "err"):
            shutil.copy(child.folder / stream, self._logs / f"{len(self.story):02}-{words[0]}.{stream}")

    def _note(self, words, ran, mishap):
        if mishap:
            point = ran.points[mishap.point - 1] if isinstance(mishap.point, int) else mishap.point
            where = f" on {mishap.host.name}" if mishap.kind in mishaps.HARMS else ""
            self.story[-1] += f", with {mishap.kind}{where} at {' '.join(map(str, point))}"
            self.counts[f"mishap: {mishap.kind}"] += 1
        said = ran.json.get("summary", ran.json.get("error")) if ran.out else ""
        self.story[-1] += f" -> {ran.status if ran.status >= 0 else 'killed'} {' '.join(said.split())[:300]}"
        self.counts[f"attempts: {_ENDINGS.get(ran.status, 'killed')}"] += 1
        if ran.status == 0:
            self.counts[f"succeeded: {words[0]}"] += 1
