"""Fitting the text of a file's records to the source's schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from airflow_sparkdq.core.relations import build_aliases, build_column_names
from airflow_sparkdq.core.session import SessionContext
from airflow_sparkdq.core.table import PARSE_ERROR_COLUMN, RAW_RECORD_COLUMN
from airflow_sparkdq.exceptions import JobError
from airflow_sparkdq.formats.schema_merge import apply_schema_overrides
from airflow_sparkdq.formats.text.lines import LINE, TextOptions
from airflow_sparkdq.sql.casts import CONVERSION_HINTS, build_full_match, cast_string, find_text_format
from airflow_sparkdq.sql.literals import INTERNAL_PREFIX, literal, quote_identifier
from airflow_sparkdq.sql.nested_values import build_any_leaf_predicate, cast_nested
from airflow_sparkdq.sql.types import NUMERIC_KINDS, STRING, SqlType
from airflow_sparkdq.sql.value import Value

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from airflow_sparkdq.formats.base import ReadRequest

_OWN_PROBLEM = f"{INTERNAL_PREFIX}problem"
_MISFIT, _MISFITS_TEXT = f"{INTERNAL_PREFIX}misfit", f"{INTERNAL_PREFIX}misfits_text"


@dataclass(frozen=True)
class ParsedFields:
    """Records that have been taken apart."""

    #: With `LINE` and the partition columns.
    records: DataFrame
    values: Mapping[str, Value]
    #: Text that says what is wrong with a record, or else NULL.
    problem: str


@dataclass(frozen=True)
class TypedField:
    """A cell of each record, with the name and the type that it is to have."""

    name: str
    type: SqlType
    cell: Value
    #: The name of the internal column for the cell in that type.
    value: str


def columns_for(cells: ParsedFields, reader: ReadRequest) -> list[TypedField]:
    """The records' own columns, and then their folders'."""
    from_folders = {name: Value(quote_identifier(name), STRING, name) for name in folder_columns(reader, cells.values)}
    columns = []
    for position, (name, cell) in enumerate({**cells.values, **from_folders}.items()):
        name, wanted = reader.schema.find_field(name) or (name, cell.type)
        columns.append(
            TypedField(name, apply_schema_overrides(cell.type, wanted), cell, f"{INTERNAL_PREFIX}value{position}")
        )
    names = [column.name for column in columns]
    if (RAW_RECORD_COLUMN in names) != (PARSE_ERROR_COLUMN in names):
        reserved_name = RAW_RECORD_COLUMN if RAW_RECORD_COLUMN in names else PARSE_ERROR_COLUMN
        raise JobError(f"the column {reserved_name!r} has a name that we need; rename it")
    return columns


def typed(cells: ParsedFields, reader: ReadRequest, options: TextOptions) -> DataFrame:
    """The final rows: the columns, with text in the schema's types, and the raw text of each record with a problem."""
    converter, columns = FieldConverter(reader, options), columns_for(cells, reader)
    texts = [column.cell for column in columns]
    records = cells.records.selectExpr(*build_aliases("cell", texts), f"{cells.problem} AS {_OWN_PROBLEM}", LINE)
    columns = [
        replace(column, cell=replace(column.cell, sql=name))
        for column, name in zip(columns, build_column_names("cell", texts), strict=True)
    ]
    records = records.selectExpr("*", *(f"{converter.value(column)} AS {column.value}" for column in columns))
    records = _with_first_misfit(records, {column: converter.fails(column) for column in columns})
    values = {column.name: column.value for column in columns}
    # A quarantine that is checked again brings these two along.
    earlier_raw, earlier_problem = (
        f"CAST({values.pop(name, 'NULL')} AS STRING)" for name in (RAW_RECORD_COLUMN, PARSE_ERROR_COLUMN)
    )
    earlier = f"coalesce({earlier_raw}, CASE WHEN {earlier_problem} IS NOT NULL THEN {LINE} END)"
    raw = f"CASE WHEN coalesce({_OWN_PROBLEM}, {_MISFIT}) IS NOT NULL THEN {LINE} ELSE {earlier} END"
    rows = records.selectExpr(*values.values(), raw, f"coalesce({_OWN_PROBLEM}, {_why()}, {earlier_problem})")
    return rows.toDF(*values, RAW_RECORD_COLUMN, PARSE_ERROR_COLUMN)


