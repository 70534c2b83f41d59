"""The identity of a batch in DAG runs: the passes of a loop, and recreated runs."""

import json
from datetime import UTC, datetime

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator

from airflow_sparkdq.airflow_utils.version_compat import AIRFLOW_VERSION
from airflow_sparkdq.operators import SparkDQBranchOperator, SparkDQOperator
from airflow_sparkdq.reporting.overview import build_overview
from airflow_sparkdq.reporting.store import load_recent_runs
from airflow_sparkdq.sensors import SparkDQGateSensor
from tests.support import collect_ids
from tests.support.dags import NON_NEGATIVE_ID_CHECK, build_range_source, load_dag, task, task_group

requires_loops = pytest.mark.skipif(AIRFLOW_VERSION < (3, 4), reason="Loops require Airflow 3.4.")

#: Only the second pass has a negative id.
SECOND_PASS_FAILS_SOURCE = {"sql": "SELECT explode(array(2, 3, {{ -1 if loop.index == 2 else 1 }})) AS id"}


def read_stored_runs(store_directory):
    return [json.loads(path.read_text())["run"] for path in sorted(store_directory.rglob("*.json"))]


def render_report_tab(run, task_id, map_index=-1, loop_index=None):
    from airflow_sparkdq.plugin.routes import get_report_page

    return get_report_page(run.dag_id, task_id, str(map_index), run.run_id, loop_index=loop_index).body.decode()


def query_overview_runs(run):
    from airflow.utils.session import create_session

    from airflow_sparkdq.plugin.runs import query_recent_runs

    with create_session() as session:
        return query_recent_runs(session, run.dag_id)


@requires_loops
def test_each_pass_keeps_its_rows_and_report(run_dag, spark, tmp_path):
    def define_tasks():
        @task_group
        def body():
            SparkDQOperator(
                task_id="t",
                source={"sql": "SELECT explode(array({{ loop.index }}, -{{ loop.index }})) AS id"},
                checks=[NON_NEGATIVE_ID_CHECK],
                valid={"path": f"{tmp_path}/valid", "mode": "append"},
                quarantine=f"{tmp_path}/quarantine",
                report_store=f"{tmp_path}/store",
            )

        body.loop(max_iterations=3)

    assert run_dag(define_tasks).state == "success"
    assert sorted(row.id for row in spark.read.parquet(f"{tmp_path}/valid").collect()) == [1, 2, 3]
    assert sorted(row.id for row in spark.read.parquet(f"{tmp_path}/quarantine").collect()) == [-3, -2, -1]
    assert [run["loop_index"] for run in read_stored_runs(tmp_path / "store")] == [1, 2, 3]


@requires_loops
def test_gates_branch_and_pages_select_the_right_pass(run_dag, spark, tmp_path):
    def define_tasks():
        @task_group
        def body():
            validation = SparkDQOperator(
                task_id="t",
                source=SECOND_PASS_FAILS_SOURCE,
                checks=[NON_NEGATIVE_ID_CHECK],
                fail_on="never",
                report_store=f"{tmp_path}/store",
            )
            SparkDQGateSensor(task_id="gate", validation=validation, fail_on="never")

        @task(trigger_rule="all_done")
        def collect_statuses(ti=None):
            return list(ti.xcom_pull(task_ids="body.gate", key="status"))

        body.loop(max_iterations=3) >> collect_statuses()
        SparkDQGateSensor(task_id="after", validation="body.t", fail_on="rows_failed")
        targets = [EmptyOperator(task_id="good"), EmptyOperator(task_id="bad")]
        SparkDQBranchOperator(task_id="branch", validation="body.t", passed="good", failed="bad") >> targets

    run = run_dag(define_tasks)
    assert run.get_xcom("collect_statuses") == ["passed", "rows_failed", "passed"]
    assert run.get_xcom("after", "status") == "rows_failed"
    assert run.task_states["good"] == "skipped"
    assert run.task_states["bad"] == "success"
    for runs in (query_overview_runs(run), load_recent_runs(tmp_path / "store")):
        [dataset] = build_overview(runs, {}, datetime.now(UTC))
        assert dataset.name == f"{run.dag_id} / body.t"
        assert dataset.latest_run.loop_index == 2
    assert "Pass 3 · Try 1" in render_report_tab(run, "body.t")
    assert 'href="?loop_index=2">Pass 2: Some rows failed' in render_report_tab(run, "body.t")
    assert "<h1>Some rows failed" in render_report_tab(run, "body.t", loop_index=2)


