"""End-to-end tests with a real scheduler, API server and browser.

Under the scheduler, each task runs in a separate process with its own JVM.
"""

import contextlib
import json
import os
import subprocess
import urllib.error
import urllib.request
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import quote

import psutil
import pytest

from airflow_sparkdq.airflow_utils.version_compat import AIRFLOW_VERSION, AirflowSkipException
from airflow_sparkdq.operators import SparkDQOperator
from tests.conftest import AIRFLOW_HOME_DIRECTORY
from tests.support import require_executable
from tests.support.dags import (
    MIN_THREE_ROWS_CHECK,
    NON_NEGATIVE_ID_CHECK,
    DagRunner,
    build_range_source,
    get_dag_run_result,
    run_dag_in_subprocess,
    task,
)
from tests.support.files import read_stored_rows
from tests.support.servers import find_free_port, start_process, wait_until

pytestmark = [
    pytest.mark.distributed,
    pytest.mark.skipif(AIRFLOW_VERSION < (3, 1), reason="the plugin's tabs need Airflow 3.1 or later"),
]

ROLES_BY_USER = {"admin": "Admin", "outsider": "Public", "guest": "Guest"}


class Response(NamedTuple):
    status: int
    text: str


class ApiServer:
    """The configuration of an Airflow API server, and a client for it."""

    def __init__(self, working_directory, url_prefix=""):
        self.working_directory = working_directory
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}{url_prefix}"
        self.lineage_file = working_directory / "lineage"
        self.environment = {
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__FAB__AUTH_RATE_LIMITED": "false",
            "AIRFLOW__OPENLINEAGE__DISABLED": "false",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
                {"type": "file", "log_file_path": str(self.lineage_file), "append": True}
            ),
        }

    def send_request(self, path, user="admin", body=None, method=None):
        """Send a request as `user`, or unauthenticated if `user` is None, and return the `Response`."""
        headers = {"Content-Type": "application/json"}
        if user:
            token_response = self.send_request("/auth/token", None, {"username": user, "password": user})
            headers["Authorization"] = f"Bearer {json.loads(token_response.text)['access_token']}"
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return Response(response.status, response.read().decode())
        except urllib.error.HTTPError as error:
            return Response(error.code, error.read().decode())

    def trigger_dag(self, dag_id, day):
        """Unpause and trigger the DAG, and return the run id."""
        assert self.send_request(f"/api/v2/dags/{dag_id}", body={"is_paused": False}, method="PATCH").status == 200
        response = self.send_request(f"/api/v2/dags/{dag_id}/dagRuns", body={"logical_date": f"{day}T00:00:00Z"})
        assert response.status == 200, response.text
        return json.loads(response.text)["dag_run_id"]


def run_airflow_command(*arguments):
    subprocess.run(["airflow", *arguments], check=True, capture_output=True)


def grant_guest_read_access(*resources):
    run_airflow_command("roles", "add-perms", "Guest", "--action", "can_read", "--resource", *resources)


@contextlib.contextmanager
def start_api_server(working_directory, url_prefix=""):
    server = ApiServer(working_directory, url_prefix)
    command = ["airflow", "api-server", "--host", "127.0.0.1", "--port", server.port, "--workers", 1]
    with start_process(command, working_directory, server.port, server.environment):
        yield server


@pytest.fixture(scope="module")
def api_server(airflow_db, tmp_path_factory):
    run_airflow_command("fab-db", "migrate")
    run_airflow_command("roles", "create", "Guest")
    for user, role in ROLES_BY_USER.items():
        user_flags = ["--username", user, "--firstname", user, "--lastname", user, "--email", f"{user}@example.com"]
        run_airflow_command("users", "create", *user_flags, "--password", user, "--role", role)
    with start_api_server(tmp_path_factory.mktemp("airflow")) as server:
        yield server


