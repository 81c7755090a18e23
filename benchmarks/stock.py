"""The stock procedure, as OpenShift's playbook ran it, with everything in its favour.

It runs on the hosts without SSH, polls for health in place of two 30 s pauses, backs up one member and not
each, and leases in batches and not key by key. It proves no backup and verifies nothing.
"""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from pyetcd import etcdrpc

from benchmarks.retrying_writer import grpc_channel
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from etcdlift.lab.host import wait_for
from tests.harness.lab import Lab, LabHost

TTL_PREFIXES = {b"/kubernetes.io/events/": 3600, b"/kubernetes.io/masterleases/": 10}


def on_each(hosts: Iterable[LabHost], work: Callable[[LabHost], object]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, hosts))


def stop_masters(lab: Lab) -> None:
    on_each(lab.hosts, lambda host: [host.stop(service) for service in reversed(host.master_services)])


def start_masters(lab: Lab) -> None:
    on_each(lab.hosts, lambda host: [host.start(service) for service in host.master_services])


def stop_etcd(lab: Lab) -> None:
    leader = lab.leader() or lab.hosts[0]
    on_each([host for host in lab.hosts if host != leader], LabHost.stop)
    leader.stop()


def await_health(lab: Lab, *hosts: LabHost) -> None:
    wait_for(lambda: all(map(lab.healthy, hosts)), "etcd", timeout=900)


def migrate(lab: Lab) -> None:
    first, *others = lab.hosts
    stop_masters(lab)
    _etcdctl(
        lab, 2, "backup", f"--data-dir={first.data_dir}", f"--backup-dir={first.root / 'var/lib/backup'}"
    )
    stop_etcd(lab)
    _etcdctl(lab, 3, "migrate", f"--data-dir={first.data_dir}")
    config = first.etcd_config.read_text()
    for text in (f"{config}ETCD_FORCE_NEW_CLUSTER=true\n", config):
        if first.pid():
            first.stop()
        first.etcd_config.write_text(text)
        first.start()
        await_health(lab, first)
    for count, host in enumerate(others, 2):
        _join(lab, host, lab.hosts[:count])
    _lease(lab)
    to_v3 = load_profile("openshift").to_v3
    assert to_v3
    for host in lab.hosts:
        host.master_config.write_text(to_v3(ConfigFile(host.master_config.read_text(), host.name)))
    start_masters(lab)


def _etcdctl(lab: Lab, api: int, *words: str) -> None:
    command = [str(lab.folder / "bin/etcdctl"), *words]
    subprocess.run(command, env={"ETCDCTL_API": str(api)}, check=True, capture_output=True)


def _join(lab: Lab, host: LabHost, members: list[LabHost]) -> None:
    shutil.rmtree(host.data_dir / "member")
    while "added" not in lab.etcdctl("member", "add", host.name, f"--peer-urls={host.peer_url}", check=False):
        time.sleep(0.1)  # etcd wants its members to have been connected for 5 s
    cluster = ",".join(f"{member.name}={member.peer_url}" for member in members)
    with host.etcd_config.open("a") as config:
        config.write(f"ETCD_INITIAL_CLUSTER={cluster}\nETCD_INITIAL_CLUSTER_STATE=existing\n")
    host.start()
    await_health(lab, *members)


def _lease(lab: Lab) -> None:
    with grpc_channel(lab, lab.hosts[0]) as channel:
        store, leases = etcdrpc.KVStub(channel), etcdrpc.LeaseStub(channel)
        for prefix, ttl in TTL_PREFIXES.items():
            lease = leases.LeaseGrant(etcdrpc.LeaseGrantRequest(TTL=ttl)).ID
            kvs = store.Range(etcdrpc.RangeRequest(key=prefix, range_end=prefix[:-1] + b"0")).kvs
            for at in range(0, len(kvs), 128):
                puts = (
                    etcdrpc.PutRequest(key=kv.key, value=kv.value, lease=lease) for kv in kvs[at : at + 128]
                )
                store.Txn(etcdrpc.TxnRequest(success=[etcdrpc.RequestOp(request_put=put) for put in puts]))
