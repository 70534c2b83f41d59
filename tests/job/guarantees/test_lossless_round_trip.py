"""`valid` and the quarantine together contain the source's rows, columns, types and text representations."""

import re
from decimal import Decimal
from functools import partial

import pyarrow.parquet as pq
import pytest

from airflow_sparkdq.sql.literals import quote_identifier
from tests.conftest import IS_SAIL
from tests.job.guarantees.random_tables import generate_table, to_comparable
from tests.job.guarantees.setups import list_setups, parametrize_cases
from tests.support import build_check_set, get_error_message, open_source_df
from tests.support.files import read_parquet_schemas, read_stored_rows

pytestmark = pytest.mark.both_engines

ROW_COUNT = 30
TEXT_FORMATS = ("csv", "json")
#: The types whose text representation any CSV or JSON reader returns unchanged.
VERBATIM_TYPE_PREFIXES = ("string", "tinyint", "smallint", "int", "bigint", "decimal")
PARTITION_VALUES = [None, "01234", "1234", "a/b", "a=b", "é", " ", "%41", "a:b"]


def assert_rows_equal(expected_rows, actual_rows, column_names):
    """Assert that no row is lost or duplicated, and that the values in `column_names` are unchanged."""
    actual_rows_by_id = {int(row["id"]): row for row in actual_rows}
    assert len(actual_rows) == len(expected_rows)
    assert sorted(actual_rows_by_id) == [row["id"] for row in expected_rows]
    differences = [
        (name, row[name], actual_rows_by_id[row["id"]][name])
        for row in expected_rows
        for name in column_names
        if to_comparable(row[name]) != to_comparable(actual_rows_by_id[row["id"]][name])
    ]
    assert differences == []


def parse_text_field(field, ddl, format_name, is_quarantine):
    """Convert a `field` from Python's CSV or JSON reader to a value of the type `ddl`."""
    if format_name == "csv":
        field = field or ""
    if ddl != "string":
        return None if field in (None, "") else Decimal(field)
    if format_name == "json":
        return field
    is_formula = re.match(r"'*([\t\r\n]| *[=+@-])", field) and field != "-1"
    if is_quarantine and is_formula:
        assert field.startswith("'"), "a spreadsheet would evaluate this field as a formula"
        return field.removeprefix("'")
    return field


def is_preserved_by_orc(value):
    """Exclude dates and timestamps that ORC would shift, which a job rejects, and negative zero.

    In a run of zeros, ORC stores only the sign of the first.
    """
    return getattr(value, "year", None) not in (1582, 1969) and repr(value) != "-0.0"


def write_source(storage_case, table):
    """Write `table` to a Parquet file, and return the `source` argument that reads it."""
    pq.write_table(table, storage_case.directory / "in.parquet")
    source_path = storage_case.get_path("in.parquet")
    if storage_case.setup.backend == "connect" and IS_SAIL:  # A job rejects file sources on an external Sail server.
        return lambda spark: spark.read.parquet(source_path)
    return source_path


def list_comparable_columns(format_name, column_types):
    """Return the columns that `read_stored_rows` returns in the same representation as the source table."""
    if format_name in ("parquet", "delta"):
        return list(column_types)
    if format_name == "iceberg":  # Iceberg's data files escape a dot in a column name.
        return [name for name in column_types if "." not in name]
    if format_name == "avro":  # fastavro returns a map as a dict.
        return [name for name, ddl in column_types.items() if "map" not in ddl]
    if format_name == "orc":  # Arrow reads ORC timestamps in nanoseconds, and ORC dates in another calendar.
        return [name for name, ddl in column_types.items() if not re.search("timestamp|date", ddl)]
    return [name for name, ddl in column_types.items() if ddl.startswith(VERBATIM_TYPE_PREFIXES)]


def assert_round_trip_without_spark(storage_case, table, column_types, partition_by):
    """Assert that a reader other than Spark finds the rows of `table` in the outputs."""
    format_name = storage_case.setup.format
    if format_name in ("parquet", "delta"):
        expected_fields = [(field.name, field.type) for field in table.schema if field.name not in partition_by]
        for schema in read_parquet_schemas(storage_case.fetch_output_directory("valid"), format_name):
            assert [(field.name, field.type) for field in schema if field.name not in partition_by] == expected_fields
    column_names = list_comparable_columns(format_name, column_types)
    actual_rows = []
    for output_name in ("valid", "bad"):
        is_quarantine = output_name == "bad"
        file_column_names = [
            name for name in column_names if is_quarantine or format_name == "iceberg" or name not in partition_by
        ]
        rows = read_stored_rows(storage_case.fetch_output_directory(output_name), format_name, file_column_names)
        assert {int(row["id"]) % 3 == 0 for row in rows} == {is_quarantine}
        if format_name in TEXT_FORMATS:
            for row in rows:
                for name in column_names:
                    row[name] = parse_text_field(row[name], column_types[name], format_name, is_quarantine)
        actual_rows += rows
    expected_rows = [
        {
            name: "" if value is None and format_name == "csv" and column_types[name] == "string" else value
            for name, value in row.items()
        }
        for row in table.to_pylist()
    ]
    assert_rows_equal(expected_rows, actual_rows, column_names)


