"""Detection and retry of the commits that a table format rejects because of a concurrent writer."""

from __future__ import annotations

import logging
import random
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from airflow_sparkdq.backends import Backend

log = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")

#: One writer wins each round, so this many writers can commit at once.
MAX_COMMIT_ATTEMPTS = 40
_MAX_RETRY_DELAY_SECONDS = 5
#: Matches the error classes and exception types of Delta's and Iceberg's conflicts.
_CONFLICT_NAME_PATTERN = re.compile(r"(?i)concurrent|already_?exists?|protocol_?changed|metadata_?changed|CommitFailed")
#: Iceberg reports these conflicts with a general exception type. Sail has no types for conflicts.
_CONFLICT_MESSAGE_PATTERN = re.compile(r"(?i)found (new )?conflicting|missing required files|concurrent|CommitFailed")


class CommitConflictError(Exception):
    """Another writer has invalidated the plan of a commit. Nothing was written, and it can be planned again."""


def is_conflict(backend: Backend, error: Exception) -> bool:
    """Return whether a table rejected a commit with `error` because of another writer."""
    spark_error = backend.dialect.classify_error(error)
    if not spark_error:
        return False
    return bool(
        _CONFLICT_NAME_PATTERN.search(spark_error.name) or _CONFLICT_MESSAGE_PATTERN.search(spark_error.message)
    )


def sleep_after_conflict(attempt_number: int) -> None:
    """Wait for a random time that grows with `attempt_number`, so that competing writers separate."""
    time.sleep(random.uniform(0, min(0.05 * 2**attempt_number, _MAX_RETRY_DELAY_SECONDS)))


def retry_on_conflict(backend: Backend, action: Callable[[], ResultT]) -> ResultT:
    """Call the idempotent `action` until no other writer makes it fail."""
    for attempt_number in range(1, MAX_COMMIT_ATTEMPTS):
        try:
            return action()
        except Exception as error:
            if not is_conflict(backend, error):
                raise
            log.debug("Retrying after a conflict: %s", type(error).__name__)
        sleep_after_conflict(attempt_number)
    return action()
