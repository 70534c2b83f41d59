"""Writing to an output that already has data: reruns, schema evolution, and unrelated files in or near it."""

import fcntl
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from airflow_sparkdq.cli.main import main
from airflow_sparkdq.utils.temp_directories import create_scratch_directory
from tests.conftest import IS_SAIL
from tests.support import build_check_set, collect_ids, get_error_message, open_source_df, run_job
from tests.support.files import read_stored_rows, write_data_file

pytestmark = pytest.mark.both_engines
FAILING_CHECKS = build_check_set("row-count-min: min-count: 99")
FORMAT_NAMES = ["parquet", *(pytest.param(name, marks=pytest.mark.jvm) for name in ("orc", "csv", "json"))]


@pytest.fixture(params=["local", pytest.param("hadoop", marks=pytest.mark.jvm)])
def base_path(request, spark, tmp_path):
    """`tmp_path` as a local path, or as a URI that only Hadoop can resolve."""
    return f"viewfs://lake{tmp_path}" if request.param == "hadoop" else str(tmp_path)


def write_valid(select_list, path, mode="append", **output):
    """Run a job that writes the result of `SELECT select_list` to `path`, and return its report."""
    checks = build_check_set("row-count-min: min-count: 0")
    valid = {"path": path, "mode": mode, **output}
    return run_job({"sql": f"SELECT {select_list}"}, checks, valid=valid, quarantine=False)


def read_rows(spark, source):
    """Return the rows of `source` as dictionaries, sorted by `id` as a string."""
    with open_source_df(spark, source) as df:
        rows = [row.asDict() for row in df.drop("_dq_raw", "_dq_problem").collect()]
    return sorted(rows, key=lambda row: str(row["id"]))


@pytest.mark.parametrize(
    "relative_path", ["notes/plan.docx", "customers/part-0.parquet", ".git/HEAD", ".env", "_OLD/a.parquet", "a.csv"]
)
def test_overwrite_does_not_delete_unrelated_files(base_path, tmp_path, relative_path):
    unrelated_file = tmp_path / "valid" / relative_path
    unrelated_file.parent.mkdir(parents=True)
    unrelated_file.write_text("mine")
    report = write_valid("1 AS id", f"{base_path}/valid", "overwrite")
    assert f"valid/{relative_path.removesuffix('/HEAD')}" in get_error_message(report)
    assert unrelated_file.read_text() == "mine"


def test_unrelated_file_blocks_the_overwrite_of_its_partition_only(base_path, tmp_path):
    valid = {"path": f"{base_path}/valid", "mode": "overwrite-partitions", "partition_by": "day"}
    write_valid("1 AS id, 1 AS day", **valid)
    (tmp_path / "valid/day=1/notes.txt").write_text("mine")
    assert write_valid("2 AS id, 2 AS day", **valid)["status"] == "passed"
    assert "notes.txt" in get_error_message(write_valid("3 AS id, 1 AS day", **valid))


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_plain_files_are_not_written_into_a_table_directory(base_path, tmp_path, mode):
    (tmp_path / "t/_delta_log").mkdir(parents=True)
    for path in ("t", "t/day=1"):
        assert "is a delta table" in get_error_message(write_valid("1 AS id", f"{base_path}/{path}", mode))


def test_overwrite_preserves_directory_permissions(spark, tmp_path):
    valid_directory = tmp_path / "valid"
    valid_directory.mkdir(mode=0o750)
    write_valid("1 AS id, 1 AS day", valid_directory, "overwrite", partition_by="day")
    (valid_directory / "day=1").chmod(0o2700)
    write_valid("2 AS id, 1 AS day", valid_directory, "overwrite-partitions", partition_by="day")
    assert valid_directory.stat().st_mode & 0o7777 == 0o750
    assert (valid_directory / "day=1").stat().st_mode & 0o7777 == 0o2700


