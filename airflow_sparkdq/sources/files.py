"""File sources, local or on any file system that Spark can access: listing, format detection and reading."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from airflow_sparkdq.core.table import has_parse_error_columns, has_validation_columns
from airflow_sparkdq.exceptions import JobError, SourceNotReadyError, SourceUnfinishedError
from airflow_sparkdq.formats import TABLE_FORMATS, FileFormat, Format, TableFormat, find_format_by_extension
from airflow_sparkdq.formats.base import Materializer, ReadRequest, ReadResult
from airflow_sparkdq.fs.base import FileEntry, FileSystem, ListableFileSystem, get_literal_prefix
from airflow_sparkdq.fs.data_files import FileSet
from airflow_sparkdq.fs.hive_partitions import parse_partition_directory
from airflow_sparkdq.fs.listing import (
    FILE_SELECTION_OPTIONS,
    FileListing,
    build_file_listing,
    get_relative_segments,
    list_files,
)
from airflow_sparkdq.fs.markers import JOURNAL_DIRECTORY, is_in_progress
from airflow_sparkdq.fs.uris import format_path
from airflow_sparkdq.report.run_identity import RUN_COLUMNS
from airflow_sparkdq.sources.base import DataSource
from airflow_sparkdq.sources.partition_pruning import PartitionPruner, PrunedListing, SourceTree, find_partition_filters
from airflow_sparkdq.sql.literals import literal
from airflow_sparkdq.utils.formatting import format_count
from airflow_sparkdq.utils.redaction import redact_url_secrets

if TYPE_CHECKING:
    from airflow_sparkdq.backends import Backend
    from airflow_sparkdq.fs.resolved_path import ResolvedPath
    from airflow_sparkdq.sources.config import SourceConfig

log = logging.getLogger(__name__)

_MAX_REPORTED_PATH_COUNT = 20
#: Without Spark nothing can be pruned, so a source with more entries than this is not listed to estimate its size.
_MAX_ESTIMATE_ENTRY_COUNT = 2000


@dataclass(frozen=True)
class Pruning:
    """A pruned listing, and the pruner that can repeat it."""

    pruner: PartitionPruner
    result: PrunedListing


@dataclass(frozen=True)
class SourceListing:
    """The format and the files at a source's path."""

    format: Format
    #: `None` for a table format, whose transaction log determines the files.
    file_listing: FileListing | None = None
    #: `None` if `file_listing` has all partitions.
    pruning: Pruning | None = None


