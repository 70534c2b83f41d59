"""Listing of a partitioned source without the directories that its `where` excludes.

Pruning is optimistic. It takes the format and the partition columns from one sample file, and the column types from
the directory names. If the selected files contradict these assumptions, the caller lists everything instead.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.formats.partition_types import can_round_trip, collect_partition_values
from airflow_sparkdq.fs.base import (
    DirectoryLister,
    FileEntry,
    FileStatus,
    ListableFileSystem,
    find_relative_segments,
    list_child_entries,
    walk_tree,
)
from airflow_sparkdq.fs.data_files import DataFile, FileSet
from airflow_sparkdq.fs.hive_partitions import PartitionValues, parse_partition_directory
from airflow_sparkdq.fs.listing import FileListing, build_file_listing
from airflow_sparkdq.fs.markers import STREAMING_LOG_DIRECTORY
from airflow_sparkdq.sources.partition_filters import (
    PartitionFilter,
    extract_partition_filters,
    find_rejected_partitions,
)
from airflow_sparkdq.sql.types import STRING, SqlType

if TYPE_CHECKING:
    from airflow_sparkdq.formats.base import FileFormat, ReadRequest
    from airflow_sparkdq.sources.config import SourceConfig

log = logging.getLogger(__name__)

#: If more directories than this are selected, and most of their level, one recursive listing of the root is cheaper.
_MAX_SEPARATE_LISTING_COUNT = 32


class SourceTree:
    """The directories at a source's path during one listing. It caches the directories that it lists one by one."""

    def __init__(self, file_system: ListableFileSystem, path: str, options: Mapping[str, str]) -> None:
        self._file_system = file_system
        self._path = path
        self._options = options
        self._children_by_directory: dict[str, list[FileStatus]] = {}
        self._root_lister: DirectoryLister | None = None
        self.roots = file_system.find_matches(path)

    def list_children(self, directory: FileEntry) -> list[FileEntry]:
        """Return the direct children of `directory`."""
        return list_child_entries(directory, self._list_directory)

    def prefetch_root(self) -> None:
        """List the whole tree with one call, if the file system can."""
        if len(self.roots) == 1 and not self._root_lister:
            self._root_lister = self._file_system.create_tree_lister(self.roots[0].status.path)

    def walk_entries(self, entries: Iterable[FileEntry]) -> list[FileEntry]:
        """Return `entries` and their descendants."""
        descendants: list[FileEntry] = []
        for entry in entries:
            is_cached = entry.status.path in self._children_by_directory
            if self._root_lister or (is_cached and not any(child.is_walkable for child in self.list_children(entry))):
                descendants += walk_tree(entry, self._list_directory)
            else:
                descendants += self._file_system.walk_entry(entry)
        return descendants

    def build_listing(self, entries: Iterable[FileEntry]) -> FileListing:
        """Select the data files among `entries`."""
        return build_file_listing(self._file_system, entries, self._path, self._options)

    def get_partition_values(self, directory: FileEntry) -> dict[str, str | None]:
        """Return the partition values that `directory` gives to its files, by lowercase column name."""
        segments: Sequence[str] = directory.relative_segments
        if "basepath" in self._options:
            segments = find_relative_segments(directory.status.path, self._options["basepath"]) or ()
        return {name.lower(): value for name, value in filter(None, map(parse_partition_directory, segments))}

    def find_sample_file(self, entries: Sequence[FileEntry]) -> DataFile | None:
        """Return a data file in or below `entries`. It prefers the last name, which tends to be the newest."""
        directories = [entry for entry in entries if entry.is_walkable]
        for directory in sorted(directories, key=lambda entry: entry.status.path, reverse=True):
            if file := self.find_sample_file(self.list_children(directory)):
                return file
        try:
            files = self.build_listing(entries).files.files
        except JobError as error:
            # The error recurs if `where` selects the directory.
            log.debug("A directory has no sample file: %s", type(error).__name__)
            return None
        return max(files, key=lambda file: file.size, default=None)

    def _list_directory(self, directory: str) -> list[FileStatus]:
        if directory not in self._children_by_directory:
            list_directory = self._root_lister or self._file_system.list_directory
            self._children_by_directory[directory] = list_directory(directory)
        return self._children_by_directory[directory]


def find_partition_filters(tree: SourceTree, source: SourceConfig) -> tuple[DataFile, list[PartitionFilter]] | None:
    """Return a sample file and the filters on its partition columns, or `None` if there are none. Needs no Spark."""
    # These options determine the files from which the partition types are inferred.
    if not source.where or source.spark_options.keys() & {"modifiedbefore", "modifiedafter"}:
        return None
    if "basepath" not in source.spark_options:
        children = (child for root in tree.roots if root.is_walkable for child in tree.list_children(root))
        if not any(child.is_walkable for child in children):
            return None
    sample_file = tree.find_sample_file(tree.roots)
    if not sample_file:
        return None
    filters = extract_partition_filters(source.where, sample_file.partition_values)
    return (sample_file, filters) if filters else None


