"""Reading of one DAG's reports from XCom, with the report store as a fallback.

Like Airflow's REST API, this module reads raw XCom rows: it calls no XCom backend and deserializes no objects.
"""

import json
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import select

from airflow_sparkdq.airflow_utils.paths import to_object_storage_path
from airflow_sparkdq.exceptions import InfrastructureError, JobError
from airflow_sparkdq.plugin.loops import SUPPORTS_LOOPS, build_index_columns
from airflow_sparkdq.plugin.runs import RUN_TIME_COLUMN
from airflow_sparkdq.report.schema import EMPTY_RUN_REPORT, Report
from airflow_sparkdq.reporting.digest import DIGEST_XCOM_KEY, ReportDigest, parse_report_digest
from airflow_sparkdq.reporting.files import parse_report
from airflow_sparkdq.reporting.html import TREND_RUN_COUNT
from airflow_sparkdq.reporting.store import find_run_report, list_report_files


class TaskInstanceRef(NamedTuple):
    """The key of a task instance within a DAG."""

    run_id: str
    task_id: str
    map_index: int
    #: The pass of the enclosing loop, or `None` if the task is not in a loop.
    loop_index: int | None = None


class DagReportReader:
    """A reader of one DAG's reports. It caches directory listings, so use an instance for one request only."""

    def __init__(self, session: Any, dag_id: str) -> None:
        self._session = session
        self._dag_id = dag_id
        self._list_report_files = cache(list_report_files)
        self._query_passes = cache(self._query_passes_uncached)

    def get_loop_statuses(self, instance: TaskInstanceRef) -> dict[int, str | None]:
        """Return the status of each pass by loop index, or `None` for a pass without a digest.

        :returns: an empty dict if the task is not in a loop.
        """
        statuses: dict[int, str | None] = {}
        for loop_index in sorted(self._query_passes(instance.run_id, instance.task_id, instance.map_index)):
            digest = self.find_digest(instance._replace(loop_index=loop_index))
            statuses[loop_index] = digest["status"] if digest else None
        return statuses

    def get_state_and_try_number(self, instance: TaskInstanceRef) -> tuple[str | None, int]:
        """Return the task instance's state and latest `try_number`, or `(None, 0)` if it does not exist."""
        dag_run = self._session.scalar(select(DagRun).filter_by(dag_id=self._dag_id, run_id=instance.run_id))
        if not dag_run:
            return None, 0
        if instance.loop_index is None:
            task_instance = dag_run.get_task_instance(
                instance.task_id, session=self._session, map_index=instance.map_index
            )
        else:
            task_instance = self._find_pass(instance)
        if not task_instance:
            return None, 0
        return task_instance.state, task_instance.try_number

    def find_digest(self, instance: TaskInstanceRef) -> ReportDigest | None:
        """Return the digest that the task instance pushed, or `None` if it has no valid digest."""
        return parse_report_digest(self._read_xcom(instance, DIGEST_XCOM_KEY))

    def find_report(self, instance: TaskInstanceRef) -> Report | None:
        """Return the task instance's report from XCom, or else from the report store that its digest names.

        :returns: `None` if neither has the report.
        :raises JobError: if the stored file is not a valid report.
        :raises InfrastructureError: if the report store cannot be read.
        """
        with suppress(ValueError):
            return parse_report(self._read_xcom(instance, "return_value"))
        digest = self.find_digest(instance)
        if not digest or not digest["store"]:
            return None
        run = EMPTY_RUN_REPORT.copy()
        run["dag_id"] = self._dag_id
        run["task_id"] = instance.task_id
        run["map_index"] = instance.map_index
        run["run_id"] = instance.run_id
        if instance.loop_index is not None:
            run["loop_index"] = instance.loop_index
        store_root = to_object_storage_path(digest["store"])
        report = find_run_report(store_root, run, digest["dataset"], self._list_report_files)
        is_same_attempt = report and report["summary"]["timestamp"] == digest["checked_at"]
        return report if is_same_attempt else None

    def describe_missing_report(self, instance: TaskInstanceRef) -> str:
        """Return a message that explains why `find_report` returned `None`."""
        digest = self.find_digest(instance)
        if digest:
            return (
                f"The status is {digest['status']}, but the report is stored in a custom XCom backend. To show it "
                "here, set the task's report_store to a location that Airflow's API server can read."
            )
        return (
            "This task instance has not pushed a report. It may not have finished, may have ended before the "
            "validation completed, or may not be a validation task."
        )

    def list_previous_reports(self, instance: TaskInstanceRef, dataset: str | None) -> list[Report]:
        """Return the reports on the same data from up to `TREND_RUN_COUNT` preceding DAG runs, newest first."""
        dag_filter = DagRun.dag_id == self._dag_id
        run_time = self._session.scalar(select(RUN_TIME_COLUMN).where(dag_filter, DagRun.run_id == instance.run_id))
        previous_runs_query = (
            select(DagRun.run_id)
            .where(dag_filter, run_time > RUN_TIME_COLUMN)
            .order_by(RUN_TIME_COLUMN.desc())
            .limit(TREND_RUN_COUNT)
        )
        reports = []
        for run_id in self._session.scalars(previous_runs_query).all():
            # An unreadable earlier report must not prevent the current report from being shown.
            with suppress(JobError, InfrastructureError):
                report = self._find_dataset_report(instance._replace(run_id=run_id), dataset)
                if report:
                    reports.append(report)
        return reports

    def _query_passes_uncached(self, run_id: str, task_id: str, map_index: int) -> dict[int, Any]:
        """Return Airflow's task instances by loop index."""
        if not SUPPORTS_LOOPS:
            return {}
        indexes = build_index_columns(TaskInstance)
        query = select(indexes.loop_index, TaskInstance).where(
            TaskInstance.dag_id == self._dag_id,
            TaskInstance.run_id == run_id,
            TaskInstance.task_id == task_id,
            indexes.map_index == map_index,
            indexes.loop_index.is_not(None),
        )
        return dict(self._session.execute(query).unique().all())

    def _find_pass(self, instance: TaskInstanceRef) -> Any:
        assert instance.loop_index is not None
        return self._query_passes(instance.run_id, instance.task_id, instance.map_index).get(instance.loop_index)

    def _read_xcom(self, instance: TaskInstanceRef, key: str) -> Any:
        coordinates: dict[str, Any] = {"map_indexes": instance.map_index}
        if instance.loop_index is not None:
            task_instance = self._find_pass(instance)
            if not task_instance:
                return None
            coordinates = {"region_id": task_instance.region_id, "map_indexes": task_instance.region_index}
        query = XComModel.get_many(
            run_id=instance.run_id, key=key, task_ids=instance.task_id, dag_ids=self._dag_id, **coordinates
        )
        xcom = self._session.scalars(query.limit(1)).first()
        return _decode_xcom_value(xcom.value) if xcom else None

    def _find_dataset_report(self, instance: TaskInstanceRef, dataset: str | None) -> Report | None:
        """Return the report on `dataset` in the DAG run of `instance`, preferring the task of `instance`."""
        # The trend of a pass consists of the same pass in earlier runs.
        is_in_loop = instance.loop_index is not None
        candidates = self._list_dataset_instances(instance.run_id, dataset) if dataset and not is_in_loop else []
        if candidates:
            best_match = min(candidates, key=lambda candidate: (candidate.task_id != instance.task_id, candidate))
            return self.find_report(best_match)
        report = self.find_report(instance)
        if not report:
            return None
        # An unmapped task validated the same data before `dataset` was set.
        predates_dataset_name = instance.map_index < 0 and not report["dataset"]
        return report if predates_dataset_name or report["dataset"] == dataset else None

    def _list_dataset_instances(self, run_id: str, dataset: str) -> list[TaskInstanceRef]:
        query = XComModel.get_many(run_id=run_id, key=DIGEST_XCOM_KEY, dag_ids=self._dag_id)
        instances = []
        for xcom in self._session.scalars(query):
            digest = parse_report_digest(xcom.value)
            if digest and digest["dataset"] == dataset:
                instances.append(TaskInstanceRef(run_id, xcom.task_id, xcom.map_index))
        return instances


def _decode_xcom_value(column_value: Any) -> Any:
    """Decode XCom's `value` column, which contains either a JSON value or a string of serialized JSON."""
    with suppress(ValueError, TypeError):
        return json.loads(column_value)
    return column_value