def read_task_log(run, task_id):
    """Return the records of the task's structured log."""
    log_directory = AIRFLOW_HOME_DIRECTORY / f"logs/dag_id={run.dag_id}/run_id={run.run_id}/task_id={task_id}"
    [log_file] = log_directory.glob("*.log")
    return [json.loads(line) for line in log_file.read_text().splitlines()]


def wait_for_dag_run(dag_id, run_id):
    def get_finished_run():
        run = get_dag_run_result(dag_id, run_id)
        return run if run.state in ("success", "failed") else None

    return wait_until(get_finished_run, timeout_seconds=240, poll_interval_seconds=1)


def test_scheduler_runs_the_daily_example_and_enforces_a_timeout(api_server, tmp_path):
    def define_tasks():
        SparkDQOperator(
            task_id="slow",
            source={"sql": "SELECT xxhash64(id) AS id FROM range(1000000000000)"},
            checks=[NON_NEGATIVE_ID_CHECK],
            execution_timeout=timedelta(seconds=20),
        )

    runner = DagRunner(AIRFLOW_HOME_DIRECTORY / "dags", tmp_path)
    daily_dag_file = runner.copy_example("flights_daily")
    daily_dag_file.write_text(daily_dag_file.read_text().replace('schedule="@daily"', "schedule=None"))
    slow_dag_id = runner.write_dag_file(define_tasks).stem
    run_airflow_command("dags", "reserialize")

    command = ["airflow", "scheduler", "--skip-serve-logs"]
    with start_process(command, api_server.working_directory, env=api_server.environment) as scheduler:
        passing_run_id = api_server.trigger_dag("flights_daily", "2013-02-02")
        blizzard_run_id = api_server.trigger_dag("flights_daily", "2013-02-09")
        passing_run = wait_for_dag_run("flights_daily", passing_run_id)
        blizzard_run = wait_for_dag_run("flights_daily", blizzard_run_id)
        slow_run = wait_for_dag_run(slow_dag_id, api_server.trigger_dag(slow_dag_id, "2013-01-01"))
        child_process_names = [child.name() for child in psutil.Process(scheduler.pid).children(recursive=True)]
    runner.remove_files()

    assert passing_run.state == "success"
    assert passing_run.task_states["publish"] == "success"
    assert passing_run.task_states["alert"] == "skipped"
    assert passing_run.get_xcom("validate", "summary")["failed_records"] == 2

    assert blizzard_run.state == "failed"
    assert blizzard_run.task_states["publish"] == "skipped"
    assert blizzard_run.task_states["alert"] == "success"
    assert blizzard_run.get_xcom("validate", "failed_checks") == ["departed"]

    slow_task_path = f"/api/v2/dags/{slow_dag_id}/dagRuns/{quote(slow_run.run_id)}/taskInstances/slow"
    slow_task_instance = json.loads(api_server.send_request(slow_task_path).text)
    assert slow_task_instance["state"] == "failed"
    assert 20 <= slow_task_instance["duration"] < 30
    assert "java" not in child_process_names

    passing_log = read_task_log(passing_run, "validate")
    assert [record for record in passing_log if record["level"] == "error"] == []
    assert "RESULT " in [record["event"] for record in passing_log if "sparkdq" in record.get("logger", "")][-1]
    blizzard_log_text = json.dumps(read_task_log(blizzard_run, "validate"))
    assert "departed (failed): expected dep_time not null; found 393 of 684" in blizzard_log_text

    events = [json.loads(line) for line in api_server.lineage_file.read_text().splitlines()]
    events_by_type = {event["eventType"]: event for event in events if event["job"]["name"] == "flights_daily.validate"}
    for event_type, expected_row_count in (("COMPLETE", 682), ("FAIL", 684)):
        facets = events_by_type[event_type]["inputs"][0]["inputFacets"]
        assert facets["dataQualityMetrics"]["rowCount"] == expected_row_count
        first_assertion = facets["dataQualityAssertions"]["assertions"][0]
        assert first_assertion["assertion"] == "departed"
        assert first_assertion["success"] is False
        assert first_assertion["column"] == "dep_time"