@dataclass(frozen=True)
class PrunedListing:
    """The listing of the selected partitions."""

    #: The entries outside the pruned directories.
    entries: list[FileEntry]
    #: If no file is selected, `listing.files` has one file of another partition, which provides the columns.
    listing: FileListing
    is_empty: bool
    #: The lowercase names of the columns by which directories were pruned.
    filter_columns: frozenset[str]
    #: The types of the partition columns by lowercase name, which also reflect the pruned directories.
    partition_types: Mapping[str, SqlType]


@dataclass(frozen=True)
class _Directory:
    entry: FileEntry
    #: The partition values in the directory's path, by lowercase column name.
    values: Mapping[str, str | None]
    #: The filters that no ancestor could decide.
    filters: Sequence[PartitionFilter]

    @property
    def ready_filters(self) -> tuple[PartitionFilter, ...]:
        return tuple(item for item in self.filters if item.column_names <= self.values.keys())

    @property
    def pending_filters(self) -> tuple[PartitionFilter, ...]:
        return tuple(item for item in self.filters if not item.column_names <= self.values.keys())


@dataclass
class _Selection:
    entries: list[FileEntry] = field(default_factory=list)
    #: The entries that are selected with all their descendants.
    selected_roots: list[FileEntry] = field(default_factory=list)
    pruned_directories: list[FileEntry] = field(default_factory=list)
    #: Each column by which a directory was pruned, with the type that it was assumed to have.
    assumed_types: set[tuple[str, SqlType]] = field(default_factory=set)


