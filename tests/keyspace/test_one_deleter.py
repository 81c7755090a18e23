"""Applications' keys are deleted in one module."""

import re
from pathlib import Path

import etcdlift

DELETES = re.compile(r"DeleteRangeRequest|request_delete_range|v2\.delete\(")
# These delete only keys that etcdlift wrote for itself: markers, fences, and keys that raise a revision.
OWN_KEYS = {"ledger.py", "fences.py", "jump.py", "hop.py", "raise_by_writes.py"}
PATRONI = "scope.py"  # drops the leader's and members' keys that a restore has brought back


def test_no_other_module_deletes_an_applications_key():
    files = Path(etcdlift.__file__).parent.rglob("*.py")
    deleting = {file.name for file in files if DELETES.search(file.read_text())}
    assert deleting - OWN_KEYS - {PATRONI} == {"deletion.py"}
