"""The part of advice that only an operator can do: edits of files, and the stopping of clients."""

import re
import shutil
from pathlib import Path

from tests.harness.certificates import set_setting
from tests.harness.cluster_file import editing
from tests.soak import advice_text
from tests.soak.changes_by_hand import put_journal_back
from tests.soak.changes_of_access import closable_apis
from tests.soak.changes_of_the_file import policies, set_policy, v2_writers
from tests.soak.clients import Writer
from tests.soak.judge import Guilty
from tests.soak.wire import NoAnswer
from tests.soak.wrongs import answering_members, members, put_right


def mend(operator, found):
    """Does what the complaints ask for. Returns whether there was anything to do."""
    for wrong in list(operator.unrepaired):
        is_asked_for = wrong.cue and any(re.search(wrong.cue, complaint.text) for complaint in found)
        if is_asked_for and put_right(operator, wrong):
            return True  # the other complaints may only have followed from this one
    told = len(operator.story)
    for complaint in found:
        for step in _STEPS:
            for done in step(operator, complaint):
                operator.story.append(f"the operator {done}")
    return len(operator.story) > told


def set_on_every_member(operator, settings):
    for flag, value in settings.items():
        for host in members(operator):
            set_setting(host, flag, value)
        operator.story.append(f"the operator sets {flag} to {value} on every member")


def _stop_watchers(operator, complaint):
    if re.search("v2-readers|watched|polled|if it watches", f"{complaint.check} {complaint.text}"):
        for name, client in operator.world.neighbours.items():
            if "watcher" in name and client.active:
                client.stop()
                yield f"stops the {name}"


def _stop_v3_writers(operator, complaint):
    for client in operator.world.neighbours.values():
        is_named = isinstance(client, Writer) and f"{client.prefix}/" in complaint.what
        if is_named and client.api == 3 and client.active and "stop that client" in complaint.advice:
            client.stop()
            yield f"stops the writer of {client.prefix}"


def _move_last_v2_clients(operator, complaint):
    if "move the last v2 client" not in complaint.advice:
        return
    for writer in v2_writers(operator):
        if writer.active:
            writer.stop()
            yield f"stops the writer of {writer.prefix}"
    for prefix, policy in policies(operator.lab).items():
        if policy == "leave":
            set_policy(operator.lab, prefix, "copy")
            yield f"gives {prefix} the policy `copy`"


def _delete_discarded_keys(operator, complaint):
    """Advice names only some. Nothing in v3 is wanted from a directory whose listed client is on v2."""
    if complaint.check not in ("kept-in-v3", "v3-conflicts") or "delete them" not in complaint.advice:
        return
    wire = operator.world.wire
    url = answering_members(operator)[0].client_url
    on_v2 = [client for client in operator.world.listed if client.api == 2]
    for name in sorted({key.split("/")[1] for client in on_v2 for key in client.ledger.copy()}):
        ends = {"key": f"/{name}/".encode(), "range_end": f"/{name}0".encode()}
        if f"/{name}/" in complaint.what and wire.call(url, "DeleteRange", **ends).deleted:
            yield f"deletes /{name}/ from v3"


def _give_policies(operator, complaint):
    wanted = dict.fromkeys(advice_text.prefixes_to_decide(complaint.advice), "copy")
    if re.search("`leave`|policy: leave", complaint.advice):
        for writer in v2_writers(operator):
            if writer.active and writer.prefix in complaint.text:
                wanted[writer.prefix] = "leave"
    for prefix, policy in wanted.items():
        if policies(operator.lab).get(prefix) != policy:
            set_policy(operator.lab, prefix, policy)
            yield f"gives {prefix} the policy `{policy}`"


def _turn_v3_auth_on(operator, complaint):
    """Where the clients could not log in to v3, the waiver is the only way on. The judge knows of it."""
    if "then turn v3 auth on" not in complaint.advice or 3 in operator.world.logins.on:
        return
    if {3} in closable_apis(operator):
        operator.world.logins.turn_on({3})
        yield "makes the v3 users, and turns v3 auth on"
    else:
        yield from _add_waivers(operator, [complaint.check])


def _find_journal(operator, complaint):
    if "put the lost journal.json back" in complaint.advice and put_journal_back(operator.lab):
        yield "puts the lost journal back"


def _run_etcdctl(operator, complaint):
    for words in advice_text.etcdctl_commands(complaint.advice):
        try:
            operator.world.wire.v3(answering_members(operator)[0].client_url, *words)
        except NoAnswer as fault:
            raise Guilty(f"the advised `etcdctl {' '.join(words)}` fails: {fault}") from None
        yield f"runs etcdctl {' '.join(words)}"


def _copy_files(operator, complaint):
    for source, target in re.findall(r"copy (/\S+) over (/[^\s,]+),", complaint.advice):
        if not Path(source).exists():
            raise Guilty(f"the advice names {source}, which is not there")
        shutil.copyfile(source, target)
        yield f"copies {Path(source).name} over {Path(target).name}"


def _waive(operator, complaint):
    if ["renew-certs"] in advice_text.commands(complaint.advice):
        return  # the remedy comes before the waiver
    yield from _add_waivers(operator, advice_text.harmless_waivers(complaint.advice))


def _add_waivers(operator, checks):
    for check in checks:
        with editing(operator.lab) as document:
            waived = document.get("waive", [])
            document["waive"] = list(dict.fromkeys([*waived, check]))
        if check not in waived:
            yield f"waives {check}"


def _mend_hook(operator, complaint):
    if "the hook " in complaint.what and operator.world.hooks:
        operator.world.hooks.fail_once("none", 0)
        yield "mends the hook"


_STEPS = (
    _mend_hook,
    _stop_watchers,
    _stop_v3_writers,
    _move_last_v2_clients,
    _delete_discarded_keys,
    _give_policies,
    _turn_v3_auth_on,
    _find_journal,
    _run_etcdctl,
    _copy_files,
    _waive,
)
