"""JSON."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from airflow_sparkdq.formats.base import FileFormat, ReadRequest, ReadResult
from airflow_sparkdq.formats.schema_merge import TIMESTAMP_FORMAT_OPTIONS
from airflow_sparkdq.formats.text.cells import find_text_partition_type
from airflow_sparkdq.formats.text.json_reading import read_json
from airflow_sparkdq.fs.data_files import ScanRequest
from airflow_sparkdq.sql.literals import build_count_if, quote_identifier
from airflow_sparkdq.sql.types import NUMERIC_KINDS, VOID, SqlType, build_struct_type


class JsonFormat(FileFormat):
    """Written as JSON Lines."""

    extensions = ("json", "jsonl", "ndjson")

    def __init__(self) -> None:
        super().__init__("json")

    def read(self, request: ReadRequest) -> ReadResult:
        result = read_json(request)
        return replace(result, directory_columns=result.reliable_columns)

    def find_partition_type(self, request: ReadRequest, column_name: str, values: Collection[str]) -> SqlType | None:
        return find_text_partition_type(request, column_name)

    def get_lossless_options(self, path: str) -> dict[str, str]:
        return {"ignoreNullFields": "false", **TIMESTAMP_FORMAT_OPTIONS}

    def infer_stored_schema(self, request: ReadRequest) -> SqlType:
        """Spark takes for text a column that is always NULL, or that has a NaN. Those tell no type."""
        options = {"inferTimestamp": "false", **request.spark_options}
        columns = request.backend.files.infer_schema(self.name, request.files, options)
        texts = [name for name, sql_type in columns.children if sql_type.kind == "text"]
        if not texts:
            return columns
        words = "('NaN', 'Infinity', '-Infinity')"
        are_texts = [
            f"count({name}) > 0 AND {build_count_if(f'{name} IN {words}')} = 0" for name in map(quote_identifier, texts)
        ]
        rows = request.backend.files.scan_files(ScanRequest(self.name, request.files, columns, options=options))
        is_text = dict(zip(texts, rows.selectExpr(*are_texts).collect()[0], strict=True))
        return build_struct_type(
            (name, sql_type if is_text.get(name, True) else VOID) for name, sql_type in columns.children
        )

    def is_type_change(self, stored_type: SqlType, new_type: SqlType) -> bool:
        return stored_type != VOID and _kind_in_json(stored_type) != _kind_in_json(new_type)


def _kind_in_json(sql_type: SqlType) -> str:
    if sql_type.kind in NUMERIC_KINDS:
        return "number"
    return {"boolean": "boolean", "array": "array", "map": "object", "struct": "object"}.get(sql_type.name, "string")
