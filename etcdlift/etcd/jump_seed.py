"""A tiny data directory from which `etcdctl migrate` writes one v3 key, at a revision of our choice.

The tool gives each key its v2 index as revision. Given the member's own directory, it would load all of v2,
and would mark the log's last entries as applied although they may not be.
"""

import io
import json
from pathlib import Path

from etcdlift.etcd import records, snap
from etcdlift.etcd.wal import WalWriter

KEY = b"/etcdlift-revision-jump"
_AT_INDEX_1_TERM_1 = b"\x12\x06\x0a\x00\x10\x01\x18\x01"  # a snapshot's raft metadata, with no members


def seed_files(revision: int) -> dict[str, bytes]:
    """Returns the files' contents, by their paths in the directory."""
    key = {"Path": f"/1{KEY.decode()}", "CreatedIndex": revision, "ModifiedIndex": revision, "Value": "-"}
    keys = {"Path": "/1", "Children": {KEY.decode()[1:]: key}}
    store = {"Root": {"Path": "/", "Children": {"1": keys}}, "CurrentIndex": revision}
    file = io.BytesIO()
    log = WalWriter(file)
    log.write(records.METADATA, records.Identity(member_id=1, cluster_id=1))
    log.write(records.SNAPSHOT, records.SnapshotMark(index=1, term=1))
    log.write(records.STATE, records.HardState(term=1, commit=1))
    return {
        f"member/snap/{1:016x}-{1:016x}.snap": snap.join(json.dumps(store).encode(), _AT_INDEX_1_TERM_1),
        f"member/wal/{0:016x}-{0:016x}.wal": file.getvalue(),
    }


def write_seed(folder: Path, revision: int) -> None:
    """Writes those files into a local folder."""
    for name, content in seed_files(revision).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
