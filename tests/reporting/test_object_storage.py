"""The report store and the gate sensor's `report_file`, on a real S3-compatible server."""

import json

from airflow_sparkdq.operators import SparkDQOperator
from airflow_sparkdq.sensors import SparkDQGateSensor
from tests.support.lakehouse import S3_ACCESS_KEY, S3_SECRET_KEY


def configure_s3_access(monkeypatch, endpoint_url):
    """Point the Airflow connection `lake` and the default AWS client configuration to `endpoint_url`."""
    extra = {"endpoint_url": endpoint_url, "region_name": "us-east-1"}
    connection = {"conn_type": "aws", "login": S3_ACCESS_KEY, "password": S3_SECRET_KEY, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(connection))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_SECRET_KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint_url)


def read_stored_reports():
    import boto3  # The Sail environment, which collects this module, does not have it.

    bucket = boto3.Session().resource("s3", region_name="us-east-1").Bucket("lake")
    summaries = bucket.objects.filter(Prefix="reports/")
    return [json.load(summary.get()["Body"]) for summary in summaries if summary.key.endswith(".json")]


def test_reports_on_s3_are_read_by_history_check_and_gate_sensor(run_dag, s3_endpoint, monkeypatch):
    configure_s3_access(monkeypatch, s3_endpoint)
    monkeypatch.setenv("AIRFLOW__SPARKDQ__REPORT_STORE", "s3://lake@lake/reports")

    def define_tasks():
        validate = SparkDQOperator(
            task_id="t",
            source={"sql": "SELECT * FROM range({{ dag_run.conf.rows }})"},
            checks=[{"check": "anomaly-check", "check-id": "anomaly", "max-relative-change": 0.5}],
        )
        report_file = (
            "s3://lake@lake/reports/dq_dag={{ dag.dag_id }}/dq_task=t/dq_map=-1/"
            "{{ ds_nodash }}T000000.000000Z_{{ run_id | urlencode }}.json"
        )
        validate >> SparkDQGateSensor(task_id="gate", report_file=report_file, timeout=0, report_store="")

    dag_file = run_dag.write_dag_file(define_tasks)
    baseline_run = run_dag(dag_file, "2024-01-01", run_conf={"rows": 5})
    anomalous_run = run_dag(dag_file, "2024-01-02", run_conf={"rows": 1})

    assert baseline_run.task_states == {"t": "success", "gate": "success"}
    assert anomalous_run.task_states == {"t": "failed", "gate": "upstream_failed"}
    assert read_stored_reports() == [baseline_run.get_xcom("t"), anomalous_run.get_xcom("t")]
