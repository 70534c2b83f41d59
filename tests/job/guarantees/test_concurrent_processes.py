"""A backfill of real processes, some of which are killed during their commits, writes each row exactly once."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import IS_LAKEHOUSE, IS_SAIL
from tests.job.guarantees.commit_model import Row
from tests.job.guarantees.maintenance import build_rows_query, open_output
from tests.job.guarantees.setups import list_commit_setups, parametrize_cases
from tests.support import REPO_ROOT
from tests.support.lakehouse import build_s3_conf, build_table_format_conf
from tests.support.servers import FAST_STARTUP_JVM_OPTIONS

pytestmark = pytest.mark.both_engines

WRITER_COUNT = 16
#: The other writers are second tries of the first batches.
BATCH_COUNT = 14
KILLED_WRITER_COUNT = 3
#: The tests' metastore is in the memory of one process, so other processes reach it only over Spark Connect.
SETUPS = [setup for setup in list_commit_setups() if setup.location != "table" or setup.backend == "connect"]
#: Sixteen JVMs take minutes, and so does waiting for the lease of a killed process.
LONG_SETUPS = [str(setup) for setup in SETUPS if setup.backend != "sail"]


def build_batch_rows(batch_index):
    return [Row(10 * batch_index + offset, batch_index % 3, offset > 0) for offset in range(3)]


@parametrize_cases(SETUPS, seed_count=1, sail_factor=1, long_setups=LONG_SETUPS)
def test_sixteen_writers_write_each_row_once(storage_case, request, tmp_path_factory):
    job_directory = tmp_path_factory.mktemp("jobs")
    spark_conf = {}
    if not IS_SAIL:
        spark_conf = {"spark.driver.memory": "640m", "spark.driver.extraJavaOptions": FAST_STARTUP_JVM_OPTIONS}
    if IS_LAKEHOUSE:
        spark_conf |= build_table_format_conf() | build_s3_conf(request.getfixturevalue("s3_endpoint"))
        spark_conf["spark.hadoop.dfs.replication"] = "1"
    job_config = {
        "task_id": "backfill",
        "engine": "sail" if IS_SAIL else "spark",
        "checks": [{"check": "sql-expression-check", "check-id": "good", "expression": "is_good"}],
        "valid": storage_case.build_output_config("valid", mode="append", partition_by="day"),
        "quarantine": storage_case.build_output_config("bad"),
        "spark_conf": spark_conf,
    }
    if storage_case.setup.backend == "connect":
        job_config |= {"remote": request.getfixturevalue("server_url"), "engine": None, "spark_conf": None}
    (job_directory / "job.yml").write_text(json.dumps(job_config))

    def run_process(batch_index, operation_count):
        source_json = json.dumps({"sql": build_rows_query(build_batch_rows(batch_index))})
        arguments = [operation_count, "run", source_json, "--job", "job.yml", "--run-id", batch_index]
        return subprocess.run(
            [sys.executable, "-m", "tests.support.killable_cli", *map(str, arguments)],
            cwd=job_directory,
            env=os.environ | {"PYTHONPATH": str(REPO_ROOT)},
            start_new_session=True,
            capture_output=True,
            text=True,
            check=False,
        )

    def run_writer(writer_index, kill_index):
        batch_index = writer_index % BATCH_COUNT
        if kill_index is not None:
            assert run_process(batch_index, kill_index).returncode == -signal.SIGKILL
        process = run_process(batch_index, sys.maxsize)
        assert process.returncode == 0, process.stdout + process.stderr[-3000:]

    has_journal = storage_case.setup.format == "parquet" and storage_case.setup.backend != "connect"
    # Every commit makes at least this many changes.
    operation_indexes = range(4, 16) if has_journal else range(2, 6)
    kill_indexes = storage_case.rng.sample(operation_indexes, KILLED_WRITER_COUNT)
    kill_indexes = [None] * 2 + kill_indexes + [None] * (WRITER_COUNT - 2 - KILLED_WRITER_COUNT)
    with ThreadPoolExecutor(WRITER_COUNT) as pool:
        list(pool.map(run_writer, range(WRITER_COUNT), kill_indexes))

    rows = [row for batch_index in range(BATCH_COUNT) for row in build_batch_rows(batch_index)]
    assert open_output(storage_case, "valid").read_rows() == [row for row in rows if row.is_good]
    assert open_output(storage_case, "bad").read_rows() == [row for row in rows if not row.is_good]
