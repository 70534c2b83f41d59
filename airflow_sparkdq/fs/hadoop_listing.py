"""Transfer of Hadoop listings from the JVM, with a number of py4j calls that does not depend on their length."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from airflow_sparkdq.fs.base import FileStatus

#: The only character that a path cannot contain.
_SEPARATOR = "\0"
_GETTER_NAMES = ("getPath", "isDirectory", "getLen", "getModificationTime")
_FIELD_COUNT = len(_GETTER_NAMES) + 1  # The last field is the ETag.


class StatusConverter:
    """Converts Java `FileStatus` objects by serializing them to one string in the JVM.

    The package ships no jar, so the serializer is composed of method handles.

    :param jvm: the py4j view of the driver's JVM.
    """

    def __init__(self, jvm: Any) -> None:
        # py4j resolves each segment of a qualified name with a call, so the results are stored.
        self._array_list_class = jvm.java.util.ArrayList
        self._object_class = jvm.java.lang.Object._java_lang_class
        self._new_array = jvm.java.lang.reflect.Array.newInstance
        self._copy_array = jvm.java.lang.System.arraycopy
        self._as_list = jvm.java.util.Arrays.asList
        self._singleton_list = jvm.java.util.Collections.singletonList
        self._join = jvm.java.lang.String.join
        self._remote_iterators = _find_class(jvm, "org.apache.hadoop.util.functional.RemoteIterators")
        self._serializer = _build_serializer(jvm)

    def can_list_recursively(self, java_file_system: Any) -> bool:
        """Return whether `java_file_system` has `listFilesAndEmptyDirectories`, and `convert_iterator` works."""
        class_name = java_file_system.getClass().getName()
        return self._remote_iterators is not None and class_name == "org.apache.hadoop.fs.s3a.S3AFileSystem"

    def convert_status(self, java_status: Any) -> FileStatus:
        """Convert one `FileStatus`."""
        return self._convert_list(self._singleton_list(java_status))[0]

    def convert_array(self, java_array: Any) -> list[FileStatus]:
        """Convert a `FileStatus[]`."""
        # py4j does not accept a `FileStatus[]` for a parameter of the type `Object[]`.
        length = len(java_array)
        object_array = self._new_array(self._object_class, length)
        self._copy_array(java_array, 0, object_array, 0, length)
        return self._convert_list(self._as_list(object_array))

    def convert_iterator(self, java_iterator: Any) -> list[FileStatus]:
        """Consume and convert a `RemoteIterator` of statuses."""
        return self._convert_list(self._remote_iterators.toList(java_iterator))

    def _convert_list(self, java_statuses: Any) -> list[FileStatus]:
        java_records = self._array_list_class(java_statuses)
        java_records.replaceAll(self._serializer)
        text = self._join(_SEPARATOR, java_records)
        fields = text.split(_SEPARATOR) if text else []
        columns = (fields[index::_FIELD_COUNT] for index in range(_FIELD_COUNT))
        return [_parse_status(*record) for record in zip(*columns, strict=True)]


@lru_cache(maxsize=1)
def get_status_converter(jvm: Any) -> StatusConverter:
    """Return the converter for `jvm`. It is cached, because creating it takes about 150 py4j calls."""
    return StatusConverter(jvm)


def group_by_directory(statuses: Iterable[FileStatus], root: str) -> dict[str, list[FileStatus]]:
    """Return the direct children of each directory, by its path without a trailing slash.

    :param statuses: the recursive listing of `root`. A directory that it omits is derived from its descendants.
    """
    root = root.removesuffix("/")
    children_by_directory: dict[str, list[FileStatus]] = {root: []}

    def add_status(status: FileStatus) -> None:
        if status.is_directory:
            if status.path in children_by_directory:
                return
            children_by_directory[status.path] = []
        parent = status.path.rpartition("/")[0]
        if parent not in children_by_directory:
            add_status(FileStatus(parent, is_directory=True))
        children_by_directory[parent].append(status)

    for status in statuses:
        if status.path.removesuffix("/") == root:
            continue
        if not status.path.startswith(f"{root}/"):
            raise ValueError(f"The listing of {root} contains {status.path}, which is outside that directory.")
        add_status(status)
    return children_by_directory


def _parse_status(path: str, is_directory: str, size: str, mtime_ms: str, etag: str) -> FileStatus:
    if is_directory == "true":
        return FileStatus(path, is_directory=True)
    # S3's modification times have a resolution of one second, so only the ETag reveals a quick overwrite.
    file_id = 0 if etag == "null" else etag
    return FileStatus(path, is_directory=False, size=int(size), mtime_ns=int(mtime_ms) * 1_000_000, file_id=file_id)


def _find_class(jvm: Any, class_name: str) -> Any:
    """Return a Java class, or `None` if this version of Hadoop lacks it. py4j takes an unknown name for a package."""
    java_class = getattr(jvm, class_name)
    return java_class if type(java_class).__name__ == "JavaClass" else None


def _build_serializer(jvm: Any) -> Any:
    """Return a Java `UnaryOperator` that maps a `FileStatus` to its fields, joined by `_SEPARATOR`."""
    invoke_package = jvm.java.lang.invoke
    handles = invoke_package.MethodHandles
    method_type = invoke_package.MethodType.methodType
    lookup = handles.publicLookup()
    new_array = jvm.java.lang.reflect.Array.newInstance
    object_class = jvm.java.lang.Object._java_lang_class
    string_class = jvm.java.lang.String._java_lang_class
    unary_type = method_type(object_class, object_class)

    def build_array(element_class: Any, elements: list[Any]) -> Any:
        java_array = new_array(element_class, len(elements))
        for index, element in enumerate(elements):
            java_array[index] = element
        return java_array

    def find_getter(java_class: Any, name: str) -> Any:
        return handles.explicitCastArguments(lookup.unreflect(java_class.getMethod(name, None)), unary_type)

    status_class = jvm.org.apache.hadoop.fs.FileStatus._java_lang_class
    getters = [find_getter(status_class, name) for name in _GETTER_NAMES]
    etag_getter = handles.empty(unary_type)
    etag_source = _find_class(jvm, "org.apache.hadoop.fs.EtagSource")
    if etag_source is not None:
        etag_class = etag_source._java_lang_class
        predicate_type = method_type(jvm.java.lang.Boolean.TYPE, object_class)
        has_etag = lookup.bind(etag_class, "isInstance", predicate_type)
        etag_getter = handles.guardWithTest(has_etag, find_getter(etag_class, "getEtag"), etag_getter)

    # `%s` calls `toString`, so unlike `%d` it does not depend on the locale.
    template = _SEPARATOR.join(["%s"] * _FIELD_COUNT)
    object_array_class = new_array(object_class, 0).getClass()
    format_type = method_type(string_class, build_array(object_class.getClass(), [string_class, object_array_class]))
    format_array = lookup.findStatic(string_class, "format", format_type).bindTo(template)
    format_fields = format_array.asCollector(object_array_class, _FIELD_COUNT)
    getter_array = build_array(invoke_package.MethodHandle._java_lang_class, [*getters, etag_getter])
    format_statuses = handles.filterArguments(format_fields, 0, getter_array)
    # An array of zeros passes the one argument to every getter.
    argument_indexes = new_array(jvm.java.lang.Integer.TYPE, _FIELD_COUNT)
    serialize = handles.permuteArguments(format_statuses, method_type(string_class, object_class), argument_indexes)
    operator_class = jvm.java.util.function.UnaryOperator._java_lang_class
    return invoke_package.MethodHandleProxies.asInterfaceInstance(operator_class, serialize)
