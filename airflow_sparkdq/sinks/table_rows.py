"""What the sinks for all kinds of tables share: finding the rows of an earlier try."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from airflow_sparkdq.catalog.partition_fields import PartitionField, build_pruning_predicate
from airflow_sparkdq.catalog.quarantine_schema import restore_source_columns
from airflow_sparkdq.core.table import VALIDATION_TS_COLUMN
from airflow_sparkdq.sinks.commit.records import Fingerprint
from airflow_sparkdq.sinks.commit.rerun import BatchRows, StoredRows
from airflow_sparkdq.sinks.commit.row_matching import summarize_rows
from airflow_sparkdq.sql.literals import build_or, literal
from airflow_sparkdq.utils.epoch import UNIX_EPOCH

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.sinks.base import DataSink, WriteRequest
    from airflow_sparkdq.sinks.commit.transaction import EarlierWrites

#: Spark reports CHAR and VARCHAR columns as strings, with the declared type under this key of the field's metadata.
_DECLARED_TYPE_KEY = "__CHAR_VARCHAR_TYPE_STRING"


def verify_rows(sink: DataSink, request: WriteRequest, df: DataFrame) -> BatchRows:
    """Raise unless `df` has the number of rows that were validated, and fingerprint it in the same pass."""
    comparable_df = restore_source_columns(df)
    if not sink.needs_fingerprint(request.batch):
        sink.require_row_count(df.count(), request)
        return BatchRows(comparable_df, request.row_count, Fingerprint())
    summary = summarize_rows(comparable_df, request.row_count)
    sink.require_row_count(summary.row_count, request)
    return BatchRows(comparable_df, request.row_count, summary.fingerprint)


def select_stored_rows(
    table_df: DataFrame, fields: Sequence[PartitionField], rows: BatchRows, *, is_format_lossless: bool = True
) -> StoredRows:
    """Return the rows of a table, in the form of `rows`.

    :param fields: the partition fields of the table.
    """
    declared_types = (field.metadata.get(_DECLARED_TYPE_KEY, "") for field in table_df.schema.fields)
    has_padded_column = any(re.search(r"\bchar\(", declared_type) for declared_type in declared_types)
    return StoredRows(
        restore_source_columns(table_df),
        restore_source_columns(table_df.filter(build_pruning_predicate(fields, rows.df))),
        is_lossless=is_format_lossless and not has_padded_column,
    )


def find_validation_micros(failed_df: DataFrame) -> int:
    """Return the `_dq_validation_ts` of the rows of one try, in microseconds since the epoch."""
    timestamp_sql = f"unix_micros(CAST({VALIDATION_TS_COLUMN} AS TIMESTAMP))"
    return int(failed_df.selectExpr(timestamp_sql).take(1)[0][0])


def build_added_rows_predicate(earlier: EarlierWrites, validation_micros: int | None) -> str | None:
    """Build the predicate of the rows that tries of a batch add to a quarantine's partitions without replacing them.

    :param validation_micros: that of the current try, if it adds such rows.
    :returns: `None` if there are no such rows.
    """
    all_micros = [*(write.validation_micros for write in earlier.writes), validation_micros]
    # Delta does not allow the function `timestamp_micros` in the predicate of an overwrite.
    timestamps = (UNIX_EPOCH + timedelta(microseconds=micros) for micros in all_micros if micros is not None)
    terms = [f"{VALIDATION_TS_COLUMN} = {literal(timestamp)}" for timestamp in timestamps]
    return build_or(terms) if terms else None
