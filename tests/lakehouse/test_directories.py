"""Directories on HDFS and S3 while a write is in progress, and after the writer has crashed."""

import json
import math
import signal
import sys
import uuid

import pytest

from airflow_sparkdq.exceptions import SourceUnfinishedError
from airflow_sparkdq.fs.hadoop import HadoopFileSystem
from airflow_sparkdq.sinks.commit import locks
from tests.lakehouse.conftest import TABLE_FORMAT
from tests.support import build_check_set, collect_ids, run_job
from tests.support.crashes import kill_commit
from tests.support.lakehouse import HAS_ICEBERG, HadoopFileClient, build_s3_conf, build_table_format_conf
from tests.support.servers import kill_process_tree, start_process, wait_until

pytestmark = pytest.mark.lakehouse
requires_latest_spark = pytest.mark.skipif(HAS_ICEBERG, reason="runs only with the latest Spark version")

NON_NEGATIVE_ID_CHECKS = build_check_set("sql-expression: expression: id >= 0")


@pytest.fixture(params=["hdfs", "s3"])
def directory_uri(request):
    file_system_uri = request.getfixturevalue("hdfs") if request.param == "hdfs" else "s3a://lake"
    return f"{file_system_uri}/{uuid.uuid4().hex}"


@requires_latest_spark
def test_source_is_unfinished_while_a_write_is_in_progress(spark, directory_uri):
    client = HadoopFileClient(spark)
    file_system = HadoopFileSystem(spark._jvm, spark._jsc.hadoopConfiguration())
    client.create_file(f"{directory_uri}/a.csv", b"id\n1\n").close()
    for in_progress_path in ("_temporary/0/b.csv", "b.csv._COPYING_", "__magic_job-1/b.pending"):
        client.create_file(f"{directory_uri}/{in_progress_path}", b"id\n2\n").close()
        with pytest.raises(SourceUnfinishedError):
            run_job(directory_uri, wait_for_source=True)
        file_system.delete(f"{directory_uri}/{in_progress_path.partition('/')[0]}")
    if directory_uri.startswith("hdfs"):
        stream = client.create_file(f"{directory_uri}/b.csv", b"id\n2\n")
        stream.hflush()
        with pytest.raises(SourceUnfinishedError, match="is open"):
            run_job(directory_uri, wait_for_source=True)
        stream.close()
    assert run_job(directory_uri, wait_for_source=True)["status"] == "passed"


@requires_latest_spark
def test_source_is_unfinished_until_an_interrupted_commit_is_completed(spark, directory_uri):
    def write_ids(first_id, run_id, mode):
        source = {"sql": f"SELECT id, id % 2 AS odd FROM range({first_id}, {first_id + 2}, 1, 1)"}
        run_job(
            source,
            run={"run_id": run_id},
            valid={"path": directory_uri, "mode": mode, "partition_by": "odd"},
            quarantine=False,
        )

    write_ids(0, "first", "overwrite")
    with kill_commit(math.inf) as operation_names:
        write_ids(2, "second", "overwrite")
    # The first move is that of the journal.
    with kill_commit(operation_names.index("move") + 3):
        write_ids(4, "killed", "overwrite")
    for path in (directory_uri, f"{directory_uri}/odd=0"):
        with pytest.raises(SourceUnfinishedError):
            run_job(path, wait_for_source=True)
    write_ids(6, "next", "append")
    assert collect_ids(spark.read.parquet(directory_uri)) == [4, 5, 6, 7]


@requires_latest_spark
def test_append_retry_recognizes_the_rows_of_files_without_a_batch_key(spark, hdfs):
    directory_uri = f"{hdfs}/{uuid.uuid4().hex}"
    query = "SELECT id, id % 2 AS odd FROM range(0, 2, 1, 1)"
    spark.sql(query).write.parquet(directory_uri)
    report = run_job(
        {"sql": query},
        NON_NEGATIVE_ID_CHECKS,
        run={"run_id": "r", "try_number": 2},
        valid={"path": directory_uri, "mode": "append"},
        quarantine=False,
    )
    assert report["writes"]["valid"]["action"] == "unchanged"
    assert collect_ids(spark.read.parquet(directory_uri)) == [0, 1]


@pytest.mark.long
@pytest.mark.parametrize("format_name", [TABLE_FORMAT] if HAS_ICEBERG else [TABLE_FORMAT, "parquet"])
def test_sigkill_during_write_commits_nothing_and_retries_are_idempotent(
    spark, s3_endpoint, tmp_path, request, monkeypatch, format_name
):
    file_system_uri = request.getfixturevalue("hdfs") if format_name == "parquet" else "s3a://lake"
    directory_uri = f"{file_system_uri}/{uuid.uuid4().hex}"
    mode = "overwrite" if format_name == "parquet" else "append"
    valid = {"path": directory_uri, "format": format_name, "mode": mode}
    client = HadoopFileClient(spark)
    source = {"sql": "SELECT id FROM range(10, 410, 1, 40)"}
    run_job({"sql": "SELECT 1L AS id"}, NON_NEGATIVE_ID_CHECKS, valid=valid, quarantine=False)

    def count_data_files():
        return sum(path.endswith(".parquet") for path in client.list_files(directory_uri))

    def read_stored_ids():
        return collect_ids(spark.read.format(format_name).load(directory_uri))

    job_config = {
        "source": source,
        "valid": valid,
        "quarantine": False,
        "spark_conf": build_table_format_conf() | build_s3_conf(s3_endpoint) | {"spark.hadoop.dfs.replication": "1"},
        "task_id": "run",
        "checks": [{"check": "null-check", "check-id": "a", "columns": "id"}],
    }
    (tmp_path / "job.yml").write_text(json.dumps(job_config))
    initial_file_count = count_data_files()
    command = [sys.executable, "-m", "airflow_sparkdq.cli", "run", "--job", "job.yml", "--run-id", "r"]
    with start_process(command, tmp_path) as process:
        wait_until(
            lambda: count_data_files() > initial_file_count or process.poll() is not None, poll_interval_seconds=0.05
        )
        kill_process_tree(process)
    assert process.returncode == -signal.SIGKILL
    assert read_stored_ids() == [1]

    expected_ids = ([] if mode == "overwrite" else [1]) + list(range(10, 410))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 10)  # The killed process can have held the lock.
    for try_number in (2, 3):
        run = {"run_id": "r", "try_number": try_number}
        run_job(source, NON_NEGATIVE_ID_CHECKS, run=run, valid=valid, quarantine=False)
        assert read_stored_ids() == expected_ids
    assert [path for path in client.list_files(directory_uri) if ".dq-staging" in path] == []
