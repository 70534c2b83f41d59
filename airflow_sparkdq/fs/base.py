"""The file system interface, and glob matching with Hadoop's syntax."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import TypeAlias

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.fs.markers import should_descend_into
from airflow_sparkdq.fs.uris import format_path, strip_scheme_and_host

_GLOB_CHARACTER_PATTERN = re.compile(r"[*?\[{\\]")
_MAX_DIRECTORY_DEPTH = 100


@dataclass(frozen=True)
class FileStatus:
    """The metadata of a file or directory."""

    path: str
    is_directory: bool
    size: int = 0
    #: The modification time in nanoseconds since the Unix epoch.
    mtime_ns: int = 0
    #: The inode or ETag, which changes when the file is replaced. It is 0 if the file system provides neither.
    file_id: int | str = 0

    @property
    def name(self) -> str:
        """The last segment of `path`."""
        return self.path.rpartition("/")[2]


#: Returns the direct children of a directory.
DirectoryLister: TypeAlias = Callable[[str], list[FileStatus]]


@dataclass(frozen=True)
class FileEntry:
    """A file or directory that `FileSystem.walk` found."""

    status: FileStatus
    #: The path segments that the glob matched, from its first wildcard segment to its end.
    matched_segments: tuple[str, ...] = ()
    #: The path segments from the matched directory down to this entry.
    relative_segments: tuple[str, ...] = ()

    @property
    def is_walkable(self) -> bool:
        """Whether this is a directory that a walk enters."""
        return self.status.is_directory and all(
            map(should_descend_into, self.matched_segments + self.relative_segments)
        )


class FileSystem(ABC):
    """Access to storage. Paths are strings without percent-encoding or glob escapes."""

    @abstractmethod
    def walk(self, path: str) -> Iterator[FileEntry]:
        """Yield the entries that match `path`, and their descendants.

        :param path: a literal path if a file or directory has exactly this name, and otherwise a glob.
        """

    @abstractmethod
    def exists(self, path: str) -> bool:
        """Return whether a file or directory exists at the literal `path`."""

    def list_directory(self, directory: str) -> list[FileStatus]:
        """Return the direct children of `directory`."""
        return [entry.status for entry in self.walk(directory) if len(entry.relative_segments) == 1]

    @abstractmethod
    def read_files(self, paths: Sequence[str]) -> dict[str, bytes]:
        """Return the contents of small files by path. A file that was deleted since it was listed is omitted."""

    def is_open_for_write(self, path: str) -> bool:
        """Return whether a writer has the file open. The result is `False` if the file system does not track this."""
        return False


class ListableFileSystem(FileSystem):
    """A file system that can list one directory at a time."""

    @abstractmethod
    def find_status(self, path: str) -> FileStatus | None:
        """Return the status of the literal `path`, or `None` if it does not exist."""

    @abstractmethod
    def list_directory(self, directory: str) -> list[FileStatus]:
        """Return the direct children of `directory`, or an empty list if it does not exist."""

    def exists(self, path: str) -> bool:
        return self.find_status(path) is not None

    def walk(self, path: str) -> Iterator[FileEntry]:
        for match in self.find_matches(path):
            yield from self.walk_entry(match)

    def find_matches(self, path: str) -> list[FileEntry]:
        """Return the entries that match `path`, a literal path or a glob, without their descendants."""
        if status := self.find_status(path):
            return [FileEntry(status)]
        if not is_glob(path):
            return []
        matches = (match for glob in expand_braces(path) for match in self._expand_glob(glob, path))
        return list({match.status.path: match for match in matches}.values())

    def walk_entry(self, entry: FileEntry) -> Iterator[FileEntry]:
        """Yield `entry` and its descendants."""
        if entry.is_walkable:
            yield from walk_tree(entry, self.create_tree_lister(entry.status.path))
        else:
            yield entry

    def create_tree_lister(self, directory: str) -> DirectoryLister:
        """Return a lister for `directory` and its descendants. It may answer from one recursive listing."""
        return self.list_directory

    def _expand_glob(self, glob: str, original_path: str) -> list[FileEntry]:
        """Return the entries that match `glob`, which is one of the brace expansions of `original_path`."""
        segments = glob.split("/")
        prefix_length = len(get_literal_prefix(original_path.split("/")))
        root_status = self.find_status("/".join(segments[:prefix_length]) + "/" if prefix_length else ".")
        matches = [FileEntry(root_status)] if root_status else []
        for segment in filter(None, segments[prefix_length:]):
            matches = [
                FileEntry(child, (*parent.matched_segments, child.name))
                for parent in matches
                if parent.status.is_directory
                for child in self._list_matching_children(parent.status.path, segment)
            ]
        return matches

    def _list_matching_children(self, directory: str, segment: str) -> list[FileStatus]:
        if status := self.find_status(f"{directory.removesuffix('/')}/{segment}"):
            return [status]
        if not is_glob(segment):
            return []
        return [child for child in self.list_directory(directory) if is_glob_match(child.name, segment)]


def list_child_entries(entry: FileEntry, list_directory: DirectoryLister) -> list[FileEntry]:
    """Return the direct children of the directory `entry`.

    :raises JobError: if `entry` is nested so deeply that symbolic links probably form a cycle.
    """
    if len(entry.relative_segments) > _MAX_DIRECTORY_DEPTH:
        raise JobError(
            f"{format_path(entry.status.path)} is nested more than {_MAX_DIRECTORY_DEPTH} directories deep. "
            "Check the path for a cycle of symbolic links."
        )
    return [
        FileEntry(child, entry.matched_segments, (*entry.relative_segments, child.name))
        for child in list_directory(entry.status.path)
    ]


def walk_tree(entry: FileEntry, list_directory: DirectoryLister) -> Iterator[FileEntry]:
    """Yield `entry` and its descendants, each directory before its children."""
    yield entry
    if entry.is_walkable:
        for child in list_child_entries(entry, list_directory):
            yield from walk_tree(child, list_directory)


def is_glob(path: str) -> bool:
    """Return whether `path` contains a metacharacter of Hadoop's glob syntax."""
    return bool(_GLOB_CHARACTER_PATTERN.search(path))


