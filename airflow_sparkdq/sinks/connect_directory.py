"""The sink for a directory over Spark Connect, which can neither move nor delete a single file."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_sparkdq.formats.base import ReadRequest
from airflow_sparkdq.formats.self_describing import SelfDescribingFormat
from airflow_sparkdq.sinks.commit.earlier_writes import find_earlier_writes
from airflow_sparkdq.sinks.commit.records import Fingerprint, WriteRecord
from airflow_sparkdq.sinks.commit.rerun import BatchRows, StoredRows
from airflow_sparkdq.sinks.commit.row_matching import summarize_rows
from airflow_sparkdq.sinks.directory import DirectoryRows, DirectorySink, DirectoryState
from airflow_sparkdq.sinks.directory_transaction import DirectoryPlan, DirectoryTransaction, to_comparable_rows
from airflow_sparkdq.sinks.output_listing import has_partition_columns
from airflow_sparkdq.sources.files import require_no_pending_commit
from airflow_sparkdq.sql.spark import create_committer_options, create_writer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.sinks.base import WriteRequest
    from airflow_sparkdq.sinks.commit.batch import Batch
    from airflow_sparkdq.sinks.commit.transaction import EarlierWrites


class ConnectDirectorySink(DirectorySink):
    """A directory that is written through Spark's committer."""

    has_unattributed_appends = True

    def require_safe_overwrite(self, batch: Batch) -> None:
        if self.is_quarantine and self.mode == "overwrite-partitions":
            raise self.build_unsafe_overwrite_error("Spark Connect replaces the partition of a wrong value too")
        if self.output.mode != "overwrite":
            return
        files = self.list_directory(self.root).files.files
        # Spark stages the rows of a partition before it replaces it, but empties a whole directory before it writes.
        if self.output.partition_by and all(has_partition_columns(file, self.output.partition_by) for file in files):
            return
        output = self.ledger.find_entries().output
        if files and not (output and output.sole_key == batch.key):
            raise self.build_unsafe_overwrite_error("Spark Connect deletes a directory's files before it writes")

    def recover(self) -> None:
        require_no_pending_commit(self.file_system, self.root.uri)

    def stage_write(self, request: WriteRequest, exit_stack: ExitStack) -> ConnectDirectoryTransaction:
        rows = self.convert_rows(request, find_earlier_writes(self, request.batch))
        if not self.needs_fingerprint(request.batch):
            self.require_row_count(rows.df.count(), request)
            return ConnectDirectoryTransaction(self, request, Fingerprint(), rows)
        summary = summarize_rows(self.predict_stored_rows(rows), request.row_count)
        self.require_row_count(summary.row_count, request)
        return ConnectDirectoryTransaction(self, request, summary.fingerprint, rows)

    def predict_stored_rows(self, rows: DirectoryRows) -> DataFrame:
        """Return `rows` as they will be read back."""
        return to_comparable_rows(self.format.apply_read_conversions(rows.df), rows)


class ConnectDirectoryTransaction(DirectoryTransaction[ConnectDirectorySink]):
    """A commit that runs Spark's writer on the directory."""

    def read_batch_rows(self) -> BatchRows:
        return BatchRows(self.sink.predict_stored_rows(self.rows), self.request.row_count, self.fingerprint)

    def find_stored_rows(self, earlier: EarlierWrites) -> StoredRows | None:
        stored_rows = self.read_stored_files(self.sink.list_directory(self.sink.directory).files.files)
        # An option such as `timestampFormat` can change the values in a text file.
        is_lossless = isinstance(self.sink.format, SelfDescribingFormat) or not self.sink.output.public_options
        return stored_rows and replace(stored_rows, is_lossless=is_lossless)

    def build_record_fields(self) -> dict[str, Any]:
        return {}

    def choose_schema_file(self, state: DirectoryState) -> str | None:
        """Keep the current file unless the write adds columns. The names of the new files are unknown."""
        stored_schema = self.sink.read_file_schema(state.schema_file, self.rows.options)
        has_all_columns = stored_schema and stored_schema.to_canonical() == self.rows.file_schema.to_canonical()
        return "/".join(state.schema_file.relative_segments) if state.schema_file and has_all_columns else None

    def plan_commit(self, earlier: EarlierWrites) -> DirectoryPlan:
        self.sink.require_safe_overwrite(self.request.batch)
        return super().plan_commit(earlier)

    def apply_commit(self, plan: DirectoryPlan, record: WriteRecord) -> None:
        sink = self.sink
        partitions = self.rows.partitions
        column_names = partitions.column_names
        replaced_files = plan.state.replaced_files.files
        options = create_committer_options() | self.rows.options
        writer = create_writer(self.rows.df, sink.format.name, options, column_names)
        if sink.mode == "append" or not replaced_files:
            writer.mode("append").save(sink.directory.uri)
        elif column_names and all(has_partition_columns(file, column_names) for file in replaced_files):
            writer.mode("overwrite").option("partitionOverwriteMode", "dynamic").save(sink.directory.uri)
            replaced_directories = {"/".join(file.relative_segments[:-1]) for file in replaced_files}
            for directory in replaced_directories - set(partitions.format_paths(partitions.written)):
                self._empty_directory(sink.directory.join_path(directory).uri)
        else:
            writer.mode("overwrite").option("partitionOverwriteMode", "static").save(sink.directory.uri)
        for relative_path, listing in plan.former_listings.items():
            for directory in {"/".join(file.relative_segments[:-1]) for file in listing.files.files}:
                self._empty_directory(sink.root.join_path(relative_path).join_path(directory).uri)
        if sink.mode == "overwrite":
            self._verify_directory()

    def _empty_directory(self, uri: str) -> None:
        empty_df = self.rows.df.drop(*self.rows.partitions.column_names).limit(0)
        create_writer(empty_df, self.sink.format.name, self.rows.options, []).mode("overwrite").save(uri)

    def _verify_directory(self) -> None:
        files = self.sink.list_directory(self.sink.directory).files
        request = ReadRequest(self.sink.backend, files, self.rows.options)
        row_count = self.sink.format.scan_written_files(request, self.rows.file_schema).count() if files.files else 0
        self.sink.require_row_count(row_count, self.request)
