"""The hidden directories in which the files of a commit are written and verified before they become visible."""

from __future__ import annotations

import logging
import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_sparkdq.fs.atomic_exchange import copy_permissions
from airflow_sparkdq.sinks.commit.migration import restore_interrupted_swap
from airflow_sparkdq.utils.temp_directories import create_locked_directory, remove_abandoned_directories

if TYPE_CHECKING:
    from airflow_sparkdq.sinks.commit.journal import CommitJournal

log = logging.getLogger(__name__)

#: In the root of an output, contains the staging directories that a journal can refer to.
_STAGING_DIRECTORY = ".dq-staging"
_LOCAL_STAGING_PREFIX = ".dq-staging-"
_OWNER_FILE_NAME = "owner"
#: Nothing shows whether another batch's writer on another machine is alive.
_MAX_STAGING_AGE_SECONDS = 7 * 86400


class RestageError(Exception):
    """Another writer has deleted the staged rows, or has changed the output's columns. Nothing was committed."""


class StagingArea(ABC):
    """The staging directory of one write."""

    def __init__(self, journal: CommitJournal, batch_key: str) -> None:
        self._journal = journal
        self._batch_key = batch_key
        #: The path below the root of the output at which a journal finds the staged files.
        self.relative_path = f"{_STAGING_DIRECTORY}/{batch_key}-{int(time.time())}-{uuid.uuid4().hex}"
        self._is_committing = False

    @property
    @abstractmethod
    def uri(self) -> str:
        """The directory to write to."""

    def require_intact(self) -> None:
        """Raise `RestageError` if another writer has deleted the directory, or has begun to."""
        if not self._is_committing and not self._journal.file_system.exists(f"{self.uri}/{_OWNER_FILE_NAME}"):
            raise RestageError("another writer deleted the staged files")

    def begin_commit(self) -> None:
        """Delete the staged files of killed writers. The caller must hold the output's lock."""
        self.require_intact()
        self._is_committing = True
        file_system = self._journal.file_system
        for status in file_system.list_directory(f"{self._journal.root}/{_STAGING_DIRECTORY}"):
            batch_key, start_time, _ = status.name.rsplit("-", 2)
            is_abandoned = batch_key == self._batch_key or int(start_time) < time.time() - _MAX_STAGING_AGE_SECONDS
            if is_abandoned and not self.relative_path.endswith(status.name):
                # A concurrent try of this batch notices the missing file, and stages its rows again.
                file_system.delete(f"{status.path}/{_OWNER_FILE_NAME}")
                file_system.delete(status.path)

    def move_into_output(self) -> None:
        """Put the staged files at `relative_path`, where only a holder of the output's lock deletes them."""
        return

    @contextmanager
    def _manage_files(self) -> Iterator[None]:
        file_system = self._journal.file_system
        file_system.write_text(f"{self.uri}/{_OWNER_FILE_NAME}", "")
        try:
            yield
        except Exception:
            self.require_intact()
            raise
        finally:
            try:
                if not self._journal.has_entry(self.relative_path):
                    file_system.delete(f"{self._journal.root}/{self.relative_path}")
            except Exception as error:  # If the session is lost, this must not mask the original exception.
                log.debug("Cannot delete the staged files: %s", type(error).__name__)


class RemoteStagingArea(StagingArea):
    """A staging directory inside an output on a Hadoop file system."""

    @property
    def uri(self) -> str:
        return f"{self._journal.root}/{self.relative_path}"

    @contextmanager
    def open(self) -> Iterator[StagingArea]:
        """Create the directory, and delete it on exit, together with an output that was created only for it."""
        file_system = self._journal.file_system
        root = self._journal.root
        is_root_new = not file_system.exists(root)
        try:
            with self._manage_files():
                yield self
        finally:
            if is_root_new and not self._is_committing:
                try:
                    if file_system.delete_if_empty(f"{root}/{_STAGING_DIRECTORY}"):
                        file_system.delete_if_empty(root)
                except Exception as error:  # If the session is lost, this must not mask the original exception.
                    log.debug("Cannot delete the empty output: %s", type(error).__name__)


class LocalStagingArea(StagingArea):
    """A staging directory on the file system of a local output, which the next writer deletes after a kill."""

    _path: Path

    @property
    def uri(self) -> str:
        return f"file:{self._path}"

    @contextmanager
    def open(self, root: Path, *, may_replace_root: bool) -> Iterator[StagingArea]:
        """Create the directory, and delete it on exit.

        :param may_replace_root: whether to prefer a directory beside `root`, which can be swapped with it.
        """
        root.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_staging(root)
        is_beside_root = not root.is_dir() or (may_replace_root and _can_rename(root))
        parent = root.parent if is_beside_root else root
        with create_locked_directory(parent, _LOCAL_STAGING_PREFIX, 0o777, _remove_staging) as directory:
            if root.is_dir():  # Staged rows must be no more readable than committed ones.
                copy_permissions(root, directory)
            self._path = directory / "files"
            with self._manage_files():
                yield self

    def move_into_output(self) -> None:
        self._journal.file_system.move(self.uri, f"{self._journal.root}/{self.relative_path}")


def remove_abandoned_staging(root: Path) -> None:
    """Delete the staging directories that killed writers have left in and beside the local output `root`."""
    for parent in (root.parent, root):
        remove_abandoned_directories(parent, _LOCAL_STAGING_PREFIX, _remove_staging)


def _can_rename(root: Path) -> bool:
    """Return whether files can be renamed between `root` and its parent, which is false for any kind of mount point."""
    if not os.access(root.parent, os.W_OK):
        return False
    probe_name = f"{_LOCAL_STAGING_PREFIX}{uuid.uuid4().hex}"
    try:
        # The source does not exist, but Linux first compares the mounts, which also reveals a bind mount.
        (root.parent / probe_name).rename(root / probe_name)
    except FileNotFoundError:
        return not os.path.ismount(root)
    except OSError:
        return False
    return True


def _remove_staging(staging_directory: Path) -> None:
    restore_interrupted_swap(staging_directory)
    shutil.rmtree(staging_directory, ignore_errors=True)
