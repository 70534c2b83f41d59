"""The locks that serialize the commits to an output.

A lock covers either one batch or the whole output. Locks on different batches do not exclude each other.
"""

from __future__ import annotations

import fcntl
import logging
import os
import random
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_sparkdq.exceptions import InfrastructureError
from airflow_sparkdq.sinks.commit.stores import ConnectFileStore, MetadataStore, create_file_store

if TYPE_CHECKING:
    from airflow_sparkdq.fs.base import FileSystem
    from airflow_sparkdq.fs.resolved_path import ResolvedPath

log = logging.getLogger(__name__)

LOCK_FILE_NAME = ".dq-lock"
LOCK_DIRECTORY_NAME = ".dq-locks"
#: A claim that is not renewed for this long belongs to a process that was killed.
LEASE_SECONDS = 60.0
#: Over Spark Connect a renewal is a Spark job, which can have to wait for the tasks of the write.
CONNECT_LEASE_FACTOR = 5
_RENEWALS_PER_LEASE = 6
#: A claim that is this much older than its lease has expired even if the clocks of two machines differ.
_MAX_CLOCK_SKEW_SECONDS = 600
_MAX_POLL_INTERVAL_SECONDS = 2.0
_MAX_LISTING_ATTEMPTS = 5
_OUTPUT_SCOPE = "all"
_DATE_FORMAT = "%Y%m%d"


class CommitLock(ABC):
    """A lock that its holder cannot keep after it is killed."""

    @abstractmethod
    def acquire(self, raise_if_cancelled: Callable[[], None]) -> None:
        """Wait for the lock. Call `release` afterwards, even if this raises."""

    @abstractmethod
    def release(self) -> None:
        """Release the lock, or withdraw the request for it."""

    def require_held(self) -> None:
        """Raise `InfrastructureError` if another process may have taken the lock since `acquire` returned."""
        return


class NullLock(CommitLock):
    """The lock of an output whose own conflict detection must suffice."""

    def acquire(self, raise_if_cancelled: Callable[[], None]) -> None:
        pass

    def release(self) -> None:
        pass


class FileLock(CommitLock):
    """An `flock` in a local directory, which the operating system releases when the process ends.

    :param batch_key: the batch to lock, or `None` for the whole output.
    """

    def __init__(self, root: Path, batch_key: str | None) -> None:
        self._root = root
        self._batch_key = batch_key
        self._open_files = ExitStack()

    def acquire(self, raise_if_cancelled: Callable[[], None]) -> None:
        output_operation = fcntl.LOCK_SH if self._batch_key else fcntl.LOCK_EX
        self._lock_file(self._root / LOCK_FILE_NAME, output_operation, raise_if_cancelled)
        if self._batch_key:
            # A lock file cannot be deleted safely, so batches share a fixed number of them.
            lock_path = self._root / LOCK_DIRECTORY_NAME / f"_{self._batch_key[:2]}"
            self._lock_file(lock_path, fcntl.LOCK_EX, raise_if_cancelled)

    def release(self) -> None:
        self._open_files.close()

    def _lock_file(self, path: Path, operation: int, raise_if_cancelled: Callable[[], None]) -> None:
        backoff = _Backoff(str(self._root), raise_if_cancelled)
        while True:
            with ExitStack() as open_file:
                try:
                    descriptor = _open_lock_file(path)
                    open_file.callback(os.close, descriptor)
                    fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
                    # The directory can have been deleted or replaced since the file was opened.
                    if os.path.samestat(os.fstat(descriptor), path.stat()):
                        self._open_files.push(open_file.pop_all())
                        return
                except (BlockingIOError, FileNotFoundError):
                    backoff.wait()