class FileSource(DataSource):
    """A file, a directory or a glob pattern."""

    location: ResolvedPath

    def __init__(
        self,
        backend: Backend,
        source: SourceConfig,
        location: ResolvedPath,
        file_system: FileSystem,
        file_format: FileFormat,
        listing: FileListing,
        pruning: Pruning | None = None,
    ) -> None:
        super().__init__(backend, source)
        self.location = location
        self._set_listing(file_format, listing, pruning)
        self._file_system = file_system
        self._must_be_complete = False
        # A Spark Connect listing omits empty files and directories, and cannot detect that a file was replaced.
        self.can_detect_changes = isinstance(file_system, ListableFileSystem)

    def require_write_complete(self) -> None:
        self._must_be_complete = True
        require_complete_listing(self.location, self.listing)
        for file in self.listing.files.files:
            if self._file_system.is_open_for_write(file.path):
                raise SourceUnfinishedError(f"{self.location} is still being written: {file} is open for writing.")

    def get_report_details(self) -> dict[str, Any]:
        skipped_paths = self.listing.skipped_paths
        if not skipped_paths:
            return {}
        reported_paths = [redact_url_secrets(path) for path in skipped_paths[:_MAX_REPORTED_PATH_COUNT]]
        return {"skipped_files": {"count": len(skipped_paths), "paths": reported_paths}}

    def has_changed(self) -> bool:
        try:
            if self._pruning:
                return self._has_pruned_listing_changed(self._pruning)
            current_listing = list_files(self._file_system, self.location.uri, self.config.spark_options)
        except JobError:
            return True
        return current_listing.fingerprint != self.listing.fingerprint

    def read(self, materialize: Materializer) -> ReadResult:
        read_result = self._read_pruned_files(self._pruning.result, materialize) if self._pruning else None
        if not read_result:
            if self._pruning:
                self._list_all_partitions()
            read_result = self._read_files(materialize)
        skipped_paths = self.listing.skipped_paths
        if skipped_paths:
            file_count_text = format_count(len(skipped_paths), "temporary or uncommitted file")
            log.warning("Skipping %s, such as %s", file_count_text, skipped_paths[0])
        return read_result

    def find_copyable_files(self) -> FileSet | None:
        if self.location.local_path and not self._is_quarantine and self.format.can_copy_files(self._read_request):
            return self._read_request.files
        return None

    def _set_listing(self, file_format: FileFormat, listing: FileListing, pruning: Pruning | None) -> None:
        self.format = file_format
        self.format_name = file_format.name
        self.listing = listing
        self.size_bytes = sum(file.size for file in listing.files.files)
        self._pruning = pruning

    def _has_pruned_listing_changed(self, pruning: Pruning) -> bool:
        assert isinstance(self._file_system, ListableFileSystem)
        tree = SourceTree(self._file_system, self.location.uri, self.config.spark_options)
        current = pruning.pruner.list_partitions(tree)
        if not current:
            return tree.build_listing(tree.walk_entries(tree.roots)).fingerprint != self.listing.fingerprint
        return current.listing.fingerprint != self.listing.fingerprint

    def _read_pruned_files(self, pruned: PrunedListing, materialize: Materializer) -> ReadResult | None:
        """Read the selected partitions, or return `None` if the result could depend on the other partitions."""
        try:
            read_result = self._read_files(materialize)
            # Spark Connect's `filter` reuses the cached schema, so only a projection is certain to be analyzed.
            self.backend.build_and_analyze(lambda: read_result.df.selectExpr(f"({self.config.where}\n) AS selected"))
        except JobError as error:
            # `schema` or `where` may name a column that only the files of other partitions have.
            log.debug("Cannot read the selected partitions alone: %s", type(error).__name__)
            return None
        exact_columns = {name.lower() for name in read_result.directory_columns}
        if has_parse_error_columns(read_result.df.columns):
            # A quarantine's directory for a malformed record can derive from that record's unreliable values.
            exact_columns &= {name.lower() for name in (*read_result.reliable_columns, *RUN_COLUMNS)}
        if not pruned.filter_columns <= exact_columns:
            return None
        return replace(read_result, df=read_result.df.filter("FALSE")) if pruned.is_empty else read_result

    def _list_all_partitions(self) -> None:
        log.info("Listing all partitions of %s, because their names alone do not decide `where`", self.location)
        listing = list_source(self._file_system, self.location, self.config)
        if not (isinstance(listing.format, FileFormat) and listing.file_listing):
            raise _build_table_files_error(listing.format, self.location.uri)
        self._set_listing(listing.format, listing.file_listing, None)
        if self._must_be_complete:
            self.require_write_complete()

    def _read_files(self, materialize: Materializer) -> ReadResult:
        committed_files = self._filter_committed_files(self.listing.files)
        files = self._filter_by_modification_time(committed_files)
        if not files.files:
            raise SourceNotReadyError(f"{self.location} has no data files")
        partition_types = self._pruning.result.partition_types if self._pruning else {}
        request = _build_read_request(self.backend, self.config, files)
        self._read_request = replace(request, materialize=materialize, partition_types=partition_types)
        read_result = self.format.read(self._read_request)
        self._is_quarantine = has_validation_columns(read_result.df.columns)
        return read_result

    def _filter_committed_files(self, files: FileSet) -> FileSet:
        """In the output directory of a Structured Streaming query, keep only the files that its log lists."""
        if not self.listing.has_streaming_log:
            return files
        committed_uris = self.backend.files.list_stream_files(self.format.name, self.location.uri)
        committed_files = {files.resolve_uri(uri) for uri in committed_uris}
        return files.select_files(file for file in files.files if file in committed_files)

    def _filter_by_modification_time(self, files: FileSet) -> FileSet:
        options = self.config.spark_options
        if "modifiedafter" in options:
            start_ns = self._parse_time_option("modifiedAfter")
            files = files.select_files(file for file in files.files if file.mtime_ns > start_ns)
        if "modifiedbefore" in options:
            end_ns = self._parse_time_option("modifiedBefore")
            files = files.select_files(file for file in files.files if file.mtime_ns < end_ns)
        return files

    def _parse_time_option(self, option_name: str) -> int:
        """Return the timestamp in the option `option_name` as nanoseconds since the epoch."""
        options = self.config.spark_options
        timestamp_text = f"{options[option_name.lower()]} {options.get('timezone', '')}".strip()
        query = f"SELECT unix_micros(try_cast({literal(timestamp_text)} AS TIMESTAMP))"
        [(microseconds,)] = self.backend.spark.sql(query).collect()
        if microseconds is None:
            raise JobError(f"The option `{option_name}` must be a timestamp such as 2024-01-31T08:00:00.")
        return int(microseconds) * 1000


