"""Access to Airflow's task context: the identity of the run, the states of task instances, and upstream reports."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Any

from airflow_sparkdq.report.schema import STATUSES, Report, RunReport, build_error_report
from airflow_sparkdq.report.status import compute_unwaived_status, has_task_failed
from airflow_sparkdq.reporting.files import parse_report

#: A task instance in one of these states has not started its latest attempt, so its XComs are from an earlier attempt.
NOT_STARTED_STATES = (None, "scheduled", "queued", "restarting", "removed", "skipped", "upstream_failed")
_FINISHED_STATES = ("success", "failed", "skipped", "upstream_failed", "removed")


def build_run_report(context: Any) -> RunReport:
    """Build the report's `run` field, which identifies the current task instance."""
    task_instance = context["ti"]
    logical_date = context.get("logical_date")
    run = RunReport(
        dag_id=task_instance.dag_id,
        task_id=task_instance.task_id,
        run_id=task_instance.run_id,
        map_index=-1 if task_instance.map_index is None else task_instance.map_index,
        try_number=task_instance.try_number,
        logical_date=logical_date.isoformat() if logical_date else None,
    )
    loop = context.get("loop")
    if loop is not None:
        run["loop_index"] = loop.index
    partition_key = getattr(context.get("dag_run"), "partition_key", None)
    if partition_key:
        run["partition_key"] = partition_key
    return run


def get_run_time(context: Any) -> datetime:
    """Return the time that orders the run in the report history: its logical date, or else its `run_after`."""
    run_time: datetime = context.get("logical_date") or context["dag_run"].run_after
    # Airflow uses a subclass of datetime, which a Spark driver could not load.
    return datetime.fromisoformat(run_time.isoformat())


def find_conflicting_map_indexes(context: Any, dataset: str) -> list[int]:
    """Return the map indexes of the other started instances of this mapped task that have the same `dataset`.

    Each instance must push its XCom `dataset` before it calls this function.
    """
    task_instance = context["ti"]
    task_id = task_instance.task_id
    current_map_index = build_run_report(context)["map_index"]
    pushed_datasets = task_instance.xcom_pull(task_ids=task_id, key="dataset")
    if isinstance(pushed_datasets, str | None) or list(pushed_datasets).count(dataset) < 2:
        return []
    if context.get("loop") is None:
        states = _fetch_task_states(context, task_id)
        map_indexes = sorted(map_index for map_index, state in states.items() if state not in NOT_STARTED_STATES)
    else:
        # The states would be those of the latest pass. A version that has loops hides the XComs of earlier attempts.
        map_indexes = list(range(context["expanded_ti_count"]))
    other_map_indexes = [map_index for map_index in map_indexes if map_index != current_map_index]
    return [
        map_index
        for map_index in other_map_indexes
        if task_instance.xcom_pull(task_ids=task_id, key="dataset", map_indexes=map_index) == dataset
    ]


def pull_upstream_reports(context: Any, task_id: str) -> list[Report]:
    """Return the reports of the instances of `task_id` in this DAG run, from the most to the least severe.

    If both tasks are in the same mapped task group, only the instance with the current map index counts. If both are
    in the same loop, only the current pass counts; after a loop, all passes do. An unknown task, or an instance without
    a report of its latest attempt, gets a report with the status `error`.
    """
    run = build_run_report(context)
    dag = context["dag"]
    if not dag.has_task(task_id):
        return [build_error_report(task_id, "a report", "the DAG has no such task", run)]
    loop_id = _get_loop_id(dag.get_task(task_id))
    if loop_id and loop_id != _get_loop_id(dag.get_task(run["task_id"])):
        return sorted(_pull_reports_of_all_passes(context, task_id), key=_rank_report, reverse=True)
    states = _fetch_pass_states(context, task_id) if loop_id else _fetch_task_states(context, task_id)
    states = states or {-1: None}
    mapped_group = dag.get_task(task_id).get_closest_mapped_task_group()
    if mapped_group and mapped_group is dag.get_task(run["task_id"]).get_closest_mapped_task_group():
        states = {run["map_index"]: states.get(run["map_index"])}
    reports = [_pull_report(context, task_id, map_index, state) for map_index, state in sorted(states.items())]
    return sorted(reports, key=_rank_report, reverse=True)


def _get_loop_id(task: Any) -> str | None:
    """Return the group id of the loop that contains `task`, or `None` if there is none."""
    group = task.task_group
    while group is not None:
        # The class of a loop's group is private, and absent before Airflow 3.4.
        if hasattr(group, "gate_task_id"):
            return str(group.group_id)
        group = group.parent_group
    return None


