"""What changes at a site between two commands. Only one thing is wrong at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.soak import changes_by_hand as by_hand
from tests.soak import changes_of_access as access
from tests.soak import changes_of_members as harm
from tests.soak import changes_of_the_file as file
from tests.soak.judge import Guilty
from tests.soak.wrongs import members


class Change(NamedTuple):
    weight: int
    make: Callable  # returns a line for the story, or None if it found nothing to change
    suits: Callable = lambda operator: True


def _has_three(operator):
    return len(members(operator)) >= 3


def _has_three_on_v3(operator):
    return _has_three(operator) and any(client.api == 3 for client in operator.world.listed)


def _has_spares(operator):
    return file.read(operator.lab)["etcd"].get("new_hosts")


def _has_v2_writer(operator):
    return any(writer.active for writer in file.v2_writers(operator))


def _has_journal(operator):
    return by_hand.local_journals(operator.lab)


def _has_auth(operator):
    return operator.world.logins.on


# By the subjects of commands.py, which say what commands a change endangers.
_BY_SUBJECT = {
    "a member": {
        "a member damaged in v2": Change(7, partial(harm.damage, api=2), _has_three),
        "a member damaged in v3": Change(9, partial(harm.damage, api=3), _has_three_on_v3),
        "a member emptied": Change(3, harm.empty, _has_three),
        "a member in a cluster of its own": Change(3, harm.set_apart, _has_three),
    },
    "the listed hosts": {
        "a host missing from the file": Change(8, file.drop_hosts, _has_three),
        "a host added to the file": Change(3, file.add_hosts, _has_spares),
        "a URL edited in the file": Change(1, file.edit_url),
    },
    "the listed clients": {
        "an older copy of the file": Change(4, file.use_older_copy, lambda o: file.older_copies(o.lab)),
        "a client added": Change(5, file.add_client, file.applications),
        "a client missing from the file": Change(3, file.drop_client, file.droppable_clients),
        "a writer retired": Change(5, file.retire_writer, _has_v2_writer),
        "the next wave asked for": Change(20, file.ask_for_next_wave, file.waiting_prefixes),
        "a policy put back": Change(12, file.put_policy_back, lambda o: file.once_left(o.lab)),
        "a policy taken away": Change(3, file.take_policy_away, file.removable_policies),
    },
    "the journal": {
        "the local journal lost": Change(1, by_hand.lose_local_journal, _has_journal),
        "every journal lost": Change(3, by_hand.lose_every_journal, _has_journal),
    },
    "access": {
        "auth turned on": Change(4, access.turn_auth_on, access.closable_apis),
        "a password changed": Change(3, access.change_password, _has_auth),
        "a role revoked": Change(3, access.revoke_role, _has_auth),
    },
    "a lease": {
        "a lease revoked": Change(1, access.revoke_lease, access.writers_on_v3),
        "a lease taken over": Change(1, access.take_lease_over, access.writers_on_v3),
    },
    "a config": {
        "a comment": Change(1, by_hand.add_comment),
        "a setting": Change(1, by_hand.add_setting),
        "a URL edited on a host": Change(4, harm.edit_client_url, _has_three),
    },
    "a trifle": {
        "a restart by hand": Change(1, by_hand.restart_member),
        "CRLF and a BOM": Change(1, by_hand.save_with_crlf),
    },
}
CHANGES = {name: change for group in _BY_SUBJECT.values() for name, change in group.items()}


def possible(operator, subject=None):
    """Returns the names of the changes that suit the site now. A name comes once for each unit of weight."""
    if operator.unrepaired or members(operator)[0].role == "embedded":
        return ["a comment"]
    group = _BY_SUBJECT[subject] if subject else CHANGES
    suitable = [name for name, change in group.items() if change.suits(operator)]
    return [name for name in suitable for _ in range(CHANGES[name].weight)]


def make(name, operator, random):
    keep_copy(operator)
    if told := CHANGES[name].make(operator, random):
        operator.story.append(told)


def keep_copy(operator):
    """Keeps the cluster file for a later change to go back to. One that is known to be wrong is not kept."""
    if not operator.unrepaired:
        file.keep_copy(operator.lab)


def require_noticed(operator, words, status):
    """`health` and `upgrade` vouch for the whole cluster, so neither may end well while that is split."""
    vouches = words[0] in ("health", "upgrade", "rollout") and "--dry-run" not in words
    if status == 0 and vouches and any(w.splits() for w in operator.unrepaired):
        raise Guilty(f"{words[0]} ends with 0, although the members, or they and the cluster file, disagree")
