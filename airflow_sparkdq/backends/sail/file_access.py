"""The file operations in which Sail differs from Apache Spark."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_sparkdq.backends.connect import ConnectFileAccess
from airflow_sparkdq.backends.sail import local_files
from airflow_sparkdq.backends.sail.line_tables import write_line_table
from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.fs.base import FileEntry, FileSystem
from airflow_sparkdq.fs.connect import ConnectFileSystem
from airflow_sparkdq.fs.data_files import ROW_POSITION_COLUMN
from airflow_sparkdq.fs.resolved_path import LOCAL_CONTEXT, FileSystemContext
from airflow_sparkdq.fs.spark_scan import escape_glob
from airflow_sparkdq.fs.uris import format_path
from airflow_sparkdq.sql.spark import F

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.backends.parquet.footers import ParquetFooter
    from airflow_sparkdq.fs.data_files import DataFile, FileSet, ScanRequest
    from airflow_sparkdq.sql.dialect import Dialect
    from airflow_sparkdq.sql.types import SqlType


class SailFileAccess(ConnectFileAccess):
    """File operations that prepare local files with pyarrow before Sail reads them.

    :param scratch_directory: the directory for temporary files, or `None` for an external server, whose capabilities
        exclude plain files.
    """

    def __init__(self, dialect: Dialect, scratch_directory: Path | None) -> None:
        super().__init__(dialect)
        self._scratch_directory = scratch_directory
        self._line_table_cache: dict[object, Path] = {}

    # Paths and listings

    @property
    def file_system_context(self) -> FileSystemContext:
        return LOCAL_CONTEXT if self._scratch_directory else super().file_system_context

    def get_file_system(self, options: Mapping[str, str]) -> FileSystem:
        return _SailServerFileSystem(self._dialect, {})

    def list_stream_files(self, format_name: str, directory: str) -> list[str]:
        raise JobError(
            f"{format_path(directory)} is the output of a stream, and Sail does not read its _spark_metadata log. "
            "To read this directory, use Apache Spark."
        )

    def format_table_path(self, path: str) -> str:
        return format_path(path)

    # Schemas

    def infer_schema(self, format_name: str, files: FileSet, options: Mapping[str, str]) -> SqlType:
        raise JobError("Sail does not infer types as Apache Spark does. Set `schema` instead of `inferSchema`.")

    def infer_merged_schema(self, format_name: str, files: FileSet, options: Mapping[str, str]) -> SqlType | None:
        if options:
            raise JobError(
                f"Sail does not support the options {', '.join(options)} for Parquet. Remove them, or use Apache Spark."
            )
        return None

    def infer_parquet_schema(self, files: FileSet, options: Mapping[str, str]) -> SqlType:
        return local_files.read_parquet_schema(files.files[0])

    def infer_physical_parquet_schema(self, file: DataFile, options: Mapping[str, str]) -> SqlType:
        return local_files.read_parquet_schema(file)

    def read_parquet_footer(self, file: DataFile, options: Mapping[str, str]) -> ParquetFooter:
        return local_files.read_parquet_footer(file)

    # Scans

    def scan_files(self, request: ScanRequest) -> DataFrame:
        link_directory = self._allocate_scratch_path()
        return local_files.scan_linked_files(self._spark, request, link_directory, self._ensure_line_table)

    def take_first_lines(self, lines_df: DataFrame, line_count: int) -> DataFrame:
        return lines_df.orderBy(ROW_POSITION_COLUMN).limit(line_count)

    def build_invalid_utf8_predicate(self, line_sql: str) -> str:
        return "FALSE"  # `write_line_table` has already rejected any file with invalid UTF-8.

    def _ensure_line_table(self, file: DataFile, options: Mapping[str, str]) -> Path:
        cache_key = (file, *options.items())
        if cache_key not in self._line_table_cache:
            table_path = self._allocate_scratch_path()
            write_line_table(file, options, table_path)
            self._line_table_cache[cache_key] = table_path
        return self._line_table_cache[cache_key]

    def _allocate_scratch_path(self) -> Path:
        assert self._scratch_directory
        return self._scratch_directory / uuid.uuid4().hex

    # Writes

    @property
    def has_lossless_parquet_conf(self) -> bool:
        return True

    @property
    def can_stage_split(self) -> bool:
        return False

    def build_replace_where(self, predicate: str) -> str:
        """Exclude the rows for which `predicate` is NULL, which Sail would also delete."""
        return f"({predicate}) AND ({predicate}) IS NOT NULL"

    def write_directory(
        self, df: DataFrame, directory: Path, format_name: str, options: Mapping[str, str], partition_by: Sequence[str]
    ) -> None:
        local_files.write_parquet_directory(df, directory, options, partition_by, self._allocate_scratch_path())


class _SailServerFileSystem(ConnectFileSystem):
    """Supports only a ledger and its locks. Sail cannot list directories, and rejects the jobs that need a listing."""

    def walk(self, path: str) -> Iterator[FileEntry]:
        return iter(())

    def exists(self, path: str) -> bool:
        return False

    def read_subdirectories(self, directory: str, name_globs: Sequence[str]) -> dict[str, bytes]:
        globs = [f"{escape_glob(format_path(directory))}/{name_glob}/*" for name_glob in name_globs]
        rows = self._spark.read.format("binaryFile").load(globs).select("path", "content").collect()
        return {path: bytes(content) for path, content in rows}

    def append_line(self, directory: str, line: str) -> None:
        self._spark.range(1).select(F.lit(line)).write.mode("append").text(format_path(directory))