def list_source(
    file_system: FileSystem, location: ResolvedPath, source: SourceConfig, backend: Backend | None = None
) -> SourceListing:
    """Detect the format at `location`, and list the data files unless it is a table format.

    :param backend: evaluates `source.where` on directory names. Without it, all partitions are listed.
    :raises JobError: if `location` would read the data files of a table without its transaction log.
    :raises SourceNotReadyError: if `location` has no data files, or a commit to it is incomplete.
    """
    if table_format := _find_table_format(file_system, location, source):
        return SourceListing(table_format)
    if backend and source.where and isinstance(file_system, ListableFileSystem):
        tree = SourceTree(file_system, location.uri, source.spark_options)
        if pruning := _prune_partitions(tree, source, backend):
            _require_plain_files(file_system, location, pruning.result.entries)
            return SourceListing(pruning.pruner.format, pruning.result.listing, pruning)
        entries = tree.walk_entries(tree.roots)
    else:
        entries = list(file_system.walk(location.uri))
    _require_plain_files(file_system, location, entries)
    listing = build_file_listing(file_system, entries, location.uri, source.spark_options)
    if not listing.files.files:
        if listing.in_progress_path:
            require_complete_listing(location, listing)
        raise SourceNotReadyError(f"{location} has no data files" if entries else f"{location} does not exist")
    return SourceListing(_detect_format(source, listing.files), listing)


def estimate_source(file_system: ListableFileSystem, location: ResolvedPath, source: SourceConfig) -> SourceListing:
    """List a source before Spark has started, like `list_source`.

    If `source.where` may prune partitions, their errors and unfinished writes are ignored, and `file_listing` is an
    upper bound of the selected files, or `None` if the source is large.
    """
    if not source.where or _find_table_format(file_system, location, source):
        return list_source(file_system, location, source)
    tree = SourceTree(file_system, location.uri, source.spark_options)
    if not find_partition_filters(tree, source):
        return list_source(file_system, location, source)
    require_no_pending_commit(file_system, location.uri)
    try:
        entries = list(islice(file_system.walk(location.uri), _MAX_ESTIMATE_ENTRY_COUNT + 1))
        listing = tree.build_listing(entries)
    except JobError as error:
        log.debug("Cannot estimate the size of the source: %s", type(error).__name__)
        return SourceListing(source.file_format)
    if len(entries) > _MAX_ESTIMATE_ENTRY_COUNT:
        return SourceListing(source.file_format)
    root_entries = (entry for entry in entries if len(entry.relative_segments) == 1 and not entry.matched_segments)
    unfinished_paths = (format_path(entry.status.path) for entry in root_entries if is_in_progress(entry.status.name))
    listing = replace(listing, in_progress_path=next(unfinished_paths, None))
    return SourceListing(_detect_format(source, listing.files), listing)


def find_enclosing_table(file_system: FileSystem, path: str) -> tuple[TableFormat, str] | None:
    """Return the format and the root of the table whose root, partitions or files `path` names, if there is one."""
    for directory in _iter_candidate_roots(file_system, path):
        for table_format in TABLE_FORMATS:
            if table_format.is_table_root(file_system, directory):
                return table_format, directory
    return None


def require_no_pending_commit(file_system: FileSystem, path: str, entries: Iterable[FileEntry] = ()) -> None:
    """Raise if a job's commit to `path` is incomplete, because rows would be missing or duplicated.

    :param entries: the entries below `path`, which are also searched for a commit journal.
    :raises SourceUnfinishedError: if a journal directory exists.
    """
    nested_journals = (entry.status.path for entry in entries if entry.status.name == JOURNAL_DIRECTORY)
    candidate_journals = (f"{root}/{JOURNAL_DIRECTORY}" for root in _iter_candidate_roots(file_system, path))
    journal_path = next(chain(nested_journals, filter(file_system.exists, candidate_journals)), None)
    if journal_path:
        raise SourceUnfinishedError(f"{format_path(path)} is still being written: {format_path(journal_path)} exists.")


