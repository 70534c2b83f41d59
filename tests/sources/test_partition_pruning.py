"""Pruning of partition directories by a source's `where`, before they are listed."""

import os
import random
import uuid

import pytest

from airflow_sparkdq.backends import get_backend
from airflow_sparkdq.exceptions import JobError, SourceUnfinishedError
from airflow_sparkdq.fs.local import LocalFileSystem
from airflow_sparkdq.fs.resolved_path import LOCAL_CONTEXT
from airflow_sparkdq.sources import files, partition_pruning
from airflow_sparkdq.sources.config import SourceConfig
from airflow_sparkdq.sources.partition_filters import extract_partition_filters
from airflow_sparkdq.sources.resolver import list_local_source, resolve_source
from tests.support import collect_ids, open_source_df, run_job
from tests.support.files import NULL_PARTITION_VALUE, write_data_file

pytestmark = pytest.mark.both_engines


def write_partitions(root, *directories, format_name="parquet", **columns):
    """Write one row to each directory. The ids start at 1."""
    for row_id, directory in enumerate(directories, 1):
        write_data_file(root / directory / f"a.{format_name}", format_name, [{"id": row_id, **columns}])


def resolve_path(spark, path, **source):
    return resolve_source(get_backend(spark), SourceConfig.model_validate({"path": str(path), **source}))


def read_ids(spark, path, **source):
    with open_source_df(spark, {"path": str(path), **source}) as df:
        return collect_ids(df)


def read_types_and_rows(spark, path, **source):
    with open_source_df(spark, {"path": str(path), **source}) as df:
        return df.dtypes, sorted(map(tuple, df.collect()), key=repr)


@pytest.fixture
def listed_directories(monkeypatch):
    directories = []
    list_directory = LocalFileSystem.list_directory

    def record_listing(self, directory):
        directories.append(directory.rpartition("/")[2])
        return list_directory(self, directory)

    monkeypatch.setattr(LocalFileSystem, "list_directory", record_listing)
    return directories


@pytest.mark.parametrize(
    ("where", "expected_filters"),
    [
        ("day = 1 AND id > 0 AND `Hour` IN (1, 2)", ["day = 1", "`Hour` IN (1 , 2)"]),
        ("((day = 1) AND (id > 0 AND hour = 2)) -- AND day = 2", ["day = 1", "hour = 2"]),
        ("day = 1 AND id > 0 OR hour = 2", []),
        ("day = 1 OR hour = 2", ["day = 1 OR hour = 2"]),
        ("id BETWEEN 1 AND day AND day BETWEEN 1 AND 2", ["day BETWEEN 1 AND 2"]),
        ("hour = 1 AND CASE WHEN end > 0 AND day = 1 AND id > 0 THEN FALSE ELSE TRUE END", ["hour = 1"]),
        ("NOT (day = 1 AND id > 0)", []),
        ("day > DATE '2027-01-01' - INTERVAL 1 DAY", ["day > DATE '2027-01-01' - INTERVAL 1 DAY"]),
        ("CAST(day AS int) * 2 = 2", ["CAST (day AS int) * 2 = 2"]),
        ("day = current_date AND day < now() AND day > rand() AND day = my_udf(day) AND day = user", []),
        ("concat(*) = day AND day IN (SELECT 1) AND s.day = 1", []),
        ("(SELECT max(id) > 0 FROM t WHERE id > 0 AND day = 1)", []),
    ],
)
def test_only_deterministic_conjuncts_on_partition_columns_are_extracted(where, expected_filters):
    assert [item.sql for item in extract_partition_filters(where, ["day", "hour"])] == expected_filters


@pytest.mark.parametrize("format_name", ["parquet", "csv", "json"])
def test_pruned_directories_are_not_listed(spark, tmp_path, listed_directories, format_name):
    directories = [f"day={day}/hour={hour}" for day in range(5) for hour in range(5)]
    write_partitions(tmp_path, *directories, format_name=format_name)
    assert read_ids(spark, tmp_path, where="day = '1' AND id > '0' AND hour = '2'") == [8]
    # The last partition provides the sample file.
    assert listed_directories == [tmp_path.name, "day=4", "hour=4", "day=1", "hour=2"]


@pytest.mark.parametrize(
    ("directory", "where"), [("day=1", None), ("day=1", "id = 1"), ("", "id = 1"), ("2027/01", "id = 1")]
)
def test_no_query_runs_without_a_partition_filter(spark, tmp_path, monkeypatch, directory, where):
    write_partitions(tmp_path, directory)
    monkeypatch.delattr(partition_pruning.PartitionPruner, "list_partitions")
    assert read_ids(spark, tmp_path, where=where) == [1]


