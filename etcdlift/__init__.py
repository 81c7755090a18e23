"""Takes a live etcd cluster from v2 data and an old release to v3 data and a current one."""

import os
import warnings
from typing import TYPE_CHECKING

from etcdlift.version import __version__ as __version__

__all__ = ["open_cluster"]

# Control machines are often closed off. These must be set before Prefect or gRPC is imported.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "GRPC_VERBOSITY": "NONE",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}.items():
    os.environ.setdefault(_name, _value)

# kubeadm gave its CAs the serial number 0. etcd accepts that, so the operator has nothing to mend.
warnings.filterwarnings("ignore", "Parsed a serial number which wasn't positive", module="etcdlift")

if TYPE_CHECKING:
    from etcdlift.flows.composed import open_cluster
else:

    def __getattr__(name: str) -> object:
        """Imports `open_cluster` when it is asked for, since Prefect's import takes seconds."""
        if name != "open_cluster":
            raise AttributeError(f"module 'etcdlift' has no attribute {name!r}")
        from etcdlift.flows.composed import open_cluster

        return open_cluster