@pytest.mark.long
def test_backfill_cleared_task_and_recreated_run_append_each_row_once(api_server, tmp_path):
    def define_tasks():
        SparkDQOperator(
            task_id="t",
            source={"sql": "SELECT explode(array({{ logical_date.day }}, -{{ logical_date.day }})) AS id"},
            checks=[NON_NEGATIVE_ID_CHECK],
            valid={"path": f"{tmp_path}/valid", "mode": "append"},
            quarantine=f"{tmp_path}/quarantine",
        )

    runner = DagRunner(AIRFLOW_HOME_DIRECTORY / "dags", tmp_path)
    dag_file = runner.write_dag_file(define_tasks)
    schedule = 'schedule="@daily", catchup=False, end_date=datetime(2013, 1, 3)'
    dag_file.write_text(dag_file.read_text().replace("schedule=None", schedule))
    dag_id = dag_file.stem
    dag_path = f"/api/v2/dags/{dag_id}"
    run_airflow_command("dags", "reserialize")

    def wait_for_runs():
        def list_successful_run_ids():
            runs = json.loads(api_server.send_request(f"{dag_path}/dagRuns?order_by=logical_date").text)["dag_runs"]
            assert "failed" not in [run["state"] for run in runs]
            return [run["state"] for run in runs] == ["success"] * 3 and [run["dag_run_id"] for run in runs]

        return wait_until(list_successful_run_ids, timeout_seconds=400, poll_interval_seconds=2)

    with start_process(
        ["airflow", "scheduler", "--skip-serve-logs"], api_server.working_directory, env=api_server.environment
    ):
        run_airflow_command(
            "backfill", "create", "--dag-id", dag_id, "--from-date", "2013-01-01", "--to-date", "2013-01-03"
        )
        assert api_server.send_request(dag_path, body={"is_paused": False}, method="PATCH").status == 200
        cleared_id, deleted_id, _ = wait_for_runs()
        clear_body = {"dry_run": False, "only_failed": False, "dag_run_id": cleared_id}
        assert api_server.send_request(f"{dag_path}/clearTaskInstances", body=clear_body).status == 200
        assert api_server.send_request(f"{dag_path}/dagRuns/{quote(deleted_id)}", method="DELETE").status == 204
        recreated_id = api_server.trigger_dag(dag_id, "2013-01-02")
        run_ids = wait_for_runs()
    runner.remove_files()

    for run_id in (cleared_id, recreated_id):
        assert get_dag_run_result(dag_id, run_id).get_xcom("t")["writes"]["valid"]["action"] == "replaced"
    assert sorted(row["id"] for row in read_stored_rows(tmp_path / "valid", "parquet")) == [1, 2, 3]
    quarantined_rows = read_stored_rows(tmp_path / "quarantine", "parquet")
    assert {row["id"]: row["dq_run"] for row in quarantined_rows} == dict(zip([-1, -2, -3], run_ids, strict=True))
    assert len(quarantined_rows) == 3


@contextlib.contextmanager
def start_browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = require_executable("chromium", "chromium-browser", "google-chrome")
    offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", "--disable-gpu", "--window-size=1680,1200", *offline_flags, "--no-first-run"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(require_executable("chromedriver"))) as driver:
        driver.implicitly_wait(60)
        yield driver


def sign_in(driver, server):
    driver.get(f"{server.url}/auth/login")
    for field_id in ("username", "password"):
        driver.find_element("id", field_id).send_keys("admin")
    driver.find_element("id", "password").submit()
    wait_until(lambda: "/auth/" not in driver.current_url)


def get_element_text(driver, selector):
    """Find the element and read its text atomically, because a refresh can replace the page at any time."""
    return driver.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)


def has_horizontal_overflow(driver):
    return driver.execute_script(
        "return [...document.querySelectorAll('main > *, summary, .line')].some(e => e.scrollWidth > e.clientWidth)"
    )


