"""Tables in a Hive metastore."""

import uuid

import pytest

from airflow_sparkdq.exceptions import InfrastructureError, SourceUnfinishedError
from airflow_sparkdq.sinks.table_statements import TableStatements
from tests.support import build_check_set, collect_ids, get_error_message, override_spark_conf, run_job
from tests.support.lakehouse import HAS_ICEBERG

pytestmark = [pytest.mark.lakehouse, pytest.mark.skipif(HAS_ICEBERG, reason="runs only with the latest Spark version")]


@pytest.fixture
def hive_table_factory(spark, hdfs):
    def create_table(stored_as):
        table_name = f"t_{uuid.uuid4().hex}"
        spark.sql(
            f"CREATE TABLE {table_name} (id int, s string) PARTITIONED BY (day string)"
            f" STORED AS {stored_as} LOCATION '{hdfs}/{table_name}'"
        )
        return table_name

    return create_table


def write_rows(table_name, values_sql, mode, **output_config):
    source = {"sql": f"SELECT col1 AS id, col2 AS s, CAST(col3 AS STRING) AS day FROM VALUES {values_sql}"}
    valid = {"table": table_name, "mode": mode, **output_config}
    checks = build_check_set("sql-expression: expression: id >= 0")
    return run_job(source, checks, run={"run_id": "r"}, valid=valid, quarantine=False)


@pytest.mark.parametrize("stored_as", ["PARQUET", "TEXTFILE"])
def test_write_modes_replace_the_expected_partitions(spark, hive_table_factory, stored_as):
    table_name = hive_table_factory(stored_as)
    write_rows(table_name, "(1, 'a', 'x'), (2, 'a', 'y/z'), (3, 'a', NULL), (4, 'a', 'w')", "append")
    write_rows(table_name, "(5, 'a', 'x'), (-1, 'a', 'w')", "overwrite-partitions", partition_by="day")
    assert collect_ids(spark.table(table_name)) == [2, 3, 5]

    write_rows(table_name, "(6, 'a', 'v')", "overwrite")
    assert collect_ids(spark.table(table_name)) == [6]
    assert spark.sql(f"SHOW PARTITIONS {table_name}").collect() == [("day=v",)]
    assert run_job({"table": table_name}, wait_for_source=True)["locations"]["source"].endswith(table_name)


@pytest.mark.parametrize(
    "escaped_string",
    [
        pytest.param(r"a\nb", id="newline"),
        pytest.param(r"a\u0001b", id="field-delimiter"),
        pytest.param(r"\\N", id="null-marker"),
    ],
)
def test_text_table_rejects_a_string_that_does_not_round_trip(spark, hive_table_factory, escaped_string):
    report = write_rows(hive_table_factory("TEXTFILE"), f"(1, '{escaped_string}', 'x')", "append")
    assert "column 's'" in get_error_message(report)


def test_table_is_unfinished_until_an_interrupted_overwrite_is_rerun(spark, hive_table_factory, monkeypatch):
    table_name = hive_table_factory("PARQUET")

    def raise_infrastructure_error(*arguments, **options):
        raise InfrastructureError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(TableStatements, "insert_rows", raise_infrastructure_error)
        with pytest.raises(InfrastructureError):
            write_rows(table_name, "(1, 'a', 'x')", "overwrite")
    with pytest.raises(SourceUnfinishedError):
        run_job({"table": table_name}, wait_for_source=True)

    with override_spark_conf(spark, "spark.sql.hive.convertMetastoreParquet", "false"):
        write_rows(table_name, "(1, 'a', 'x')", "overwrite")
    assert run_job({"table": table_name}, wait_for_source=True)["summary"]["total_records"] == 1
