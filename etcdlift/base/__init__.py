"""What every layer needs: errors, retries, concurrency, names and version numbers."""

from etcdlift.base.concurrency import attempt_each, each, keep_trying, lazy
from etcdlift.base.errors import BadFile, LiftError, Refused, Stopped, Transient, Unreachable
from etcdlift.base.names import counted, printable, some, to_bytes, to_text
from etcdlift.base.proof import AtRisk, require_proof
from etcdlift.base.release import Release

# Names the folder that etcdlift's own Prefect server shows under /reports, while that server is in use.
SERVED_REPORTS = "ETCDLIFT_SERVED_REPORTS"