def open_report_tab(driver, server, run, task_id):
    sign_in(driver, server)
    driver.get(f"{server.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/tasks/{task_id}")
    driver.find_element("css selector", f"a[href$='/tasks/{task_id}/plugin/data-quality']").click()
    driver.switch_to.frame(driver.find_element("tag name", "iframe"))


def build_report_path(run, task_id, map_index=-1):
    return f"/sparkdq/dags/{run.dag_id}/tasks/{task_id}/maps/{map_index}/runs/{quote(run.run_id)}"


def assert_requires_authorization(server, path):
    assert server.send_request(path, user=None).status == 401
    assert server.send_request(path, user="outsider").status == 403
    assert server.send_request(path, user="admin").status == 200


@pytest.mark.lakehouse
@pytest.mark.skipif(AIRFLOW_VERSION != (3, 1), reason="only Airflow 3.1.0 does not store its token in a cookie")
def test_report_tab_authenticates_without_a_token_cookie(api_server, run_dag):
    def define_tasks():
        SparkDQOperator(task_id="t", source=build_range_source(1, 1), checks=[MIN_THREE_ROWS_CHECK])

    run = run_dag(define_tasks)
    assert_requires_authorization(api_server, build_report_path(run, "t"))
    with start_browser() as driver:
        open_report_tab(driver, api_server, run, "t")
        assert "enough" in driver.find_element("css selector", "details.failed summary").text
        driver.find_element("link text", "All datasets").click()
        assert f"{run.dag_id} / t" in driver.find_element("css selector", ".line.failed").text


@pytest.mark.long
def test_report_tab_shows_the_anomaly_that_a_backfill_detects(api_server, run_dag):
    dag_file = run_dag.copy_example("flights_history")
    runs_by_day = {day: run_dag(dag_file, f"2013-02-{day:02}") for day in range(1, 11)}
    failed_checks_by_day = {
        day: check_ids for day, run in runs_by_day.items() if (check_ids := run.get_xcom("validate", "failed_checks"))
    }
    assert failed_checks_by_day == {8: ["usual-cancellations"], 9: ["usual-cancellations"]}

    blizzard_run = runs_by_day[9]
    assert_requires_authorization(api_server, build_report_path(blizzard_run, "validate"))
    assert "No data quality report" in api_server.send_request(build_report_path(blizzard_run, "other")).text

    with start_browser() as driver:
        open_report_tab(driver, api_server, blizzard_run, "validate")
        failed_check_text = driver.find_element("css selector", "details.failed summary").text
        if screenshot_path := os.environ.get("SCREENSHOT"):
            driver.save_screenshot(screenshot_path)
    assert "usual-cancellations" in failed_check_text
    assert "57.46%" in failed_check_text
    assert "Since 2013-02-08" in failed_check_text
    link = blizzard_run.get_xcom("validate", "_link_DataQualityLink")
    assert link.endswith(f"/runs/{quote(blizzard_run.run_id, safe='')}/tasks/validate/plugin/data-quality")


@pytest.mark.long
def test_report_page_of_a_mapped_instance_shows_the_trend_of_its_dataset(api_server, run_dag):
    def define_tasks():
        @task
        def list_tables(ds=None):
            row_counts = [7, 1] if ds == "2013-01-01" else [1, 7]
            return [
                {"dataset": f"of {row_count}", "source": {"sql": f"SELECT * FROM range({row_count})"}}
                for row_count in row_counts
            ]

        SparkDQOperator.partial(task_id="t", checks=[MIN_THREE_ROWS_CHECK]).expand_kwargs(list_tables())

    dag_file = run_dag.write_dag_file(define_tasks)
    run_dag(dag_file, "2013-01-01")
    run = run_dag(dag_file, "2013-01-02")

    failed_page = api_server.send_request(build_report_path(run, "t", map_index=0)).text
    assert "of 1" in failed_page
    assert "<h1>Failed" in failed_page
    assert "2013-01-01 UTC: 1<" in failed_page
    passed_page = api_server.send_request(build_report_path(run, "t", map_index=1)).text
    assert "of 7" in passed_page
    assert "<h1>Passed" in passed_page
    assert "2013-01-01 UTC: 7<" in passed_page


