"""A rerun is idempotent: it leaves no stale or duplicate row, and removes nothing that another writer wrote."""

from collections import Counter
from itertools import count
from typing import NamedTuple

import pytest

from airflow_sparkdq.sql.literals import literal
from tests.conftest import TEST_ROUNDS
from tests.job.guarantees.setups import list_setups, parametrize_cases
from tests.support import build_check_set, get_error_message
from tests.support.files import read_stored_rows

pytestmark = pytest.mark.both_engines

SETUPS = list_setups(for_writing=True)
#: `test_commit_protocol.py` covers every location. This adds the file formats, and partition values that need escaping.
LONG_SETUPS = [str(setup) for setup in SETUPS if setup.location not in ("local", "table")]
WRITE_MODES = ["overwrite-partitions", "append", "overwrite"]
DAY_VALUES = [None, "01234", "1234", "a/b"]
CHECKS = build_check_set(
    "sql-expression: expression: category != 'bad'",
    "sql-expression: expression: category != 'misdated' OR day <=> 'today'",
)


class BatchRow(NamedTuple):
    id: int
    day: str | None
    #: "good" passes, "bad" fails a check on another column than `day`, and "misdated" fails a check on `day`.
    category: str


def build_source(batch):
    values = ", ".join(f"({row.id}, CAST({literal(row.day)} AS STRING), '{row.category}')" for row in batch)
    return {"sql": f"SELECT * FROM VALUES {values} AS batch(id, day, category)"}


def apply_write_to_model(mode, valid_entries, run_id, batch):
    """Return the expected contents of `valid` after `run_id` has written `batch`.

    :param valid_entries: the contents before the write, as pairs of a run id and a row that this run wrote.
    """
    new_entries = [(run_id, row) for row in batch if row.category == "good"]
    if mode == "overwrite":
        return new_entries
    if mode == "append":
        return [(writer_id, row) for writer_id, row in valid_entries if writer_id != run_id] + new_entries
    affected_days = {row.day for row in batch if row.category != "misdated"}
    return [(writer_id, row) for writer_id, row in valid_entries if row.day not in affected_days] + new_entries


def count_stored_rows(storage_case, output_name):
    rows = read_stored_rows(storage_case.fetch_output_directory(output_name), storage_case.setup.format)
    return Counter(BatchRow(int(row["id"]), row["day"] or None, row["category"]) for row in rows)


def can_replace_appended_rows(setup):
    has_directory_access = setup.backend != "connect" and setup.location != "table"
    return has_directory_access and setup.format not in ("delta", "iceberg")


@parametrize_cases(SETUPS, seed_count=1, long_setups=LONG_SETUPS)
def test_rerun_leaves_the_same_rows_as_a_first_run(storage_case):
    setup = storage_case.setup
    rng = storage_case.rng
    row_ids = count()
    # The mode rotates over the formats and seeds of each location, because its implementation depends on the location.
    mode = WRITE_MODES[(SETUPS.index(setup) + storage_case.seed) % len(WRITE_MODES)]
    partition_by = ["day"] if mode == "overwrite-partitions" or rng.random() < 0.5 else []
    if mode == "overwrite" and setup.backend == "connect":  # Only a partition is staged before it is replaced.
        partition_by = ["day"]
    outputs = {
        "valid": storage_case.build_output_config("valid", mode=mode, partition_by=partition_by),
        "quarantine": storage_case.build_output_config("bad"),
    }
    unrelated_file = storage_case.directory / "valid-notes.txt"
    unrelated_file.write_text("unrelated")
    valid_entries = []
    quarantined_rows_by_run = {}
    attempt_counts = Counter()
    for run_id in ["a", "b/'x'", "a", *rng.choices("abc", k=2 if TEST_ROUNDS > 1 else 0)]:
        categories = ["good", *rng.choices(["good", "bad", "bad", "misdated"], k=rng.choice([0, 3, 5, 5]))]
        batch = [BatchRow(next(row_ids), rng.choice(DAY_VALUES), category) for category in categories]
        attempt_counts[run_id] += 1
        try_number = attempt_counts[run_id]
        # A mapped task. Run "a" has a `dataset` from its second attempt on, and `map_index` changes on the third.
        run = {"run_id": run_id, "try_number": try_number, "map_index": max(try_number, 2)}
        dataset = f"ü {run_id}" if run_id != "a" or try_number > 1 else None
        report = storage_case.run_job(build_source(batch), CHECKS, run=run, dataset=dataset, **outputs)

        if mode == "append" and try_number > 1 and not can_replace_appended_rows(setup):
            assert "of which 0 are there" in get_error_message(report)
        else:
            assert report["status"] in ("passed", "rows_failed"), report["checks"]
            previous_days = {row.day for _, row in valid_entries}
            valid_entries = apply_write_to_model(mode, valid_entries, run_id, batch)
            quarantined_rows_by_run[run_id] = [row for row in batch if row.category != "good"]
            current_days = {row.day for _, row in valid_entries}
            emptied_days = previous_days - current_days if mode == "overwrite-partitions" else ()
            assert len(report.get("emptied_partitions", {}).get("valid", ())) == len(emptied_days)
        assert count_stored_rows(storage_case, "valid") == Counter(row for _, row in valid_entries)
        expected_quarantined_rows = Counter(row for rows in quarantined_rows_by_run.values() for row in rows)
        assert count_stored_rows(storage_case, "bad") == expected_quarantined_rows
    assert unrelated_file.read_text() == "unrelated"
    assert list(storage_case.directory.rglob(".dq-staging-*")) == []
    assert list(storage_case.fetch_output_directory("valid").glob(".dq-staging/*")) == []
