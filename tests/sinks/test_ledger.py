"""The stores, the size limits and the locks of a ledger, without Spark."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from airflow_sparkdq.exceptions import InfrastructureError
from airflow_sparkdq.fs.local import LOCAL_FILE_SYSTEM
from airflow_sparkdq.sinks.commit import ledger, locks
from airflow_sparkdq.sinks.commit.ledger import Ledger
from airflow_sparkdq.sinks.commit.locks import FileLock, LeaseLock
from airflow_sparkdq.sinks.commit.records import Fingerprint, OutputRecord, WriteRecord
from airflow_sparkdq.sinks.commit.stores import FileStore, PropertyStore

BATCH_KEYS = ("a1", "b2")


class LockTimeout(Exception):
    pass


def create_store(directory):
    return FileStore(LOCAL_FILE_SYSTEM, f"file:{directory}")


def acquire_lock(lock, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds

    def raise_after_deadline():
        if time.monotonic() > deadline:
            raise LockTimeout

    lock.acquire(raise_after_deadline)
    return lock


@pytest.fixture(params=["flock", "lease"])
def create_lock(request, tmp_path):
    if request.param == "flock":
        return lambda batch_key: FileLock(tmp_path, batch_key)
    return lambda batch_key: LeaseLock(create_store(tmp_path), batch_key, "valid")


def test_lock_excludes_sixteen_writers(create_lock):
    counter = [0]

    def increment_counter(index):
        lock = acquire_lock(create_lock(BATCH_KEYS[0] if index % 2 else None))
        value = counter[0]
        time.sleep(0.003)
        counter[0] = value + 1
        lock.release()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(increment_counter, range(48)))
    assert counter == [48]


def test_locks_of_two_batches_exclude_only_the_lock_of_the_output(create_lock):
    batch_locks = [acquire_lock(create_lock(batch_key), timeout_seconds=1) for batch_key in BATCH_KEYS]
    output_lock = create_lock(None)
    with pytest.raises(LockTimeout):
        acquire_lock(output_lock, timeout_seconds=0.1)
    for lock in (output_lock, *batch_locks):
        lock.release()


def test_lease_expires_only_without_renewals(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    first_store = create_store(tmp_path)
    first_lock = acquire_lock(LeaseLock(first_store, None, "valid"))
    second_lock = LeaseLock(create_store(tmp_path), None, "valid")
    with pytest.raises(LockTimeout):
        acquire_lock(second_lock, timeout_seconds=1.5)

    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr(first_store, "write_value", raise_connection_error)
    acquire_lock(second_lock).release()
    with pytest.raises(InfrastructureError, match="not renewed"):
        first_lock.require_held()
    first_lock.release()


def test_torn_write_leaves_the_previous_value(tmp_path):
    create_store(tmp_path).write_value("key", "complete")
    (tmp_path / "key/part-torn").write_text(f"{time.time_ns()} inco")
    assert create_store(tmp_path).read_values() == {"key": "complete"}


def test_ledger_in_table_properties_is_bounded(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_BATCH_RECORD_COUNT", 10)
    monkeypatch.setattr(ledger, "MAX_RETIRED_BATCH_COUNT", 20)
    store = PropertyStore(backend=None, table_name="t", prefix="dq.ledger.")
    properties = store.initial_properties = {}

    def delete_properties(keys):
        for name in [name for name in properties if name.split(".")[2] in keys]:
            del properties[name]

    monkeypatch.setattr(store, "delete_values", delete_properties)
    table_ledger = Ledger(store)
    table_ledger.create(OutputRecord(), [])
    start_time = datetime(2027, 1, 1, tzinfo=UTC)
    for index in range(100):
        fingerprint = Fingerprint(checksum=str(index), sample=[index])
        write = WriteRecord(key=str(index), written_at=start_time + timedelta(days=index), fingerprint=fingerprint)
        table_ledger.save_batch(write.key, [write])
        table_ledger.retire_old_batches()

    assert len(table_ledger.list_batches()) <= 30
    entries = table_ledger.find_entries(["0", "80", "99"])
    fingerprints = {key: write.fingerprint for key, [write] in entries.writes_by_key.items()}
    assert fingerprints == {"80": Fingerprint(checksum="80"), "99": Fingerprint(checksum="99", sample=[99])}
    assert entries.output.complete_since > start_time
