"""Every operation. A journal can be read in full only once this module has been imported."""

import importlib
import pkgutil

from etcdlift import operations
from etcdlift.operations.operation import DECLARED

# `--help` lists these first, in the order in which they are used, and the others by name.
_FIRST = ("preflight", "plan", "rehearse", "upgrade", "status", "verify", "backup", "restore", "rollback")

FLEET_COMMANDS = ("survey", "rollout")  # they take many clusters, so they are flows and no operations

# An operation, and a kind of change, become known as their module is imported.
for _module in pkgutil.walk_packages(operations.__path__, f"{operations.__name__}."):
    importlib.import_module(_module.name)

OPERATIONS = {name: DECLARED[name] for name in (*_FIRST, *sorted(DECLARED))}