class PartitionPruner:
    """Lists the partitions that pass `filters`. A repeated listing runs a query only if the directory names changed.

    :param request: provides the backend, the options and the schema of the source.
    """

    def __init__(self, file_format: FileFormat, request: ReadRequest, filters: Sequence[PartitionFilter]) -> None:
        self.format = file_format
        self._request = request
        self._filters = filters
        self._types: dict[tuple[str, frozenset[str]], SqlType | None] = {}
        self._rejected_partitions: dict[object, set[PartitionValues]] = {}

    def list_partitions(self, tree: SourceTree) -> PrunedListing | None:
        """Return the pruned listing, or `None` if nothing was pruned or the result might lack a selected row."""
        selection = self._select_entries(tree)
        if not selection:
            return None
        listing = tree.build_listing(selection.entries)
        files = listing.files.files
        is_empty = not files
        if is_empty and (sample_file := tree.find_sample_file(selection.pruned_directories)):
            files = (sample_file,)
        if not files or listing.has_streaming_log or any(map(_has_repeated_column, files)):
            return None
        # With `FileSet.directory`, Spark would list the pruned directories too.
        file_set = FileSet(files, partition_directories=_find_covering_directories(listing.files, selection))
        partition_types = self._resolve_types(tree, file_set, selection.pruned_directories)
        if not selection.assumed_types <= partition_types.items():
            return None
        filter_columns = frozenset(name for name, _ in selection.assumed_types)
        return PrunedListing(
            selection.entries, replace(listing, files=file_set), is_empty, filter_columns, partition_types
        )

    def _select_entries(self, tree: SourceTree) -> _Selection | None:
        """Descend level by level, until each filter has been applied to each remaining directory."""
        selection = _Selection(selected_roots=[root for root in tree.roots if not root.is_walkable])
        seen_values: dict[str, set[str]] = defaultdict(set)
        level = [
            _Directory(root, tree.get_partition_values(root), self._filters) for root in tree.roots if root.is_walkable
        ]
        while level:
            for directory in level:
                for name, value in directory.values.items():
                    if value is not None:
                        seen_values[name].add(value)
            has_pruned_parents = bool(selection.pruned_directories)
            kept_directories = self._prune_level(level, seen_values, selection)
            if not has_pruned_parents and len(kept_directories) > max(_MAX_SEPARATE_LISTING_COUNT, len(level) // 2):
                tree.prefetch_root()
            level = []
            for directory in kept_directories:
                if not directory.pending_filters:
                    selection.selected_roots.append(directory.entry)
                    continue
                selection.entries.append(directory.entry)
                for child in tree.list_children(directory.entry):
                    if child.is_walkable:
                        level.append(_Directory(child, tree.get_partition_values(child), directory.pending_filters))
                    else:
                        selection.entries.append(child)
        if not selection.pruned_directories or _is_whole_tree_cheaper(selection):
            return None
        selection.entries += tree.walk_entries(selection.selected_roots)
        return selection

    def _prune_level(
        self, level: Sequence[_Directory], seen_values: Mapping[str, set[str]], selection: _Selection
    ) -> list[_Directory]:
        """Return the directories that pass their ready filters, and record the others in `selection`."""
        directories_by_filters = defaultdict(list)
        for directory in level:
            directories_by_filters[directory.ready_filters].append(directory)
        kept_directories = []
        for filters, directories in directories_by_filters.items():
            column_types = self._find_filter_types(filters, seen_values)
            partitions = [tuple(directory.values[name] for name in column_types) for directory in directories]
            rejected_partitions = self._find_rejected(filters, column_types, partitions)
            if rejected_partitions:
                selection.assumed_types.update(column_types.items())
            for directory, partition in zip(directories, partitions, strict=True):
                if partition in rejected_partitions:
                    selection.pruned_directories.append(directory.entry)
                else:
                    kept_directories.append(directory)
        return kept_directories

    def _find_type(self, column_name: str, values: Collection[str]) -> SqlType | None:
        key = (column_name, frozenset(values))
        if key not in self._types:
            self._types[key] = self.format.find_partition_type(self._request, column_name, values)
        return self._types[key]

    def _find_filter_types(
        self, filters: Sequence[PartitionFilter], seen_values: Mapping[str, set[str]]
    ) -> dict[str, SqlType]:
        """Return the types of the columns of `filters`, except for those that cannot be evaluated exactly."""
        column_types = {}
        for name in sorted({name for partition_filter in filters for name in partition_filter.column_names}):
            sql_type = self._find_type(name, seen_values[name])
            if sql_type and (sql_type == STRING or sql_type.kind not in ("text", "other", "null")):
                column_types[name] = sql_type
        return column_types

    def _find_rejected(
        self, filters: Sequence[PartitionFilter], column_types: Mapping[str, SqlType], partitions: list[PartitionValues]
    ) -> set[PartitionValues]:
        filters = tuple(item for item in filters if item.column_names <= column_types.keys())
        if not filters:
            return set()
        key = (filters, tuple(column_types.items()), frozenset(partitions))
        if key not in self._rejected_partitions:
            distinct_partitions = list(dict.fromkeys(partitions))
            try:
                rejected = find_rejected_partitions(self._request.backend, filters, column_types, distinct_partitions)
            except Exception as error:
                # If `where` is at fault, the error recurs when it is applied to the rows.
                log.debug("Cannot evaluate `where` on directory names: %s", type(error).__name__)
                rejected = set()
            self._rejected_partitions[key] = rejected
        return self._rejected_partitions[key]

    def _resolve_types(
        self, tree: SourceTree, files: FileSet, pruned_directories: Sequence[FileEntry]
    ) -> dict[str, SqlType]:
        """Return the partition types. A pruned directory changes a type only if it contains a data file."""
        pruned_partitions = [(entry, tree.get_partition_values(entry)) for entry in pruned_directories]
        partition_types = {}
        for name in map(str.lower, files.partition_columns):
            values = collect_partition_values(files, name)
            candidates = [
                (entry, value) for entry, partition in pruned_partitions if (value := partition.get(name)) is not None
            ]
            sql_type = self._find_type(name, values)
            widest_type = self._find_type(name, values | {value for _, value in candidates})
            for entry, value in candidates:
                if not sql_type or (values and sql_type == widest_type):
                    break
                has_same_type = values and can_round_trip([value], sql_type, self._request.backend)
                if not has_same_type and tree.find_sample_file([entry]):
                    values.add(value)
                    sql_type = self._find_type(name, values)
            if sql_type:
                partition_types[name] = sql_type
        return partition_types


def _is_whole_tree_cheaper(selection: _Selection) -> bool:
    """Return whether most directories of a remote source are selected. Spark makes several requests for each path."""
    roots = selection.selected_roots
    if len(roots) <= max(_MAX_SEPARATE_LISTING_COUNT, len(selection.pruned_directories)):
        return False
    depth = min(len(root.relative_segments) for root in roots)
    has_pruned_subtree = any(len(entry.relative_segments) < depth for entry in selection.pruned_directories)
    return not has_pruned_subtree and not roots[0].status.path.startswith("file:")


def _find_covering_directories(files: FileSet, selection: _Selection) -> tuple[str, ...]:
    """Return the selected directories in which Spark would find exactly `files`, if there are any."""
    # Given a directory with a streaming log, Spark reads only the files in that log.
    if not files.directory or any(entry.status.name == STREAMING_LOG_DIRECTORY for entry in selection.entries):
        return ()
    root_paths = {root.status.path for root in selection.selected_roots}
    directories = set()
    for file in files.files:
        ancestors = (file.path.rsplit("/", depth)[0] for depth in range(1, len(file.relative_segments)))
        directory = next((ancestor for ancestor in ancestors if ancestor in root_paths), None)
        if not directory:
            return ()
        directories.add(directory)
    return tuple(sorted(directories))


def _has_repeated_column(file: DataFile) -> bool:
    """Return whether two directories of `file` name the same column, so that the inner one may override the outer."""
    partitions = filter(None, map(parse_partition_directory, file.relative_segments[:-1]))
    names = [name.lower() for name, _ in partitions]
    return len(set(names)) < len(names)
