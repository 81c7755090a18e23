from etcdlift.operations.restore.restore import RestoreOperation

__all__ = ["RestoreOperation"]
