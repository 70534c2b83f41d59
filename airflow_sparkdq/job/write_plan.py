"""The decision which rows go to which output, with the least reading and encoding. It writes nothing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_sparkdq.fs.data_files import FILE_PATH_COLUMN, FileSet, ScanRequest
from airflow_sparkdq.report.status import FAILED_BATCH_STATUSES
from airflow_sparkdq.sinks.base import CopyableFiles, StagedSplit
from airflow_sparkdq.sql.value import get_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.engine.split import RowSplit
    from airflow_sparkdq.job.config import JobConfig
    from airflow_sparkdq.job.output_writer import OutputWriter
    from airflow_sparkdq.report.schema import Report, SummaryReport
    from airflow_sparkdq.sources.base import DataSource

log = logging.getLogger(__name__)

#: If rows fail more often than one in this many, almost every file has a failure, and searching for others is wasted.
_MIN_ROWS_PER_FAILURE = 10_000
#: A job that sets one of these expects it to apply to the output files, so those cannot be copies.
_FILE_LAYOUT_CONF_PREFIXES = ("spark.sql.parquet.", "spark.sql.files.maxRecordsPerFile", "spark.hadoop.parquet.")


@dataclass(frozen=True)
class PlannedWrite:
    """The rows for one output."""

    writer: OutputWriter
    df: DataFrame
    row_count: int
    #: All rows of the batch.
    split: RowSplit
    #: Two cheaper forms of `df`: rows that are already staged, or source files that can be copied.
    staged_split: StagedSplit | None = None
    copyable_files: CopyableFiles | None = None


def plan_writes(
    config: JobConfig,
    writers: Sequence[OutputWriter],
    report: Report,
    split: RowSplit,
    staged_split: StagedSplit | None,
    file_source: DataSource | None,
) -> list[PlannedWrite]:
    """Return the writes for a validated batch, in the order of `writers`.

    :param report: the report with its outcome. A failed batch or a failed task writes nothing to `valid`.
    :param file_source: the source, unless its rows were read from a snapshot.
    """
    summary = report["summary"]
    split = split.drop_passed_checks()
    is_batch_failed = report["status"] in FAILED_BATCH_STATUSES
    if is_batch_failed or (report["stopped"] and config.valid):
        split = split.as_failed_batch(fails_every_row=is_batch_failed)
        writers = [writer for writer in writers if writer.sink.is_quarantine]
    if not summary["total_records"]:
        writers = [writer for writer in writers if _should_write_empty_batch(writer)]

    copyable_files = None
    failed_rows_split = split
    can_copy_files = any(writer.sink.can_copy_files and not writer.sink.is_quarantine for writer in writers)
    if can_copy_files and file_source and not staged_split:
        source_files = _find_source_files(config, file_source, split, summary)
        if source_files:
            copyable_files, failed_rows_split = _separate_clean_files(source_files, file_source, split, summary)

    writes = []
    for writer in writers:
        if writer.sink.is_quarantine:
            write = PlannedWrite(writer, failed_rows_split.get_failed_rows(), summary["failed_records"], split)
        else:
            passed_df = split.get_passed_rows()
            write = PlannedWrite(writer, passed_df, summary["passed_records"], split, staged_split, copyable_files)
        writes.append(write)
    return writes


def _should_write_empty_batch(writer: OutputWriter) -> bool:
    if writer.output.mode not in ("overwrite", "overwrite-partitions") or writer.output.allow_empty:
        return True
    log.warning("The batch is empty, so %s is left as it was. Set allow_empty to overwrite it.", writer.role)
    return False


def _find_source_files(
    config: JobConfig, source: DataSource, split: RowSplit, summary: SummaryReport
) -> FileSet | None:
    """Return the source's files, if those without a failed row could be copied to `valid` unchanged."""
    failed_count = summary["failed_records"]
    has_frequent_failures = failed_count * _MIN_ROWS_PER_FAILURE > summary["total_records"]
    if split.parse_error_columns or has_frequent_failures or (failed_count and not split.supports_row_subsets):
        return None
    has_file_layout_conf = any(key.startswith(_FILE_LAYOUT_CONF_PREFIXES) for key in config.spark_conf)
    if has_file_layout_conf or not source.backend.files.has_lossless_parquet_conf:
        return None
    return source.find_copyable_files()


def _separate_clean_files(
    files: FileSet, source: DataSource, split: RowSplit, summary: SummaryReport
) -> tuple[CopyableFiles | None, RowSplit]:
    """Return the files without a failed row, if there are any, and a split that reads only the other files."""
    if not summary["failed_records"]:
        return CopyableFiles(files), split
    if len(files.files) == 1:
        return None, split
    file_access = source.backend.files
    schema = get_schema(split.flag_projector.source_df)
    located_df = file_access.scan_files(ScanRequest("parquet", files, schema, include_file_metadata=True))
    failed_paths_df = split.with_source(located_df).get_failed_rows().select(FILE_PATH_COLUMN).distinct()
    failed_files = {files.resolve_uri(uri) for (uri,) in failed_paths_df.collect()}
    files_by_failure = files.group_by(lambda file: file in failed_files)
    if len(files_by_failure) == 1:
        return None, split
    pruned_split = split.with_source(file_access.scan_files(ScanRequest("parquet", files_by_failure[True], schema)))
    return CopyableFiles(files_by_failure[False], pruned_split.get_passed_rows()), pruned_split
