"""The local file system."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.fs.atomic_exchange import copy_permissions, exchange_directories
from airflow_sparkdq.fs.base import FileStatus
from airflow_sparkdq.fs.uris import strip_scheme_and_host
from airflow_sparkdq.fs.writable import WritableFileSystem


class LocalFileSystem(WritableFileSystem):
    """The file system of this machine, accessed without Spark. Paths start with `file:`."""

    def find_status(self, path: str) -> FileStatus | None:
        return _find_local_status(os.path.normpath(strip_scheme_and_host(path)))

    def list_directory(self, directory: str) -> list[FileStatus]:
        try:
            with os.scandir(os.path.normpath(strip_scheme_and_host(directory))) as entries:
                children = [(entry, _find_local_status(entry.path.removeprefix("./"))) for entry in entries]
        except FileNotFoundError:  # A concurrent writer has deleted the directory.
            return []
        for entry, status in children:
            if entry.is_symlink() and not entry.name.startswith("."):
                _require_valid_link(Path(entry.path), status)
        return [status for _, status in children if status]

    def read_files(self, paths: Sequence[str]) -> dict[str, bytes]:
        contents = {}
        for path in paths:
            with suppress(FileNotFoundError):
                contents[path] = Path(strip_scheme_and_host(path)).read_bytes()
        return contents

    def write_text(self, path: str, text: str) -> None:
        local_path = _to_local_path(path)
        local_path.parent.mkdir(parents=True, exist_ok=True)
        with local_path.open("w", encoding="utf-8") as file:
            if text:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())

    def flush_file(self, path: str) -> None:
        """Write the content of a file to the disk. Otherwise a power failure could keep a later rename but not it."""
        with _to_local_path(path).open("rb") as file:
            os.fsync(file.fileno())

    def move(self, source_path: str, target_path: str) -> None:
        source = _to_local_path(source_path)
        target = _to_local_path(target_path)
        while not target.exists():
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
            except FileNotFoundError:  # Another writer can delete the empty parent directory before the rename.
                if not source.exists() and not target.exists():
                    raise

    def delete(self, path: str) -> None:
        local_path = _to_local_path(path)
        with suppress(FileNotFoundError):
            if local_path.is_dir() and not local_path.is_symlink():
                shutil.rmtree(local_path)
            else:
                local_path.unlink()
                local_path.with_name(f".{local_path.name}.crc").unlink()  # Hadoop's checksum of the file.

    def delete_if_empty(self, directory: str) -> bool:
        with suppress(OSError):
            _to_local_path(directory).rmdir()
        return not self.exists(directory)

    def restrict_to_owner(self, directory: str) -> None:
        local_path = _to_local_path(directory)
        with suppress(PermissionError):  # Some mounted file systems have no permissions to set.
            local_path.chmod(local_path.stat().st_mode & ~0o077)

    def replace_directory(self, source_directory: str, target_directory: str) -> bool:
        source = _to_local_path(source_directory)
        target = _to_local_path(target_directory).resolve()
        if not target.exists():
            self.move(source_directory, str(target))
            return True
        copy_permissions(target, source)
        return exchange_directories(source, target)


def _find_local_status(normalized_path: str) -> FileStatus | None:
    try:
        stat_result = os.stat(normalized_path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStatus(
        f"file:{normalized_path}",
        is_directory=stat.S_ISDIR(stat_result.st_mode),
        size=stat_result.st_size,
        mtime_ns=stat_result.st_mtime_ns,
        file_id=stat_result.st_ino,
    )


def _to_local_path(path: str) -> Path:
    return Path(strip_scheme_and_host(path))


def _require_valid_link(link_path: Path, target_status: FileStatus | None) -> None:
    if not target_status:
        raise JobError(f"{link_path} is a broken symbolic link. Repair or remove the link.")
    if target_status.is_directory and link_path.parent.resolve().is_relative_to(link_path.resolve()):
        raise JobError(
            f"{link_path} is a symbolic link to a parent directory. Remove the link, or use a glob pattern in `path`."
        )


LOCAL_FILE_SYSTEM = LocalFileSystem()