class LeaseLock(CommitLock):
    """A lock on any store in which a listing shows all completed writes, such as HDFS, S3 or a table's properties.

    A process writes a claim, and holds the lock once a listing shows no conflicting claim. Of two conflicting claims
    the younger is withdrawn, as in the one-bit algorithm of Burns and Lamport. This needs neither an atomic create,
    which S3A lacks before Hadoop 3.4.2, nor an atomic takeover of an expired lock.

    :param batch_key: the batch to lock, or `None` for the whole output.
    :param output_name: the path or table, for messages.
    """

    def __init__(self, store: MetadataStore, batch_key: str | None, output_name: str) -> None:
        self._store = store
        self._scope = batch_key or _OUTPUT_SCOPE
        self._output_name = output_name
        self._lease_seconds = LEASE_SECONDS * (CONNECT_LEASE_FACTOR if isinstance(store, ConnectFileStore) else 1)
        self._claim = f"{datetime.now(UTC):{_DATE_FORMAT}%H%M%S%f}-{uuid.uuid4().hex}-{self._scope}"
        #: The monotonic time at which the last successful write of the claim began, or `None` if it is withdrawn.
        self._renewal_time: float | None = None
        self._has_expired = False
        #: For each other claim, its write time and the monotonic time at which that was first seen.
        self._observations: dict[str, tuple[float, float]] = {}
        self._is_released = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, name="dq-lease", daemon=True)

    def acquire(self, raise_if_cancelled: Callable[[], None]) -> None:
        backoff = _Backoff(self._output_name, raise_if_cancelled)
        self._write_claim()
        while True:
            conflicting_claims = self._list_conflicting_claims()
            if any(claim < self._claim for claim in conflicting_claims):
                self._withdraw_claim()
            elif self._renewal_time is None or self._get_claim_age() > self._lease_seconds / _RENEWALS_PER_LEASE:
                self._write_claim()
                continue
            elif not conflicting_claims:
                break
            backoff.wait()
        self._renewal_thread.start()

    def release(self) -> None:
        self._is_released.set()
        if self._renewal_thread.is_alive():
            self._renewal_thread.join()
        try:
            self._withdraw_claim()
        except Exception as error:  # The claim expires, and this must not mask the exception that ended the commit.
            log.debug("Cannot release the lock of %s: %s", self._output_name, type(error).__name__)

    def require_held(self) -> None:
        if self._has_expired or self._get_claim_age() > self._lease_seconds:
            raise InfrastructureError(
                f"The lock on {self._output_name} was not renewed for {self._lease_seconds:g} seconds, so another "
                "writer may have taken it. Run the task again."
            )

    def _get_claim_age(self) -> float:
        assert self._renewal_time is not None
        return time.monotonic() - self._renewal_time

    def _write_claim(self) -> None:
        start_time = time.monotonic()
        self._store.write_value(self._claim, "claim")
        self._renewal_time = start_time

    def _withdraw_claim(self) -> None:
        if self._renewal_time is not None:
            self._store.delete_values([self._claim])
            self._renewal_time = None

    def _renew_until_released(self) -> None:
        while not self._is_released.wait(self._lease_seconds / _RENEWALS_PER_LEASE):
            expiry_time = time.monotonic() - self._get_claim_age() + self._lease_seconds
            try:
                self._write_claim()
            except Exception as error:  # The next renewal can still be in time. If not, `require_held` raises.
                log.debug("Cannot renew the lock of %s: %s", self._output_name, type(error).__name__)
            if time.monotonic() > expiry_time:
                self._has_expired = True

    def _list_conflicting_claims(self) -> list[str]:
        """Return the claims that exclude this one, after deleting those that have expired."""
        listing_time = time.monotonic()
        write_times = self._list_write_times()
        conflicting_claims = []
        for claim, write_time in write_times.items():
            scope = claim.split("-", 2)[-1]
            if claim == self._claim or (scope != self._scope and _OUTPUT_SCOPE not in (scope, self._scope)):
                continue
            if claim not in self._observations or self._observations[claim][0] != write_time:
                self._observations[claim] = (write_time, time.monotonic())
            unchanged_seconds = listing_time - self._observations[claim][1]
            age_seconds = time.time() - write_time - _MAX_CLOCK_SKEW_SECONDS
            if max(unchanged_seconds, age_seconds) > self._lease_seconds:
                log.warning("Removing an expired lock on %s", self._output_name)
                self._store.delete_values([claim])
            else:
                conflicting_claims.append(claim)
        return conflicting_claims

    def _list_write_times(self) -> dict[str, float]:
        today = datetime.now(UTC)
        dates = [f"{today + timedelta(days=offset):{_DATE_FORMAT}}" for offset in (-1, 0, 1)]
        for _ in range(_MAX_LISTING_ATTEMPTS - 1):
            try:
                return self._store.list_write_times(dates)
            except Exception as error:  # A claim can be deleted while it is listed.
                log.debug("Cannot list the locks of %s: %s", self._output_name, type(error).__name__)
        return self._store.list_write_times(dates)


class _Backoff:
    """Randomized waits of increasing length for a lock."""

    def __init__(self, output_name: str, raise_if_cancelled: Callable[[], None]) -> None:
        self._output_name = output_name
        self._raise_if_cancelled = raise_if_cancelled
        self._interval_seconds = 0.0

    def wait(self) -> None:
        if not self._interval_seconds:
            log.info("Waiting for another task's commit to %s", self._output_name)
        self._raise_if_cancelled()
        self._interval_seconds = min(self._interval_seconds * 1.3 + 0.01, _MAX_POLL_INTERVAL_SECONDS)
        time.sleep(self._interval_seconds * random.uniform(0.2, 1))


def create_directory_lock(file_system: FileSystem, root: ResolvedPath, batch_key: str | None) -> CommitLock:
    """Return the lock of the output whose files are in `root`.

    :param batch_key: the batch to lock, or `None` for the whole output.
    """
    if root.local_path:
        return FileLock(root.local_path, batch_key)
    return LeaseLock(create_file_store(file_system, f"{root.uri}/{LOCK_DIRECTORY_NAME}"), batch_key, str(root))


def _open_lock_file(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # NFS grants an exclusive lock only on a file that is open for writing.
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    except PermissionError:  # Another user created the file.
        return os.open(path, os.O_CREAT | os.O_RDONLY, 0o666)