def require_complete_listing(location: ResolvedPath, listing: FileListing) -> None:
    """Raise `SourceUnfinishedError` if `listing` shows that a write to `location` is in progress."""
    if listing.in_progress_path:
        raise SourceUnfinishedError(f"{location} is still being written: {listing.in_progress_path} exists.")
    if not listing.has_success_marker and not any(file.size for file in listing.files.files):
        raise SourceUnfinishedError(f"{location} is still being written: its files are empty.")


def _find_table_format(file_system: FileSystem, location: ResolvedPath, source: SourceConfig) -> TableFormat | None:
    if isinstance(source.file_format, TableFormat):
        return source.file_format
    enclosing_table = find_enclosing_table(file_system, location.uri)
    if not enclosing_table:
        return None
    table_format, table_root = enclosing_table
    if table_root == location.uri and not source.format:
        return table_format
    raise _build_table_files_error(table_format, table_root)


def _require_plain_files(file_system: FileSystem, location: ResolvedPath, entries: list[FileEntry]) -> None:
    """Raise if `entries` belong to a table or to an incomplete commit."""
    if nested_table := _find_nested_table(entries):
        raise _build_table_files_error(*nested_table)
    require_no_pending_commit(file_system, location.uri, entries)


def _prune_partitions(tree: SourceTree, source: SourceConfig, backend: Backend) -> Pruning | None:
    """Return the listing of the partitions that `source.where` selects, or `None` if all must be listed."""
    sample_and_filters = find_partition_filters(tree, source)
    if not sample_and_filters:
        return None
    sample_file, filters = sample_and_filters
    sample_files = FileSet((sample_file,))
    file_format = _detect_format(source, sample_files)
    if not isinstance(file_format, FileFormat):
        return None
    pruner = PartitionPruner(file_format, _build_read_request(backend, source, sample_files), filters)
    try:
        result = pruner.list_partitions(tree)
    except JobError as error:
        # The full listing raises it again, unless it has a more specific error, such as for a nested table.
        log.debug("Cannot list the selected partitions: %s", type(error).__name__)
        return None
    if not result or _detect_format(source, result.listing.files).name != file_format.name:
        return None
    return Pruning(pruner, result)


def _build_read_request(backend: Backend, source: SourceConfig, files: FileSet) -> ReadRequest:
    options = {key: value for key, value in source.options.items() if key.lower() not in FILE_SELECTION_OPTIONS}
    return ReadRequest(backend, files, options, source.ddl, where=source.where)


def _iter_candidate_roots(file_system: FileSystem, path: str) -> Iterator[str]:
    """Yield `path` or its prefix before any glob, then each ancestor that may be the root of the same dataset."""
    segments = path.split("/")
    if not file_system.exists(path):
        segments = get_literal_prefix(segments)
    while segments and segments[-1]:
        yield "/".join(segments)
        name = segments.pop()
        # Iceberg stores a table's files in the subdirectory `data`.
        if not parse_partition_directory(name) and name != "data":
            return


def _find_nested_table(entries: list[FileEntry]) -> tuple[TableFormat, str] | None:
    """Return the format and the root of the first table that contains one of `entries`."""
    for entry in entries:
        segments = get_relative_segments(entry)
        for table_format in TABLE_FORMATS:
            root_depth = table_format.find_root_depth(segments)
            if root_depth is not None:
                return table_format, entry.status.path.rsplit("/", len(segments) - root_depth)[0]
    return None


def _build_table_files_error(table_format: Format, table_root: str) -> JobError:
    return JobError(
        f"{format_path(table_root)} is a {table_format.name} table, whose data files can contain deleted or "
        f"uncommitted rows. Set `path` to that directory and `format` to {table_format.name}, "
        "and select rows with `where`."
    )


def _detect_format(source: SourceConfig, files: FileSet) -> Format:
    """Return the format that all file extensions indicate, unless `source.format` or `source.path` specifies one."""
    if source.format or find_format_by_extension(source.path or ""):
        return source.file_format
    extension_formats = {find_format_by_extension(file.name) for file in files.files}
    common_format = extension_formats.pop() if len(extension_formats) == 1 else None
    return common_format or source.file_format