@pytest.mark.parametrize(
    ("select_list", "partition_by", "expected_message"),
    [
        pytest.param("1 AS day, 'a' AS shop", "shop", "partitioned by [day], not [shop]", id="other column"),
        pytest.param("1 AS day, 'a' AS shop", [], "partitioned by [day], not []", id="unpartitioned"),
        pytest.param("'x' AS day, 'a' AS shop", "day", "'day' in another type than string", id="string values"),
        pytest.param(
            "DATE '2027-01-01' AS day, 'a' AS shop", "day", "'day' in another type than date", id="date values"
        ),
    ],
)
def test_append_rejects_different_partitioning(base_path, tmp_path, select_list, partition_by, expected_message):
    write_valid("1 AS id, 1 AS day, 'a' AS shop", f"{base_path}/valid", partition_by="day")
    report = write_valid(f"2 AS id, {select_list}", f"{base_path}/valid", partition_by=partition_by)
    assert expected_message in get_error_message(report)
    assert len(read_stored_rows(tmp_path / "valid", "parquet")) == 1


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_valid_accepts_added_columns_and_rejects_dropped_or_retyped_columns(spark, tmp_path, format_name):
    valid = {"path": tmp_path / "valid", "format": format_name}
    write_valid("'1' AS id, 5 AS n", **valid)
    assert write_valid("'x' AS added, 6 AS N, '2' AS id", **valid)["status"] == "passed"
    assert write_valid("'3' AS id, CAST(NULL AS STRING) AS n, 'y' AS added", **valid)["status"] == "passed"
    assert "'added', which these rows lack" in get_error_message(write_valid("'4' AS id, 7 AS n", **valid))
    if format_name != "csv":
        report = write_valid("4 AS id, 7 AS n, 'z' AS added", **valid)
        assert "'id' as string, but these rows as int" in get_error_message(report)
    actual_rows = [(row["id"], row["n"] and int(row["n"]), row["added"]) for row in read_rows(spark, valid)]
    assert actual_rows == [("1", 5, None), ("2", 6, "x"), ("3", None, "y")]


def test_rerun_can_change_the_types_of_the_rows_that_it_replaces(spark, tmp_path):
    valid = {"path": tmp_path / "valid", "mode": "append"}
    for select_list in ("'1' AS id", "2 AS id"):
        run_job({"sql": f"SELECT {select_list}"}, run={"run_id": "r"}, valid=valid, quarantine=False)
    assert read_rows(spark, valid["path"]) == [{"id": 2}]


@pytest.mark.jvm
def test_append_rejects_a_different_format(spark, tmp_path):
    write_valid("1 AS id", tmp_path / "valid", format="csv")
    assert "which is not parquet" in get_error_message(write_valid("2 AS id", tmp_path / "valid"))


def test_malformed_record_or_failed_check_on_the_partition_column_empties_no_partition(spark, tmp_path):
    valid = {"path": tmp_path / "valid", "mode": "overwrite-partitions", "partition_by": "day"}
    source_file = tmp_path / "in.csv"
    source_file.write_text("id,day\n1,a\n2,b\n3,c\n")
    run_job(source_file, valid=valid, quarantine=False)
    source_file.write_text("id,day\n4,z\n5,a,more\n,b\n-1,c\n")
    checks = build_check_set("null: columns: id, where: day < 'x'", "numeric-min: columns: id, min-value: 0")
    assert run_job(source_file, checks, valid=valid, quarantine=False)["emptied_partitions"] == {"valid": ["day=c"]}
    assert [row["id"] for row in read_rows(spark, tmp_path / "valid")] == ["1", "2", "4"]


def test_quarantine_partition_is_emptied_when_its_rows_pass(spark, tmp_path):
    quarantine = {"path": tmp_path / "bad", "mode": "overwrite-partitions", "partition_by": "day"}
    checks = build_check_set("numeric-min: columns: id, min-value: 0")
    run_job({"sql": "SELECT * FROM VALUES (-1, 1), (-2, 2), (3, 3) AS t(id, day)"}, checks, quarantine=quarantine)
    report = run_job({"sql": "SELECT 1 AS id, 1 AS day"}, checks, quarantine=quarantine)
    assert report["emptied_partitions"] == {"quarantine": ["day=1"]}
    assert read_rows(spark, tmp_path / "bad") == [{"id": -2, "day": 2}]


