"""What every layer needs: errors, retries, concurrency, names and version numbers."""

from etcdlift.concurrency import attempt_each, each, keep_trying, lazy
from etcdlift.errors import BadFile, LiftError, Refused, Stopped, Transient, Unreachable
from etcdlift.names import counted, printable, some, to_bytes, to_text
from etcdlift.proof import AtRisk, require_proof
from etcdlift.release import Release

# Names the folder that etcdlift's own Prefect server shows under /reports, while that server is in use.
SERVED_REPORTS = "ETCDLIFT_SERVED_REPORTS"
