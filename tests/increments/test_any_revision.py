"""The property: a restore to any covered revision equals what plain etcdctl read then."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from etcdlift.base import Refused
from etcdlift.operations.backup.increments.reasons import NeedsFull
from etcdlift.operations.backup.increments.take import take_increment
from etcdlift.operations.backup.restore import fetch
from etcdlift.operations.backup.take import record_identity, take_backup
from etcdlift.operations.restore.moment import Wanted, locate
from etcdlift.run.scratch import DB, scratch_etcd
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.stores import RAW, equal_v3, lease, revision, v3_store
from tests.harness.v3_writes import V3Writes

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("INCREMENTS_SEED") or 0)
STEPS = 70


@contextmanager
def locked(cluster_file):
    with open_run(cluster_file) as run:
        run.begin("backup")
        record_identity(run)
        yield run


def make_history(lab, run, writes):
    """Returns what etcdctl read at each revision, and the revisions that the store must cover."""
    read = {revision(lab): v3_store(lab)}
    covered = set()
    compacted = 1
    saved = 0  # the revision of the last backup or increment
    kinds = []
    for step in range(STEPS):
        now = max(read)
        draw = writes.random.random()
        if draw < 0.15 or step == STEPS - 1:
            try:
                take_increment(run.cluster)
                kinds.append("increment")
                assert saved >= compacted
            except NeedsFull as reason:
                assert ("a compaction has left a gap" if saved else "no backup") in str(reason)
                assert saved < compacted
                take_backup(run, "backup")
                kinds.append("full")
            covered |= set(range(max(saved, compacted), now + 1))
            saved = now
        elif draw < 0.25 or step == STEPS // 2:
            # At the last increment's own revision no event is lost. One later, its deletes are.
            wanted = now if step == STEPS // 2 else writes.random.choice([saved, saved, saved + 1])
            if compacted < wanted <= now:
                writes.compact(wanted)
                compacted = wanted
        else:
            writes.write()
            read[revision(lab)] = v3_store(lab)
    assert "increment" in kinds
    return read, covered


def as_etcdctl_prints(kv):
    numbers = {name: getattr(kv, name) for name in ("create_revision", "mod_revision", "version", "lease")}
    return {name: number for name, number in numbers.items() if number} | {"value": kv.value}


def without_key(store):
    return {key: {name: kv[name] for name in kv if name != "key"} for key, kv in store.items()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("release", "seed"), [("3.1", 1), ("3.2", 2), ("3.4", 3), ("3.5", 4)])
def test_every_covered_revision_comes_back_as_etcdctl_read_it(make_lab, lift, release, seed):
    lab = make_lab(members=1, tls=False, keys=0, etcd=release)
    cluster = configure(lab)
    writes = V3Writes(lab, seed + 10 * SEED)
    with locked(cluster) as run:
        read, covered = make_history(lab, run, writes)
        ttls = {number: lease(lab, number)[0] for number in writes.leases}
        writes.compact(writes.put(b"later"))  # so that etcd's own history has none of it
        for wanted, store in read.items():
            if wanted not in covered:
                with pytest.raises(Refused, match="is in no backup and no increment"):
                    locate(run.cluster, Wanted("latest", None, wanted))
                continue
            found = locate(run.cluster, Wanted("latest", None, wanted))
            data = fetch(run.cluster, found.backup, revision=wanted).folder / "data"
            with scratch_etcd(run.members[0], data) as scratch:
                kvs = list(scratch.api.v3.scan(b"\0", b"\0", wanted))
            got = {kv.key.decode(errors=RAW): as_etcdctl_prints(kv) for kv in kvs}
            assert got == without_key(store), f"at revision {wanted}"
        # From 3.3 on this also checks every page of the file.
        status = [lab.folder / "bin/etcdctl", "snapshot", "status", data / DB]
        subprocess.run(status, env={"ETCDCTL_API": "3"}, check=True, capture_output=True)

    for wanted in (writes.random.choice(sorted(covered)), max(covered)):
        lift("restore", cluster, "--revision", wanted, "--yes")
        assert equal_v3(lab) == read[wanted]
    in_use = {kv["lease"] for kv in read[wanted].values() if "lease" in kv}
    assert {number: lease(lab, number)[0] for number in in_use} == {number: ttls[number] for number in in_use}
    after = writes.put(b"works")
    writes.compact(after)
    assert after > max(read) and set(equal_v3(lab)) == {*read[wanted], "works"}
