"""Hashes of rows that depend on neither the order of columns and struct fields nor the letter case of their names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from airflow_sparkdq.sql.literals import INTERNAL_PREFIX, quote_identifier
from airflow_sparkdq.sql.types import SqlType
from airflow_sparkdq.sql.value import get_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def build_row_hash(schema: SqlType) -> str:
    """Build the SQL of a 64-bit hash of the columns in `schema`. Ledgers store these hashes, so it must not change."""
    return _build_hash(_list_field_values("", schema), depth=0)


def build_checksum(hash_sql: str) -> str:
    """Build the aggregate of row hashes that does not depend on the order of the rows."""
    return f"sum(CAST({hash_sql} AS decimal(20,0)))"


def compute_count_and_checksum(df: DataFrame) -> tuple[int, str]:
    """Return the row count and the checksum of `df`."""
    [(row_count, checksum)] = df.selectExpr("count(1)", build_checksum(build_row_hash(get_schema(df)))).collect()
    return row_count, str(checksum or 0)


def _list_field_values(prefix_sql: str, struct_type: SqlType) -> list[tuple[str, SqlType]]:
    fields = sorted(struct_type.children, key=lambda field: field[0].lower())
    return [(prefix_sql + quote_identifier(name), field_type) for name, field_type in fields]


def _build_hash(values: Iterable[tuple[str, SqlType]], depth: int) -> str:
    # `xxhash64` skips NULL at any depth, so without `IS NULL` it would hash (1, NULL) and (NULL, 1) alike.
    arguments = (f"{sql} IS NULL, {_build_hash_input(sql, sql_type, depth)}" for sql, sql_type in values)
    return f"xxhash64({', '.join(arguments) or '0'})"


def _build_hash_input(sql: str, sql_type: SqlType, depth: int) -> str:
    """Build an expression that identifies the value, and has no NULL inside."""
    if sql_type.name == "struct":
        return _build_hash(_list_field_values(f"{sql}.", sql_type), depth)
    item_name = f"{INTERNAL_PREFIX}item{depth}"
    if sql_type.name == "array":
        item_hash_sql = _build_hash([(item_name, sql_type.fields["element"])], depth + 1)
        return f"xxhash64(transform({sql}, {item_name} -> {item_hash_sql}))"
    if sql_type.name == "map":
        entry_hash_sql = _build_hash(_list_field_values(f"{item_name}.", sql_type), depth + 1)
        return f"xxhash64(array_sort(transform(map_entries({sql}), {item_name} -> {entry_hash_sql})))"
    return f"to_json({sql})" if sql_type.name == "variant" else sql
