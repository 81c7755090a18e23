"""Tells a full disk on the control machine from a fault of SSH, since both come as an OSError."""

import errno

from etcdlift.base import LiftError

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)  # no socket reports these


def raise_if_own_disk(error: Exception) -> None:
    """Raises an error that names the control machine's disk, if that is what failed."""
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        raise LiftError(
            f"could not write to the control machine's disk: {error.strerror}",
            advice="free some space in `state_dir`, the backup folder and TMPDIR, and run this again",
        ) from None
