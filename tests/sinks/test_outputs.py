"""Write modes, retries and atomic commits of outputs, and the sources and outputs that a job rejects."""

import os
import subprocess
import sys
import time

import pytest

from airflow_sparkdq.exceptions import InfrastructureError, JobError, SourceNotReadyError
from airflow_sparkdq.formats import FileFormat
from airflow_sparkdq.job import attempt
from tests.support import ALWAYS_PASSING_CHECKS, collect_ids, create_dataframe, get_error_message, run_job
from tests.support.servers import kill_process_tree

POSITIVE_ID_CHECKS = [{"check": "numeric-min-check", "check-id": "positive", "columns": "id", "min-value": 0}]
MIN_ROW_COUNT_CHECKS = [{"check": "row-count-min-check", "check-id": "enough", "min-count": 99}]
RUN_IDENTITY = {"dag_id": "d", "task_id": "t", "run_id": "manual__2024-01-01T00:00:00+00:00/it's"}


def build_range_source(first_id, last_id):
    """Return a source function for the ids from `first_id` to `last_id`, inclusive, with their parity as `part`."""
    return lambda spark: spark.range(first_id, last_id + 1, 1, 1).selectExpr("id", "abs(id) % 2 AS part")


@pytest.fixture(params=["local", "hadoop", "table"])
def output_kind(request):
    return request.param


@pytest.fixture
def output_factory(request, spark, tmp_path, output_kind):
    """A function that returns the configuration of an output of `output_kind`, and a function that reads it."""

    def create_output(name):
        if output_kind == "table":
            request.addfinalizer(lambda: spark.sql(f"DROP TABLE IF EXISTS {name}"))
            return {"table": name}, lambda: spark.table(name)
        uri_prefix = "viewfs://lake" if output_kind == "hadoop" else ""
        return {"path": f"{uri_prefix}{tmp_path}/{name}"}, lambda: spark.read.parquet(str(tmp_path / name))

    return create_output


def test_overwrite_replaces_valid_unless_the_batch_fails_or_is_empty(output_factory):
    valid, read_valid = output_factory("valid")
    outputs = {"valid": valid | {"mode": "overwrite"}, "quarantine": False}
    run_job(build_range_source(7, 9), **outputs)
    assert run_job(build_range_source(0, 2), POSITIVE_ID_CHECKS, **outputs)["outputs"]["valid"] in valid.values()
    assert collect_ids(read_valid()) == [1, 2]

    report = run_job(build_range_source(5, 6), MIN_ROW_COUNT_CHECKS, fail_on="never", **outputs)
    assert report["outputs"]["valid"] is None
    run_job(build_range_source(0, 5), POSITIVE_ID_CHECKS, fail_on="rows_failed", **outputs)
    empty_source = build_range_source(1, 0)
    run_job(empty_source, **outputs)
    assert collect_ids(read_valid()) == [1, 2]

    run_job(empty_source, valid=valid | {"mode": "overwrite", "allow_empty": True}, quarantine=False)
    assert collect_ids(read_valid()) == []


def test_overwrite_partitions_keeps_other_partitions(output_factory):
    valid, read_valid = output_factory("valid")
    valid |= {"mode": "overwrite-partitions", "partition_by": "part"}
    run_job(build_range_source(1, 4), valid=valid, quarantine=False)
    run_job(build_range_source(7, 7), valid=valid, quarantine=False)
    assert collect_ids(read_valid()) == [2, 4, 7]


def test_append_retry_is_idempotent(output_factory, output_kind):
    valid, read_valid = output_factory("valid")
    outputs = {"valid": valid | {"mode": "append", "partition_by": ["part"]}, "quarantine": False}
    run_job(build_range_source(1, 2), run=RUN_IDENTITY, **outputs)
    run_job(build_range_source(3, 3), run=RUN_IDENTITY | {"run_id": "next"}, **outputs)
    retry_report = run_job(build_range_source(1, 2), run=RUN_IDENTITY | {"try_number": 2}, **outputs)
    assert collect_ids(read_valid()) == [1, 2, 3]
    expected_action = "unchanged" if output_kind == "table" else "replaced"
    assert retry_report["writes"]["valid"] == {"action": expected_action, "earlier_row_count": 2}


def test_rerun_replaces_only_its_run_partition_of_the_quarantine(output_factory):
    quarantine, read_quarantine = output_factory("quarantine")
    run_job(build_range_source(-1, 1), POSITIVE_ID_CHECKS, RUN_IDENTITY, quarantine=quarantine)
    run_job(build_range_source(-5, -5), POSITIVE_ID_CHECKS, RUN_IDENTITY | {"map_index": 0}, quarantine=quarantine)
    assert {(row["id"], row["dq_run"], int(row["dq_map"])) for row in read_quarantine().collect()} == {
        (-1, RUN_IDENTITY["run_id"], -1),
        (0, RUN_IDENTITY["run_id"], -1),
        (-5, RUN_IDENTITY["run_id"], 0),
    }
    run_job(build_range_source(1, 2), POSITIVE_ID_CHECKS, RUN_IDENTITY, quarantine=quarantine)
    assert collect_ids(read_quarantine()) == [-5]


