"""A file system for storage that only a Spark Connect server can access, built on Spark's `binaryFile` source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.fs.base import (
    FileEntry,
    FileStatus,
    FileSystem,
    find_relative_segments,
    get_literal_prefix,
    is_glob,
)
from airflow_sparkdq.fs.markers import should_descend_into
from airflow_sparkdq.fs.spark_scan import escape_glob, is_unescapable
from airflow_sparkdq.fs.uris import format_path
from airflow_sparkdq.sql.spark import F, analyze_plan, create_committer_options, get_conf

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.sql.dialect import Dialect

#: This option was added in Spark 4.3.
_IGNORED_PATH_OPTION = "ignoredPathSegmentRegex"
#: With these options, Spark also lists the names that start with `_`.
_LIST_HIDDEN_FILES_OPTIONS = {_IGNORED_PATH_OPTION: r"^\."}


class ConnectFileSystem(FileSystem):
    """The server's view of storage.

    Spark lists neither directories nor empty files. The only directories that `walk` yields are therefore the
    directories that it does not enter, which it derives from the paths of their files.
    """

    def __init__(self, dialect: Dialect, options: Mapping[str, str]) -> None:
        self._dialect = dialect
        self._spark = dialect.spark
        self._options = {**options, "recursiveFileLookup": "true"}
        self.can_list_hidden_files = bool(get_conf(self._spark, f"spark.sql.files.{_IGNORED_PATH_OPTION}", ""))

    def walk(self, path: str) -> Iterator[FileEntry]:
        _require_escapable(path)
        is_literal = not is_glob(path) or self.exists(path)
        glob = escape_glob(path) if is_literal else path
        if self.can_list_hidden_files:
            statuses = self._list_files(glob, _LIST_HIDDEN_FILES_OPTIONS)
        else:
            statuses = self._list_files(glob, {})
            statuses += self._list_hidden_files(glob, path, statuses)
        for status in statuses:
            _require_escapable(status.path)
        segments = path.rstrip("/").split("/")
        glob_segment_count = 0 if is_literal else len(segments) - len(get_literal_prefix(segments))
        entries = (_build_entry(status, path, glob_segment_count) for status in statuses)
        yield from {entry.status.path: entry for entry in entries}.values()

    def exists(self, path: str) -> bool:
        return not is_unescapable(path) and self._load_binary_files(escape_glob(path), {}) is not None

    def read_files(self, paths: Sequence[str]) -> dict[str, bytes]:
        # A server without the option lists no name that starts with `_`, so `paths` then contains no such name.
        reader = self._spark.read.format("binaryFile").options(**self._options, **_LIST_HIDDEN_FILES_OPTIONS)
        rows = reader.load(list(map(escape_glob, paths))).select("path", "content").collect()
        return {path: bytes(content) for path, content in rows}

    def read_subdirectories(self, directory: str, name_globs: Sequence[str]) -> dict[str, bytes]:
        """Return the contents of the files in the subdirectories that match one of `name_globs`, by path."""
        files_df = self._load_binary_files(f"{escape_glob(directory)}/{{{','.join(name_globs)}}}/part-*", {})
        rows = [] if files_df is None else files_df.select("path", "content").collect()
        return {path: bytes(content) for path, content in rows}

    def append_line(self, directory: str, line: str) -> None:
        """Add a file with one line to `directory`."""
        options = self._options | create_committer_options() | {"compression": "none"}
        self._spark.range(0, 1, 1, 1).select(F.lit(line)).write.options(**options).mode("append").text(directory)

    def _load_binary_files(self, glob: str, options: Mapping[str, str]) -> DataFrame | None:
        """Return the files that match `glob`, or `None` if nothing matches."""
        files_df = self._spark.read.format("binaryFile").options(**self._options, **options).load(glob)
        try:
            return analyze_plan(files_df)
        except Exception as error:
            spark_error = self._dialect.classify_error(error)
            if spark_error and spark_error.is_not_found:
                return None
            raise

    def _list_files(self, glob: str, options: Mapping[str, str]) -> list[FileStatus]:
        files_df = self._load_binary_files(glob, options)
        if files_df is None:
            return []
        rows = files_df.selectExpr("path", "length", "unix_micros(modificationTime)").collect()
        return [
            FileStatus(path, is_directory=False, size=size, mtime_ns=mtime_micros * 1000)
            for path, size, mtime_micros in rows
        ]

    def _list_hidden_files(self, glob: str, path: str, visible_statuses: list[FileStatus]) -> list[FileStatus]:
        """Find the names that start with `_` on a server before Spark 4.3.

        Such a server lists the files in a directory like `_late` if a glob names the directory. For a file like
        `_late.csv`, it reveals only that the glob has a match, so the result has the glob as a placeholder.
        """
        depths = {len(find_relative_segments(status.path, path) or ()) for status in visible_statuses}
        hidden_statuses = []
        for depth in range(max(depths, default=1)):
            wildcards = "/*" * depth
            directory_glob = glob.rstrip("/") + wildcards
            hidden_statuses += self._list_files(f"{directory_glob}/_*", {})
            if self._load_binary_files(f"{directory_glob}/_*.*", {}) is not None:
                hidden_statuses.append(FileStatus(f"{path.rstrip('/')}{wildcards}/_*.*", is_directory=False, size=1))
        return hidden_statuses


def _build_entry(status: FileStatus, path: str, glob_segment_count: int) -> FileEntry:
    """Return the entry for a file under `path`, or for its first ancestor that a walk does not enter."""
    relative_segments = find_relative_segments(status.path, path) or []
    root_segments = status.path.split("/")[: -len(relative_segments) or None]
    matched_segments = tuple(root_segments[len(root_segments) - glob_segment_count :])
    for depth, directory_name in enumerate(relative_segments[:-1], 1):
        if not should_descend_into(directory_name):
            directory_segments = tuple(relative_segments[:depth])
            directory_status = FileStatus("/".join([*root_segments, *directory_segments]), is_directory=True)
            return FileEntry(directory_status, matched_segments, directory_segments)
    return FileEntry(status, matched_segments, tuple(relative_segments))


def _require_escapable(path: str) -> None:
    if is_unescapable(path):
        raise JobError(
            f"The path {format_path(path)} has both a colon and one of *?[]{{}}\\, which Spark Connect does not "
            "support. Rename it, or use embedded Spark or SparkDQSubmitOperator."
        )