def test_pruned_sibling_keeps_the_column_a_string(spark, tmp_path):
    write_partitions(tmp_path, "zip=01234", "zip=5", "zip=6")
    assert read_types_and_rows(spark, tmp_path, where="zip = '5'") == (
        [("id", "bigint"), ("zip", "string")],
        [(2, "5")],
    )


def test_empty_directory_does_not_change_the_type(spark, tmp_path):
    write_partitions(tmp_path, "k=9", "k=10")
    (tmp_path / "k=abc").mkdir()
    assert read_ids(spark, tmp_path, where="k > '9'") == [2]


@pytest.mark.parametrize("format_name", ["parquet", "csv", "json"])
@pytest.mark.parametrize("where", ["day = '2'", "day = '2' AND id > '0'"])
def test_column_that_the_files_store_is_not_pruned(spark, tmp_path, format_name, where):
    write_partitions(tmp_path, "day=1", "day=2", "day=3", format_name=format_name, day="2")
    assert read_ids(spark, tmp_path, where=where) == [1, 2, 3]


def test_column_that_the_files_store_is_not_pruned_if_no_directory_matches(spark, tmp_path):
    write_partitions(tmp_path, "day=1", "day=2", day=7)
    assert read_ids(spark, tmp_path, where="day = 7") == [1, 2]


@pytest.mark.parametrize(
    "source", [{"where": "day = 1 AND note IS NULL"}, {"where": "day = 1", "schema": "note string"}]
)
def test_source_can_name_a_column_that_only_pruned_files_have(spark, tmp_path, source):
    write_partitions(tmp_path, "day=1")
    write_partitions(tmp_path, "day=2", note="a")
    assert read_ids(spark, tmp_path, **source) == [1]


