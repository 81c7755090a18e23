"""Draws the commands that suit a cluster's state. It is pure, so a seed's commands can be foreseen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

LOOKING = (
    "status",
    "verify",
    "plan",
    "preflight",
    "v2-usage",
    "metrics",
    "health",
    "config",
    "survey",
    "binaries",
)
ROLLBACKS = ("rollback", "rollback --keep-writes", "rollback --discard-writes")
UPGRADES = ("upgrade", "upgrade --to", "upgrade --strategy rebuild", "upgrade --purge-v2")
# What `serve` starts by itself. Any of these can meet a run that is half done.
SCHEDULED = {
    "backup": 5,
    "backup --incremental": 5,
    "health --remediate": 5,
    "defrag --above 45": 2,
    "upgrade": 2,
    "config": 1,
    "preflight": 1,
    "metrics": 1,
    "rehearse --backup latest": 0.3,
}
# The weight of each length of a history, in commands.
_LENGTHS = {2: 27, 3: 34, 4: 19, 5: 7, 6: 4, 7: 3, 8: 2, 9: 2, 10: 2}
_UNDOABLE = (*UPGRADES, "config --apply", "restore", "restore --prefix", "scale-up", "externalize")
MOVE = "replace-member --with"
_BACKING_UP = (*_UNDOABLE, "backup", "purge-v2", "replace-member", MOVE, "remove-member")
# The kinds that the release lacks.
UNRELEASED = ("restore --prefix", "backup --incremental", "recover", MOVE, "survey", "rollout", "binaries")
_WAYS_BACK = (*ROLLBACKS, "restore")
_CHECKS = ("health", "health --remediate")
_CHANGE_CHANCE = 0.55
_RELYING_ODDS = 4  # to 1, that the command after a change is one that relies on its subject
_WAY_BACK_FACTOR = 2.5  # just after a run that can be undone
_REAL_HOP_FACTOR = 4  # only a real application minds which release it speaks to


class Subject(NamedTuple):
    """A part of the site that can change between two commands."""

    weight: float
    relying: tuple[str, ...]  # the kinds of command that such a change endangers
    suits: Callable = lambda state: True


SUBJECTS = {
    "a member": Subject(
        7,
        (*UPGRADES, *_WAYS_BACK, *_CHECKS, "backup", "replace-member", "remove-member"),
        lambda state: state.size >= 3,
    ),
    "the listed hosts": Subject(
        6,
        (*_WAYS_BACK, *_CHECKS, "upgrade --strategy rebuild", "backup", "scale-up", "remove-member"),
        lambda state: state.size >= 3 or state.spare,
    ),
    "the listed clients": Subject(4, (*UPGRADES, *_WAYS_BACK, "purge-v2")),
    "the journal": Subject(2, (*UPGRADES, *_WAYS_BACK, "purge-v2"), lambda state: state.has_backups),
    "access": Subject(2.5, (*UPGRADES, *_WAYS_BACK, "config --apply")),
    "a lease": Subject(
        1.5, (*ROLLBACKS, "upgrade --to", "restart", "defrag", "reattach-ttls"), lambda state: state.on_v3
    ),
    "a config": Subject(2, (*UPGRADES, *ROLLBACKS, "config --apply", "restart", "renew-certs", "purge-v2")),
    "a trifle": Subject(0.6, ()),
}


@dataclass(frozen=True)
class State:
    """What an operator knows when they choose the next command."""

    release: str
    later: tuple[str, ...]  # the releases on offer
    size: int
    spare: int = 0
    tls: bool = False
    embedded: bool = False
    has_real_application: bool = False
    on_v2: bool = True  # a listed client is, and may move
    on_v3: bool = False
    can_rebuild: bool = True
    purged: bool = False
    has_backups: bool = False
    undoable: bool = False
    just_done: bool = False  # the run that can be undone was the last one
    lacking: tuple[str, ...] = ()  # the kinds of command that this etcdlift does not have


def first_state(site, releases):
    later = tuple(release for release in releases if release > site.release)
    return State(
        site.release,
        later,
        site.members,
        spare=site.spare,
        tls=bool(site.tls),
        embedded=site.embedded,
        has_real_application=site.profile in ("patroni", "kubernetes"),
        on_v2=site.data != "v3",
        on_v3=site.data == "v3",
        can_rebuild=site.data == "v2" and not site.auth,
    )


def weights(state):
    """Returns the weight of each kind of command that suits the state, so that few are refused."""
    is_odd = state.size % 2 == 1
    on_v2 = state.on_v2
    back = _WAY_BACK_FACTOR if state.just_done else 1
    hop = _REAL_HOP_FACTOR if state.has_real_application else 1
    rows = [
        ("upgrade", is_odd, 12 if on_v2 else 1.5),
        ("upgrade --to", is_odd and state.later, 6 * hop),
        ("upgrade --strategy rebuild", is_odd and on_v2 and state.can_rebuild and state.release < "3.5", 7),
        ("upgrade --purge-v2", is_odd and on_v2, 2),
        ("rollout", is_odd, 2 if on_v2 else 0.3),
        ("rehearse", is_odd and (on_v2 or state.later), 0.5),
        ("rollback", state.undoable, 2.5 * back),
        ("rollback --keep-writes", state.undoable, 4.5 * back),
        ("rollback --discard-writes", state.undoable, 2.5 * back),
        ("restore", state.has_backups, 3.5 * back),
        ("restore --prefix", True, 2),
        ("purge-v2", state.on_v3 and not state.purged, 3),
        ("reattach-ttls", state.on_v3, 0.7),
        ("backup", True, 1.5),
        ("backup --incremental", state.has_backups, 3 if state.on_v3 else 0.5),
        ("config --apply", is_odd, 1.2),
        ("restart", True, 1.5),
        ("defrag", True, 1.5),
        ("renew-certs", state.tls, 1.5),
        ("scale-up", state.spare, 6),
        ("replace-member", state.size >= 3, 2),
        (MOVE, state.spare, 4),
        ("remove-member", state.size >= 3, 0.7),
        ("recover", state.size >= 3, 1.2),
        ("health --remediate", state.size >= 3, 1),
        *((look, True, 0.5) for look in LOOKING),
    ]
    if state.embedded:
        return {"externalize": 1}
    return {kind: weight for kind, suits, weight in rows if suits and kind not in state.lacking}


def length(seed):
    return Random(f"{seed} length").choices(list(_LENGTHS), _LENGTHS.values())[0]


def _draw(seed, step, weighted):
    """Each name has a draw of its own, so a small change of state seldom changes which one wins."""
    return min(weighted, key=lambda name: Random(f"{seed} {step} {name}").expovariate(weighted[name]))


def draw_subject(seed, step, state):
    """Returns the part of the site that changes before this command, or None."""
    if Random(f"{seed} {step} whether").random() >= _CHANGE_CHANCE:
        return None
    if state.embedded:
        return "a config"
    return _draw(seed, step, {name: each.weight for name, each in SUBJECTS.items() if each.suits(state)})


def draw_kind(seed, step, state, subject=None):
    """After a change, the kinds that rely on its subject are the likeliest, and all equally so."""
    suited = weights(state)
    relying = [kind for kind in SUBJECTS[subject].relying if kind in suited] if subject else []
    others = sum(weight for kind, weight in suited.items() if kind not in relying)
    return _draw(seed, step, suited | {kind: _RELYING_ODDS * others / len(relying) for kind in relying})


def words_of(kind, state, random, hosts, backups, spares):
    """Returns a command of that kind, with its arguments."""
    if kind == MOVE:
        return ["replace-member", random.choice(hosts), "--with", random.choice(spares)]
    target = random.choice(state.later[: 2 if state.size == 1 else 1] or [""])
    to = f"--to {target}" if target else ""
    ways_back = [""] if state.lacking or target >= "3.6" else ["", "--keep-writes"]
    arguments = {
        "upgrade --to": [f"{target} --purge-v2" if target >= "3.6" > state.release else target],
        "rehearse": [f"{to} {way_back}" for way_back in ways_back],
        "binaries": [f"--to {target or state.release} --list"],
        "restore": [*backups, "latest"],
        "purge-v2": ["", "--fence"],
        "defrag": ["", "--compact", "--quota 5GiB"],
        "renew-certs": ["", "--if-due"],
        "replace-member": hosts,
        "remove-member": hosts,
        "recover": [f"--from {host}" for host in hosts],
    }
    return f"{kind} {random.choice(arguments.get(kind, ['']))}".split()


def after(state, kind):
    """Returns the state that a command of this kind is likely to leave, if it succeeds."""
    kind = "upgrade" if kind == "rollout" else kind
    state = replace(state, has_backups=state.has_backups or kind in _BACKING_UP)
    state = replace(state, just_done=kind in _UNDOABLE)
    if kind in _UNDOABLE:
        state = replace(state, undoable=True, purged=False, embedded=False)
    if kind in UPGRADES:
        state = replace(state, on_v2=False, on_v3=True)
    if kind == "upgrade --to" and state.later:
        state = replace(state, release=state.later[0], later=state.later[1:])
    if "purge-v2" in kind:
        state = replace(state, purged=True)
    if kind in ("purge-v2", "reattach-ttls"):
        state = replace(state, undoable=False)
    if kind in ROLLBACKS:
        state = replace(state, undoable=False, purged=False, on_v2=True, on_v3=False)
    if kind == "scale-up":
        state = replace(state, size=state.size + state.spare, spare=0)
    if kind == MOVE:
        state = replace(state, spare=state.spare - 1)
    if kind == "remove-member":
        state = replace(state, size=state.size - 1)
    if kind == "recover":
        state = replace(state, size=1, spare=state.spare or 2, has_backups=True, undoable=False)
    return state


def foresee(seed, state):
    """Returns the subject and the kind of each of a seed's steps, if each does what `after` expects."""
    steps = []
    for step in range(length(seed)):
        subject = draw_subject(seed, step, state)
        kind = draw_kind(seed, step, state, subject)
        steps.append((subject, kind))
        state = after(state, kind)
    return steps


def all_kinds():
    before = State("3.2", ("3.3",), 3, spare=2, tls=True, has_backups=True, undoable=True)
    states = (before, replace(before, on_v3=True), replace(before, embedded=True))
    return sorted({kind for state in states for kind in weights(state)})


def only_looks(words):
    return "--dry-run" in words or (words[0] in LOOKING and not {"--apply", "--remediate"} & set(words))
