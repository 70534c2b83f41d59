"""Copying files and staging a split write the same rows as the general path, and are used only where they apply."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_sparkdq.job import attempt
from airflow_sparkdq.sinks.local_directory import LocalDirectorySink
from airflow_sparkdq.sinks.staged_directory import StagedDirectorySink
from tests.conftest import IS_SAIL
from tests.support import get_check_result, run_job

pytestmark = pytest.mark.both_engines

FILE_COUNT = 3
ROWS_PER_FILE = 10_000
ROW_COUNT = FILE_COUNT * ROWS_PER_FILE
SCATTERED_IDS = range(0, ROW_COUNT, 9)
STAGED_SPLIT_LOG_MESSAGE = "Staging the rows for valid"
RANGE_CHECKS = [
    {"check": "numeric-min-check", "check-id": "positive", "columns": ["n"], "min-value": 0, "inclusive": True},
    {"check": "numeric-max-check", "check-id": "small", "columns": ["id"], "max-value": 25_000, "severity": "warning"},
]
DEDUPLICATION_CHECK = {
    "check": "unique-key-check",
    "check-id": "key",
    "columns": ["key"],
    "keep": "last",
    "order-by": "id",
}


class JobOutputs(NamedTuple):
    """What a job wrote and reported, without timestamps. Each row is represented by its `repr`."""

    valid_rows: Counter
    quarantined_rows: Counter
    check_results: list
    summary: dict
    #: The number of source files that have a byte-identical copy in `valid`.
    copied_file_count: int


@pytest.fixture(autouse=True)
def _staged_split_for_small_sources(monkeypatch):
    monkeypatch.setattr(attempt, "_MIN_STAGED_SPLIT_BYTES", 0)


def write_source_files(directory, failing_ids, **last_file_columns):
    """Write `FILE_COUNT` Parquet files, in which `n` is negative for `failing_ids`.

    :param last_file_columns: constant columns that only the last file has.
    """
    directory.mkdir()
    for file_index in range(FILE_COUNT):
        row_ids = range(file_index * ROWS_PER_FILE, (file_index + 1) * ROWS_PER_FILE)
        columns = {
            "id": list(row_ids),
            "key": [max(row_id, 1) for row_id in row_ids],
            "n": [-1 if row_id in failing_ids else row_id for row_id in row_ids],
        }
        if file_index == FILE_COUNT - 1:
            columns |= {name: [value] * ROWS_PER_FILE for name, value in last_file_columns.items()}
        pq.write_table(pa.table(columns), directory / f"{file_index}.parquet")


def run_and_read_outputs(directory, output_suffix, checks=RANGE_CHECKS, source=None, **job_options):
    """Run a job on `source`, which defaults to `directory / "in"`, and return its `JobOutputs`."""
    valid_directory = directory / f"valid-{output_suffix}"
    valid = {"path": valid_directory, "mode": "overwrite"} | job_options.pop("valid", {})
    quarantine = directory / f"bad-{output_suffix}"
    report = run_job(source or directory / "in", checks, valid=valid, quarantine=quarantine, **job_options)
    quarantine_table = pq.read_table(report["outputs"]["quarantine"]).drop_columns("_dq_validation_ts")
    source_file_contents = {path.read_bytes() for path in (directory / "in").iterdir()}
    valid_file_contents = {path.read_bytes() for path in valid_directory.rglob("*.parquet")}
    return JobOutputs(
        valid_rows=Counter(map(repr, pq.read_table(valid_directory).to_pylist())),
        quarantined_rows=Counter(map(repr, quarantine_table.to_pylist())),
        check_results=report["checks"],
        summary=report["summary"] | {"timestamp": None},
        copied_file_count=len(source_file_contents & valid_file_contents),
    )


def assert_same_rows_and_report(actual, expected):
    assert actual.valid_rows == expected.valid_rows
    assert actual.quarantined_rows == expected.quarantined_rows
    assert actual.check_results == expected.check_results
    assert actual.summary == expected.summary


def assert_all_rows_are_quarantined(directory, report):
    """Assert that the quarantine has every source row, and that neither `valid` nor a staging directory exists."""
    assert sorted(path.name for path in directory.iterdir()) == ["bad", "in"]
    assert sorted(pq.read_table(report["outputs"]["quarantine"])["id"].to_pylist()) == list(range(ROW_COUNT))


@pytest.mark.parametrize(
    ("failing_ids", "checks", "expected_copy_count"),
    [
        pytest.param([], RANGE_CHECKS, 3, id="no-failures"),
        pytest.param([5, 10_000], RANGE_CHECKS, 1, id="rare-failures"),
        pytest.param(SCATTERED_IDS, RANGE_CHECKS, 0, id="failures-in-every-file"),
        pytest.param([], [DEDUPLICATION_CHECK], 0, id="cross-row-check"),
    ],
)
def test_fast_path_matches_general_path(spark, tmp_path, monkeypatch, failing_ids, checks, expected_copy_count):
    write_source_files(tmp_path / "in", failing_ids)
    fast_outputs = run_and_read_outputs(tmp_path, "fast", checks)
    monkeypatch.setattr(LocalDirectorySink, "can_copy_files", False)
    monkeypatch.setattr(StagedDirectorySink, "can_stage_split", False)
    general_outputs = run_and_read_outputs(tmp_path, "general", checks)
    assert_same_rows_and_report(fast_outputs, general_outputs)
    assert general_outputs.copied_file_count == 0
    assert fast_outputs.copied_file_count == expected_copy_count
    assert fast_outputs.valid_rows.total() + fast_outputs.quarantined_rows.total() == ROW_COUNT
    assert [path.name for path in tmp_path.glob(".dq*")] == []


@pytest.mark.jvm
@pytest.mark.parametrize(
    ("uri_prefix", "mode"),
    [pytest.param("", "append", id="local"), pytest.param("viewfs://lake", "overwrite", id="hadoop")],
)
def test_staged_split_matches_general_path(spark, tmp_path, monkeypatch, caplog, uri_prefix, mode):
    write_source_files(tmp_path / "in", SCATTERED_IDS)
    checks = [
        *RANGE_CHECKS,
        {"check": "unique-key-check", "check-id": "key", "columns": ["key"]},
        {
            "check": "reference-check",
            "check-id": "known",
            "columns": ["n"],
            "reference-dataset": "r",
            "where": "id < 50",
        },
        {"check": "statistic-check", "check-id": "sum", "statistic": "sum", "column": "n", "min-value": 0},
    ]

    def run_with_suffix(output_suffix):
        valid = {"path": f"{uri_prefix}{tmp_path}/valid-{output_suffix}", "mode": mode}
        references = {"r": {"sql": "SELECT id AS n FROM range(40)"}}
        return run_and_read_outputs(tmp_path, output_suffix, checks, valid=valid, references=references, samples=3)

    with caplog.at_level("INFO"):
        staged_outputs = run_with_suffix("staged")
    assert STAGED_SPLIT_LOG_MESSAGE in caplog.text
    monkeypatch.setattr(StagedDirectorySink, "can_stage_split", False)
    general_outputs = run_with_suffix("general")
    assert_same_rows_and_report(staged_outputs, general_outputs)
    assert staged_outputs.copied_file_count == general_outputs.copied_file_count


@pytest.mark.jvm
@pytest.mark.parametrize(
    ("check", "expected_status"),
    [
        pytest.param({"check": "row-count-max-check", "max-count": 5}, "failed", id="failed-aggregate"),
        pytest.param({"check": "sql-expression-check", "expression": "1 / (id - 29999) < 1"}, "error", id="row-error"),
    ],
)
def test_staged_split_of_failed_batch_quarantines_all_rows(spark, tmp_path, check, expected_status):
    write_source_files(tmp_path / "in", SCATTERED_IDS)
    checks = [*RANGE_CHECKS, check | {"check-id": "c"}]
    valid = {"path": tmp_path / "valid", "mode": "overwrite"}
    report = run_job(tmp_path / "in", checks, valid=valid, quarantine=tmp_path / "bad")
    assert report["status"] == expected_status
    assert_all_rows_are_quarantined(tmp_path, report)


@pytest.mark.jvm
def test_staged_split_without_passed_rows_fails_the_batch(spark, tmp_path, caplog):
    """The probe skips checks with a lookup, so it sees only five failures and selects the staged split."""
    write_source_files(tmp_path / "in", failing_ids=range(5))
    reference_check = {"check": "reference-check", "check-id": "known", "columns": ["id"], "reference-dataset": "r"}
    with caplog.at_level("INFO"):
        report = run_job(
            tmp_path / "in",
            [*RANGE_CHECKS, reference_check],
            references={"r": {"sql": "SELECT id FROM range(-3, 0)"}},
            valid={"path": tmp_path / "valid", "mode": "overwrite"},
            quarantine=tmp_path / "bad",
        )
    # A second message would mean that the job detected a changed source and retried.
    assert caplog.text.count(STAGED_SPLIT_LOG_MESSAGE) == 1
    assert report["status"] == "failed"
    assert get_check_result(report, "positive")["metrics"]["failed_rows"] == 5
    assert get_check_result(report, "known")["metrics"]["failed_rows"] == ROW_COUNT
    assert_all_rows_are_quarantined(tmp_path, report)


def test_file_is_not_copied_if_a_write_would_change_it(spark, tmp_path):
    source_directory = tmp_path / "in"
    write_source_files(source_directory, [], extra="x")
    drifted_outputs = run_and_read_outputs(tmp_path, "drifted")
    assert drifted_outputs.copied_file_count == 0
    assert sum("'extra': 'x'" in row for row in drifted_outputs.valid_rows) == ROWS_PER_FILE

    (source_directory / "2.parquet").unlink()
    filtered_outputs = run_and_read_outputs(tmp_path, "filtered", source={"path": source_directory, "where": "id < 9"})
    assert filtered_outputs.copied_file_count == 0
    assert filtered_outputs.valid_rows.total() == 9

    typed_outputs = run_and_read_outputs(tmp_path, "typed", source={"path": source_directory, "schema": "n string"})
    assert typed_outputs.copied_file_count == 0
    zstd_outputs = run_and_read_outputs(tmp_path, "zstd", valid={"options": {"compression": "zstd"}})
    assert zstd_outputs.copied_file_count == 0
    if not IS_SAIL:
        gzip_outputs = run_and_read_outputs(
            tmp_path, "gzip", spark_conf={"spark.sql.parquet.compression.codec": "gzip"}
        )
        assert gzip_outputs.copied_file_count == 0
