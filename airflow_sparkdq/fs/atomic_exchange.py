"""Atomic replacement of a local directory."""

import ctypes
import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
#: The file system lacks the operation, or one of the directories is a mount point or cannot be renamed by this user.
_UNSUPPORTED_ERROR_CODES = (
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EXDEV,
    errno.EBUSY,
    errno.EACCES,
    errno.EPERM,
)


def exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories in one step, and return whether that is possible. Only Linux can, and not on NFS."""
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if not renameat2:
        return False
    if renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0:
        return True
    error_code = ctypes.get_errno()
    if error_code in _UNSUPPORTED_ERROR_CODES:
        return False
    raise OSError(error_code, os.strerror(error_code), str(second))


def copy_permissions(source_directory: Path, target_directory: Path) -> None:
    """Copy the mode and the access control lists of a directory, and its group and owner where that is permitted."""
    status = source_directory.stat()
    for owner_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(PermissionError):
            os.chown(target_directory, owner_id, group_id)
    with suppress(PermissionError):  # Some mounted file systems have no permissions to set.
        shutil.copystat(source_directory, target_directory)
        os.utime(target_directory)
