"""Delta and Iceberg tables as sources and outputs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_sparkdq.backends.base import Backend
from airflow_sparkdq.cli.main import main
from airflow_sparkdq.exceptions import SourceNotReadyError
from airflow_sparkdq.job import attempt
from airflow_sparkdq.sinks.delta import DeltaSink
from tests.lakehouse.conftest import TABLE_FORMAT
from tests.sinks.test_reruns import assert_wrong_day_is_added
from tests.support import (
    ALWAYS_PASSING_CHECKS,
    build_check_set,
    collect_ids,
    get_check_result,
    get_error_message,
    override_spark_conf,
    run_job,
)
from tests.support.lakehouse import HAS_ICEBERG

pytestmark = pytest.mark.lakehouse
requires_iceberg = pytest.mark.skipif(not HAS_ICEBERG, reason="tests a feature that only Iceberg has")

NON_NEGATIVE_ID_CHECKS = build_check_set("sql-expression: expression: id >= 0")
VERSION_KEY = "snapshot_id" if HAS_ICEBERG else "version"


def build_id_source(*row_ids):
    return {"sql": f"SELECT explode(array({', '.join(f'{row_id}L' for row_id in row_ids)})) AS id"}


def write_valid_rows(source, valid, run_id="r", try_number=1):
    run = {"run_id": run_id, "try_number": try_number}
    return run_job(source, NON_NEGATIVE_ID_CHECKS, run=run, valid=valid, quarantine=False)


def test_job_reads_a_pinned_version_without_materializing_it(spark, table, tmp_path, monkeypatch):
    table.create("SELECT id FROM range(-1, 3)")
    [initial_version] = table.list_versions()
    original_execute_plan = attempt.execute_plan

    def execute_plan_with_concurrent_commits(*arguments):
        spark.sql(f"INSERT OVERWRITE {table.sql_name} SELECT id FROM range(-50, -40)")
        result = original_execute_plan(*arguments)
        spark.sql(f"INSERT INTO {table.sql_name} SELECT 99")
        return result

    monkeypatch.setattr(attempt, "execute_plan", execute_plan_with_concurrent_commits)
    monkeypatch.delattr(Backend, "create_snapshot")
    valid = {"path": tmp_path / "valid", "format": TABLE_FORMAT, "mode": "overwrite"}
    report = run_job(table.source_config, NON_NEGATIVE_ID_CHECKS, valid=valid, quarantine=tmp_path / "bad")
    assert report["source"][VERSION_KEY] == initial_version
    assert report["source"]["format"] == TABLE_FORMAT
    assert report["summary"]["total_records"] == 4
    assert collect_ids(spark.read.format(TABLE_FORMAT).load(str(valid["path"]))) == [0, 1, 2]
    assert collect_ids(spark.read.parquet(str(tmp_path / "bad"))) == [-1]

    monkeypatch.undo()
    time_travel_source = table.source_config | {"options": {"versionAsOf": initial_version}}
    assert run_job(time_travel_source, NON_NEGATIVE_ID_CHECKS)["summary"]["total_records"] == 4
    assert run_job(table.source_config, NON_NEGATIVE_ID_CHECKS)["summary"]["total_records"] == 11


def test_missing_table_is_not_ready(table):
    with pytest.raises(SourceNotReadyError):
        run_job(table.source_config | ({} if "table" in table.source_config else {"format": TABLE_FORMAT}))


def test_empty_table_warns_and_added_column_is_read_as_null(spark, table):
    spark.sql(f"CREATE TABLE {table.sql_name} (id bigint) USING {TABLE_FORMAT}")
    assert run_job(table.source_config, NON_NEGATIVE_ID_CHECKS)["status"] == "warned"

    # No data commit contains the added column.
    spark.sql(f"INSERT INTO {table.sql_name} SELECT 1")
    spark.sql(f"ALTER TABLE {table.sql_name} ADD COLUMNS (late int)")
    report = run_job(table.source_config, build_check_set("null: columns: late"))
    assert get_check_result(report)["metrics"]["failed_rows"] == 1


def test_append_rerun_is_idempotent_and_rejects_different_rows(table):
    valid = table.build_output_config("append")
    assert write_valid_rows(build_id_source(1, 2, -1), valid)["status"] == "rows_failed"
    versions_after_first_run = table.list_versions()
    write_valid_rows(build_id_source(7), valid, "other run")
    versions_before_reruns = table.list_versions()
    assert len(versions_before_reruns) == len(versions_after_first_run) + 1

    assert write_valid_rows(build_id_source(2, 1, -5), valid)["outputs"]["valid"]
    report = write_valid_rows(build_id_source(1, 3), valid, try_number=2)
    assert "appended 2 rows" in get_error_message(report)
    assert "This try has 2 rows, of which 1 are there" in get_error_message(report)
    assert table.read_ids() == [1, 2, 7]
    assert table.list_versions() == versions_before_reruns

    # A run whose commit was rolled back may append different rows.
    table.roll_back(versions_after_first_run[-1])
    write_valid_rows(build_id_source(8), valid, "other run", try_number=2)
    assert table.read_ids() == [1, 2, 8]


def test_rerun_restores_deleted_rows_after_the_history_has_expired(spark, table):
    valid = table.build_output_config("append")
    write_valid_rows(build_id_source(1, 2), valid)
    write_valid_rows(build_id_source(3), valid, "later")
    spark.sql(f"DELETE FROM {table.refresh_and_get_name()} WHERE id < 3")
    table.expire_history()
    write_valid_rows(build_id_source(1, 4), valid)
    assert table.read_ids() == [1, 3, 4]


def test_rerun_after_a_restore_does_not_add_to_the_restored_rows(spark, named_table):
    valid = named_table.build_output_config("append")
    write_valid_rows(build_id_source(1), valid)
    first_version = named_table.list_versions()[-1]
    spark.sql(f"DELETE FROM {named_table.sql_name}")
    write_valid_rows(build_id_source(2), valid)
    named_table.roll_back(first_version)
    assert "Delete the remaining rows" in get_error_message(write_valid_rows(build_id_source(2), valid))
    assert named_table.read_ids() == [1]


@pytest.mark.skipif(HAS_ICEBERG, reason="only Delta has transaction ids")
def test_session_without_access_to_the_ledger_uses_the_delta_log(spark, named_table, monkeypatch):
    monkeypatch.setattr(DeltaSink, "_find_directory", lambda _: None)
    valid = named_table.build_output_config("append")
    write_valid_rows(build_id_source(1), valid)
    write_valid_rows(build_id_source(2), valid, "later")
    spark.sql(f"DELETE FROM {named_table.sql_name} WHERE id = 2")
    write_valid_rows(build_id_source(2), valid, "later")
    named_table.expire_history()
    assert write_valid_rows(build_id_source(1), valid)["writes"]["valid"]["action"] == "unchanged"
    assert named_table.read_ids() == [1, 2]


def test_cli_append_rerun_is_recognized_after_its_commit_has_expired(table, tmp_path):
    """The CLI has no `try_number` that would identify a rerun."""
    (tmp_path / "checks.yml").write_text(json.dumps(ALWAYS_PASSING_CHECKS))

    def append_row(row_id):
        source_json = json.dumps(build_id_source(row_id))
        valid_json = json.dumps(table.build_output_config("append"))
        flags = ["--checks", str(tmp_path / "checks.yml"), "--quarantine", "false", "--run-id", f"run {row_id}"]
        return main(["run", source_json, "--valid", valid_json, *flags])

    assert append_row(1) == 0
    assert append_row(2) == 0
    table.expire_history()
    assert append_row(1) == 0
    assert append_row(3) == 0
    assert table.read_ids() == [1, 2, 3]


def test_append_retry_recognizes_the_rows_of_a_commit_without_metadata(spark, named_table):
    """An earlier release, which wrote no commit metadata, may have made that commit for the same run."""
    named_table.create("SELECT id FROM range(2)")
    valid = named_table.build_output_config("append")
    report = write_valid_rows(build_id_source(0, 1), valid, try_number=2)
    assert report["writes"]["valid"]["action"] == "unchanged"
    write_valid_rows(build_id_source(5), valid, "other run", try_number=2)
    assert named_table.read_ids() == [0, 1, 5]


def test_overwrite_is_one_commit_and_incompatible_appends_are_rejected(spark, table):
    table.create("SELECT id, id % 3 AS day FROM range(6)", "day")
    with override_spark_conf(spark, "spark.sql.sources.partitionOverwriteMode", "dynamic"):
        source = {"sql": "VALUES (10L, 0L), (-1L, 1L) AS t(id, day)"}
        report = write_valid_rows(source, table.build_output_config("overwrite-partitions"))
        assert table.read_ids() == [2, 5, 10]
        assert len(table.list_versions()) == 2
        assert report["emptied_partitions"] == {"valid": ["day=1"]}

        write_valid_rows({"sql": "SELECT 0L AS day, 11L AS id"}, table.build_output_config("overwrite"))
        assert table.read_ids() == [11]
        assert len(table.list_versions()) == 3

    report = write_valid_rows(build_id_source(1), table.build_output_config("append", partition_by="id"))
    assert "partitioned by [day], not [id]" in get_error_message(report)
    if HAS_ICEBERG or "table" in table.source_config:
        report = write_valid_rows(build_id_source(1), table.build_output_config("append"))
        assert "also has [day]" in get_error_message(report)
    report = write_valid_rows({"sql": "SELECT 1.5D AS id, 1L AS day"}, table.build_output_config("append"))
    assert "as bigint, but" in get_error_message(report)


def test_quarantine_accepts_concurrent_runs_and_schema_drift(spark, table):
    quarantine = table.source_config | {"format": TABLE_FORMAT}

    def quarantine_row(run_id, columns_sql):
        source = {"sql": f"SELECT {columns_sql}"}
        return run_job(source, NON_NEGATIVE_ID_CHECKS, run={"run_id": run_id}, quarantine=quarantine)["status"]

    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(quarantine_row, ["a", "b"], ["-1L AS id, 1 AS `a b`", "-2L AS id, 2 AS `a b`"]))
        # Both runs add the same column, in different types.
        drifted_columns = ["-3L AS id, 'x' AS `a b`, 1 AS more", "-4L AS id, 'y' AS more"]
        statuses += pool.map(quarantine_row, ["a", "c"], drifted_columns)
    assert statuses == ["failed"] * 4
    assert table.read_ids() == [-4, -3, -2]


def test_wrongly_dated_row_replaces_no_partition_of_the_quarantine(named_table):
    quarantine = named_table.build_output_config("overwrite-partitions", partition_by="day")
    assert_wrong_day_is_added(quarantine, named_table.read_ids)


@requires_iceberg
@pytest.mark.parametrize(
    ("transform", "sql_type", "expected_ids"),
    [
        pytest.param("days", "timestamp", [1, 2, 4, 9], id="days-of-timestamp"),
        pytest.param("hours", "timestamp_ntz", [1, 2, 4, 9], id="hours-of-timestamp_ntz"),
        pytest.param("months", "date", [1, 9], id="months-of-date"),
    ],
)
def test_overwrite_partitions_replaces_hidden_time_partitions(spark, table, transform, sql_type, expected_ids):
    def build_source(*rows):
        return {"sql": f"SELECT col1 AS id, CAST(col2 AS {sql_type}) AS ts FROM VALUES {', '.join(map(str, rows))}"}

    zone_suffix = "Z" if sql_type == "timestamp" else ""
    timestamps = [
        timestamp + zone_suffix
        for timestamp in ("1969-11-30 23:59:59", "1969-12-01 00:00:00", "1969-12-01 23:59:59", "1969-12-02 00:00:00")
    ]
    with override_spark_conf(spark, "spark.sql.session.timeZone", "Asia/Kolkata"):
        initial_source = build_source(*enumerate(timestamps, 1))
        write_valid_rows(initial_source, table.build_output_config("append", partition_by=f"{transform}(ts)"))

        late_row = (9, f"1969-12-01 23:00:00{zone_suffix}")
        valid = table.build_output_config("overwrite-partitions", partition_by="ts")
        if sql_type == "timestamp":
            # The UTC day of `late_row` also contains row 2, which is on the previous day in the session time zone.
            report = write_valid_rows(build_source(late_row), valid, "next")
            assert "starts at 1969-12-01 00:00:00 in Asia/Kolkata" in get_error_message(report)
            write_valid_rows(build_source(late_row, (2, timestamps[1])), valid, "next")
        else:
            write_valid_rows(build_source(late_row), valid, "next")
        assert table.read_ids() == expected_ids

        last_source = build_source((9, timestamps[3]), (-1, timestamps[0]))
        report = write_valid_rows(last_source, table.build_output_config("overwrite-partitions"), "last")
    assert 1 not in table.read_ids()
    assert report["emptied_partitions"]["valid"][0].startswith(f"{transform}(ts)=1969-11")


@requires_iceberg
def test_bucketed_table_accepts_append_and_rejects_overwrite_partitions(spark, named_table):
    append_config = named_table.source_config | {"mode": "append", "partition_by": "bucket(2, id)"}
    write_valid_rows(build_id_source(1, 2), append_config)
    overwrite_config = named_table.build_output_config("overwrite-partitions", partition_by="id")
    assert "bucket(2, id)" in get_error_message(write_valid_rows(build_id_source(1), overwrite_config))
    assert named_table.read_ids() == [1, 2]


@requires_iceberg
def test_directory_of_a_catalog_table_is_rejected_as_source_and_output(spark, tmp_path):
    (tmp_path / "t/metadata").mkdir(parents=True)
    (tmp_path / "t/metadata/00001-abc.metadata.json").write_text("{}")
    valid = {"path": tmp_path / "t", "format": "iceberg", "mode": "append"}
    assert "belongs to a catalog" in get_error_message(run_job(tmp_path / "t"))
    assert "belongs to a catalog" in get_error_message(write_valid_rows(build_id_source(1), valid))
