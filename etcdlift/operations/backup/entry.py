"""A backup as `--json` lists it."""

from etcdlift.operations.backup.manifest import BackupEntry as BackupEntry
