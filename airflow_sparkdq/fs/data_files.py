"""Data files, sets of data files, and requests to scan them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from airflow_sparkdq.fs.hive_partitions import parse_partition_directory
from airflow_sparkdq.fs.uris import format_path, strip_scheme_and_host
from airflow_sparkdq.sql.literals import INTERNAL_PREFIX

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.sql.types import SqlType

KeyT = TypeVar("KeyT", bound=Hashable)

#: The URI of the file that a row was read from.
FILE_PATH_COLUMN = f"{INTERNAL_PREFIX}file"
#: The byte offset of the file split that a row was read from.
BLOCK_START_COLUMN = f"{INTERNAL_PREFIX}block"
#: A number that increases from row to row within a file split.
ROW_POSITION_COLUMN = f"{INTERNAL_PREFIX}position"


@dataclass(frozen=True)
class DataFile:
    """A file that contains rows."""

    #: The URI, without percent-encoding or glob escapes.
    path: str
    size: int
    #: The modification time in nanoseconds since the Unix epoch.
    mtime_ns: int
    #: The path segments below the root of the dataset. The last segment is the file name.
    relative_segments: tuple[str, ...]

    def __str__(self) -> str:
        return format_path(self.path)

    @property
    def name(self) -> str:
        """The file name."""
        return self.relative_segments[-1]

    @property
    def base_directory(self) -> str:
        """The directory to which `relative_segments` are relative."""
        return self.path.rsplit("/", len(self.relative_segments))[0]

    @cached_property
    def partition_values(self) -> dict[str, str | None]:
        """The values in the file's partition directories, by column name."""
        return dict(filter(None, map(parse_partition_directory, self.relative_segments[:-1])))

    def get_partition_value(self, column_name: str) -> str | None:
        """Return the value of a partition column, or `None` if it is NULL or missing. The name is case-insensitive."""
        for name, value in self.partition_values.items():
            if name.lower() == column_name.lower():
                return value
        return None


@dataclass(frozen=True)
class FileSet:
    """Data files, sorted by path."""

    files: tuple[DataFile, ...]
    #: A directory in which Spark would find exactly `files`, if any. Listing it is faster than looking up each file.
    directory: str | None = None
    #: Without `directory`, the partition directories in which Spark would find exactly `files`, if any.
    partition_directories: tuple[str, ...] = ()

    def select_files(self, files: Iterable[DataFile]) -> FileSet:
        """Return the subset `files`. `directory` is preserved only if the subset has all files."""
        files = tuple(files)
        return self if files == self.files else FileSet(files)

    def group_by(self, get_key: Callable[[DataFile], KeyT]) -> dict[KeyT, FileSet]:
        """Group the files by key, in the order of each key's first occurrence."""
        groups: dict[KeyT, list[DataFile]] = {}
        for file in self.files:
            groups.setdefault(get_key(file), []).append(file)
        return {key: self.select_files(files) for key, files in groups.items()}

    @cached_property
    def partition_columns(self) -> list[str]:
        """The partition columns of all files. Of names that differ only in case, the first is used."""
        names_by_lowercase: dict[str, str] = {}
        for file in self.files:
            for name in file.partition_values:
                names_by_lowercase.setdefault(name.lower(), name)
        return list(names_by_lowercase.values())

    def resolve_uri(self, uri: str) -> DataFile:
        """Return the file for a value of `FILE_PATH_COLUMN`, or a placeholder if the file is not in this set."""
        path = unquote(uri)
        file = self._files_by_path.get(strip_scheme_and_host(path))
        return file or DataFile(path, size=0, mtime_ns=0, relative_segments=(path.rpartition("/")[2],))

    @cached_property
    def _files_by_path(self) -> dict[str, DataFile]:
        return {strip_scheme_and_host(file.path): file for file in self.files}


@dataclass(frozen=True)
class ScanRequest:
    """A request to read files. The result has the columns of `schema`, then `partition_columns` as strings."""

    format_name: str
    files: FileSet
    schema: SqlType
    partition_columns: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    #: Whether to append `FILE_PATH_COLUMN`, `BLOCK_START_COLUMN` and `ROW_POSITION_COLUMN`.
    include_file_metadata: bool = False


def union_all(dfs: Sequence[DataFrame]) -> DataFrame:
    """Return the union of DataFrames with the same columns, as a balanced tree: Spark traverses plans recursively."""
    if len(dfs) == 1:
        return dfs[0]
    middle_index = len(dfs) // 2
    return union_all(dfs[:middle_index]).union(union_all(dfs[middle_index:]))