def test_table_write_that_would_lose_data_is_rejected(spark):
    spark.sql("CREATE TABLE narrow (id int, part bigint) USING parquet")
    try:
        valid = {"table": "narrow", "mode": "overwrite"}
        assert "id as int" in get_error_message(run_job(build_range_source(1, 2), valid=valid, quarantine=False))

        partitioned_valid = valid | {"mode": "overwrite-partitions", "partition_by": "part"}
        report = run_job(build_range_source(1, 2), valid=partitioned_valid, quarantine=False)
        assert "partitioned by []" in get_error_message(report)

        spark.sql("INSERT INTO narrow VALUES (1, 1)")
        for source in ({"table": "default.NARROW"}, {"sql": "SELECT * FROM narrow"}):
            assert "also uses" in get_error_message(run_job(source, valid=valid, quarantine=False))
    finally:
        spark.sql("DROP TABLE narrow")


@pytest.mark.parametrize("extension", ["csv", "json", "orc", "parquet"])
def test_values_round_trip_through_valid(spark, tmp_path, extension):
    df = create_dataframe(
        spark, {"s": "string", "t": "timestamp"}, [(' a,"b"\r\nc\\ ', "2024-01-01 00:00:00.123456"), (None, None)]
    )
    path = str(tmp_path / f"a b%20c.{extension}")
    run_job(lambda _: df, valid={"path": path, "mode": "overwrite"}, quarantine=False)
    checks = [{"check": "dataset-match-check", "check-id": "same", "columns": "id", "reference-dataset": "original"}]
    assert run_job(path, checks, references={"original": lambda _: df})["status"] == "passed"


def test_variables_are_substituted_in_sql_and_where(spark):
    source = {"sql": "SELECT id FROM range(10) WHERE id < ${below};", "where": "id >= ${least} -- no less"}
    report = run_job(source, variables={"below": 5, "least": 2})
    assert report["summary"]["total_records"] == 3


def test_sql_source_must_be_a_query(spark):
    with pytest.raises(JobError, match="read-only"):
        run_job({"sql": "DROP TABLE t"})


def test_source_schema_is_merged_across_files(spark, tmp_path):
    spark.range(1).write.parquet(str(tmp_path / "in/day=1"))
    spark.range(1).selectExpr("id", "1 AS late").write.parquet(str(tmp_path / "in/day=2"))
    checks = [{"check": "column-presence-check", "check-id": "a", "required-columns": ["late", "day"]}]
    assert run_job(tmp_path / "in", checks)["status"] == "passed"


def test_nondeterministic_source_is_read_once(spark, tmp_path):
    source = {"sql": "SELECT id AS n, IF(java_method('java.lang.Math', 'random') < '0.5', 1, -1) AS id FROM range(500)"}
    outputs = {"valid": {"path": tmp_path / "v", "mode": "overwrite"}, "quarantine": tmp_path / "q"}
    report = run_job(source, POSITIVE_ID_CHECKS, max_failed_ratio=1, **outputs)
    valid_rows = spark.read.parquet(str(tmp_path / "v")).collect()
    quarantined_rows = spark.read.parquet(str(tmp_path / "q")).collect()
    assert sorted(row["n"] for row in valid_rows + quarantined_rows) == list(range(500))
    assert {row["id"] for row in valid_rows} == {1}
    assert {row["id"] for row in quarantined_rows} == {-1}
    assert len(valid_rows) == report["summary"]["passed_records"]
    assert not [table for table in spark.catalog.listTables() if table.isTemporary]
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_file_that_changes_after_validation_is_validated_again(spark, tmp_path, monkeypatch):
    source_file = tmp_path / "in.csv"
    source_file.write_text("id\n1\n2\n")
    add_run_details = attempt._add_run_details

    def modify_source_once(*arguments):
        monkeypatch.undo()
        source_file.write_text("id\n0\n2\n")
        return add_run_details(*arguments)

    monkeypatch.setattr(attempt, "_add_run_details", modify_source_once)
    valid = {"path": tmp_path / "v", "mode": "overwrite"}
    report = run_job(source_file, POSITIVE_ID_CHECKS, valid=valid, quarantine=tmp_path / "q")
    assert report["status"] == "rows_failed"
    assert collect_ids(spark.read.parquet(str(tmp_path / "v"))) == [2]


