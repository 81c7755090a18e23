"""A backup as a result lists it."""

from typing import Any

BackupEntry = dict[str, Any]  # TEMPORARY: to be a model