def _fetch_finished_instances(context: Any, task_id: str) -> list[dict[str, Any]]:
    """Return the finished instances of `task_id` in all passes. `get_task_states` covers only the latest pass."""
    task_instance = context["ti"]
    instances = task_instance.get_task_breadcrumbs(task_instance.dag_id, task_instance.run_id)
    return [instance for instance in instances if instance["task_id"] == task_id]


def _fetch_pass_states(context: Any, task_id: str) -> dict[int, str | None]:
    """Return the state of each instance of `task_id` in the current pass, by map index.

    That pass is not the latest one if it was cleared without its downstream tasks.
    """
    loop_index = context["loop"].index
    instances = _fetch_finished_instances(context, task_id)
    if not context["dag"].get_task(task_id).get_needs_expansion():
        states_by_loop_index = {instance["region_index"]: instance["state"] for instance in instances}
        return {-1: states_by_loop_index.get(loop_index)}
    if not _has_later_pass(context):
        return _fetch_task_states(context, task_id)
    # Airflow does not reveal the pass of a mapped instance. So an index counts if it has a report in the current pass,
    # or if it did not succeed in some pass, which may be the current one.
    states: dict[int, str | None] = {}
    for instance in instances:
        map_index = instance["map_index"]
        if instance["state"] != "success":
            states[map_index] = instance["state"]
        elif map_index not in states and context["ti"].xcom_pull(task_ids=task_id, key="status", map_indexes=map_index):
            states[map_index] = "success"
    return states


def _has_later_pass(context: Any) -> bool:
    """Return whether a later pass can exist, because the loop's own gate has finished the current pass."""
    dag = context["dag"]
    loop_group = dag.task_group_dict[_get_loop_id(dag.get_task(context["ti"].task_id))]
    gates = _fetch_finished_instances(context, loop_group.gate_task_id)
    return any(gate["region_index"] >= context["loop"].index for gate in gates)


def _pull_reports_of_all_passes(context: Any, task_id: str) -> list[Report]:
    """Return the reports of a task in a loop to a task outside it, and an `error` report if one is missing."""
    states = [instance["state"] for instance in _fetch_finished_instances(context, task_id)]
    states += [state for state in _fetch_task_states(context, task_id).values() if state not in _FINISHED_STATES]
    reports = []
    for xcom_value in context["ti"].xcom_pull(task_ids=task_id, key="return_value")[:]:
        with suppress(ValueError):
            reports.append(parse_report(xcom_value))
    # Airflow does not say which instance pushed which value, so the reports are compared with the states by count.
    unsuccessful_count = sum(state != "success" for state in states)
    failed_report_count = sum(map(has_task_failed, reports))
    if reports and len(reports) == len(states) and unsuccessful_count <= failed_report_count:
        return reports
    actual = (
        f"{len(reports)} reports for {len(states)} task instances; {unsuccessful_count} of the instances did not "
        f"succeed, and {failed_report_count} of the reports failed their task"
    )
    return [*reports, build_error_report(task_id, "a report from each pass", actual, build_run_report(context))]


def _fetch_task_states(context: Any, task_id: str) -> dict[int, str | None]:
    """Return the state of each instance of `task_id` in this DAG run, by map index."""
    task_instance = context["ti"]
    if not hasattr(task_instance, "get_task_states"):  # Airflow 2
        instances = context["dag_run"].get_task_instances()
        return {instance.map_index: instance.state for instance in instances if instance.task_id == task_id}
    run_id = task_instance.run_id
    states_by_run = task_instance.get_task_states(dag_id=task_instance.dag_id, task_ids=[task_id], run_ids=[run_id])
    states = {}
    for key, state in states_by_run.get(run_id, {}).items():
        # The key of a mapped instance is "<task_id>_<map_index>".
        map_index = -1 if key == task_id else int(key.rpartition("_")[2])
        states[map_index] = state
    return states


def _pull_report(context: Any, task_id: str, map_index: int, state: str | None) -> Report:
    xcom_value = context["ti"].xcom_pull(task_ids=task_id, key="return_value", map_indexes=map_index)
    with suppress(ValueError):
        report = parse_report(xcom_value)
        # A cleared task can keep its old XComs, so a report is used only if it is consistent with the task's state.
        if state == "success" or (state == "failed" and has_task_failed(report)):
            return report
    instance_name = f"{task_id}[{map_index}]" if map_index >= 0 else task_id
    actual = f"no report from the latest attempt; the task's state is {state}"
    return build_error_report(instance_name, "a report", actual, build_run_report(context))


def _rank_report(report: Report) -> tuple[int, bool, int]:
    """Return the sort key for the severity of `report`."""
    # The unwaived status comes first, so that a waived failure in one instance does not hide a failure in another.
    unwaived_rank = STATUSES.index(compute_unwaived_status(report["status"], report["checks"]))
    return unwaived_rank, has_task_failed(report), STATUSES.index(report["status"])
