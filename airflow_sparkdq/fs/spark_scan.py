"""Scans of an exact list of files on Apache Spark, which by default skips some names and expands others as globs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from airflow_sparkdq.fs.data_files import (
    BLOCK_START_COLUMN,
    FILE_PATH_COLUMN,
    ROW_POSITION_COLUMN,
    DataFile,
    FileSet,
    ScanRequest,
    union_all,
)
from airflow_sparkdq.fs.uris import strip_scheme_and_host
from airflow_sparkdq.sql.literals import literal, quote_identifier
from airflow_sparkdq.sql.spark import override_conf
from airflow_sparkdq.sql.types import STRING, SqlType, build_struct_type

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from airflow_sparkdq.fs.hive_partitions import PartitionValues

#: These disable `.crc` files. Hadoop cannot build the checksum path of a local file whose name contains a colon.
NO_CHECKSUM_OPTIONS = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}
#: For local files, starting a Spark job to list them in parallel is slower than listing them on the driver.
_DRIVER_LISTING_CONF = {"spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000"}
#: By default Spark starts one task per path, which takes longer than listing the path.
_BATCHED_LISTING_CONF = {"spark.sql.sources.parallelPartitionDiscovery.parallelism": "32"}
#: The partition directories that Spark parses correctly. It rejects an empty value, and decodes each percent-encoded
#: byte as a separate character.
_SPARK_PARTITION_PATTERN = re.compile(r"(?!.*%[89a-fA-F][0-9a-fA-F])[^=]+=[^=]+", re.DOTALL)


class _PartitionLayout(NamedTuple):
    base_directory: str
    column_names: tuple[str, ...]


def should_skip_checksums(path: str) -> bool:
    """Return whether Hadoop can open the file only with `NO_CHECKSUM_OPTIONS`."""
    return path.startswith("file:") and ":" in strip_scheme_and_host(path).rpartition("/")[2]


def escape_glob(path: str) -> str:
    """Return the Hadoop glob that matches only `path`."""
    return re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", path)


def is_unescapable(path: str) -> bool:
    """Return whether no glob can match `path`, because Hadoop parses a colon in a glob as the end of a scheme."""
    return ":" in strip_scheme_and_host(path) and escape_glob(path) != path


def load_files(
    spark: SparkSession, format_name: str, files: FileSet, options: Mapping[str, str], schema: SqlType | None = None
) -> DataFrame:
    """Load `files`, even if their names contain special characters.

    :param schema: the schema to read, or `None` to infer it.
    """
    reader = spark.read.format(format_name).options(**options)
    if any(should_skip_checksums(file.path) for file in files.files):
        reader = reader.options(**NO_CHECKSUM_OPTIONS)
    if schema:
        reader = reader.schema(schema.as_schema())
    directories = [files.directory] if files.directory else list(files.partition_directories)
    paths = directories or [file.path for file in files.files]
    if any(map(is_unescapable, paths)):
        # Spark Connect does not forward this option, so `ConnectFileSystem` rejects such paths.
        reader = reader.option("__globPaths__", "false")
    else:
        paths = list(map(escape_glob, paths))
    remote_conf = _BATCHED_LISTING_CONF if files.partition_directories else {}
    with override_conf(spark, _DRIVER_LISTING_CONF if paths[0].startswith("file:") else remote_conf):
        return reader.load(paths)


def scan_files(spark: SparkSession, request: ScanRequest) -> DataFrame:
    """Return the rows of exactly the files in `request`.

    Spark discovers the partitions of the files with the most common layout, which enables partition pruning. The other
    files get their partition values as literals.
    """
    layout_counts = Counter(_find_partition_layout(file, request) for file in request.files.files)
    del layout_counts[None]
    common_layout = layout_counts.most_common(1)[0][0] if layout_counts else None

    def get_literal_values(file: DataFile) -> PartitionValues | None:
        if common_layout and _find_partition_layout(file, request) == common_layout:
            return None
        return tuple(map(file.get_partition_value, request.partition_columns))

    dfs = []
    for literal_values, files in request.files.group_by(get_literal_values).items():
        if literal_values is None and common_layout:
            column_names = common_layout.column_names
            options = {**request.options, "basePath": common_layout.base_directory}
            schema = build_struct_type([*request.schema.children, *((name, STRING) for name in column_names)])
            values_sql = [
                quote_identifier(name) if name in column_names else "NULL" for name in request.partition_columns
            ]
        else:
            options = {**request.options, "recursiveFileLookup": "true"}
            schema = request.schema
            values_sql = [literal(value) for value in literal_values or ()]
        df = load_files(spark, request.format_name, files, options, schema)
        dfs.append(_add_scan_columns(df, request, values_sql))
    return union_all(dfs)


def _find_partition_layout(file: DataFile, request: ScanRequest) -> _PartitionLayout | None:
    """Return the layout of a partitioned file, or `None` unless Spark would discover the same partition values."""
    directory_names = file.relative_segments[:-1]
    column_names = tuple(file.partition_values)
    if not column_names or len(column_names) != len(directory_names):
        return None
    if not all(map(_SPARK_PARTITION_PATTERN.fullmatch, directory_names)):
        return None
    if not set(column_names) <= set(request.partition_columns):
        return None
    return _PartitionLayout(file.base_directory, column_names)


def _add_scan_columns(df: DataFrame, request: ScanRequest, partition_values_sql: list[str]) -> DataFrame:
    added_columns_sql = [
        f"CAST({value_sql} AS STRING) AS {quote_identifier(name)}"
        for name, value_sql in zip(request.partition_columns, partition_values_sql, strict=True)
    ]
    if request.include_file_metadata:
        metadata_column = "_metadata"  # Restricted sessions do not allow `input_file_name()`.
        # Spark prepends underscores to the name until it differs from all data columns.
        while request.schema.find_field(metadata_column):
            metadata_column = f"_{metadata_column}"
        added_columns_sql += [
            f"{metadata_column}.file_path AS {FILE_PATH_COLUMN}",
            f"{metadata_column}.file_block_start AS {BLOCK_START_COLUMN}",
            f"monotonically_increasing_id() AS {ROW_POSITION_COLUMN}",
        ]
    if not added_columns_sql:
        return df
    return df.selectExpr(*map(quote_identifier, request.schema.fields), *added_columns_sql)
