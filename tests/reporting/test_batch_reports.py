"""Which stored reports belong to one batch, and the notices about the rows of an earlier try."""

from datetime import UTC, datetime

import pytest

from airflow_sparkdq.report.schema import EMPTY_RUN_REPORT, build_error_report
from airflow_sparkdq.reporting.html import render_report_page
from airflow_sparkdq.reporting.store import ReportStore, list_report_files
from airflow_sparkdq.reporting.text import failure_text, format_report_table


def save_report(root, day, run_id, *, has_date=True, dataset=None, is_airflow=True, **run_fields):
    time = datetime(2013, 1, day, tzinfo=UTC)
    logical_date = time.isoformat() if has_date else None
    run = EMPTY_RUN_REPORT | {"dag_id": "d", "task_id": "t", "run_id": run_id, "logical_date": logical_date}
    store = ReportStore(root, run | run_fields, time, dataset, is_airflow=is_airflow)
    store.save(build_error_report("", "", "", store.run))
    return store


def list_run_ids(store):
    return sorted(report_file.encoded_run_id for report_file in list_report_files(store.directory))


def list_history(store):
    runs = [stored_run.load()["run"] for stored_run in store.get_history().list_runs()]
    return [(run["run_id"], run.get("loop_index")) for run in runs]


@pytest.mark.parametrize(
    ("is_airflow", "expected_run_ids"),
    [pytest.param(True, ["b"], id="airflow"), pytest.param(False, ["a", "b"], id="command-line")],
)
def test_logical_date_identifies_a_batch_only_in_airflow(tmp_path, is_airflow, expected_run_ids):
    save_report(tmp_path, 1, "a", is_airflow=is_airflow)
    assert list_run_ids(save_report(tmp_path, 1, "b", is_airflow=is_airflow)) == expected_run_ids


def test_run_without_a_date_is_not_replaced_by_a_run_with_the_same_time(tmp_path):
    save_report(tmp_path, 1, "a", has_date=False)
    assert list_run_ids(save_report(tmp_path, 1, "b")) == ["a", "b"]


def test_recreated_partition_replaces_its_report_and_is_not_its_own_history(tmp_path):
    save_report(tmp_path, 1, "a", has_date=False, partition_key="north")
    save_report(tmp_path, 2, "b", has_date=False, partition_key="south")
    store = save_report(tmp_path, 3, "c", has_date=False, partition_key="north")
    assert list_run_ids(store) == ["b", "c"]
    assert list_history(store) == [("b", None)]


@pytest.mark.parametrize(
    ("dataset", "loop_index", "expected_history"),
    [
        pytest.param(None, 1, [("a", 1)], id="same-pass"),
        pytest.param(None, 3, [], id="new-pass"),
        pytest.param("orders", 1, [("a", 1)], id="same-pass-of-dataset"),
        pytest.param("orders", 3, [("a", 2)], id="new-pass-of-dataset"),
    ],
)
def test_history_of_a_pass(tmp_path, dataset, loop_index, expected_history):
    save_report(tmp_path, 1, "a", dataset=dataset, loop_index=1)
    save_report(tmp_path, 1, "a", dataset=dataset, loop_index=2)
    save_report(tmp_path, 2, "b", dataset=dataset, loop_index=2)
    assert list_history(save_report(tmp_path, 2, "b", dataset=dataset, loop_index=loop_index)) == expected_history


@pytest.mark.parametrize("render", [failure_text, format_report_table, render_report_page])
def test_rows_of_an_earlier_try_are_reported(render):
    def render_write(action, earlier_row_count):
        writes = {"valid": {"action": action, "earlier_row_count": earlier_row_count}}
        return render(build_error_report("", "", "", EMPTY_RUN_REPORT) | {"writes": writes})

    assert "An earlier try of this batch wrote 1,200 rows to it." in render_write("withheld", 1200)
    assert "is unchanged" in render_write("unchanged", 3)
    assert "earlier try" not in render_write("withheld", None)
    assert "earlier try" not in render_write("replaced", 3)
