"""The member list as a member's own files have it. Without quorum, a restarted etcd answers no request."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from etcdlift.cluster.member import Member
from etcdlift.cluster.stored_v2 import snapshot_and_log
from etcdlift.etcd import records
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.snap import stored_nodes

_IN_SNAPSHOT = re.compile(rb'/0/members/([0-9a-f]+)/\w+".*?"Value":("(?:[^"\\]|\\.)*")')
_IN_LOG = re.compile(rb"/0/members/([0-9a-f]+)/attributes")
_CONF_CHANGE = 1  # Entry.type
_REMOVE_NODE = 1  # ConfChange.type


def members_in_files(member: Member) -> list[ListedMember]:
    snapshot, log = snapshot_and_log(member)
    return members_in(snapshot, log.entries())


def members_in(snapshot: Iterable[bytes], entries: Iterable[Any]) -> list[ListedMember]:
    """Returns the members as of the log's end, supposing that no change of them failed.

    From 3.6 on the log does not show their client URLs.
    """
    found: dict[int, dict[str, Any]] = {}

    def note(member_id: int, attributes: str | bytes) -> None:
        with suppress(ValueError, AttributeError):
            # A learner's promotion has null for all that it leaves as it is.
            given = {name: value for name, value in json.loads(attributes).items() if value is not None}
            found[member_id] = found.get(member_id, {}) | given

    for node in takewhile(lambda node: not node.startswith(b"/1"), stored_nodes(snapshot)):
        if match := _IN_SNAPSHOT.match(node):
            note(int(match[1], 16), json.loads(match[2]))
    for entry in entries:
        if entry.type == _CONF_CHANGE:
            # A ConfChange has an entry's form: an id, the kind of change, the member's id, and its JSON.
            change = records.Entry.FromString(entry.data)
            if change.term == _REMOVE_NODE:
                found.pop(change.index, None)
            else:
                note(change.index, change.data)
        elif (request := records.v2_request(entry)) and (match := _IN_LOG.fullmatch(request.path)):
            member_id = int(match[1], 16)
            if member_id in found:
                note(member_id, request.value)
    return [
        ListedMember(
            member_id,
            own.get("name", ""),
            tuple(own.get("peerURLs") or ()),
            tuple(own.get("clientURLs") or ()),
        )
        for member_id, own in found.items()
    ]