@pytest.mark.parametrize(
    "mode", [pytest.param(None, id="default mode"), pytest.param("append", marks=pytest.mark.long)]
)
@pytest.mark.parametrize("output_kind", [*FORMAT_NAMES, pytest.param("table", marks=pytest.mark.jvm)])
def test_quarantine_accepts_schema_drift_and_returns_only_source_columns(spark, tmp_path, request, output_kind, mode):
    if output_kind == "table":
        quarantine = {"table": "drifting"}
        request.addfinalizer(lambda: spark.sql("DROP TABLE drifting"))
    else:
        quarantine = {"path": tmp_path / "bad", "format": output_kind}
    select_lists = ["'1' AS id, 5 AS amount", "'x' AS amount, 'new' AS note, '2' AS id", "'3' AS id"]
    for run_index, select_list in enumerate(select_lists):
        source = {"sql": f"SELECT {select_list}"}
        report = run_job(source, FAILING_CHECKS, {"run_id": str(run_index)}, quarantine=quarantine | {"mode": mode})
        assert report["status"] == "failed", report["checks"]
    assert read_rows(spark, quarantine) == [
        {"id": "1", "amount": "5", "note": None},
        {"id": "2", "amount": "x", "note": "new"},
        {"id": "3", "amount": None, "note": None},
    ]
    if not mode:
        assert [row["id"] for row in read_rows(spark, quarantine | {"where": "dq_run = '1'"})] == ["2"]


def test_quarantine_accepts_a_missing_or_retyped_partition_column(spark, tmp_path):
    quarantine = {"path": tmp_path / "bad", "mode": "append", "partition_by": "day"}
    for select_list in ("1 AS id, 1 AS day", "2 AS id, 'x' AS day", "3 AS id"):
        assert run_job({"sql": f"SELECT {select_list}"}, FAILING_CHECKS, quarantine=quarantine)["status"] == "failed"
    assert [row["day"] for row in read_rows(spark, tmp_path / "bad")] == ["1", "x", None]


@pytest.mark.sail
def test_sail_rejects_a_delta_write_that_would_drop_or_narrow_a_column(spark, tmp_path):
    table_path = tmp_path / "valid"
    write_valid("1 AS id", table_path, format="delta")
    for mode in ("append", "overwrite"):
        report = write_valid("2 AS id, 1 AS late", table_path, mode, format="delta", options={"mergeSchema": True})
        assert "lacks the column 'late'" in get_error_message(report)
    assert "id as int" in get_error_message(write_valid("2.5 AS id", table_path, format="delta"))
    assert read_rows(spark, table_path) == [{"id": 1}]


@pytest.mark.jvm
def test_csv_quarantine_escapes_formulas_and_unescapes_them_on_read(spark, tmp_path):
    formula_values = ["=1+1", "+a", "-a", "@a", "\ta", " =a", "'=a", "''-1"]
    plain_values = ["'a", "-1", "+1.5e3", "a=b"]
    values = formula_values + plain_values
    source_rows = [{"id": f"{index:02}", "=h": value} for index, value in enumerate(values)]
    write_data_file(tmp_path / "in.parquet", "parquet", source_rows)
    quarantine = {"path": tmp_path / "bad", "format": "csv"}
    run_job(tmp_path / "in.parquet", FAILING_CHECKS, quarantine=quarantine)
    stored_values = [row["'=h"] for row in read_stored_rows(tmp_path / "bad", "csv")]
    assert stored_values == [f"'{value}" for value in formula_values] + plain_values

    # Version 0.1.0 escaped nothing, so its files must not be unescaped.
    legacy_row = {
        "id": "old",
        "=h": "'=kept",
        "_dq_errors": "[]",
        "_dq_passed": "false",
        "_dq_validation_ts": "2027-01-01",
    }
    write_data_file(tmp_path / "bad/dq_dag=d/dq_task=t/dq_run=r/dq_map=-1/part-0.csv", "csv", [legacy_row])
    assert [row["=h"] for row in read_rows(spark, quarantine)] == [*values, "'=kept"]


@pytest.mark.jvm
def test_single_column_csv_preserves_null_rows(spark, tmp_path):
    write_valid("explode(array(1, NULL)) AS id", tmp_path / "numbers.csv")
    assert [row["id"] for row in read_rows(spark, tmp_path / "numbers.csv")] == ["1", None]


@pytest.mark.jvm
def test_single_column_csv_rejects_nulls_mixed_with_empty_strings(spark, tmp_path):
    assert "'id' has both" in get_error_message(write_valid("explode(array('', NULL)) AS id", tmp_path / "texts.csv"))


@pytest.mark.parametrize("column_name", ["dq_run", "DQ_MAP", "_dq_passed", "_dq_raw"])
def test_source_column_with_a_reserved_name_is_rejected(spark, tmp_path, column_name):
    report = run_job({"sql": f"SELECT 1 AS id, 'mine' AS {column_name}"}, quarantine=tmp_path / "bad")
    assert f"column '{column_name}' has a reserved name" in get_error_message(report)


