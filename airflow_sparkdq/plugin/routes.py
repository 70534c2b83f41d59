"""The FastAPI routes that serve the plugin's pages.

Airflow does not authenticate requests to plugin routes, so each route enforces its own access control.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, Header, Request, Response

from airflow_sparkdq.airflow_utils.task_context import NOT_STARTED_STATES
from airflow_sparkdq.exceptions import InfrastructureError, JobError
from airflow_sparkdq.plugin.reports import DagReportReader, TaskInstanceRef
from airflow_sparkdq.plugin.responses import SIGNED_OUT_VERSION, SITE_CONFIG, build_html_response
from airflow_sparkdq.plugin.runs import query_last_dag_run_times, query_recent_runs
from airflow_sparkdq.report.schema import Report
from airflow_sparkdq.reporting.html import render_message_page, render_overview_page, render_report_page
from airflow_sparkdq.reporting.overview import build_overview
from airflow_sparkdq.utils.hashing import compute_digest

app = FastAPI(openapi_url=None)
_XCOM_ACCESS_DEPENDENCIES = [Depends(requires_access_dag("GET", DagAccessEntity.XCOM))]


@app.exception_handler(401)
def _handle_unauthenticated(request: Request, error: Exception) -> Response:
    message = "You are not signed in, or your session has expired. Reload Airflow to sign in."
    return _build_message_response("Not signed in", message, SIGNED_OUT_VERSION, status_code=401)


@app.exception_handler(403)
def _handle_forbidden(request: Request, error: Exception) -> Response:
    message = "This page requires permission to read the DAG's XComs. If your session has expired, reload Airflow."
    return _build_message_response("Not allowed", message, version=None, status_code=403)


def _parse_filters(
    status: str | None = None, owner: str | None = None, tag: str | None = None
) -> dict[str, str | None]:
    return {"status": status, "owner": owner, "tag": tag}


_FiltersDep = Annotated[dict[str, str | None], Depends(_parse_filters)]


@app.get("/datasets")
def get_overview_page(user: GetUserDep, filters: _FiltersDep) -> Response:
    """Serve the overview of the datasets in all DAGs whose XComs `user` may read."""
    return _build_overview_response(None, user, filters)


@app.get("/dags/{dag_id}/datasets", dependencies=_XCOM_ACCESS_DEPENDENCIES)
def get_dag_overview_page(dag_id: str, user: GetUserDep, filters: _FiltersDep) -> Response:
    """Serve the overview of one DAG's datasets."""
    return _build_overview_response(dag_id, user, filters)


@app.get("/dags/{dag_id}/tasks/{task_id}/maps/{map_index}/runs/{run_id:path}", dependencies=_XCOM_ACCESS_DEPENDENCIES)
def get_report_page(
    dag_id: str,
    task_id: str,
    map_index: str,
    run_id: str,
    check: str | None = None,
    loop_index: int | None = None,
    if_none_match: Annotated[str | None, Header()] = None,
) -> Response:
    """Serve a task instance's report, with trends from the DAG's previous runs on the same data.

    :param map_index: a string, because the UI leaves the placeholder `{MAP_INDEX}` in the URL of an unmapped task.
    :param check: the id of a check to expand.
    :param loop_index: the pass of a task in a loop. Airflow's UI does not pass it to a tab, so the default is the last
        pass that has a digest.
    :param if_none_match: the page version that the client has. If it is current, the response has status 304.
    """
    instance = TaskInstanceRef(run_id, task_id, int(map_index) if map_index.isdecimal() else -1)
    with create_session() as session:
        reader = DagReportReader(session, dag_id)
        loop_statuses = reader.get_loop_statuses(instance)
        if loop_index is None and loop_statuses:
            loop_index = max(loop_statuses, key=lambda index: (loop_statuses[index] is not None, index))
        instance = instance._replace(loop_index=loop_index)
        state, try_number = reader.get_state_and_try_number(instance)
        version = compute_digest(repr([state, try_number, reader.find_digest(instance), loop_statuses]))
        if if_none_match == f'"{version}"':
            return Response(status_code=304)
        try:
            report = reader.find_report(instance)
        except (JobError, InfrastructureError) as error:
            return _build_message_response("The report cannot be read", str(error), version)
        if not report:
            return _build_message_response("No data quality report", reader.describe_missing_report(instance), version)
        previous_reports = reader.list_previous_reports(instance, report["dataset"])
    notice = _build_stale_report_notice(report, instance, state, try_number)
    html = render_report_page(
        report,
        previous_reports,
        SITE_CONFIG,
        selected_check_id=check,
        notice=notice,
        version=version,
        loop_index=loop_index,
        loop_statuses=loop_statuses,
    )
    return build_html_response(html)


def _build_message_response(title: str, message: str, version: str | None, status_code: int = 200) -> Response:
    return build_html_response(render_message_page(title, message, SITE_CONFIG, version), status_code)


def _build_overview_response(dag_id: str | None, user: Any, filters: _FiltersDep) -> Response:
    with create_session() as session:
        runs = query_recent_runs(session, dag_id)
        last_dag_run_times = query_last_dag_run_times(session, dag_id)
        authorized_dag_ids = _filter_authorized_dag_ids({run.dag_id for run in runs}, user, session)
    authorized_runs = [run for run in runs if run.dag_id in authorized_dag_ids]
    datasets = build_overview(authorized_runs, last_dag_run_times, datetime.now(UTC))
    return build_html_response(render_overview_page(datasets, SITE_CONFIG, filters))


def _filter_authorized_dag_ids(dag_ids: Collection[Any], user: Any, session: Any) -> set[str]:
    """Return the ids of the DAGs whose XComs `user` may read, using the same rule as Airflow's REST API."""
    if hasattr(DagModel, "get_dag_id_to_team_name_mapping"):
        team_names = DagModel.get_dag_id_to_team_name_mapping(list(dag_ids), session=session)
    else:  # Airflow 3.1 has no bulk lookup.
        team_names = {dag_id: DagModel.get_team_name(dag_id, session=session) for dag_id in dag_ids}
    return {
        dag_id
        for dag_id in dag_ids
        if get_auth_manager().is_authorized_dag(
            method="GET",
            access_entity=DagAccessEntity.XCOM,
            details=DagDetails(id=dag_id, team_name=team_names.get(dag_id)),
            user=user,
        )
    }


def _build_stale_report_notice(
    report: Report, instance: TaskInstanceRef, state: str | None, try_number: int
) -> str | None:
    """Return a notice if the task instance was cleared after it pushed `report`, and otherwise `None`.

    Airflow may retain the XComs of a cleared task instance until its next attempt starts.
    """
    run = report["run"]
    # A gate can push a report that another task produced, whose `try_number` is unrelated to the gate's.
    is_same_task_instance = (run["run_id"], run["task_id"]) == (instance.run_id, instance.task_id)
    has_newer_attempt = is_same_task_instance and run["try_number"] < try_number
    # A gate whose source never arrived is skipped, and its report, which says so, is current.
    is_awaiting_attempt = state != "skipped" and state in NOT_STARTED_STATES
    if not (has_newer_attempt or is_awaiting_attempt):
        return None
    return f"This report is from try {run['try_number']}. The task has since been cleared, and has no newer report yet."
