"""The contents of an output directory, and the checks that new rows are compatible with them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.formats import FileFormat, find_format_by_extension
from airflow_sparkdq.formats.schema_merge import cast_to_schema
from airflow_sparkdq.fs.base import FileEntry
from airflow_sparkdq.fs.data_files import DataFile, FileSet
from airflow_sparkdq.fs.hive_partitions import PartitionValues, parse_partition_directory
from airflow_sparkdq.fs.listing import is_marker_file
from airflow_sparkdq.fs.markers import JOURNAL_DIRECTORY, STREAMING_LOG_DIRECTORY, is_in_progress, is_tool_artifact
from airflow_sparkdq.fs.uris import format_path
from airflow_sparkdq.sql.literals import quote_identifier
from airflow_sparkdq.sql.types import VOID, SqlType, build_struct_type
from airflow_sparkdq.sql.value import get_schema
from airflow_sparkdq.utils.formatting import format_value

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: The names that Spark, Hive and this package give to data files, in any format.
_DATA_FILE_NAME_PATTERN = re.compile(r"(dq-[0-9a-f]{16}-.*)?part-(r-|m-)?[0-9]+.*|[0-9]+_[0-9]+(_copy_[0-9]+)?")


@dataclass
class OutputListing:
    """The files and directories in an output directory.

    :param role: the name of the output in error messages.
    """

    role: str
    format: FileFormat
    entries: list[FileEntry]

    @cached_property
    def files(self) -> FileSet:
        """The data files."""
        files = (
            DataFile(entry.status.path, entry.status.size, entry.status.mtime_ns, entry.relative_segments or (name,))
            for entry in self.entries
            if (name := entry.status.name) and self._is_data_file(entry)
        )
        return FileSet(tuple(sorted(files, key=lambda file: file.path)))

    def iter_writer_artifacts(self) -> Iterator[str]:
        """Yield the relative paths of the marker files and unfinished writes, which an overwrite deletes."""
        for entry in self.entries:
            name = entry.status.name
            if (
                entry.relative_segments
                and name != JOURNAL_DIRECTORY
                and (is_marker_file(entry) or is_in_progress(name))
            ):
                yield "/".join(entry.relative_segments)

    def require_only_data(self, directories: Iterable[tuple[str, ...]]) -> None:
        """Raise `JobError` if one of `directories`, given as relative path segments, contains an unrelated file."""
        directories = set(directories)
        for entry in self.entries:
            segments = entry.relative_segments
            is_deleted = any(segments[:depth] in directories for depth in range(len(segments) + 1))
            if is_deleted and not self._is_deletable(entry):
                raise JobError(
                    f"{self.role} contains {format_path(entry.status.path)}, which is not one of its data files and "
                    "would be deleted. Move it, or write to a separate directory."
                )

    def _is_data_file(self, entry: FileEntry) -> bool:
        name = entry.status.name
        if entry.status.is_directory or name.startswith((".", "_")):
            return False
        has_data_name = find_format_by_extension(name) is self.format or _DATA_FILE_NAME_PATTERN.fullmatch(name)
        return bool(has_data_name) and all(map(parse_partition_directory, entry.relative_segments[:-1]))

    def _is_deletable(self, entry: FileEntry) -> bool:
        name = entry.status.name
        if any(map(is_tool_artifact, entry.relative_segments)):
            return True
        if entry.status.is_directory:  # Its contents have their own entries, unless a walk does not enter it.
            return not name.startswith(".") and name != STREAMING_LOG_DIRECTORY
        return self._is_data_file(entry) or is_marker_file(entry)


def get_file_partition(file: DataFile, column_names: Iterable[str]) -> PartitionValues:
    """Return the values of the partition columns `column_names` in the path of `file`."""
    return tuple(map(file.get_partition_value, column_names))


def has_partition_columns(file: DataFile, column_names: Iterable[str]) -> bool:
    """Return whether the path of `file` has exactly these partition columns, in this order."""
    return list(map(str.lower, file.partition_values)) == list(map(str.lower, column_names))


def require_same_layout(role: str, files: FileSet, file_format: FileFormat, column_names: list[str]) -> None:
    """Raise `JobError` if one of `files` has another format, or other partition columns than `column_names`."""
    for file in files.files:
        if find_format_by_extension(file.name) not in (None, file_format):
            raise JobError(f"{role} contains {file}, which is not {file_format.name}. Write to a new directory.")
        if not has_partition_columns(file, column_names):
            raise JobError(
                f"{role} is partitioned by [{format_value(list(file.partition_values))}], "
                f"not [{format_value(column_names)}]. "
                "Set the same `partition_by` as before, or use the mode overwrite or a new directory."
            )


def align_to_stored_schema(
    role: str, df: DataFrame, stored_schema: SqlType, file_format: FileFormat, partition_by: Collection[str]
) -> DataFrame:
    """Return `df` with the stored columns first, in their stored letter case.

    :raises JobError: if `df` lacks a stored column, or has values of another type in it.
    """
    schema = get_schema(df)
    aligned_columns = []
    for name, stored_type in stored_schema.children:
        if name in partition_by:
            continue
        field = schema.find_field(name)
        if not field:
            raise JobError(
                f"{role} has the column {name!r}, which these rows lack. "
                "Add it to the source, or use the mode overwrite or a new directory."
            )
        source_name, column_type = field
        if file_format.is_type_change(stored_type, column_type):
            # A column of only NULLs has whichever type its reader chose.
            if not df.filter(f"{quote_identifier(source_name)} IS NOT NULL").isEmpty():
                raise JobError(
                    f"{role} has the column {name!r} as {stored_type}, but these rows as {column_type}. "
                    "Declare the stored type in the source's `schema` (for a database, in the option `customSchema`), "
                    "or use the mode overwrite or a new directory."
                )
            schema = schema.with_children((schema.fields | {source_name: VOID}).items())
            column_type = stored_type
        aligned_columns.append((name, column_type))
    aligned_schema = build_struct_type(aligned_columns)
    added_columns = [(name, sql_type) for name, sql_type in schema.children if not aligned_schema.find_field(name)]
    return cast_to_schema(df, schema, build_struct_type([*aligned_columns, *added_columns]))
