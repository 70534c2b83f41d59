"""Benchmarks that compare this package with its peers, on the same session, data and rules."""

import json
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import PACKAGE_NAME, run_python
from benchmarks.peers import PEERS, wrap_with_persist
from benchmarks.rules import BASE_RULES, Rule, build_base_rules, build_wide_rules, run_engine, run_job

#: In these benchmarks, the listed peers take many times as long as the fastest peer. They run only with --slow-peers.
SLOW_PEERS_ON_TEXT_FILES = ("SparkDQ",)
SLOW_PEERS_ON_MANY_CHECKS = ("SparkDQ", "Great Expectations")


def compare_parquet(harness):
    """Compare validations of Parquet files, with a scan without checks as a reference."""
    source_path = harness.prepare_dataset(datasets.generate_orders, harness.row_count)
    scanned_df = harness.spark.read.parquet(source_path).drop("order_uuid")
    extra_runners = {
        "a scan without checks": lambda: scanned_df.write.format("noop").mode("overwrite").save(),
        **_build_sail_runners(harness, source_path),
    }
    _compare_parquet_validation(harness, "Validation, Parquet", BASE_RULES, extra_runners)


def compare_string_key(harness):
    """Compare validations of Parquet files in which the unique key is a string."""
    _compare_parquet_validation(harness, "Validation, Parquet, a string key", build_base_rules("order_uuid"), {})