def get_literal_prefix(segments: list[str]) -> list[str]:
    """Return the path segments before the first segment that is a glob."""
    return list(takewhile(lambda segment: not is_glob(segment), segments))


def expand_braces(glob: str) -> list[str]:
    """Return one glob for each combination of the `{a,b}` alternatives in `glob`."""
    match = re.search(r"(?<!\\)\{([^{}]*)\}", glob)
    if not match:
        return [glob]
    return [
        expansion
        for alternative in match[1].split(",")
        for expansion in expand_braces(glob[: match.start()] + alternative + glob[match.end() :])
    ]


def is_glob_match(name: str, glob: str) -> bool:
    """Return whether `name` equals or matches `glob`, which is one path segment in Hadoop's glob syntax."""
    return name == glob or any(fnmatchcase(name, _to_fnmatch_pattern(expansion)) for expansion in expand_braces(glob))


def _to_fnmatch_pattern(glob: str) -> str:
    def translate_escape(match: re.Match[str]) -> str:
        return f"[{match[1]}]" if match[1] in "*?[" else match[1]

    return re.sub(r"\\(.)", translate_escape, glob.replace("[^", "[!"))


def find_relative_segments(path: str, prefix: str) -> list[str] | None:
    """Return the segments of the absolute `path` that follow `prefix`, or `None` if `prefix` does not match.

    :param prefix: a path or glob. If it is relative, it can match at any depth.
    """
    segments = [segment for segment in strip_scheme_and_host(path).split("/") if segment]
    for glob in dict.fromkeys([prefix, *expand_braces(prefix)]):
        glob_path = strip_scheme_and_host(glob)
        normalized_path = strip_scheme_and_host(os.path.normpath(glob_path))
        glob_segments = [segment for segment in normalized_path.split("/") if segment.strip(".")]
        start_indexes = [0] if glob_path.startswith("/") else range(len(segments))
        for start_index in start_indexes:
            end_index = start_index + len(glob_segments)
            if end_index <= len(segments) and all(map(is_glob_match, segments[start_index:end_index], glob_segments)):
                return segments[end_index:]
    return None