@requires_loops
def test_mapped_task_in_a_loop_is_identified_by_both_indexes(run_dag, spark):
    def define_tasks():
        @task_group
        def body():
            validation = SparkDQOperator.partial(
                task_id="t", source=SECOND_PASS_FAILS_SOURCE, checks=[NON_NEGATIVE_ID_CHECK], fail_on="never"
            ).expand(dataset=["a", "b"])
            SparkDQGateSensor(task_id="gate", validation=validation, fail_on="never")

        @task
        def collect_statuses(ti=None):
            return list(ti.xcom_pull(task_ids="body.gate", key="status"))

        body.loop(max_iterations=2) >> collect_statuses()
        SparkDQGateSensor(task_id="after", validation="body.t", fail_on="never")

    run = run_dag(define_tasks)
    assert run.get_xcom("collect_statuses") == ["passed", "rows_failed"]
    assert run.get_xcom("after", "status") == "rows_failed"
    indexes = sorted((result.loop_index, result.map_index) for result in query_overview_runs(run))
    assert indexes == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert "<h1>Passed" in render_report_tab(run, "body.t", map_index=1, loop_index=1)


@requires_loops
def test_pass_without_a_report_is_an_error_after_the_loop(run_dag, spark):
    def define_tasks():
        def skip_first_pass(context):
            from airflow.sdk.exceptions import AirflowSkipException

            if context["loop"].index == 1:
                raise AirflowSkipException

        @task_group
        def body():
            validation = SparkDQOperator(
                task_id="t",
                source=build_range_source(1, 3),
                checks=[NON_NEGATIVE_ID_CHECK],
                pre_execute=skip_first_pass,
            )
            validation >> EmptyOperator(task_id="end", trigger_rule="all_done")

        body.loop(max_iterations=2)
        SparkDQGateSensor(task_id="after", validation="body.t")

    report = run_dag(define_tasks).get_xcom("after")
    assert report["status"] == "error"
    assert report["checks"][0]["found"].startswith("1 reports for 2 task instances")


@pytest.mark.skipif(AIRFLOW_VERSION < (3, 1), reason="The plugin requires Airflow 3.1.")
def test_recreated_run_replaces_the_rows_and_the_report_of_its_logical_date(run_dag, spark, tmp_path):
    def define_tasks():
        SparkDQOperator(
            task_id="t",
            source=build_range_source(0, 2),
            checks=[NON_NEGATIVE_ID_CHECK],
            valid={"path": f"{tmp_path}/valid", "mode": "append"},
            quarantine=f"{tmp_path}/quarantine",
            report_store=f"{tmp_path}/store",
        )

    dag_file = run_dag.write_dag_file(define_tasks)
    first_run = run_dag(dag_file)
    logical_date = datetime(2013, 1, 1, tzinfo=UTC)
    recreated_run = load_dag(dag_file).test(logical_date=logical_date, run_after=datetime(2013, 2, 1, tzinfo=UTC))
    assert recreated_run.run_id != first_run.run_id
    assert collect_ids(spark.read.parquet(f"{tmp_path}/valid")) == [1, 2]
    assert [row.dq_run for row in spark.read.parquet(f"{tmp_path}/quarantine").collect()] == [recreated_run.run_id]
    assert [run["run_id"] for run in read_stored_runs(tmp_path / "store")] == [recreated_run.run_id]
    assert "<h1>Some rows failed" in render_report_tab(recreated_run, "t")
    assert [result.run_id for result in query_overview_runs(recreated_run)] == [recreated_run.run_id]