def compare_text_format(harness, format_name):
    """Compare validations of `csv` or `json` files, and print how many times this package reads the files."""
    spark = harness.spark
    schema = ", ".join(f"{name} {type_name}" for name, type_name in datasets.generate_orders(spark, 1).dtypes)
    peers = _select_peers(harness, SLOW_PEERS_ON_TEXT_FILES)
    peers |= {f"{name}, cached": wrap_with_persist(run_peer) for name, run_peer in peers.items()}
    bytes_read = {}

    def run_peer_on_files(run_peer, path):
        source_df = spark.read.load(path, format_name, schema, header=True)
        return run_peer(source_df, spark.read.parquet(harness.customers_path), BASE_RULES)

    def run_job_counting_bytes(source, **outputs):
        initial_byte_count = _get_bytes_read(spark)
        results = run_job(source, harness.customers_path, BASE_RULES, **outputs)
        bytes_read["with outputs" if outputs else "without outputs"] = _get_bytes_read(spark) - initial_byte_count
        return results

    def prepare_source(row_count):
        return {"path": harness.prepare_dataset(datasets.generate_orders, row_count, format_name), "schema": schema}

    def build_runners(source):
        return {
            PACKAGE_NAME: partial(run_job_counting_bytes, source),
            "  with both outputs": partial(run_job_counting_bytes, source, **_build_outputs(harness)),
            **{name: partial(run_peer_on_files, run_peer, source["path"]) for name, run_peer in peers.items()},
        }

    row_count = harness.row_count // 5
    source = prepare_source(row_count)
    harness.compare_runners(
        f"Validation, {format_name.upper()}, {row_count:,} rows",
        build_runners(source) | _build_sail_runners(harness, source),
        warmup_runners=build_runners(prepare_source(harness.row_count // 100)),
    )
    source_bytes = sum(file.stat().st_size for file in Path(source["path"]).iterdir())
    print(
        f"  The files were read {bytes_read['without outputs'] / source_bytes:.2f} times, "
        f"and {bytes_read['with outputs'] / source_bytes:.2f} times with both outputs"
    )


def compare_outputs(harness):
    """Compare a job that writes both outputs with a plain copy, and with SparkDQ, the only peer that splits rows."""
    read_parquet = harness.spark.read.parquet
    output_directory = harness.scratch_directory
    customers_path = harness.customers_path
    append_outputs = _build_outputs(harness) | {"valid": {"path": f"{output_directory}/appended", "mode": "append"}}

    def build_runners(generate, row_count):
        path = harness.prepare_dataset(generate, row_count)
        runners = {
            "a plain copy": lambda: read_parquet(path).write.mode("overwrite").parquet(f"{output_directory}/copy"),
            PACKAGE_NAME: partial(run_job, path, customers_path, BASE_RULES, **_build_outputs(harness)),
            "  appending": partial(run_job, path, customers_path, BASE_RULES, **append_outputs),
        }
        if harness.options.slow_peers:
            runners["SparkDQ"] = lambda: PEERS["SparkDQ"](
                read_parquet(path), read_parquet(customers_path), BASE_RULES, output_directory
            )
        return runners

    generators = {
        "failed rows in every file": datasets.generate_orders,
        "no failed row": datasets.generate_clean_orders,
    }
    for description, generate in generators.items():
        harness.compare_runners(
            f"Validation and both outputs, Parquet, {description}, {harness.row_count:,} rows",
            build_runners(generate, harness.row_count),
            warmup_runners=build_runners(generate, harness.row_count // 20),
        )


def compare_many_checks(harness):
    """Compare validations with 500 row checks."""
    row_count = harness.row_count // 10
    source_path = harness.prepare_dataset(datasets.generate_wide_table, row_count)
    peers = _select_peers(harness, SLOW_PEERS_ON_MANY_CHECKS)
    runners = _build_parquet_runners(harness, source_path, build_wide_rules(), peers)
    harness.compare_runners(f"500 checks on 100 columns, {row_count:,} rows", runners, warmup_runners=runners)


def compare_many_columns(harness):
    """Compare validations of two columns in CSV files that have up to 1,000 columns."""
    rules = [Rule("min", "c1", 1), Rule("not_null", "c2")]

    def build_runners(column_count):
        path = harness.prepare_dataset(datasets.generate_integer_columns, 10_000, "csv", column_count=column_count)
        schema = ", ".join(f"c{index} int" for index in range(column_count))
        read_source = partial(harness.spark.read.csv, path, schema, header=True)
        return {
            PACKAGE_NAME: partial(run_job, {"path": path, "schema": schema}, harness.customers_path, rules),
            "  with no schema": partial(run_job, path, harness.customers_path, rules),
            "cuallee, reading two columns": lambda: PEERS["cuallee"](read_source(), None, rules),
        }

    for column_count in (250, 500, 1000):
        title = f"Two checks, CSV, {column_count:,} columns, 10,000 rows"
        harness.compare_runners(title, build_runners(column_count), warmup_runners=build_runners(125))


def _compare_parquet_validation(harness, title, rules, extra_runners):
    source_path = harness.prepare_dataset(datasets.generate_orders, harness.row_count)
    warmup_path = harness.prepare_dataset(datasets.generate_orders, harness.row_count // 20)
    harness.compare_runners(
        f"{title}, {harness.row_count:,} rows",
        _build_parquet_runners(harness, source_path, rules, PEERS) | extra_runners,
        warmup_runners=_build_parquet_runners(harness, warmup_path, rules, PEERS),
    )


def _build_parquet_runners(harness, source_path, rules, peers):
    def run_on_parquet(run_library):
        source_df = harness.spark.read.parquet(source_path)
        customers_df = harness.spark.read.parquet(harness.customers_path)
        return run_library(source_df, customers_df, rules)

    libraries = {PACKAGE_NAME: run_engine} | peers
    return {name: partial(run_on_parquet, run_library) for name, run_library in libraries.items()}


def _build_sail_runners(harness, source):
    if "Deequ" in PEERS:
        return {}
    command = [harness.options.sail_python, "-m", "benchmarks.subprocesses", "sail"]
    return {"  on Sail": partial(run_python, *command, json.dumps(source), harness.customers_path)}


def _build_outputs(harness):
    return {
        role: {"path": f"{harness.scratch_directory}/{role}", "mode": "overwrite"} for role in ("valid", "quarantine")
    }


def _select_peers(harness, slow_peer_names):
    if harness.options.slow_peers:
        return dict(PEERS)
    return {name: run_peer for name, run_peer in PEERS.items() if name not in slow_peer_names}


def _get_bytes_read(spark):
    """Return the total number of bytes that the JVM has read through Hadoop's local file system."""
    storage_statistics = spark._jvm.org.apache.hadoop.fs.FileSystem.getGlobalStorageStatistics()
    return storage_statistics.get("file").getLong("bytesRead")
