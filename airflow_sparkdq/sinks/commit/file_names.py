"""The names of appended files, by which a rerun finds the files that it may replace."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_sparkdq.fs.data_files import DataFile

#: The names that 0.1.0 and 0.2.0 gave have no commit id and no size.
_FILE_NAME_PATTERN = re.compile(
    r"dq-(?P<key>[0-9a-f]{16}(?:-released-[0-9a-f]{16})?)-(?:(?P<commit_id>[0-9a-f]{12})-(?P<size>\d+)-)?"
)


def format_file_name(batch_key: str, commit_id: str, staged_file: DataFile) -> str:
    """Return the name of a staged file in the output."""
    return f"dq-{batch_key}-{commit_id}-{staged_file.size}-{staged_file.name}"


def find_batch_key(file: DataFile) -> str | None:
    """Return the key of the batch whose rows `file` has, or `None` if it can have the rows of any batch.

    That is so for a file of another writer, and for one that was rewritten under its name.
    """
    match = _FILE_NAME_PATTERN.match(file.name)
    return match["key"] if match and match["size"] in (None, str(file.size)) else None


def find_commit_id(file: DataFile) -> str | None:
    """Return the id of the commit that added `file`, if its name has one."""
    match = _FILE_NAME_PATTERN.match(file.name)
    return match["commit_id"] if match else None


def is_batch_file(file: DataFile, batch_keys: Collection[str]) -> bool:
    """Return whether `file` has only rows that were appended by, or released from, a batch with one of `batch_keys`."""
    batch_key = find_batch_key(file)
    return batch_key is not None and batch_key.startswith(tuple(batch_keys))
