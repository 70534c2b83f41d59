"""A file system that calls the Hadoop client in the driver's JVM."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from airflow_sparkdq.exceptions import InfrastructureError
from airflow_sparkdq.fs.base import DirectoryLister, FileStatus
from airflow_sparkdq.fs.hadoop_listing import get_status_converter, group_by_directory
from airflow_sparkdq.fs.writable import WritableFileSystem

log = logging.getLogger(__name__)

_MAX_MOVE_ATTEMPTS = 3


class HadoopFileSystem(WritableFileSystem):
    """Any storage that the driver can access.

    :param jvm: the py4j view of the driver's JVM.
    :param hadoop_conf: the Java `Configuration` with the session's settings and credentials.
    """

    def __init__(self, jvm: Any, hadoop_conf: Any) -> None:
        self._jvm = jvm
        self._hadoop_conf = hadoop_conf
        self._path_class = jvm.org.apache.hadoop.fs.Path
        self._file_systems_by_authority: dict[str, Any] = {}

    def exists(self, path: str) -> bool:
        file_system, java_path = self._resolve_path(path)
        return bool(file_system.exists(java_path))

    def find_status(self, path: str) -> FileStatus | None:
        file_system, java_path = self._resolve_path(path)
        if not file_system.exists(java_path):
            return None
        return get_status_converter(self._jvm).convert_status(file_system.getFileStatus(java_path))

    def list_directory(self, directory: str) -> list[FileStatus]:
        file_system, java_path = self._resolve_path(directory)
        try:
            return get_status_converter(self._jvm).convert_array(file_system.listStatus(java_path))
        except Exception as error:
            if self.exists(directory):
                raise
            log.debug("A directory was deleted before it could be listed: %s", type(error).__name__)
            return []

    def create_tree_lister(self, directory: str) -> DirectoryLister:
        file_system, java_path = self._resolve_path(directory)
        converter = get_status_converter(self._jvm)
        # Only S3A has a recursive listing with empty directories. `FileSystem.listFiles` omits them, which would hide
        # the `_temporary` directory of a job that has not written a file yet.
        if not converter.can_list_recursively(file_system):
            return self.list_directory
        try:
            statuses = converter.convert_iterator(file_system.listFilesAndEmptyDirectories(java_path, True))
        except Exception as error:
            if self.exists(directory):
                raise
            log.debug("A directory was deleted before it could be listed: %s", type(error).__name__)
            statuses = []
        children_by_directory = group_by_directory(statuses, directory)
        return lambda path: children_by_directory.get(path.removesuffix("/"), [])

    def is_open_for_write(self, path: str) -> bool:
        file_system, java_path = self._resolve_path(path)
        return path.startswith("hdfs:") and not file_system.isFileClosed(java_path)

    def read_files(self, paths: Sequence[str]) -> dict[str, bytes]:
        contents = {}
        for path in paths:
            try:
                contents[path] = self._read_bytes(path)
            except Exception as error:
                if self.exists(path):
                    raise
                log.debug("A file was deleted before it could be read: %s", type(error).__name__)
        return contents

    def read_text(self, path: str) -> str:
        """Return the content of a small UTF-8 file."""
        return self._read_bytes(path).decode()

    def write_text(self, path: str, text: str) -> None:
        file_system, java_path = self._resolve_path(path)
        stream = file_system.create(java_path, True)
        stream.write(bytearray(text.encode()))
        stream.close()

    def restrict_to_owner(self, directory: str) -> None:
        file_system, java_path = self._resolve_path(directory)
        file_system.setPermission(java_path, self._jvm.org.apache.hadoop.fs.permission.FsPermission("700"))

    def move(self, source_path: str, target_path: str) -> None:
        """Rename a file and create its parent directories. Do nothing if `target_path` exists.

        :raises InfrastructureError: if the file system rejects the rename.
        """
        file_system, java_target_path = self._resolve_path(target_path)
        # Another writer can delete the empty parent directory between `mkdirs` and `rename`.
        for attempt_number in range(1, _MAX_MOVE_ATTEMPTS + 1):
            if file_system.exists(java_target_path):
                return
            try:
                file_system.mkdirs(java_target_path.getParent())
                if file_system.rename(self._path_class(source_path), java_target_path):
                    return
            except Exception as error:
                if attempt_number == _MAX_MOVE_ATTEMPTS:
                    raise
                log.debug("Retrying a failed rename: %s", type(error).__name__)
        raise InfrastructureError(f"Cannot move {source_path} to {target_path}: the file system rejected the rename.")

    def delete(self, path: str) -> None:
        """Delete a file, or a directory recursively. Do nothing if `path` does not exist.

        :raises InfrastructureError: if the file system rejects the deletion.
        """
        file_system, java_path = self._resolve_path(path)
        if not file_system.delete(java_path, True) and self.exists(path):
            raise InfrastructureError(f"Cannot delete {path}: the file system rejected the deletion.")

    def delete_if_empty(self, directory: str) -> bool:
        """Delete `directory` if it is empty, and return whether it no longer exists."""
        file_system, java_path = self._resolve_path(directory)
        try:
            file_system.delete(java_path, False)
        except Exception as error:  # Hadoop raises if the directory is not empty.
            log.debug("A directory was not deleted: %s", type(error).__name__)
        return not self.exists(directory)

    def _resolve_path(self, path: str) -> tuple[Any, Any]:
        """Return the Java `FileSystem` and `Path` for `path`."""
        java_path = self._path_class(path)
        authority = "/".join(path.split("/")[:3]) if "://" in path else path.partition("/")[0]
        if authority not in self._file_systems_by_authority:
            self._file_systems_by_authority[authority] = java_path.getFileSystem(self._hadoop_conf)
        return self._file_systems_by_authority[authority], java_path

    def _read_bytes(self, path: str) -> bytes:
        file_system, java_path = self._resolve_path(path)
        stream = file_system.open(java_path)
        try:
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream))
        finally:
            stream.close()
