"""Opens a cluster for the tasks of `etcdlift.tasks`, in a flow of the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from etcdlift.base import Stopped
from etcdlift.blocks.cluster import EtcdCluster, resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.errors import NotOk
from etcdlift.flows.conduct import conducted
from etcdlift.flows.frame import open_job, take_lock
from etcdlift.operations.repair.reattach import ReattachTtlsOperation
from etcdlift.run.hooks_due import require_hooks_done
from etcdlift.tasks.closing import close_run
from etcdlift.tasks.flow_runs import FlowRuns
from etcdlift.tasks.handle import OpenCluster, checked
from etcdlift.tasks.opening import open_run
from etcdlift.tasks.recorder import Recorder


@contextmanager
def open_cluster(
    cluster: str | Path | EtcdCluster,
    *,
    approved: bool = False,
    not_after: datetime | None = None,
    plan: str | Path | None = None,
    reason: str | None = None,
) -> Iterator[OpenCluster]:
    """Locks the cluster and compares it with its file. At the block's end it sees that the cluster works.

    `cluster` is a cluster file, the name of a saved block, or a block. Without `approved`, each plan is shown
    and waits for an answer. No downtime and no restart begins after `not_after`.
    With `plan`, a file from `plan --out`, any other plan is refused. The journal keeps `reason`.
    """
    if isinstance(cluster, Path):
        cluster = str(cluster.absolute())
    spec, credentials = resolve_cluster(cluster)
    name = cluster if isinstance(cluster, str) else spec.name
    saved = None if plan is None else str(plan)
    operation = checked(cluster=name, approved=approved, not_after=not_after, plan=saved, reason=reason)
    operation.check()
    recorder = Recorder(FlowRuns.of_this_call(f"{spec.name} upgrade", is_ours=False), None)
    live = Cluster(spec, load_profile, credentials, recorder)
    with conducted(recorder, name), open_job(operation, live, recorder) as job:
        job.run.also_resumes = ReattachTtlsOperation.NAME
        take_lock(job, operation.NAME, {})
        open_run(job)
        with OpenCluster(job, operation) as opened:
            yield opened
        if opened.needs_closing:
            close_run(job)
        require_hooks_done(job.run)
        if opened.is_complete:
            job.run.finish()
    if opened.needs_closing and not job.result.ok:
        raise NotOk(job.result)
    if live.safe_points.asked_to_stop:
        raise Stopped("stopped, as asked", state=job.result.summary, advice="run it again to go on")
