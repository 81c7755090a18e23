"""Prefect's own workers, with the flows deployed from deployments/prefect.yaml as it is."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness.processes import family

ROOT = Path(__file__).parents[2]
PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]


def kill(worker):
    """The worker and its run, as when their machine dies."""
    for pid in family(worker.pid) if worker.poll() is None else ():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    worker.wait()


def worker_of(workers, lab):
    """Returns the one whose run holds that lab's lock."""
    holder = json.loads((lab.hosts[0].state_dir / "lock").read_text())["pid"]
    return next(worker for worker in workers if holder in family(worker.pid))


@contextmanager
def work_pool(api, folder):
    """Yields a function that starts a worker. The deployments name their pool, so tests take turns."""
    workers = []

    def start():
        command = [*PREFECT, "worker", "start", "--pool", "etcdlift", "--limit", "1"]
        workers.append(subprocess.Popen(command, env=env, cwd=folder))
        return workers[-1]

    env = os.environ | {"PYTHONPATH": str(ROOT), "PREFECT_WORKER_QUERY_SECONDS": "2"}
    with Path(os.environ["PREFECT_HOME"], "work-pool.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        api.post("/work_pools/", name="etcdlift", type="process")
        try:
            deploy = ["deploy", "--all", "--prefect-file", "deployments/prefect.yaml"]
            subprocess.run([*PREFECT, *deploy], env=env, cwd=ROOT, check=True)
            yield start
        finally:
            for worker in workers:
                kill(worker)
            api.http.delete("/work_pools/etcdlift")
