"""Listing through Hadoop: the transfer of statuses from the JVM, and the recursive listing on S3."""

import uuid
from dataclasses import replace

import pytest

from airflow_sparkdq.backends import get_backend
from airflow_sparkdq.fs.base import FileStatus, walk_tree
from airflow_sparkdq.fs.hadoop_listing import group_by_directory
from airflow_sparkdq.fs.listing import list_files
from airflow_sparkdq.fs.local import LOCAL_FILE_SYSTEM

SPECIAL_NAMES = [
    "a b",
    "line\nbreak",
    "return\r",
    "back\\nslash",
    "%s%41",
    "é😀",
    "null",
    "a; isDirectory=true",
    "[1, 2]",
]


@pytest.fixture
def file_system(spark):
    return get_backend(spark).files.get_file_system({})


@pytest.fixture
def s3_root():
    return f"s3a://lake/{uuid.uuid4().hex}"


def create_directory(spark, uri):
    path = spark._jvm.org.apache.hadoop.fs.Path(uri)
    path.getFileSystem(spark._jsc.hadoopConfiguration()).mkdirs(path)


def count_list_requests(spark, uri):
    java_file_system = spark._jvm.org.apache.hadoop.fs.Path(uri).getFileSystem(spark._jsc.hadoopConfiguration())
    counters = java_file_system.getIOStatistics().counters()
    return counters["object_list_request"] + counters["object_continue_list_request"]


def test_statuses_equal_those_of_the_local_file_system(file_system, tmp_path):
    for size, name in enumerate(SPECIAL_NAMES):
        (tmp_path / name).write_bytes(b"x" * size)
    expected_statuses = {
        replace(status, mtime_ns=status.mtime_ns // 10**6 * 10**6, file_id=0)
        for status in LOCAL_FILE_SYSTEM.list_directory(f"file:{tmp_path}")
    }
    assert set(file_system.list_directory(f"file:{tmp_path}")) == expected_statuses


def test_empty_and_missing_directories_have_no_children(file_system, tmp_path):
    assert file_system.list_directory(f"file:{tmp_path}") == []
    assert file_system.list_directory(f"file:{tmp_path}/missing") == []


def test_py4j_call_count_does_not_depend_on_the_file_count(spark, file_system, tmp_path, monkeypatch):
    for index in range(300):
        (tmp_path / f"{index}.csv").touch()
    file_system.find_status(f"file:{tmp_path}")
    client = spark.sparkContext._gateway._gateway_client
    send_command = client.send_command
    commands = []

    def record_command(command, *args, **kwargs):
        if not command.startswith("m\n"):  # Garbage collection releases the objects of earlier tests at any time.
            commands.append(command)
        return send_command(command, *args, **kwargs)

    monkeypatch.setattr(client, "send_command", record_command)
    assert len(file_system.list_directory(f"file:{tmp_path}")) == 300
    assert len(commands) <= 10


@pytest.mark.parametrize("root", ["s3a://bucket/", "s3a://bucket/data"])
def test_directories_are_derived_from_the_paths_of_their_descendants(root):
    prefix = root.removesuffix("/")
    file = FileStatus(f"{prefix}/a/b/c.csv", is_directory=False)
    directory = FileStatus(f"{prefix}/a", is_directory=True)
    assert group_by_directory([FileStatus(root, is_directory=True), file, directory], root) == {
        prefix: [directory],
        f"{prefix}/a": [FileStatus(f"{prefix}/a/b", is_directory=True)],
        f"{prefix}/a/b": [file],
    }


@pytest.mark.lakehouse
def test_recursive_listing_equals_the_listing_by_directory(spark, file_system, s3_root):
    create_directory(spark, f"{s3_root}/day=1")
    create_directory(spark, f"{s3_root}/day=3/empty")
    create_directory(spark, f"{s3_root}/day=4/_temporary/0")
    for path in ["_SUCCESS", "day=1/a.csv", "day=2/a b%41/é+.csv", ".hidden/a.csv", "day=2/_delta_log/0.json"]:
        file_system.write_text(f"{s3_root}/{path}", "id\n1\n")
    [root] = file_system.find_matches(s3_root)
    initial_request_count = count_list_requests(spark, s3_root)
    entries = list(file_system.walk_entry(root))
    assert count_list_requests(spark, s3_root) - initial_request_count == 1
    assert len(entries) == len(set(entries))
    assert set(entries) == set(walk_tree(root, file_system.list_directory))


@pytest.mark.lakehouse
@pytest.mark.parametrize("directory", ["_temporary", "_temporary/0", "day=1/_temporary/0"])
def test_empty_staging_directory_on_s3_is_an_unfinished_write(spark, file_system, s3_root, directory):
    file_system.write_text(f"{s3_root}/day=1/a.csv", "id\n1\n")
    create_directory(spark, f"{s3_root}/{directory}")
    assert list_files(file_system, s3_root, {}).in_progress_path == f"{s3_root}/{directory.removesuffix('/0')}"


@pytest.mark.lakehouse
def test_file_id_on_s3_is_the_etag(file_system, s3_root):
    file_system.write_text(f"{s3_root}/a.csv", "1")
    [first_status] = list_files(file_system, s3_root, {}).fingerprint
    assert first_status.file_id.strip('"') == "c4ca4238a0b923820dcc509a6f75849b"  # The MD5 digest of the content.
    assert file_system.find_status(f"{s3_root}/a.csv").file_id == first_status.file_id