class CliResult(NamedTuple):
    exit_code: int
    output: str


@pytest.fixture
def cli_runner(spark, tmp_path, monkeypatch, capsys):
    """A function that invokes the `run` command in a working directory with one checks file and two sources."""
    monkeypatch.chdir(tmp_path)
    Path("checks.json").write_text('[{"check": "numeric-min-check", "check-id": "a", "columns": "id", "min-value": 0}]')
    Path("north.csv").write_text("id\n1\n-1\n")
    Path("south.csv").write_text("id\n2\n-2\n")
    engine_flags = ["--engine", "sail"] if IS_SAIL else []

    def run_cli(source, *flags):
        exit_code = main(
            ["run", source, "--checks", "checks.json", "--logical-date", "2027-01-01", *engine_flags, *flags]
        )
        return CliResult(exit_code, "".join(capsys.readouterr()))

    return run_cli


@pytest.mark.parametrize(
    "output_flags",
    [
        pytest.param("--valid out --mode append --quarantine false", id="valid"),
        pytest.param("--quarantine out", id="quarantine directory"),
        pytest.param("--report-store out", id="report store"),
        pytest.param('--quarantine {"table":"unnamed"}', id="quarantine table", marks=pytest.mark.jvm),
    ],
)
def test_two_sources_with_the_same_logical_date_do_not_overwrite_each_other(spark, cli_runner, request, output_flags):
    is_table = "table" in output_flags
    if is_table:
        request.addfinalizer(lambda: spark.sql("DROP TABLE unnamed"))
    flags = [*output_flags.split(" "), "--fail-on", "failed"]
    assert cli_runner("north.csv", *flags).exit_code == 0
    assert cli_runner("./north.csv", *flags).exit_code == 0

    result = cli_runner("south.csv", *flags)
    assert result.exit_code == 2
    assert "--task-id" in result.output

    assert cli_runner("south.csv", *flags, "--task-id", "south").exit_code == 0
    if "--report-store" in flags:
        source_paths = {json.loads(file.read_text())["source"]["path"] for file in Path("out").rglob("*.json")}
        assert source_paths == {"./north.csv", "south.csv"}
    else:
        rows = read_rows(spark, {"table": "unnamed"} if is_table else "out")
        assert sorted(abs(int(row["id"])) for row in rows) == [1, 2]


@pytest.mark.jvm
def test_cli_rerun_does_not_append_twice_to_an_unstaged_output(spark, cli_runner, request):
    request.addfinalizer(lambda: spark.sql("DROP TABLE appended"))
    flags = ["--valid", "{table: appended}", "--mode", "append", "--quarantine", "false", "--task-id", "t"]
    assert cli_runner("north.csv", *flags).exit_code == 0
    assert cli_runner("north.csv", *flags).exit_code == 0
    assert collect_ids(spark.table("appended")) == [1]


@pytest.mark.parametrize(
    "flags",
    [
        "--report-file north.csv",
        "--html checks.json",
        "--report-file south.csv --reference r=south.csv",
        "--html out/r.html --quarantine out",
        "--report-store out --valid out --mode overwrite --quarantine false",
        "--report-file r --html r",
        "--report-file north.csv --samples 999",
    ],
)
def test_report_does_not_overwrite_a_job_input_or_output(cli_runner, tmp_path, flags):
    original_contents = {file: file.read_bytes() for file in tmp_path.rglob("*")}
    result = cli_runner("north.csv", *flags.split())
    assert result.exit_code == 2
    assert "which this job also uses" in result.output
    assert {file: file.read_bytes() for file in tmp_path.rglob("*")} == original_contents


def test_orphaned_temp_directories_are_deleted_unless_locked(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    orphaned_directories = [
        tmp_path / "sparkdq-killed",
        tmp_path / "bad/.dq-staging-killed",
        tmp_path / ".dq-staging-killed",
    ]
    locked_directory = tmp_path / "sparkdq-living"
    for directory in (*orphaned_directories, locked_directory):
        directory.mkdir(parents=True)
        (directory / "lock").touch()
    with (locked_directory / "lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with create_scratch_directory():
            run_job({"sql": "SELECT 1 AS id"}, quarantine=tmp_path / "bad")
    assert [directory for directory in orphaned_directories if directory.exists()] == []
    assert locked_directory.exists()
