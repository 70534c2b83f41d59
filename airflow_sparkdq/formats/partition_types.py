"""Type inference and casts for partition columns, whose values come from directory names.

A type is inferred only if every value round-trips through it, so that `01234` remains a string.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from datetime import date
from typing import TYPE_CHECKING

from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.sql.casts import cast_string
from airflow_sparkdq.sql.literals import literal
from airflow_sparkdq.sql.types import BIGINT, DATE, DOUBLE, INT, INTEGER_BITS, STRING, TIMESTAMP, SqlType
from airflow_sparkdq.sql.value import Value, list_column_values

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.backends import Backend
    from airflow_sparkdq.fs.data_files import FileSet

#: The types to infer, in order of preference.
_CANDIDATE_TYPES = (INT, BIGINT, DATE, DOUBLE, TIMESTAMP)
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DOUBLE_PATTERN = re.compile(r"-?[0-9]{1,7}\.[0-9]+")
_TIMESTAMP_PATTERN = re.compile(r"[0-9]{4}-[0-9-]{5} [0-9:]{8}(\.[0-9]{0,5}[1-9])?")


def infer_partition_types(files: FileSet, backend: Backend) -> dict[str, SqlType]:
    """Return the inferred type of each partition column of `files`, by column name."""
    return {
        name: infer_partition_type(collect_partition_values(files, name), backend) for name in files.partition_columns
    }


def cast_partition_columns(
    df: DataFrame, files: FileSet, partition_types: Mapping[str, SqlType], backend: Backend
) -> DataFrame:
    """Cast the string partition columns of `df` to `partition_types`.

    Plain casts are used, because Spark can still prune partitions through them.

    :raises JobError: if a partition value of `files` is not valid for the type of its column.
    """
    casts = {}
    for name, sql_type in partition_types.items():
        _require_castable_values(files, name, sql_type, backend)
        casts[name] = Value.from_path((name,), STRING, name).cast(sql_type)
    if all(cast.type == STRING for cast in casts.values()):
        return df
    return df.selectExpr(*(f"{casts.get(column.name, column)} AS {column}" for column in list_column_values(df)))


def collect_partition_values(files: FileSet, column_name: str) -> set[str]:
    """Return the distinct non-NULL values of a partition column."""
    values = (file.get_partition_value(column_name) for file in files.files)
    return {value for value in values if value is not None}


def can_round_trip(values: Collection[str], sql_type: SqlType, backend: Backend) -> bool:
    """Return whether each of `values` is exactly the string that Apache Spark writes for a value of `sql_type`."""
    if sql_type.kind == "text" or not values:
        return True
    if sql_type.kind == "integer":
        limit = 2 ** (INTEGER_BITS[sql_type.name] - 1)
        return all(_INTEGER_PATTERN.fullmatch(value) and -limit <= int(value) < limit for value in values)
    if sql_type == DATE:
        return all(map(_is_canonical_date, values))
    if sql_type == DOUBLE:
        return all(map(_is_canonical_double, values))
    parsed_sql = f"try_cast(text AS {sql_type})"
    if sql_type.kind == "timestamp":
        if not all(_TIMESTAMP_PATTERN.fullmatch(value) for value in values):
            return False
        # Matching the pattern is not enough, because the session time zone may skip the hour of a value.
        formatted_sql = f"concat(date_format({parsed_sql}, 'yyyy-MM-dd HH:mm:ss'), substring(text, 20))"
    else:
        formatted_sql = f"CAST({parsed_sql} AS STRING)"
    changed_df = _to_dataframe(values, backend).filter(f"NOT ({formatted_sql} <=> text)")
    return not changed_df.limit(1).collect()


def infer_partition_type(values: Collection[str], backend: Backend) -> SqlType:
    """Return the first type through which all of `values` round-trip."""
    if not values:
        return STRING
    return next((sql_type for sql_type in _CANDIDATE_TYPES if can_round_trip(values, sql_type, backend)), STRING)


def _require_castable_values(files: FileSet, column_name: str, sql_type: SqlType, backend: Backend) -> None:
    values = collect_partition_values(files, column_name)
    if can_round_trip(values, sql_type, backend):
        return
    text_column = Value("text", STRING, column_name)
    is_castable_sql = f"{cast_string(text_column, sql_type)} = {text_column.cast(sql_type)}"
    invalid_row = _to_dataframe(values, backend).filter(f"NOT coalesce({is_castable_sql}, FALSE)").first()
    if invalid_row:
        invalid_file = next(
            file for file in files.files if file.get_partition_value(column_name) == invalid_row["text"]
        )
        raise JobError(
            f"{invalid_file}: the value of the partition column {column_name!r} is not a valid {sql_type}. "
            "Declare the column as string in the source's `schema`."
        )


def _to_dataframe(values: Collection[str], backend: Backend) -> DataFrame:
    """Return a DataFrame with one row per value, in the column `text`."""
    return backend.spark.sql(f"SELECT explode(array({literal(sorted(values))})) AS text")


def _is_canonical_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _is_canonical_double(text: str) -> bool:
    # Java formats very small and very large doubles with an exponent, so such values remain strings.
    if not _DOUBLE_PATTERN.fullmatch(text):
        return False
    number = float(text)
    return repr(number) == text and (abs(number) >= 1e-3 or text == "0.0")