def _with_first_misfit(records: DataFrame, failures: Mapping[TypedField, str | None]) -> DataFrame:
    """Add what is wrong with the first cell that does not convert, and its text."""
    reasons, texts = ["WHEN FALSE THEN ''"], ["WHEN FALSE THEN ''"]
    for column, fails in failures.items():
        if fails:
            reasons.append(f"WHEN {fails} THEN {literal(f'{column.cell.name} is no {column.type}')}")
            texts.append(f"WHEN {fails} THEN {'NULL' if column.cell.type.is_nested else f'trim({column.cell})'}")
    return records.selectExpr(
        "*", f"CASE {' '.join(reasons)} END AS {_MISFIT}", f"CASE {' '.join(texts)} END AS {_MISFITS_TEXT}"
    )


def _why() -> str:
    causes = (
        f"WHEN {build_full_match(_MISFITS_TEXT, look)} THEN {literal(f'; {advice}')}"
        for look, advice in CONVERSION_HINTS.items()
    )
    return f"concat({_MISFIT}, CASE {' '.join(causes)} ELSE '' END)"


def folder_columns(reader: ReadRequest, own_names: Iterable[str]) -> list[str]:
    """The columns that come from folders' names. A file's own column wins, so that checks see what the file holds."""
    taken = set(map(str.lower, own_names))
    return [name for name in reader.files.partition_columns if name.lower() not in taken]


def find_text_partition_type(request: ReadRequest, column_name: str) -> SqlType | None:
    """Return the type of a partition column, or `None` if an option changes how its values are converted."""
    options = request.spark_options
    declared_field = request.schema.find_field(column_name)
    if not declared_field:
        return STRING if options.get("inferschema", "false").lower() == "false" else None
    _, declared_type = declared_field
    if declared_type.kind in NUMERIC_KINDS:
        return None if options.keys() & {"decimal", "thousands"} else declared_type
    return None if f"{declared_type.kind}format" in options else declared_type


@dataclass
class FieldConverter:
    """Reads text as the source's options say."""

    reader: ReadRequest
    options: TextOptions

    @cached_property
    def _session(self) -> SessionContext:
        return SessionContext(self.reader.backend.dialect, datetime.now(UTC))

    def value(self, column: TypedField) -> str:
        """The column in its type."""
        return cast_nested(column.cell.sql, column.cell.type, column.type, self._converted)

    def fails(self, column: TypedField) -> str | None:
        """The condition that some text of the column is lost in its value; `None` if none can be."""

        def is_lost(sql: str, have: SqlType, want: SqlType) -> str:
            value = self._converted(sql, have, want) if column.type.is_nested else column.value
            return "" if want.kind == "text" else f"({sql} IS NOT NULL AND {value} IS NULL)"

        return build_any_leaf_predicate(column.cell.sql, column.cell.type, column.type, is_lost)

    def if_usual(self, column: TypedField) -> tuple[str, str | None]:
        """As `value` and `fails`, but quicker, and failing on any text that is not spelled in the usual way."""
        text = self._with_a_point(column.cell.sql, column.type)
        spelling = find_text_format(text, column.type) if column.cell.kind == "text" else None
        if not spelling or self._pattern_for(column.type):
            return self.value(column), self.fails(column)
        is_usual = build_full_match(text, spelling.pattern)
        if column.type.kind == "integer":  # Java spells one in a fraction of the time that it takes to match a pattern.
            is_usual = f"CAST({column.value} AS STRING) = {text} OR {is_usual}"
        return spelling.cast_sql, f"({column.cell} IS NOT NULL AND ({column.value} IS NULL OR NOT ({is_usual})))"

    def _pattern_for(self, want: SqlType) -> str | None:
        return {"date": self.options.dateFormat, "timestamp": self.options.timestampFormat}.get(want.kind)

    def _with_a_point(self, sql: str, want: SqlType) -> str:
        options = self.options
        if want.kind in NUMERIC_KINDS and options.thousands:
            grouped = rf"[+-]?[0-9]{{1,3}}([{options.thousands}][0-9]{{3}})+([{options.decimal}][0-9]*)?"
            ungrouped = f"replace({sql}, {literal(options.thousands)}, '')"
            sql = f"CASE WHEN {build_full_match(f'trim({sql})', grouped)} THEN {ungrouped} ELSE {sql} END"
        if want.kind in NUMERIC_KINDS and options.decimal == ",":
            sql = f"translate({sql}, ',.', '.,')"  # Swapped, so that a point is not read as a decimal one after all.
        return sql

    def _converted(self, sql: str, have: SqlType, want: SqlType) -> str:
        pattern = self._pattern_for(want)
        parser = self._session.build_timestamp_parser(pattern) if pattern else None
        return cast_string(Value(self._with_a_point(sql, want), have, ""), want, parser).sql
