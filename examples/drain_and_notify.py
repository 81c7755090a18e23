"""A flow that drains a load balancer, upgrades a cluster, and tells a chat room how that has ended.

    prefect deploy drain_and_notify.py:drain_and_upgrade --name prod --pool etcdlift

Each run pauses for approval. Prefect kills a run's process 30 s after a cancel, so the flow may never
end. What must follow an outage in every case belongs in the cluster file's `hooks`.
"""

import httpx
from prefect import flow, task

from etcdlift.errors import LiftError
from etcdlift.flows.upgrade import upgrade
from etcdlift.results import UpgradeResult


@task(retries=3, retry_delay_seconds=5)
def set_traffic(balancer: str, state: str) -> None:
    httpx.put(balancer, json={"state": state}).raise_for_status()


@task(retries=3, retry_delay_seconds=5)
def notify(chat: str, text: str) -> None:
    httpx.post(chat, json={"text": text}).raise_for_status()


@flow
def drain_and_upgrade(cluster: str, balancer: str, chat: str, to: str | None = None) -> UpgradeResult:
    set_traffic(balancer, "drained")
    try:
        result = upgrade(cluster, to=to)
    except LiftError as error:
        if not error.outage:  # else clients are down, and traffic must stay away
            set_traffic(balancer, "ready")
        notify(chat, f"{cluster}: {error}")
        raise
    set_traffic(balancer, "ready")
    notify(chat, f"{cluster}: {result.summary}")
    return result
