"""Changes a stored value on one member's disk, as a failing disk would. The new value has the old length."""

from etcdlift.etcd import snap


def _replaced(content, old, new):
    assert len(old) == len(new) and old.encode() in content
    return content.replace(old.encode(), new.encode())


def damage_v3(lab, host, old, new):
    host.stop()
    database = host.data_dir / "member/snap/db"
    database.write_bytes(_replaced(database.read_bytes(), old, new))
    host.start()
    lab.wait_healthy(host)


def damage_v2(lab, host, old, new):
    """The lab needs a small snapshot-count, such as SMALL_SNAPSHOTS, for the value to get into a snapshot."""

    def newest():
        return max((host.data_dir / "member/snap").glob("*.snap"), default=None)

    before = newest()
    for _ in range(300):
        if newest() != before:
            break
        lab.get_json("/v2/keys/absent?quorum=true", host)  # a log entry that changes nothing
    host.stop()
    store, metadata = snap.split(newest().read_bytes())
    newest().write_bytes(snap.join(_replaced(store, old, new), metadata))
    host.start()
    lab.wait_healthy(host)


SMALL_SNAPSHOTS = {"snapshot-count": "50"}