def test_browser_navigates_from_the_overview_to_reports_under_a_url_prefix(api_server, run_dag, tmp_path):
    def define_tasks(dag):
        for shop, daily_row_counts in {"north": [5, 6, 7], "south": [9, 2, 1]}.items():
            check = MIN_THREE_ROWS_CHECK | {"owner": f"team-{shop}", "tags": ["volume"]}
            source = {"sql": "SELECT * FROM range({{ " + str(daily_row_counts) + "[logical_date.day - 1] }})"}
            SparkDQOperator(task_id=shop, dataset=f"{dag.dag_id} {shop}", source=source, checks=[check])

    dag_file = run_dag.write_dag_file(define_tasks)
    run_dag(dag_file, "2013-01-01")
    run_dag(dag_file, "2013-01-02")
    run = run_dag(dag_file, "2013-01-03")
    with start_api_server(tmp_path, url_prefix="/team/airflow") as server, start_browser() as driver:
        # Filter the overview by owner.
        sign_in(driver, server)
        driver.get(f"{server.url}/plugin/data-quality-of-all")
        driver.switch_to.frame(driver.find_element("tag name", "iframe"))
        driver.find_element("css selector", "option[value=team-south]").click()
        driver.find_element("tag name", "button").click()
        wait_until(lambda: get_element_text(driver, "header p").startswith("1 of"))
        dataset_text = get_element_text(driver, ".line")
        assert "failed" in dataset_text
        assert "2013-01-02 UTC" in dataset_text
        assert "enough (team-south)" in dataset_text

        # Open the failed report, and then an earlier report from its trend chart.
        driver.find_element("link text", f"{run.dag_id} south").click()
        driver.find_element("css selector", "header.failed")
        assert get_element_text(driver, ".try").startswith("Try 1, checked ")
        driver.find_element("css selector", ".plot a.passed").click()
        wait_until(lambda: "2013-01-01 UTC" in get_element_text(driver, "header.passed"), timeout_seconds=30)
        # A refresh without changes must keep the DOM, and thus the sections that the user has expanded.
        assert driver.execute_script("const body = document.body; await refresh(); return body === document.body")

        # The DAG's tab lists the failed dataset first.
        driver.switch_to.default_content()
        driver.get(f"{server.url}/dags/{run.dag_id}")
        driver.find_element("css selector", "a[href$='/plugin/data-quality-of-dag']").click()
        driver.switch_to.frame(driver.find_element("tag name", "iframe"))
        dataset_names = [link.text for link in driver.find_elements("css selector", "a.dataset")]
        assert dataset_names == [f"{run.dag_id} south", f"{run.dag_id} north"]

        # The overview and the report fit a narrow viewport.
        driver.get(f"{server.url}/sparkdq/dags/{run.dag_id}/datasets")
        driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        )
        assert not has_horizontal_overflow(driver)
        driver.find_element("css selector", "a.dataset").click()
        driver.find_element("css selector", "header.failed")
        assert not has_horizontal_overflow(driver)

        # The open report refreshes after the task is cleared, and after the session ends.
        clear_request = {"dry_run": False, "dag_run_id": run.run_id, "task_ids": ["south"]}
        assert server.send_request(f"/api/v2/dags/{run.dag_id}/clearTaskInstances", body=clear_request).status == 200
        wait_until(
            lambda: (
                "No data quality report" in get_element_text(driver, "h1")
                or "cleared" in get_element_text(driver, ".notice")
            )
        )
        driver.delete_all_cookies()
        wait_until(lambda: get_element_text(driver, "h1") == "Not signed in")