def test_row_count_mismatch_aborts_the_write(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(FileFormat, "prepare_for_write", lambda self, df, *_, **__: df.limit(1))
    with pytest.raises(InfrastructureError, match="1 rows, but 2 were counted"):
        run_job(build_range_source(1, 2), valid={"path": tmp_path / "v", "mode": "overwrite"}, quarantine=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "valid_path", ["lake/in", "lake", "lake/in/clean", "lake/ref", "link/in", "q", "q/dq_dag=x", "files/a.csv"]
)
def test_valid_path_must_be_disjoint_from_other_job_paths(spark, tmp_path, valid_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "lake")
    references = {"r": f"file://{tmp_path}/lake/ref", "g": f"{tmp_path}/files/*.csv"}
    outputs = {"valid": {"path": tmp_path / valid_path, "mode": "overwrite"}, "quarantine": tmp_path / "q"}
    assert "overlaps" in get_error_message(run_job(tmp_path / "lake/in", references=references, **outputs))


def test_valid_path_that_a_source_function_reads_is_rejected(spark, tmp_path):
    path = str(tmp_path / "a b")
    spark.range(1).write.parquet(path)
    valid = {"path": path, "mode": "overwrite"}
    report = run_job(lambda session: session.read.parquet(path), valid=valid, quarantine=False)
    assert "overlaps" in get_error_message(report)


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        *(
            pytest.param({"quarantine": path}, "empty segment", id=f"path {path}")
            for path in ("lake/", "lake//x", "lake/day=", "lake/ /x", "lake/..", "/")
        ),
        pytest.param({"valid": "lake", "quarantine": False}, "needs a mode", id="missing mode"),
        pytest.param({"valid": {"path": "lake", "mode": "overwrite"}}, "needs a quarantine", id="missing quarantine"),
        pytest.param(
            {"quarantine": {"path": "lake", "partitionBy": "x"}}, "did you mean 'partition_by'", id="unknown key"
        ),
        pytest.param({"quarantine": {"table": "t; DROP TABLE u"}}, "not a valid table name", id="invalid table name"),
        pytest.param({"samples": 101}, "100", id="too many samples"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_pattern):
    with pytest.raises(JobError, match=expected_pattern):
        run_job("in", **arguments)


def test_missing_source_is_not_ready(spark, tmp_path):
    empty_directory = tmp_path / "in"
    empty_directory.mkdir()
    for source in (tmp_path / "absent", empty_directory, {"table": "absent"}, f"{tmp_path}/*.csv"):
        with pytest.raises(SourceNotReadyError):
            run_job(source, wait_for_source=True)


def test_unreadable_file_is_an_error_only_after_the_write_finishes(spark, tmp_path):
    source_directory = tmp_path / "in"
    (source_directory / "_temporary").mkdir(parents=True)
    (source_directory / "part-0.parquet").write_text("not parquet, but a secret")
    with pytest.raises(SourceNotReadyError, match="still being written"):
        run_job(source_directory, wait_for_source=True)
    (source_directory / "_temporary").rmdir()
    assert "corrupt" in get_error_message(run_job(source_directory, wait_for_source=True))


def test_cast_error_message_omits_the_value(spark, tmp_path):
    source = {"sql": "SELECT CAST(concat('secret', id) AS INT) AS id FROM range(1)"}
    message = get_error_message(run_job(source, quarantine=tmp_path / "q"))
    assert "CAST_INVALID_INPUT" in message
    assert "secret" not in message


def test_oversized_report_is_rejected_before_any_write(spark, tmp_path):
    checks = [ALWAYS_PASSING_CHECKS[0] | {"description": "x" * 2**24}]
    assert "limit of 16 MiB" in get_error_message(run_job(build_range_source(1, 1), checks, quarantine=tmp_path / "q"))
    assert not (tmp_path / "q").exists()


def has_staged_parquet_file(parent_directory):
    return any(
        file_name.endswith(".parquet")
        for staging_directory in parent_directory.glob(".dq-*")
        for *_, file_names in os.walk(staging_directory)
        for file_name in file_names
    )


@pytest.mark.distributed
def test_sigkill_during_a_write_preserves_existing_data(spark, tmp_path):
    valid_path = str(tmp_path / "valid")
    source_path = str(tmp_path / "in")
    checks_file = tmp_path / "checks.yml"
    spark.range(3).write.parquet(valid_path)
    spark.range(0, 3_000_000, 1, 40).selectExpr("id", "md5(string(id)) AS s").write.parquet(source_path)
    checks_file.write_text("- {check: null-check, check-id: a, columns: id}")
    command = [sys.executable, "-m", "airflow_sparkdq.cli", "run", source_path, "--checks", checks_file]
    output_flags = ["--valid", valid_path, "--mode", "overwrite", "--quarantine", "false"]
    process = subprocess.Popen([*command, *output_flags], stderr=subprocess.DEVNULL)
    while not has_staged_parquet_file(tmp_path):
        assert process.poll() is None
        time.sleep(0.02)
    kill_process_tree(process)
    assert process.wait() == -9
    assert collect_ids(spark.read.parquet(valid_path)) == [0, 1, 2]

    run_job(build_range_source(5, 5), valid={"path": valid_path, "mode": "overwrite"}, quarantine=False)
    assert collect_ids(spark.read.parquet(valid_path)) == [5]
    assert list(tmp_path.glob(".dq-*")) == []
