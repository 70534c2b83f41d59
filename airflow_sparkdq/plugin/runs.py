"""Queries of Airflow's metadata database for the dataset overview."""

import json
from datetime import datetime
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from sqlalchemy import Text, cast, func, select

from airflow_sparkdq.plugin.loops import build_index_columns
from airflow_sparkdq.reporting.digest import DIGEST_XCOM_KEY, parse_run_status
from airflow_sparkdq.reporting.overview import MAX_RECENT_RUNS, ValidationRun

#: The time by which DAG runs are ordered.
RUN_TIME_COLUMN = func.coalesce(DagRun.logical_date, DagRun.run_after)


def query_recent_runs(session: Any, dag_id: str | None) -> list[ValidationRun]:
    """Return the latest `MAX_RECENT_RUNS` validation results of each task, map index and pass of a loop.

    :param dag_id: the DAG to query, or `None` for all DAGs.
    """
    indexes = build_index_columns(XComModel)
    digests_query = (
        select(
            XComModel.dag_id,
            XComModel.task_id,
            indexes.map_index.label("map_index"),
            indexes.loop_index.label("loop_index"),
            XComModel.run_id,
            RUN_TIME_COLUMN.label("time"),
            cast(XComModel.value, Text).label("text"),
        )
        .join(DagRun, DagRun.id == XComModel.dag_run_id)
        .where(XComModel.key == DIGEST_XCOM_KEY)
    )
    if dag_id:
        digests_query = digests_query.where(XComModel.dag_id == dag_id)
    digests = digests_query.subquery()
    task_columns = (digests.c.dag_id, digests.c.task_id, digests.c.map_index, digests.c.loop_index)
    recency_rank = func.row_number().over(partition_by=task_columns, order_by=digests.c.time.desc())
    ranked_digests = select(digests, recency_rank.label("age")).subquery()
    rows = session.execute(select(ranked_digests).where(ranked_digests.c.age <= MAX_RECENT_RUNS))
    runs = []
    for row_dag_id, task_id, map_index, loop_index, run_id, time, xcom_text, _ in rows:
        digest_json = _unwrap_json_string(xcom_text or "")
        run_status = parse_run_status(digest_json)
        if run_status:
            runs.append(
                ValidationRun(row_dag_id, task_id, map_index, run_id, time, run_status, digest_json, loop_index)
            )
    return runs


def query_last_dag_run_times(session: Any, dag_id: str | None) -> dict[str | None, datetime]:
    """Return the time of each DAG's latest finished run, by DAG id.

    :param dag_id: the DAG to query, or `None` for all DAGs.
    """
    query = select(DagRun.dag_id, func.max(RUN_TIME_COLUMN)).where(DagRun.state.in_(["success", "failed"]))
    if dag_id:
        query = query.where(DagRun.dag_id == dag_id)
    return dict(session.execute(query.group_by(DagRun.dag_id)).all())


def _unwrap_json_string(xcom_text: str) -> str:
    """Return the JSON in XCom's `value` column, which may be encoded a second time as a JSON string."""
    return str(json.loads(xcom_text)) if xcom_text.startswith('"') else xcom_text