def test_overview_lists_only_dags_whose_xcoms_the_user_can_read(api_server, run_dag):
    def define_tasks(dag):
        check = MIN_THREE_ROWS_CHECK | {"owner": f"of {dag.dag_id}."}
        SparkDQOperator(task_id="t", source=build_range_source(1, 5), checks=[check])

    allowed_dag_id = run_dag(define_tasks).dag_id
    denied_dag_id = run_dag(define_tasks).dag_id

    def get_visible_dag_ids(user):
        page = api_server.send_request("/sparkdq/datasets", user).text
        dag_ids = (allowed_dag_id, denied_dag_id)
        return [dag_id for dag_id in dag_ids if f"of {dag_id}." in page or f"{dag_id} / t" in page]

    def request_dag_tab_as_guest(dag_id):
        return api_server.send_request(f"/sparkdq/dags/{dag_id}/datasets", "guest")

    assert api_server.send_request("/sparkdq/datasets", user=None).status == 401
    assert get_visible_dag_ids("admin") == [allowed_dag_id, denied_dag_id]
    assert get_visible_dag_ids("outsider") == []

    run_airflow_command("sync-perm", "--include-dags")
    grant_guest_read_access(f"DAG:{allowed_dag_id}")
    assert get_visible_dag_ids("guest") == []
    assert request_dag_tab_as_guest(allowed_dag_id).status == 403
    assert request_dag_tab_as_guest(denied_dag_id).status == 403

    grant_guest_read_access("XComs")
    assert wait_until(lambda: get_visible_dag_ids("guest")) == [allowed_dag_id]
    assert request_dag_tab_as_guest(allowed_dag_id).status == 200
    denied_response = request_dag_tab_as_guest(denied_dag_id)
    assert denied_response.status == 403
    assert "<h1>Not allowed" in denied_response.text


def test_dataset_is_overdue_after_a_run_that_skips_its_validation(api_server, run_dag):
    def define_tasks():
        @task
        def skip_after_first_day(ds=None):
            if ds != "2013-01-01":
                raise AirflowSkipException

        validation = SparkDQOperator(task_id="t", source=build_range_source(1, 5), checks=[MIN_THREE_ROWS_CHECK])
        skip_after_first_day() >> validation

    dag_file = run_dag.write_dag_file(define_tasks)
    overview_path = f"/sparkdq/dags/{dag_file.stem}/datasets?status=overdue"
    run_dag(dag_file, "2013-01-01")
    assert "0 of 1 datasets" in api_server.send_request(overview_path).text
    run_dag(dag_file, "2013-01-02")
    assert "1 of 1 datasets" in api_server.send_request(overview_path).text


@pytest.mark.long
def test_report_page_uses_the_report_store_with_a_custom_xcom_backend(api_server, run_dag, tmp_path):
    def define_tasks():
        checks = [MIN_THREE_ROWS_CHECK]
        SparkDQOperator(
            task_id="stored", source=build_range_source(1, 1), checks=checks, report_store=f"{tmp_path}/store"
        )
        SparkDQOperator(task_id="unstored", source=build_range_source(1, 5), checks=checks)

    dag_file = run_dag.write_dag_file(define_tasks)
    backend_environment = {
        "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": (tmp_path / "xcoms").as_uri(),
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "0",
    }
    with run_dag_in_subprocess(dag_file, "2013-01-01", tmp_path, **backend_environment) as wait_for_result:
        run = wait_for_result()
    assert str(tmp_path / "xcoms") in run.get_xcom("stored")

    assert "2 of 2 datasets" in api_server.send_request(f"/sparkdq/dags/{run.dag_id}/datasets").text
    assert "<h1>Failed" in api_server.send_request(build_report_path(run, "stored")).text
    unstored_page = api_server.send_request(build_report_path(run, "unstored")).text
    assert "The status is passed, but the report is stored in a custom XCom backend" in unstored_page
