"""Load one day of flights into a lakehouse on S3: from a CSV file to an Iceberg table, and then to a Delta table.

The DAG requires pyspark 4.1, the latest version that Iceberg supports, and an AWS connection `lake` with access to the
bucket `lake`. Spark downloads the jars during the first run.
"""

from datetime import UTC, datetime
from pathlib import Path

from airflow import DAG

from airflow_sparkdq.operators import SparkDQOperator
from airflow_sparkdq.sensors import SparkDQGateSensor

PACKAGES = [
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    "io.delta:delta-spark_4.1_2.13:4.4.1",
    "org.apache.hadoop:hadoop-aws:3.4.2",
]
SPARK_ARGUMENTS = {
    "s3_conn_id": "lake",
    "spark_conf": {
        "spark.jars.packages": ",".join(PACKAGES),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    },
}
RAW_TABLE = {"path": "s3a://lake/raw/flights", "format": "iceberg"}
CLEAN_TABLE = {"path": "s3a://lake/clean/flights", "format": "delta"}
DAY_FILTER = {"where": "make_date(year, month, day) = ${day}"}

with DAG(
    "flights_lakehouse",
    schedule=None,
    start_date=datetime(2013, 1, 1, tzinfo=UTC),
    default_args={"variables": {"day": "{{ ds | default('2013-01-01') }}"}, **SPARK_ARGUMENTS},
):
    # The append is idempotent: the table's ledger records each batch, so a retry adds no duplicates.
    land = SparkDQOperator(
        task_id="land",
        dataset="raw-flights",
        source={
            "path": Path(__file__).parent / "data/flights/{{ ds | default('2013-01-01') }}.csv",
            "schema": "year int, month int, day int",
        },
        checks="checks/arrival.yml",
        valid=RAW_TABLE | {"mode": "append", "partition_by": ["year", "month"]},
        quarantine={"path": "s3a://lake/quarantine/raw", "format": "iceberg"},
    )
    # The task reads a single snapshot, so concurrent commits do not affect it.
    clean = SparkDQOperator(
        task_id="clean",
        dataset="clean-flights",
        source=RAW_TABLE | DAY_FILTER,
        checks="checks/flights.yml",
        valid=CLEAN_TABLE | {"mode": "overwrite-partitions", "partition_by": ["year", "month", "day"]},
        quarantine={"path": "s3a://lake/quarantine/clean", "format": "delta"},
    )
    ready = SparkDQGateSensor(
        task_id="ready", source=CLEAN_TABLE | DAY_FILTER, checks="checks/flights.yml", timeout=600
    )
    land >> clean >> ready
