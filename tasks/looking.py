"""The read-only commands as steps, for runs from Prefect."""

from etcdlift.cluster.drift import config_drift
from etcdlift.tasks.step import step

check_drift = step("Look for config drift")(config_drift)
