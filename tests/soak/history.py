"""Unfolds a history: commands that suit the cluster, mishaps during them, and changes of the site between."""

import os
from contextlib import ExitStack
from dataclasses import replace
from random import Random

from tests.soak import changes, commands, lone_kills, lost_keys, mishaps, review, traits, wrongs
from tests.soak.changes_of_the_file import policies, read
from tests.soak.commands import only_looks
from tests.soak.emptied_host import as_snapshot, reinstall
from tests.soak.lost_majority import lose_all_but
from tests.soak.operator import Mishap

_MISHAP_CHANCE = 0.4
_VARIED_CHANCE = 0.3
_SCHEDULE_CHANCE = 0.6
_KILLS = {"a kill": 5, lone_kills.KILL: 2, lone_kills.KILL_AND_RUN: 1}
_MISHAPS = _KILLS | {"a cancel": 3} | dict.fromkeys(mishaps.HARMS, 1.2)
_POINTS = {
    "upgrade": 22,
    "rollback": 14,
    "restore": 16,
    "recover": 14,
}  # about, with one member; others have 6


class History:
    def __init__(self, operator, seed, lacking=()):
        self.steps = []  # for each command that has run: the subject that changed before it, and its kind
        self._operator = operator
        self._lab = operator.lab
        self._seed = seed
        self._state = replace(commands.first_state(operator.world.site, traits.releases()), lacking=lacking)
        self._small_disk = Random(f"{seed} disk").choice(self._lab.hosts)

    def unfold(self):
        with ExitStack() as stack:
            if os.geteuid() == 0:
                stack.enter_context(mishaps.small_disk(self._small_disk))
            changes.keep_copy(self._operator)
            for step in range(commands.length(self._seed)):
                self._step(step)

    def _step(self, step):
        """Each part has its own draws, so that one whose timing differs in a replay leaves the rest alone."""
        members = wrongs.members(self._operator)
        self._state = self._observed(members)
        subject = commands.draw_subject(self._seed, step, self._state)
        has_changed = subject and self._change_the_site(subject, Random(f"{self._seed} {step} change"))
        kind = commands.draw_kind(self._seed, step, self._state, subject)
        random = Random(f"{self._seed} {step} command")
        names = [host.name for host in members]
        spares = [host.name for host in self._lab.spares if host not in members]
        spares = spares or [host["name"] for host in read(self._lab)["etcd"].get("new_hosts") or ()]
        words = commands.words_of(kind, self._state, random, names, self._operator.backups, spares)
        if kind == "health --remediate" and not self._operator.unrepaired:
            host = random.choice(members)
            self._operator.stop_member(host)
        if kind == "recover" and not self._operator.unrepaired:
            lose_all_but(self._operator, self._lab.host(words[-1]))
        loss = None
        if kind == lost_keys.KIND:
            loss = lost_keys.lose(self._operator, random)
            kind = kind if loss else "backup"
            words = loss.words if loss else [kind]
        if kind == "restore" and not (self._operator.unrepaired or self._state.lacking):
            self._vary_restore(words, members, Random(f"{self._seed} {step} restore"))
        if has_changed:
            self._operator.promise.lapse()
        if not (loss or self._state.lacking):
            words = review.prepare(self._operator, words, Random(f"{self._seed} {step} review"))
        mishap = None if kind == "rollout" else self._mishap(words, members, random)
        self.steps.append((subject if has_changed else None, kind))
        last, ran = self._operator.carry_out(words, mishap, _scheduled(random, self._state.lacking))
        if loss:
            lost_keys.require_made_good(self._operator, loss, last, ran)
        if ran.status == 0:
            self._state = commands.after(self._state, "rollback" if last[0] == "rollback" else kind)

    def _vary_restore(self, words, members, random):
        """Now and then it meets an empty host, or is given a plain snapshot."""
        if len(members) >= 3 and random.random() < _VARIED_CHANCE:
            reinstall(self._operator, random.choice(members))
        elif len(words) == 2 and random.random() < _VARIED_CHANCE:
            words[1] = as_snapshot(self._operator, words[1])

    def _observed(self, members):
        """Returns the state, with all that the cluster itself can tell."""
        world = self._operator.world
        url = members[0].client_url
        release = world.wire.release(url) or self._state.release
        self._operator.judge.api()
        left = [prefix for prefix, policy in policies(self._lab).items() if policy == "leave"]
        spares = [host for host in self._lab.spares if host.role == "spare" and host not in members]
        return replace(
            self._state,
            release=release,
            later=tuple(later for later in traits.releases() if later > release),
            size=len(members),
            spare=len(spares) or len(read(self._lab)["etcd"].get("new_hosts") or ()),  # as after `recover`
            embedded=members[0].role == "embedded",
            on_v2=any(
                client.api == 2 and getattr(client, "prefix", "") not in left for client in world.listed
            ),
            on_v3=any(client.api == 3 for client in world.listed),
            can_rebuild=not (world.env or world.wire.v3_keys(url)[0]),
            has_backups=bool(self._operator.backups),
        )

    def _change_the_site(self, subject, random):
        """Returns whether this site has such a thing to change."""
        names = changes.possible(self._operator, subject)
        if not names:
            return False
        name = random.choice(names)
        changes.make(name, self._operator, random)
        self._operator.counts[f"change: {name}"] += 1
        return True

    def _mishap(self, words, members, random):
        if only_looks(words) or words[0] == "rehearse" or random.random() >= _MISHAP_CHANCE:
            return None
        kind = random.choices(list(_MISHAPS), _MISHAPS.values())[0]
        # Beside a member that is harmed already, the loss of a second would take the majority.
        has_harmed_member = kind in mishaps.TAKE_A_MEMBER and self._operator.judge.excused
        lacks_watchdog = kind in lone_kills.KINDS and not self._operator.has_watchdog
        if has_harmed_member or lacks_watchdog or (kind == "a full disk" and os.geteuid()):
            kind = "a kill"
        points_per_member = 6 if "--to" in words else 3
        points = _POINTS.get(words[0], 6) + (len(members) - 1) * points_per_member
        if "--with" in words:
            points += 15
        if words[0] in ("backup", "health") or "--prefix" in words:
            points = 4
        host = self._small_disk if kind == "a full disk" else random.choice(members)
        return Mishap(kind, random.randint(1, points), host)


def _scheduled(random, lacking):
    """Returns the commands that fall due, should a run be left half done."""
    if random.random() >= _SCHEDULE_CHANCE:
        return []
    due = random.choices(list(commands.SCHEDULED), commands.SCHEDULED.values(), k=random.randint(1, 2))
    return [command.split() for command in dict.fromkeys(due) if command not in lacking]
