"""Reads a backup's v2 keys, hidden ones too. A scratch etcd replays its log and writes the store out."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from etcdlift.base import to_text
from etcdlift.cluster import Cluster, has_quorum, pick
from etcdlift.etcd import records, snap
from etcdlift.etcd.v2 import Node
from etcdlift.hosts.files import pieces
from etcdlift.names import REPLACEMENT, ancestors, as_in_json, is_utf8, stands_for_bytes
from etcdlift.operations.backup.restore import Fetched, log_entries
from etcdlift.operations.backup.workspace import workspace
from etcdlift.run.scratch import WAL, dump_v2
from etcdlift.spec.credentials import EtcdSecrets

_CHILDREN = b',"Children":'  # a node's last field
_NEVER = "0001-"


def read_v2(cluster: Cluster, backup: Fetched) -> Iterator[Node]:
    """Yields the nodes, parents first. One whose bytes the backup no longer tells is marked `lost`."""
    data = backup.folder / "data"
    files = _Files(data)
    if not files.has_keys:
        return
    members = cluster.members
    member = pick(members, leader=False) if has_quorum(members) else members[0]
    if member.launch.installed >= (3, 2):  # the backup may have another password, so a certificate logs in
        member = cluster.member_on(member.spec)
        member.secrets = EtcdSecrets()
    with workspace(cluster) as folder:
        dump_v2(member, data, backup.manifest.raft_index, folder / "v2.json")
        yield from map(files.exact, nodes_in(pieces(folder / "v2.json")))


def nodes_in(store: Iterable[bytes]) -> Iterator[Node]:
    """Yields the keys and directories in a v2 store's JSON. `lost` says that U+FFFD stands for a byte."""
    for text in snap.stored_nodes(store):
        if text.startswith(b"/1/"):
            head, _, children = text.partition(_CHILDREN)
            fields = json.loads(b'{"Path":"%s}' % head)
            expiry = fields["ExpireTime"]
            yield Node(
                path=fields["Path"][2:],
                value=None if children.startswith(b"{") else fields["Value"],
                expires=None if expiry.startswith(_NEVER) else datetime.fromisoformat(expiry).timestamp(),
                created=fields["CreatedIndex"],
                modified=fields["ModifiedIndex"],
                lost=stands_for_bytes(head),
            )


class _Files:
    """What the backup's own snapshot and log tell of bytes that are not UTF-8. Only the log keeps them."""

    def __init__(self, data: Path) -> None:
        self.has_keys = False
        self._lost: set[tuple[str, int]] = set()  # each path with the index of its last write
        self._names = defaultdict[str, set[str]](set)  # by how JSON shows them
        self._values = defaultdict[tuple[str, str], set[str]](set)  # by how it shows path and value
        for node in nodes_in(piece for path in data.glob("member/snap/*.snap") for piece in pieces(path)):
            self.has_keys = True
            if node.lost:
                self._lost.add((node.path, node.modified))
        for entry in log_entries(data / WAL):
            request = records.v2_request(entry)
            if request and (path := records.written_v2_path(request)) and request.method != b"DELETE":
                self.has_keys = True
                self._note(to_text(path), to_text(request.value))

    def _note(self, path: str, value: str) -> None:
        if not is_utf8(path):
            for name in (*ancestors(path), path):
                self._names[as_in_json(name)].add(name)
        if not is_utf8(value):
            self._values[as_in_json(path), as_in_json(value)].add(value)

    def exact(self, node: Node) -> Node:
        """Returns the node with its true bytes, if the log leaves only one choice."""
        if (node.path, node.modified) in self._lost:
            return node._replace(lost=True)
        if not node.lost:
            return node
        names = self._names[node.path] if REPLACEMENT in node.path else {node.path}
        values: set[str] | set[str | None] = {node.value}
        if node.value and REPLACEMENT in node.value:
            values = self._values[node.path, node.value]
        if len(names) != 1 or len(values) != 1:
            return node
        return node._replace(path=next(iter(names)), value=next(iter(values)), lost=False)