def test_no_matching_partition_gives_an_empty_batch_with_columns(spark, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("id,name\n1,a\n2,b\nmalformed\n")
    with open_source_df(spark, {"path": str(tmp_path), "where": "day = '2' AND name = 'a'"}) as df:
        assert df.columns[:3] == ["id", "name", "day"]
        assert df.count() == 0


def test_invalid_value_for_the_declared_type_is_reported(spark, tmp_path):
    write_partitions(tmp_path, "day=1", "day=2", "day=x")
    with pytest.raises(JobError, match="is not a valid int"):
        read_ids(spark, tmp_path, schema="day int", where="day = 1")


def test_date_format_option_applies_to_directory_names(spark, tmp_path):
    write_partitions(tmp_path, "day=2027-01-02", "day=2027-02-01", format_name="csv")
    source = {"schema": "day date", "options": {"dateFormat": "yyyy-dd-MM"}, "where": "day = '2027-02-01'"}
    assert read_ids(spark, tmp_path, **source) == [1]


def test_directories_that_a_glob_matches_are_pruned_under_base_path(spark, tmp_path, listed_directories):
    write_partitions(tmp_path, "day=1", "day=2", "day=3")
    assert read_ids(spark, tmp_path / "day=*", options={"basePath": str(tmp_path)}, where="day = 2") == [2]
    assert "day=1" not in listed_directories


def test_recursive_file_lookup_disables_pruning(spark, tmp_path):
    write_partitions(tmp_path, "day=1", "day=2", day=2)
    assert read_ids(spark, tmp_path, options={"recursiveFileLookup": True}, where="day = 2") == [1, 2]


def test_quarantine_is_pruned_by_run(spark, tmp_path, listed_directories):
    write_partitions(tmp_path, *(f"dq_dag=d/dq_task=t/dq_run={run}/dq_map=-1" for run in ("a%3A1", "b%3A1", "c%3A1")))
    assert read_ids(spark, tmp_path, where="dq_run = 'b:1'") == [2]
    assert "dq_run=a%3A1" not in listed_directories


@pytest.mark.parametrize(
    ("where", "new_directory", "is_change"),
    [
        pytest.param("day >= 2", "day=3", True, id="new selected partition"),
        pytest.param("day >= 2", "day=2/more", True, id="new file in a selected partition"),
        pytest.param("day = 3", "day=3", True, id="first selected partition"),
        pytest.param("day >= 2", "day=0", False, id="new pruned partition"),
        pytest.param("day >= 2", "day=1/more", False, id="new file in a pruned partition"),
    ],
)
def test_only_selected_partitions_count_as_changes(spark, tmp_path, where, new_directory, is_change):
    write_partitions(tmp_path, "day=1", "day=2")
    source = resolve_path(spark, tmp_path, where=where)
    assert not source.has_changed()
    write_partitions(tmp_path, new_directory)
    assert source.has_changed() == is_change


@pytest.mark.parametrize("directory", ["_temporary", "day=2/_temporary", "day=2/hour=1/_temporary", "day=3/_temporary"])
def test_unfinished_write_at_the_root_or_in_a_selected_partition_is_detected(spark, tmp_path, directory):
    write_partitions(tmp_path, "day=1/hour=1", "day=2/hour=1")
    (tmp_path / directory).mkdir(parents=True)
    with pytest.raises(SourceUnfinishedError):
        resolve_path(spark, tmp_path, where="day >= 2 AND hour = 1").require_write_complete()


def test_unfinished_write_in_a_pruned_partition_is_ignored(spark, tmp_path):
    write_partitions(tmp_path, "day=1", "day=2")
    (tmp_path / "day=2/_temporary").mkdir()
    resolve_path(spark, tmp_path, where="day = 1").require_write_complete()
    _, listing = list_local_source(SourceConfig(path=str(tmp_path), where="day = 1"), LOCAL_CONTEXT)
    assert listing.file_listing.in_progress_path is None


def test_job_does_not_read_a_corrupt_file_in_a_pruned_partition(spark, tmp_path):
    write_partitions(tmp_path, "day=1", "day=2")
    (tmp_path / "day=2/a.parquet").write_text("corrupt")
    assert run_job({"path": tmp_path, "where": "day = 1"})["summary"]["total_records"] == 1


@pytest.mark.jvm
@pytest.mark.lakehouse
def test_partitions_on_s3_are_pruned(spark):
    root = f"s3a://lake/{uuid.uuid4().hex}"
    file_system = get_backend(spark).files.get_file_system({})
    for day in range(40):
        file_system.write_text(f"{root}/day={day:02}/a.csv", f"id\n{day}\n")
    assert len(resolve_path(spark, root, where="day < '02'").listing.files.files) == 2
    assert read_ids(spark, root, where="day < '02'") == [0, 1]
    assert read_ids(spark, root, where="day > '00'") == list(range(1, 40))


#: Directory values, a type that can be declared for them, and literals to compare them with.
VALUE_DOMAINS = [
    (["1", "2", "10", "-3"], "bigint", ["'2'", "'10'", "2"]),
    (["01", "9", "10", "11"], "int", ["'9'", "'01'", "'10'"]),
    (["2027-01-01", "2027-01-02", "2027-02-01"], "date", ["'2027-01-02'", "DATE '2027-01-01'"]),
    (["a", "A", "a%3Ab", "%C3%A9", "it's"], "string", ["'a'", "'a:b'", "'é'", '"it\'s"']),
    (["1.5", "2.0", "10.25"], "double", ["'1.5'", "'2.0'"]),
]
CONDITION_TEMPLATES = [
    "{0} = {1}",
    "{0} > {1}",
    "NOT {0} <=> {1}",
    "{0} IN ({1}, {2})",
    "{0} BETWEEN {1} AND {2}",
    "({0} IS NULL OR {0} < {1})",
    "({0} = {1} OR id = '1')",
    "length(CAST({0} AS string)) = 2",
]


@pytest.mark.parametrize("seed", range(18 * int(os.environ.get("TEST_ROUNDS", "1"))))
def test_pruned_read_equals_unpruned_read(spark, tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    domains = dict(zip("pq", generator.sample(VALUE_DOMAINS, 2), strict=True))
    p_values, q_values = ([*generator.sample(values, 3), NULL_PARTITION_VALUE] for values, _, _ in domains.values())
    directories = [f"p={p_value}/q={q_value}" for p_value in p_values for q_value in q_values]
    directories += generator.choice([[], [""], [f"p={p_values[0]}"]])
    write_partitions(tmp_path, *directories, format_name=["parquet", "csv", "parquet", "json", "parquet"][seed % 5])
    conditions = [
        generator.choice(CONDITION_TEMPLATES).format(
            generator.choice([name, name.upper()]), *generator.choices(domains[name][2], k=2)
        )
        for name in generator.choice(["p", "q", "pq", "qp"])
    ]
    source = {
        "where": " AND ".join([*conditions, *generator.choice([[], ["id IS NOT NULL"]])]),
        "schema": generator.choice([None, None, f"p {domains['p'][1]}", f"q {domains['q'][1]}"]),
    }
    pruned_result = read_types_and_rows(spark, tmp_path, **source)
    monkeypatch.setattr(files, "find_partition_filters", lambda *_: None)
    assert pruned_result == read_types_and_rows(spark, tmp_path, **source)