def assert_round_trip_as_source(storage_case, table, column_types):
    """Assert that a job that reads the outputs as sources finds the rows and types of `table`."""
    format_name = storage_case.setup.format
    expected_rows = table.to_pylist()
    if format_name == "csv":  # CSV stores nested values as JSON, binary values as hexadecimal, and NULL as "".
        column_types = {name: ddl for name, ddl in column_types.items() if not re.match("array|map|struct|binary", ddl)}
        expected_rows = [{name: None if value == "" else value for name, value in row.items()} for row in expected_rows]
    schema_option = {"schema": column_types} if format_name in TEXT_FORMATS else {}
    actual_rows = []
    for output_name in ("valid", "bad"):
        source = storage_case.build_source_config(output_name) | schema_option
        with open_source_df(storage_case.spark, source) as output_df:
            assert set(output_df.columns) - {"_dq_raw", "_dq_problem"} == set(table.column_names)
            assert {name: ddl for name, ddl in output_df.dtypes if name in column_types} == column_types
            copy_directory = storage_case.directory / f"copy-of-{output_name}"
            with storage_case.use_lossless_conf():
                output_df.selectExpr(*map(quote_identifier, column_types)).write.parquet(str(copy_directory))
            actual_rows += read_stored_rows(copy_directory, "parquet")
    assert_rows_equal(expected_rows, actual_rows, column_types)


@parametrize_cases(list_setups(for_writing=True), seed_count=1)
def test_outputs_preserve_source_rows_and_types(storage_case):
    rng = storage_case.rng
    format_name = storage_case.setup.format
    column_types, table = generate_table(
        rng, ROW_COUNT, value_filter=lambda value: format_name != "orc" or is_preserved_by_orc(value)
    )
    if format_name == "avro":  # Avro rejects a column name with a dot.
        table = table.rename_columns([name.replace(".", "_") for name in table.column_names])
        column_types = {name.replace(".", "_"): ddl for name, ddl in column_types.items()}
    if format_name in ("avro", "iceberg"):  # Their smallest integer type has 32 bits.
        column_types = {name: re.sub("tinyint|smallint", "int", ddl) for name, ddl in column_types.items()}
    partition_by = rng.choice([[], ["part"]])
    column_types["part"] = "string"
    table = table.append_column("part", [rng.choices(PARTITION_VALUES, k=ROW_COUNT)])

    run_append = partial(
        storage_case.run_job,
        write_source(storage_case, table),
        build_check_set("sql-expression: expression: id % 3 > 0"),
        run={"run_id": "r"},
        valid=storage_case.build_output_config("valid", mode="append", partition_by=partition_by),
    )
    report = run_append(quarantine=storage_case.build_output_config("bad"))
    assert report["status"] == "rows_failed", report["checks"]

    # Without the names of its files, a rerun must recognize the rows by their values.
    for path in list(storage_case.directory.glob("valid/**/dq-*")):
        path.rename(path.with_name(path.name.removeprefix("dq-")))
    report = run_append(quarantine=False)
    assert report["status"] == "rows_failed", report["checks"]
    assert_round_trip_without_spark(storage_case, table, column_types, partition_by)
    assert_round_trip_as_source(storage_case, table, column_types)


@parametrize_cases(list_setups(for_writing=True), seed_count=1)
def test_lossy_value_is_rejected_with_its_column_name(storage_case):
    rng = storage_case.rng
    format_name = storage_case.setup.format
    lossy_partition_values = ["''", "'__HIVE_DEFAULT_PARTITION__'", "X'FF'", "repeat('a', 300)"]
    lossy_writes = [(rng.choice(lossy_partition_values), ["shop"])]
    if format_name == "orc":
        lossy_writes.append((rng.choice(["DATE '1582-10-10'", "array(timestamp_micros(-1))"]), []))
    if format_name == "avro":
        lossy_writes.append(("map(1, 2)", []))
    # Iceberg stores partition values in its files. A job needs a partition's name only to overwrite that partition.
    mode = "overwrite-partitions" if format_name == "iceberg" else "overwrite"
    for value_sql, partition_by in lossy_writes:
        source = {"sql": f"SELECT id, {value_sql} AS shop FROM range(2)"}
        valid = storage_case.build_output_config("valid", mode=mode, partition_by=partition_by)
        report = storage_case.run_job(source, build_check_set("null: columns: id"), valid=valid, quarantine=False)
        assert "'shop'" in get_error_message(report)
        assert not storage_case.fetch_output_directory("valid").exists()
